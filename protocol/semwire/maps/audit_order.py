"""Which of a field's pixels are audits, and in what order.

It follows from the field's name and place alone. So a client can audit with no worker, and a worker finds the audits
again in the stored input.
"""

import zlib

import numpy as np

from semwire.wire.messages import OpenField

_DRAWS = 1 << 15
FULL_DWELL = 0.9
"""A point counts as an audit with this share of the dwell that audits have."""


def audit_order(field: OpenField, draws: int = _DRAWS) -> np.ndarray:
    """Beam pixels, numbered `y * width + x`, drawn uniformly without repeats. Fewer draws give the start of it."""
    seed = zlib.crc32(f"{field.field} {field.origin[0]} {field.origin[1]}".encode())
    # This is SplitMix64, for NumPy may change its own streams.
    bits = np.uint64(seed) + np.arange(1, draws + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    pixels = ((bits ^ bits >> np.uint64(31)) % np.uint64(field.shape[0] * field.shape[1])).astype(np.int32)
    return pixels[np.sort(np.unique(pixels, return_index=True)[1])]
