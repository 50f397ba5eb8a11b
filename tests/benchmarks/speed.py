"""Speed and memory. Every input is simulated, so no data folder is needed."""

from tests.benchmarks import peers, wire

PARTS = (
    peers.one_point,
    peers.field_size,
    peers.whole_field,
    wire.throughput,
    wire.latency,
    wire.memory,
    wire.start_up,
)
