"""Messages in, changes out: no sockets, threads or clock."""

from semwire_node.engine.engine import Engine
from semwire_node.engine.warmup import warm_up

__all__ = ["Engine", "warm_up"]
