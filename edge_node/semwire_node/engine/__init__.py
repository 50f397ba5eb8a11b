"""Messages in, changes out: no sockets, threads or clock."""

from semwire_node.engine.engine import Engine

__all__ = ["Engine"]
