"""Refinement of a finished map: better labels, and regions and objects made of its pixels."""
