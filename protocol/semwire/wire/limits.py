"""Sizes that both ends of the wire agree on."""

MESSAGE_BYTES = 16 << 20
# The client cuts large input to this size, so that the worker can store it while the rest is in flight.
PART_BYTES = MESSAGE_BYTES // 4
# msgpack can unpack to 75 times its size, so a request's header stays small.
REQUEST_HEADER_BYTES = 64 << 10
REPLY_HEADER_BYTES = 4 << 20
NAME_CHARS = 200
# The exact in-circle test fits 64-bit integers up to this side.
FIELD_SIDE = 1 << 14
FIELD_PIXELS = 1 << 25
IMAGE_CHANNELS = 16
POINT_CHANNELS = 1 << 14
NAMED_CHANNELS = 256
SUGGESTIONS = 100_000
LEAST_DWELL_S = 1e-9
MOST_DWELL_S = 3600.0
OFFSET_PX = 256
LIBRARY_BYTES = MESSAGE_BYTES - (1 << 20)
LIBRARY_ENTRIES = 2000
COUNT = (1 << 32) - 1
# Maps change, and cross the wire, in square blocks of this side.
BLOCK = 16
# Of a strip: the lines that one write may span, and skip; the furthest that a model may look; the last line.
WRITE_LINES = 1 << 13
JUMP_LINES = 1 << 16
HALO_LINES = 1 << 10
LINE = 1 << 48
