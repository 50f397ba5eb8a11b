"""Runs and their targets: messages in, changes out, with no sockets, threads or clock."""
