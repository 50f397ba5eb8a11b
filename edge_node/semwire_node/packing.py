"""Plain values and arrays as compressed bytes, for what the worker stores. Nothing here can run code."""

import io
import zlib
from typing import Any

import msgpack
import numpy as np

_ARRAY = 1
# Less is only wrapped. A single sparse spectrum would take longer to squeeze than to store.
_LEAST_SQUEEZED_BYTES = 900


def compress(data: bytes) -> bytes:
    if len(data) < _LEAST_SQUEEZED_BYTES:
        return zlib.compress(data, 0, wbits=9)
    # Spectra and maps are mostly runs; looking for other repeats is slower and gains nothing.
    # For short data, clearing the default tables would take longer than the compressing.
    compressor = zlib.compressobj(
        1, wbits=9 if len(data) < 1 << 14 else 15, memLevel=5 if len(data) < 1 << 14 else 8, strategy=zlib.Z_RLE
    )
    return compressor.compress(data) + compressor.flush()


def pack(value: Any) -> bytes:
    """Dataclasses become maps, and lists come back as tuples."""
    return compress(msgpack.packb(value, default=_plain))


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(zlib.decompress(data), ext_hook=_array, use_list=False, strict_map_key=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        return msgpack.ExtType(_ARRAY, buffer.getvalue())
    return value.item() if isinstance(value, np.generic) else vars(value)


def _array(code: int, data: bytes) -> np.ndarray:
    return np.load(io.BytesIO(data), allow_pickle=False)
