"""The rules for input. The client applies them before it sends, and the worker before it records."""

import math

import numpy as np

from semwire.errors import InputError
from semwire.wire import limits
from semwire.wire.messages import Channels, EnergyAxis, OpenField, OpenStrip, StartRun, Suggest, TeachPhase, Timing

_FEW_POINTS = 16
_DWELL_RANGE = f"dwells are in seconds, from {limits.LEAST_DWELL_S:g} to {limits.MOST_DWELL_S:g}"


def check_name(what: str, name: str) -> None:
    if not isinstance(name, str) or not 0 < len(name) <= limits.NAME_CHARS or not name.isprintable():
        raise InputError("bad_name", f"{what} name {name!r:.60} must be 1 to {limits.NAME_CHARS} printable characters")


def _check_positive(what: str, value: float) -> None:
    if not (math.isfinite(value) and value > 0):
        raise InputError("bad_value", f"{what} is {value}; it must be a positive number")


def check_channels(channels: Channels) -> None:
    if isinstance(channels, EnergyAxis):
        count = channels.count
        limit = limits.POINT_CHANNELS
        if not (0 < channels.step_kev < 1 and abs(channels.offset_kev) < 100):
            raise InputError(
                "bad_value",
                f"the energy axis has offset_kev {channels.offset_kev} and step_kev {channels.step_kev}; "
                "both are in keV, and the step lies between 0 and 1 (10 eV is 0.01)",
            )
    else:
        count = len(channels)
        limit = limits.NAMED_CHANNELS
        for name in channels:
            check_name("channel", name)
        if len({name.strip().casefold() for name in channels}) < count:
            raise InputError("bad_channels", f"channel names repeat in {', '.join(channels)}")
    if not isinstance(channels, EnergyAxis) <= count <= limit:
        raise InputError("bad_channels", f"the run has {count} channels; it must have 1 to {limit}")


def check_run(run: StartRun) -> None:
    check_name("run", run.run)
    check_channels(run.channels)
    if run.pixel_um is not None:
        _check_positive("pixel_um", run.pixel_um)
    if run.beam_kv is not None and not 0 < run.beam_kv <= 400:
        raise InputError("bad_value", f"beam_kv is {run.beam_kv}; it must lie between 0 and 400 kV")
    if run.offset and max(map(abs, run.offset)) > limits.OFFSET_PX:
        raise InputError("bad_value", f"offset is {run.offset}; it must lie within {limits.OFFSET_PX} pixels")
    if run.kind not in ("counts", "values"):
        raise InputError("bad_value", f"kind is {run.kind!r}; it must be 'counts' or 'values'")


def check_field(field: OpenField) -> None:
    check_name("field", field.field)
    height, width = field.shape
    if min(height, width) < 1:
        raise InputError("bad_shape", f"field {field.field} has shape {field.shape}; both must be at least 1")
    if max(height, width) > limits.FIELD_SIDE or height * width > limits.FIELD_PIXELS:
        raise InputError(
            "too_large",
            f"field {field.field} is {height} x {width} but the limit is {limits.FIELD_SIDE} a side and "
            f"{limits.FIELD_PIXELS} pixels in all; split it into several fields",
        )


def _check_finite(what: str, array: np.ndarray) -> None:
    # Anything larger overflows float32 once it is squared.
    if array.dtype.kind == "f" and not (fits := np.abs(array) <= np.float64(1e15)).all():
        index = tuple(int(i) for i in np.argwhere(~fits)[0])
        raise InputError(
            "not_finite", f"{what} holds {array[index]} at index {index}; only finite numbers up to 1e15 fit"
        )


def _check_image(image: np.ndarray) -> None:
    if image.ndim not in (2, 3) or image.size == 0 or image[0, 0].size > limits.IMAGE_CHANNELS:
        raise InputError(
            "bad_shape",
            f"tile has shape {image.shape}; it must be (h, w), or (h, w, c) with c up to "
            f"{limits.IMAGE_CHANNELS}, and not empty",
        )
    if image.dtype.name not in ("uint8", "uint16", "float32"):
        raise InputError("bad_dtype", f"tile is {image.dtype}; convert it to uint8, uint16 or float32")
    _check_finite("tile", image)


def check_tile(field: OpenField, origin: tuple[int, int], image: np.ndarray) -> None:
    _check_image(image)
    for axis, start, size, room in zip(("rows", "columns"), origin, image.shape, field.shape, strict=False):
        if start < 0 or start + size > room:
            raise InputError(
                "outside_field",
                f"tile covers {axis} {start}-{start + size} but field {field.field} has {room}; "
                "crop it or open a larger field",
            )


def check_positions(field: OpenField, yx: np.ndarray) -> np.ndarray:
    """The int32 pixel of each position. Pixel centres are whole numbers, and halves round up."""
    if yx.ndim != 2 or yx.shape[1] != 2:
        raise InputError("bad_shape", f"positions have shape {yx.shape}; they must be (n, 2), as (y, x)")
    if yx.dtype.kind not in "iuf":
        raise InputError("bad_dtype", f"positions are {yx.dtype}; they must be numbers")
    _check_finite("positions", yx)
    pixels = np.floor(yx.astype(np.float64) + 0.5) if yx.dtype.kind == "f" else yx
    # For a few points, plain Python is quicker than even one call of numpy.
    height, width = field.shape
    if len(pixels) <= _FEW_POINTS and all(0 <= y < height and 0 <= x < width for y, x in pixels.tolist()):
        return pixels.astype(np.int32)
    outside = (pixels < 0) | (pixels >= field.shape)
    if outside.any():
        row = int(outside.any(axis=1).argmax())
        raise InputError(
            "outside_field",
            f"point {row} at (y, x) = {tuple(yx[row].tolist())} lies outside field {field.field} of "
            f"{field.shape[0]} x {field.shape[1]}; positions are pixels from the field's top left",
        )
    return pixels.astype(np.int32)


def check_points(run: StartRun, field: OpenField, yx: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points' pixels, and their data as float32 values or as counts in the smallest unsigned type."""
    pixels = check_positions(field, yx)
    if data.ndim != 2 or len(data) != len(yx):
        raise InputError(
            "bad_shape",
            f"{run.kind} have shape {data.shape} but {len(yx)} positions need ({len(yx)}, {len(run.channels)})",
        )
    if data.shape[1] != len(run.channels):
        raise InputError(
            "bad_channels",
            f"points have {data.shape[1]} channels but run {run.run} was started with {len(run.channels)}",
        )
    if data.dtype.kind not in "iuf":
        raise InputError("bad_dtype", f"{run.kind} are {data.dtype}; they must be numbers")
    _check_finite(run.kind, data)
    if run.kind == "values":
        return pixels, data.astype(np.float32, copy=False)
    if data.dtype == np.uint8:
        return pixels, data
    low = 0 if data.dtype.kind == "u" else data.min(initial=0)
    high = int(data.max(initial=0))
    if low < 0 or high > limits.COUNT or (data.dtype.kind == "f" and (data != np.floor(data)).any()):
        raise InputError(
            "bad_value",
            f"counts must be whole numbers from 0 to {limits.COUNT}; send the detector's raw counts, "
            "or start the run with kind='values'",
        )
    return pixels, data.astype(np.min_scalar_type(high), copy=False)


def check_dwells(dwell_s: np.ndarray, points: int) -> np.ndarray:
    """As float32."""
    if dwell_s.shape != (points,) or dwell_s.dtype.kind not in "iuf":
        raise InputError(
            "bad_shape", f"dwell_s is {dwell_s.dtype} {dwell_s.shape}; give one number, or one for each of {points}"
        )
    if not (is_sound := (dwell_s >= limits.LEAST_DWELL_S) & (dwell_s <= limits.MOST_DWELL_S)).all():
        row = int(is_sound.argmin())
        raise InputError("bad_value", f"point {row} has a dwell of {dwell_s[row]}; {_DWELL_RANGE}")
    return dwell_s.astype(np.float32, copy=False)


def check_timing(timing: Timing) -> None:
    if not 0 <= timing.settle_s <= limits.MOST_DWELL_S:
        raise InputError("bad_value", f"settle_s is {timing.settle_s}; it must be 0 to {limits.MOST_DWELL_S:g} seconds")
    if not 1000 * limits.LEAST_DWELL_S <= timing.max_dwell_s <= limits.MOST_DWELL_S:
        raise InputError("bad_value", f"max_dwell_s is {timing.max_dwell_s}; give seconds, like 0.002")
    if timing.beam_s is not None:
        _check_positive("beam_s", timing.beam_s)


def check_suggest(query: Suggest) -> None:
    if query.timing:
        check_timing(query.timing)
    if not 0 <= (query.reserve or 0) <= limits.SUGGESTIONS:
        raise InputError("too_large", f"a reserve of {query.reserve} was asked for; ask for 0 to {limits.SUGGESTIONS}")
    if not 0 <= query.count <= limits.SUGGESTIONS:
        raise InputError("too_large", f"{query.count} suggestions were asked for; ask for 0 to {limits.SUGGESTIONS}")
    if not 0 <= query.audit_share <= 1:
        raise InputError("bad_value", f"audit_share is {query.audit_share}; it must lie from 0 to 1")
    _check_positive("expire_s", query.expire_s)


def check_mask(field: OpenField, bits: np.ndarray) -> None:
    pixels = field.shape[0] * field.shape[1]
    if bits.dtype != np.uint8 or bits.shape != (-(-pixels // 8),):
        raise InputError(
            "bad_shape", f"the mask is {bits.dtype} {bits.shape}; it needs a bit for each of {pixels} pixels"
        )


def unpacked_mask(bits: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Of checked bits."""
    return np.unpackbits(bits, count=shape[0] * shape[1]).reshape(shape).view(bool)


def check_strip(run: StartRun, strip: OpenStrip) -> None:
    check_name("strip", strip.field)
    for what, value, low, high in (
        ("width", strip.width, 1, limits.FIELD_SIDE),
        ("first_line", strip.first_line, 0, limits.LINE),
        ("patience_lines", strip.patience_lines, 0, limits.JUMP_LINES),
        ("keep_lines", strip.keep_lines or 0, 0, limits.LINE),
        *(("laser_offset", each, -limits.JUMP_LINES, limits.JUMP_LINES) for each in strip.laser_offset),
    ):
        if not low <= value <= high:
            raise InputError("bad_value", f"{what} is {value}; it must lie from {low} to {high}")
    _check_positive("deadline_s", strip.deadline_s)
    if strip.line_um is not None:
        _check_positive("line_um", strip.line_um)
        if run.pixel_um is None:
            raise InputError("bad_value", f"line_um is given but run {run.run} has no pixel_um; give both or neither")


def check_lines(strip: str, width: int, line: int, image: np.ndarray) -> None:
    _check_image(image)
    if image.shape[1] != width:
        raise InputError(
            "bad_shape",
            f"lines have shape {image.shape} but strip {strip} is {width} wide; "
            f"send (lines, {width}) or (lines, {width}, c)",
        )
    if not 0 <= line <= limits.LINE:
        raise InputError("outside_field", f"the line number is {line}; it must lie from 0 to {limits.LINE}")


def check_profiles(
    run: StartRun, lines: np.ndarray, x: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The int64 lines and columns, and (n, m, channels) float32 values."""
    if run.kind != "values" or not len(run.channels):
        raise InputError(
            "bad_channels", f"run {run.run} takes no profiles; start one with channels=['height'], kind='values'"
        )
    values = values[..., None] if values.ndim == 2 else values
    if not values.size or values.shape != (*lines.shape, *x.shape, len(run.channels)) or not lines.ndim == x.ndim == 1:
        raise InputError(
            "bad_shape",
            f"lines are {lines.shape}, x is {x.shape} and values are {values.shape}; they must be (n,), (m,) and "
            f"(n, m, {len(run.channels)}), and not empty",
        )
    if lines.dtype.kind not in "iu" or x.dtype.kind not in "iuf" or values.dtype.kind not in "iuf":
        raise InputError("bad_dtype", "a profile's line numbers must be integers, and its columns and values numbers")
    for what, array in (
        ("lines", lines.astype(float)),
        ("x", x.astype(float)),
        ("values", np.where(np.isnan(values), 0, values)),
    ):
        _check_finite(what, array)
    return lines.astype(np.int64), np.floor(x + 0.5).astype(np.int64), values.astype(np.float32, copy=False)


def check_lesson(start: StartRun, taught: TeachPhase) -> None:
    check_name("phase", taught.name)
    counts = taught.counts
    if counts.shape != (len(start.channels),):
        raise InputError(
            "bad_shape", f"the counts have shape {counts.shape} but the run has {len(start.channels)} channels"
        )
    if not (((counts >= 0) & (counts < 2**53)).all() and counts.any() and taught.points > 0):
        raise InputError("bad_value", "the taught points have no counts, or some that are negative or not finite")
    if taught.grey and not (np.abs(taught.grey) < 1e30).all():
        raise InputError("bad_value", f"the grey is {taught.grey}; it must be finite")
