"""Semi-global matching that keeps several disparities for each pixel of the left image.

Every valley of a pixel's cost curve is a candidate, weighted by how little it lies above the deepest.
"""

from typing import NamedTuple

import numpy as np

from semwire.errors import InputError
from semwire_node.arrays import kernel
from semwire_node.instruments.stereo.lanes import LANES
from semwire_node.instruments.stereo.paths import sweep

MOST_CELLS = 1_500_000_000
"""Pixels times disparities; each takes two bytes."""
# A valley this much higher than another, in summed cost, has 1 / e of its weight.
_TEMPERATURE = 180.0
_LEAST_WEIGHT = 0.01
# By how much a confident valley is deeper than the next.
_MARGIN = 100


class Matches(NamedTuple):
    disparities: np.ndarray
    """(candidates, h, w) float32, the best first."""
    weights: np.ndarray
    """Likewise. A pixel's add up to at most 1, and 0 means no candidate."""
    confident: np.ndarray
    """(h, w): the best is a clear winner, and the right image agrees."""


def match(left: np.ndarray, right: np.ndarray, disparities: int = 128) -> Matches:
    """Of two rectified (h, w) grey images, over the disparities from 0 to at least `disparities` - 1."""
    assert left.shape == right.shape
    count = -(-min(disparities, left.shape[1]) // LANES) * LANES
    if not 0 < left.size * count <= MOST_CELLS:
        raise InputError(
            "too_large",
            f"{left.size} pixels times {count} disparities is not from 1 to {MOST_CELLS}; "
            "shrink the images or the range",
        )
    found, costs, from_right = sweep(left.astype(np.float32), right.astype(np.float32), count)
    weights = np.exp((costs[0] - costs) / np.float32(_TEMPERATURE))
    weights /= weights.sum(axis=0)
    found[0] = _median(found[0])
    agreed = _drop_specks(_agreed(found[0], from_right), found[0])
    # Where the views disagree the pixel is mostly hidden from one of them, and lies with its farther neighbour.
    behind = fill_from_behind(found[0], agreed)
    moved = np.abs(behind - found[0]) > 1
    found[:, moved] = behind[moved], *found[:-1, moved]
    weights[:, moved] = np.full(moved.sum(), 0.25), *(0.5 * weights[:-1, moved])
    return Matches(found, weights * (weights >= _LEAST_WEIGHT), agreed & (costs[1] - costs[0] > _MARGIN))


def _median(disparity: np.ndarray) -> np.ndarray:
    """Of three along each row, then of three along each column."""
    for _ in range(2):
        padded = np.pad(disparity, ((1, 1), (0, 0)), "edge")
        disparity = np.clip(disparity, np.minimum(padded[:-2], padded[2:]), np.maximum(padded[:-2], padded[2:])).T
    return disparity


def _agreed(disparity: np.ndarray, from_right: np.ndarray) -> np.ndarray:
    columns = np.arange(disparity.shape[1]) - np.rint(disparity).astype(int)
    return (columns >= 0) & (np.abs(np.take_along_axis(from_right, columns.clip(0), axis=1) - disparity) <= 1.5)


@kernel
def _drop_specks(valid: np.ndarray, disparity: np.ndarray) -> np.ndarray:
    """Less the patches of under 100 pixels whose disparity joins on to nothing around them."""
    height, width = valid.shape
    kept, waiting, patch = valid.copy(), valid.copy(), np.empty((valid.size, 2), np.int32)
    for start in range(valid.size):
        patch[0], found, done = divmod(start, width), int(waiting[start // width, start % width]), 0
        waiting[start // width, start % width] = False
        while done < found:
            y, x, done = patch[done, 0], patch[done, 1], done + 1
            for row, column in ((y - 1, x + 0), (y + 1, x + 0), (y + 0, x - 1), (y + 0, x + 1)):
                inside = 0 <= row < height and 0 <= column < width
                if inside and waiting[row, column] and abs(disparity[row, column] - disparity[y, x]) <= 1:
                    patch[found, 0], patch[found, 1], waiting[row, column] = row, column, False
                    found += 1
        for n in range(found if found < 100 else 0):
            kept[patch[n, 0], patch[n, 1]] = False
    return kept


def fill_from_behind(disparity: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Each invalid pixel takes the smaller of the nearest valid disparities to its left and right."""
    width, padded = valid.shape[1], np.pad(disparity, ((0, 0), (0, 1)), constant_values=np.inf)
    before = np.maximum.accumulate(np.where(valid, np.arange(width), -1), axis=1)
    after = np.minimum.accumulate(np.where(valid, np.arange(width), width)[:, ::-1], axis=1)[:, ::-1]
    filled = np.minimum(*(np.take_along_axis(padded, side, axis=1) for side in (before, after)))
    return np.where(np.isfinite(filled), filled, disparity)
