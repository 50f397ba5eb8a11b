"""Speed and memory. Every timed input is simulated."""

from tests.benchmarks import peers, wire

PARTS = (
    peers.thesis_weights,
    peers.one_point,
    peers.field_size,
    peers.whole_field,
    peers.two_threads,
    peers.other_layers,
    wire.throughput,
    wire.latency,
    wire.highest_rate,
    wire.memory,
    wire.start_up,
)
