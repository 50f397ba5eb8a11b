"""Importing this loads the compiled kernels, so that processes forked afterwards start quickly."""

from semwire_node.inference.bundle import Bundle
from semwire_node.warmup import warm_up

for name in ("class-free", "timber"):
    warm_up(Bundle(name))
