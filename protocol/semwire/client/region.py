"""What was measured within a mask, read back from the worker."""

import numpy as np
from numpy.typing import ArrayLike

from semwire.client.arguments import as_array
from semwire.client.field import Field
from semwire.errors import InputError
from semwire.maps.placing import placed_points
from semwire.wire.messages import AddPoints, AddTile

_RIM_PX = 2
_FEWEST_POINTS = 10


def measure_region(field: Field, mask: ArrayLike) -> tuple[np.ndarray, int, tuple[float, float] | None]:
    """The summed counts, the number of measurements, and the grey with its spread. `mask` is in the image's frame."""
    inside = as_array("mask", mask) != 0
    if inside.shape != field.shape:
        raise InputError("bad_shape", f"the mask has shape {inside.shape} but field {field.name} has {field.shape}")
    result = field.result()
    inside = _without_rim(inside, result.measured)
    is_counted = inside & result.measured
    sums = []
    points = 0
    for rows, columns, counts in placed_points(field.inputs(AddPoints), result.registration, field.shape):
        sums.append(counts[is_counted[rows, columns]].sum(axis=0, dtype=float))
        points += int(is_counted[rows, columns].sum())
    if not points:
        raise InputError(
            "bad_value", f"no point of field {field.name} lies within the mask; widen it, or measure there"
        )
    image = _first_channel(field)
    greys = image[inside & np.isfinite(image)]
    if not len(greys):
        return np.sum(sums, axis=0), points, None
    low, median, high = np.percentile(greys, [16, 50, 84]).tolist()
    return np.sum(sums, axis=0), points, (median, (high - low) / 2)


def _without_rim(inside: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Spectra from a grain's rim are blends, and adaptive points crowd there."""
    for _ in range(_RIM_PX):
        padded = np.pad(inside, 1, "edge")
        inner = inside & padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
        if np.count_nonzero(inner & measured) < _FEWEST_POINTS:
            break
        inside = inner
    return inside


def _first_channel(field: Field) -> np.ndarray:
    """As shares of the full scale; NaN where nothing was scanned."""
    image = np.full(field.shape, np.nan, np.float32)
    for tile in field.inputs(AddTile):
        assert isinstance(tile, AddTile)
        height, width = tile.image.shape[:2]
        top, left = tile.origin
        full_scale = 1 if tile.image.dtype.kind == "f" else np.iinfo(tile.image.dtype).max
        image[top : top + height, left : left + width] = tile.image.reshape(height, width, -1)[..., 0] / full_scale
    return image
