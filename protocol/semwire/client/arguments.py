"""Callers' arguments as the plain values that messages hold."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from semwire.errors import InputError
from semwire.wire.messages import (
    Channels,
    EnergyAxis,
    Phase,
)

# PIL's modes whose arrays hold palette indices, transparency or no plain intensities.
_PLAIN_MODES = {"P": "RGB", "PA": "RGB", "RGBA": "RGB", "LA": "L", "CMYK": "RGB", "YCbCr": "RGB", "HSV": "RGB"}


def as_integer(what: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InputError("bad_value", f"{what} is {value!r}; it must be an integer") from None


def as_pair(what: str, value: Any) -> tuple[int, int]:
    try:
        y, x = map(operator.index, value)
    except TypeError, ValueError:
        raise InputError("bad_value", f"{what} is {value!r}; it must be two integers, (y, x)") from None
    return y, x


def as_phase_id(phase: int | Phase) -> int:
    if not isinstance(phase, Phase | int | np.integer):
        raise InputError("bad_value", f"{phase!r} is not a phase; give a key or a value of a result's classes")
    return phase.id if isinstance(phase, Phase) else int(phase)


def as_array(what: str, value: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError("bad_shape", f"{what} is not a regular array: {error}") from None


def as_image(what: str, value: Any) -> np.ndarray:
    """An array or a PIL image, in a type that the wire carries. Other numbers keep their values, as float32."""
    if getattr(value, "mode", None) in _PLAIN_MODES:
        value = value.convert(_PLAIN_MODES[value.mode])
    image = as_array(what, value)
    if image.dtype.kind not in "biuf" or image.dtype.name in ("uint8", "uint16"):
        return image
    with np.errstate(over="ignore"):  # what overflows is refused as not finite
        return image.astype(np.float32, copy=False)


def as_channels(channels: EnergyAxis | Sequence[str]) -> Channels:
    if isinstance(channels, EnergyAxis):
        return EnergyAxis(float(channels.offset_kev), float(channels.step_kev), int(channels.count))
    if isinstance(channels, str) or not np.iterable(channels) or not all(isinstance(c, str) for c in channels):
        raise InputError("bad_channels", "channels must be an EnergyAxis or a list of names, like ['Na', 'Mg']")
    return tuple(map(str, channels))


def as_stages(stages: Sequence[str | Mapping[str, Any]]) -> tuple[dict[str, Any], ...]:
    def plain(value: Any) -> Any:
        array = as_array("a stage's setting", value)
        if array.ndim > 1 or array.dtype.kind not in "biufU":
            raise InputError(
                "bad_value", f"{value!r:.60} is no stage's setting; those are numbers, text or lists of them"
            )
        return array.tolist()

    given = [stages] if isinstance(stages, str | Mapping) else stages
    specs = (each if isinstance(each, Mapping) else {"type": each} for each in given)
    return tuple({str(key): plain(value) for key, value in spec.items()} for spec in specs)
