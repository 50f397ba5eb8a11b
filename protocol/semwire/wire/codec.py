"""Messages to bytes and back.

A message is one frame: a 4-byte header length, a msgpack header, then its arrays as raw little-endian
bytes, each starting on a multiple of 8. Decoding checks every field against the message's annotations
and allocates nothing for arrays: they are read-only views of the frame. The exception is a sparse array, which
travels as its filled entries: a byte for each step from one to the next, then their values.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import msgpack
import numpy as np

from semwire.errors import InputError, ProtocolError
from semwire.wire import limits
from semwire.wire.messages import REPLIES, REQUESTS, Reply, Request

_DTYPE_NAMES = ("uint8", "uint16", "uint32", "int16", "int32", "int64", "float32", "float64")
DTYPES = {name: np.dtype(name).newbyteorder("<") for name in _DTYPE_NAMES}
_NAME_OF = {dtype: name for name, dtype in DTYPES.items()}
_REQUESTS = {kind.__name__: kind for kind in REQUESTS}
_REPLIES = {kind.__name__: kind for kind in REPLIES}
_LONGEST_STEP = 255
# Less is sent faster than it is thinned out.
_LEAST_SPARSE_BYTES = 1 << 10


class Malformed(ProtocolError):
    """A frame that cannot be decoded. `seq` and `ref` are 0 unless its header gave them."""

    seq = 0
    ref = 0


@cache
def optional_keys(kind: Any) -> dict[str, Any]:
    """A type of message's optional keys, with their defaults."""
    return {field.name: field.default for field in dataclasses.fields(kind) if field.kw_only}


def encode(message: Request | Reply, sparse: str = "") -> bytes:
    """The array named `sparse` is sent so if that halves it."""
    kind: Any = type(message)
    header: dict[str, Any] = {"type": kind.__name__}
    arrays = {}
    defaults = optional_keys(kind)
    for name, value in vars(message).items():
        if isinstance(value, np.ndarray):
            arrays[name] = np.ascontiguousarray(value, value.dtype.newbyteorder("<"))
        elif name not in defaults or value != defaults[name]:
            header[name] = value
    pieces: list[np.ndarray] = []
    for name, array in arrays.items():
        described = [name, _NAME_OF[array.dtype], array.shape]
        filled = _filled(array) if name == sparse else None
        header.setdefault("arrays", []).append([*described, len(filled[0])] if filled else described)
        pieces += filled or [array]
    packed = msgpack.packb(header, default=vars)
    parts = [len(packed).to_bytes(4, "little"), packed]
    size = 4 + len(packed)
    for array in pieces:
        padding = -size % 8
        parts += [bytes(padding), array.reshape(-1).data]
        size += padding + array.nbytes
    if isinstance(message, Request):
        # The worker's socket drops an oversize frame without a word, so it is refused here.
        _check_size("message", size, limits.MESSAGE_BYTES)
        _check_size("message header", len(packed), limits.REQUEST_HEADER_BYTES)
    else:
        _check_size("the reply's header", len(packed), limits.REPLY_HEADER_BYTES, "ask for less at once")
    return b"".join(parts)


def _filled(array: np.ndarray) -> list[np.ndarray] | None:
    """The steps and the values of a sparse array, or None if it is better sent whole."""
    if array.dtype.kind != "u" or not _LEAST_SPARSE_BYTES <= array.nbytes <= limits.MESSAGE_BYTES:
        return None
    is_kept = array.reshape(-1) != 0
    is_kept[::_LONGEST_STEP] = True
    if np.count_nonzero(is_kept) * (1 + array.itemsize) > array.nbytes / 2:
        return None
    places = np.flatnonzero(is_kept)
    steps = np.zeros(len(places), np.uint8)
    steps[1:] = places[1:] - places[:-1]
    return [steps, array.reshape(-1)[places]]


def _check_size(what: str, size: int, limit: int, remedy: str = "send less at once") -> None:
    if size > limit:
        raise InputError("too_large", f"{what} has {size} bytes but the limit is {limit}; {remedy}")


def decode_request(frame: bytes) -> Request:
    return _decode(frame, _REQUESTS, limits.REQUEST_HEADER_BYTES)


def decode_reply(frame: bytes) -> Reply:
    return _decode(frame, _REPLIES, limits.REPLY_HEADER_BYTES)


def _decode(frame: bytes, kinds: Mapping[str, Any], header_limit: int) -> Any:
    header: Any = None
    try:
        size = int.from_bytes(frame[:4], "little")
        if size > header_limit or 4 + size > len(frame):
            raise ValueError(f"it gives a header of {size} bytes in a frame of {len(frame)}")
        header = msgpack.unpackb(frame[4 : 4 + size], use_list=False)
        if not isinstance(header, dict) or header.get("type") not in kinds:
            raise ValueError(f"its header must be a map whose type is one of {', '.join(kinds)}")
        kind = kinds[header.pop("type")]
        header.update(_arrays(frame, 4 + size, header.pop("arrays", ())))
        return _reader(kind)(header)
    except (ValueError, TypeError, msgpack.UnpackException) as cause:
        error = Malformed("bad_message", f"not a semwire message: {str(cause) or 'the header is not msgpack'}")
        for key in ("seq", "ref"):
            if isinstance(header, dict) and type(header.get(key)) is int and abs(header[key]) < 2**53:
                setattr(error, key, header[key])
        raise error from None


def _arrays(frame: bytes, offset: int, described: Any) -> dict[str, np.ndarray]:
    arrays = {}
    room_bytes = limits.MESSAGE_BYTES
    for entry in _expect(described, tuple, "a list of arrays"):
        name, dtype_name, shape = _reader(tuple[str, str, tuple[int, ...]])(_expect(entry, tuple, "a list")[:3])
        if dtype_name not in DTYPES or len(shape) > 3 or min(shape, default=-1) < 0:
            raise ValueError(f"array {name} is {dtype_name} {shape}; use 1 to 3 axes of {', '.join(DTYPES)}")
        dtype = DTYPES[dtype_name]
        what = f"array {name} of {dtype_name} {shape}"
        count = math.prod(shape)
        if len(entry) == 3:
            flat, offset = _piece(frame, offset, dtype, count, what)
        else:
            (filled,) = _reader(tuple[int])(entry[3:])
            room_bytes -= count * dtype.itemsize
            if room_bytes < 0 or not 0 <= filled <= count:
                raise ValueError(f"sparse {what} is larger than a message may be, or has not {filled} entries")
            steps, offset = _piece(frame, offset, DTYPES["uint8"], filled, what)
            values, offset = _piece(frame, offset, dtype, filled, what)
            places = np.cumsum(steps, dtype=np.int64)
            if places.max(initial=-1) >= count or not steps[1:].all():
                raise ValueError(f"the steps of sparse {what} repeat an entry or run past its end")
            flat = np.zeros(count, dtype)
            flat[places] = values
            flat.flags.writeable = False
        arrays[name] = flat.reshape(shape)
    if offset != len(frame):
        raise ValueError(f"{len(frame) - offset} bytes follow its last part")
    return arrays


def _piece(frame: bytes, offset: int, dtype: np.dtype, count: int, what: str) -> tuple[np.ndarray, int]:
    """With the offset of its end."""
    offset += -offset % 8
    end = offset + count * dtype.itemsize
    if end > len(frame):
        raise ValueError(f"{what} runs past the end of the frame")
    return np.frombuffer(frame, dtype, count, offset), end


def _expect(value: Any, kind: type, name: str) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {name}, got {type(value).__name__}")
    return value


def _integer(value: Any) -> int:
    # JavaScript has one number type, so its packers may write 3 as 3.0.
    if type(value) is float and value.is_integer():
        value = int(value)
    if abs(_expect(value, int, "an integer")) >= 2**53:
        raise ValueError(f"{value} does not fit 53 bits")
    return value


@cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    """A function that checks an unpacked value against the annotation `kind` and converts it."""
    if kind is int:
        return _integer
    if kind is float:
        return lambda value: float(value) if type(value) is int else _expect(value, float, "a number")
    if kind in (str, bool, NoneType, np.ndarray):
        return lambda value: _expect(value, kind, kind.__name__)
    if dataclasses.is_dataclass(kind):
        return _record_reader(kind)
    readers = [_reader(arg) for arg in get_args(kind) if arg is not ...]
    if get_origin(kind) is UnionType:
        return lambda value: _first_that_fits(readers, value)
    if get_origin(kind) is dict:
        return lambda value: {readers[0](k): readers[1](v) for k, v in _expect(value, dict, "a map").items()}
    if ... in get_args(kind):
        return lambda value: tuple(map(readers[0], _expect(value, tuple, "a list")))

    def read_fixed(value: Any) -> tuple[Any, ...]:
        if len(_expect(value, tuple, "a list")) != len(readers):
            raise ValueError(f"expected {len(readers)} items, got {len(value)}")
        return tuple(read(item) for read, item in zip(readers, value, strict=True))

    return read_fixed


def _first_that_fits(readers: list[Callable[[Any], Any]], value: Any) -> Any:
    reasons = []
    for read in readers:
        try:
            return read(value)
        except (TypeError, ValueError) as error:
            reasons.append(str(error))
    raise TypeError("; or ".join(reasons))


def _record_reader(kind: Any) -> Callable[[Any], Any]:
    hints = get_type_hints(kind)
    fields = [(f.name, _reader(hints[f.name]), f.default is dataclasses.MISSING) for f in dataclasses.fields(kind)]
    names = {name for name, _, _ in fields}

    def read_record(value: Any) -> Any:
        unknown = _expect(value, dict, "a map").keys() - names
        # A misspelt option must not pass in silence; replies may gain keys that an older client skips.
        if unknown and issubclass(kind, Request):
            raise ValueError(f"{kind.__name__} has no key {unknown.pop()!r}")
        values = {}
        for name, read, required in fields:
            if name in value:
                try:
                    values[name] = read(value[name])
                except (TypeError, ValueError) as error:
                    raise TypeError(f"{kind.__name__}.{name}: {error}") from None
            elif required:
                raise ValueError(f"{kind.__name__} lacks {name}")
        return kind(**values)

    return read_record
