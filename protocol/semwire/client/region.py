"""What was measured within a mask, read back from the worker."""

import numpy as np
from numpy.typing import ArrayLike

from semwire.client.arguments import as_array
from semwire.client.field import Field
from semwire.errors import InputError
from semwire.wire.messages import AddPoints, AddTile


def measure_region(field: Field, mask: ArrayLike) -> tuple[np.ndarray, int, tuple[float, float] | None]:
    """The summed counts, the number of measurements, and the grey with its spread. `mask` is in the image's frame."""
    inside = as_array("mask", mask) != 0
    if inside.shape != field.shape:
        raise InputError("bad_shape", f"the mask has shape {inside.shape} but field {field.name} has {field.shape}")
    offset = field.result().offset
    image = np.full(field.shape, np.nan, np.float32)
    sums = []
    points = 0
    for write in field.inputs():
        if isinstance(write, AddTile):
            height, width = write.image.shape[:2]
            top, left = write.origin
            full_scale = 1 if write.image.dtype.kind == "f" else np.iinfo(write.image.dtype).max
            image[top : top + height, left : left + width] = (
                write.image.reshape(height, width, -1).mean(axis=2) / full_scale
            )
        elif isinstance(write, AddPoints):
            rows, columns = np.clip(write.yx.round().astype(int) + offset, 0, np.array(field.shape) - 1).T
            sums.append(write.data[inside[rows, columns]].sum(axis=0, dtype=float))
            points += int(inside[rows, columns].sum())
    if not points:
        raise InputError(
            "bad_value", f"no point of field {field.name} lies within the mask; widen it, or measure there"
        )
    greys = image[inside & np.isfinite(image)]
    if not len(greys):
        return np.sum(sums, axis=0), points, None
    low, median, high = np.percentile(greys, [16, 50, 84]).tolist()
    return np.sum(sums, axis=0), points, (median, (high - low) / 2)
