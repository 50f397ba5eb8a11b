"""A field's points, pooled into the square cells on which a coarse graph runs."""

import numpy as np
from scipy import ndimage

from semwire_node.arrays import grown, kernel
from semwire_node.channels import ChannelMap
from semwire_node.inference.inputs import Batch, FieldInputs, Values

# Of the mean relief. Independent noise has a roughness of about 0.95 of it.
_ROUGHEST = 0.7


class Cells:
    """A cell with points is one point: counts add up and values are averaged.

    With `relief_px`, values give way to their relief (the value less the mean within that distance) and its
    roughness. A log's girth or a board's thickness then plays no part. Where neighbouring cells have no
    relief in common, the values are noise, and are not `trusted`.
    """

    def __init__(
        self, inputs: FieldInputs, channels: ChannelMap, shape: tuple[int, ...], stride: int, relief_px: int
    ) -> None:
        self.shape = shape[0], shape[1]
        self._inputs = inputs
        self._channels = channels
        self._stride = stride
        self._radius = -(-relief_px // stride)
        self._number = np.full(self.shape, -1, np.int32)
        self._yx = np.zeros((0, 2), np.int32)
        self._count = 0
        self._means = np.zeros((*self.shape, channels.size if relief_px else 0))
        self._relief = self._means
        self._trusted = np.ones(self.shape, bool)

    def pool(self, batch: Batch) -> Batch:
        """The batch in cells, without its tiles."""
        touched = np.zeros(self.shape, bool)
        touched[tuple(batch.yx[batch.points].T // self._stride)] = True
        fresh = np.argwhere(touched & (self._number < 0))
        first_new = self._count
        self._count += len(fresh)
        self._yx = grown(self._yx, self._count)
        self._yx[first_new : self._count] = fresh
        self._number[tuple(fresh.T)] = np.arange(first_new, self._count)
        if self._radius and len(batch.points):
            self._means[touched] = self._pooled(self._number[touched])
            self._relief, self._trusted = _relief(self._means, self._number >= 0, self._radius)
            touched = ndimage.maximum_filter(touched, 4 * self._radius + 1) & (self._number >= 0)
        return Batch([], self._number[touched], self._yx[: self._count], first_new)

    def read(self, cells: np.ndarray) -> np.ndarray:
        """What the embedding takes for these cells."""
        return (self._relief[tuple(self._yx[cells].T)] if self._radius else self._pooled(cells)).astype(np.float32)

    def trusted(self, cells: np.ndarray) -> np.ndarray:
        """False also for -1."""
        return (cells >= 0) & self._trusted[tuple(self._yx[cells.clip(0)].T)] if self._count else cells >= 0

    def _pooled(self, cells: np.ndarray) -> np.ndarray:
        starts, points = _members(self._inputs.point_at, self._yx[cells], self._stride)
        sums = np.add.reduceat(self._inputs.data.read(points, self._channels), starts[:-1], dtype=np.float64)
        return sums / np.diff(starts)[:, None] if isinstance(self._inputs.data, Values) else sums


def _relief(means: np.ndarray, measured: np.ndarray, radius: int) -> tuple[np.ndarray, np.ndarray]:
    weights = measured[..., None].astype(float)

    def around(values: np.ndarray, radius: int) -> np.ndarray:
        size = 2 * radius + 1, 2 * radius + 1, 1
        total, share = (ndimage.uniform_filter(each, size, mode="constant") for each in (values * weights, weights))
        return total / np.maximum(share, 1e-9)

    relief = means - around(means, radius)
    roughness = around(np.abs(means - around(means, 1)), radius)
    smooth = roughness + 1e-9 < _ROUGHEST * around(np.abs(relief), radius)
    return np.concatenate([relief, roughness], axis=2), smooth.any(axis=2)


@kernel
def _members(point_at: np.ndarray, cells: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    starts = np.zeros(len(cells) + 1, np.int64)
    points = np.empty(len(cells) * stride * stride + 1, np.int32)
    found = 0
    for n in range(len(cells)):
        top = cells[n, 0] * stride
        left = cells[n, 1] * stride
        for y in range(top, min(top + stride, point_at.shape[0])):
            for x in range(left, min(left + stride, point_at.shape[1])):
                points[found] = point_at[y, x]
                found += point_at[y, x] >= 0
        starts[n + 1] = found
    return starts, points[:found]
