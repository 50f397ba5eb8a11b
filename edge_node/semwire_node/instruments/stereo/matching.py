"""Semi-global matching that keeps several disparities for each pixel of the left image.

Every valley of a pixel's cost curve is a candidate, weighted by how little it lies above the deepest. Beside a
jump in depth, so is the jump's other side.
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
_LEAST_ODDS = 0.05
# Of the far and the near side of an edge. Matching makes near things too wide, so the far side is likelier.
_EDGE_ODDS = (0.5, 0.3)
# By how much a confident valley is deeper than the next.
_MARGIN = 100


class Matches(NamedTuple):
    disparities: np.ndarray
    """(candidates, h, w) float32, the best first."""
    weights: np.ndarray
    """Likewise. A pixel's add up to 1, and 0 means no candidate."""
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
    best = _median(found[0])
    agreed = _drop_specks(_agreed(best, from_right), best)
    # Where the views disagree the pixel is mostly hidden from one of them, and lies with its farther neighbour.
    best = _median(fill_from_behind(best, agreed))
    odds = np.exp((costs[0] - costs) / np.float32(_TEMPERATURE)) * np.where(agreed, np.float32(1), np.float32(0.6))
    candidates = _choose(best, found, odds, _around(best, np.minimum), _around(best, np.maximum))
    return Matches(*candidates, agreed & (costs[1] - costs[0] > _MARGIN))


def _median(disparity: np.ndarray) -> np.ndarray:
    """Of five along each column, then of five along each row."""
    for _ in range(2):
        padded = np.pad(disparity, ((2, 2), (0, 0)), "edge")
        a = padded[:-4]
        b = padded[1:-3]
        c = padded[3:-1]
        d = padded[4:]
        one = np.maximum(np.minimum(a, b), np.minimum(c, d))
        other = np.minimum(np.maximum(a, b), np.maximum(c, d))
        disparity = np.minimum(np.maximum(disparity, np.minimum(one, other)), np.maximum(one, other)).T
    return disparity


def _around(disparity: np.ndarray, extreme: np.ufunc) -> np.ndarray:
    """The least or greatest within four pixels, which is as far as a census word looks."""
    padded = np.pad(disparity, 4, "edge")
    for step in (1, 2, 4, 1):
        padded = extreme(padded[step:], padded[:-step])
        padded = extreme(padded[:, step:], padded[:, :-step])
    return padded


@kernel
def _choose(
    best: np.ndarray, valleys: np.ndarray, odds: np.ndarray, farthest: np.ndarray, nearest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """After the best, the likeliest of the valleys and the two sides of a nearby edge that differ from those chosen."""
    disparities = np.zeros(valleys.shape, np.float32)
    weights = np.zeros(valleys.shape, np.float32)
    count = len(valleys)
    values = np.empty(count + 2, np.float32)
    chances = np.empty(count + 2, np.float32)
    for y in range(best.shape[0]):
        for x in range(best.shape[1]):
            for n in range(count):
                values[n] = valleys[n, y, x]
                chances[n] = odds[n, y, x]
            values[count] = farthest[y, x]
            values[count + 1] = nearest[y, x]
            chances[count], chances[count + 1] = _EDGE_ODDS
            value = best[y, x]
            chance = np.float32(1)
            total = np.float32(0)
            for rank in range(count):
                disparities[rank, y, x] = value
                weights[rank, y, x] = chance
                total = total + chance
                chosen = value
                chance = np.float32(0)
                for n in range(count + 2):
                    chances[n] *= abs(values[n] - chosen) > 1
                    value = values[n] if chances[n] > chance else value
                    chance = max(chance, chances[n])
                chance *= chance >= _LEAST_ODDS
            for rank in range(count):
                weights[rank, y, x] /= total
    return disparities, weights


def _agreed(disparity: np.ndarray, from_right: np.ndarray) -> np.ndarray:
    """A match at the right image's very edge does not count, for its census word is partly made up."""
    columns = np.arange(disparity.shape[1], dtype=np.int32) - (disparity + 0.5).astype(np.int32)
    return (columns >= 4) & (np.abs(np.take_along_axis(from_right, columns.clip(0), axis=1) - disparity) <= 1.5)


@kernel
def _drop_specks(valid: np.ndarray, disparity: np.ndarray) -> np.ndarray:
    """Less the patches of under 100 pixels whose disparity joins on to nothing around them."""
    height, width = valid.shape
    kept = valid.copy()
    waiting = valid.copy()
    patch = np.empty((valid.size, 2), np.int32)
    for start in range(valid.size):
        patch[0] = divmod(start, width)
        found = int(waiting[start // width, start % width])
        done = 0
        waiting[start // width, start % width] = False
        while done < found:
            y = patch[done, 0]
            x = patch[done, 1]
            done = done + 1
            for row, column in ((y - 1, x + 0), (y + 1, x + 0), (y + 0, x - 1), (y + 0, x + 1)):
                inside = 0 <= row < height and 0 <= column < width
                if inside and waiting[row, column] and abs(disparity[row, column] - disparity[y, x]) <= 1:
                    patch[found, 0] = row
                    patch[found, 1] = column
                    waiting[row, column] = False
                    found += 1
        for n in range(found if found < 100 else 0):
            kept[patch[n, 0], patch[n, 1]] = False
    return kept


def fill_from_behind(disparity: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Each invalid pixel takes the smaller of the nearest valid disparities to its left and right."""
    width = valid.shape[1]
    padded = np.pad(disparity, ((0, 0), (0, 1)), constant_values=np.inf)
    before = np.maximum.accumulate(np.where(valid, np.arange(width), -1), axis=1)
    after = np.minimum.accumulate(np.where(valid, np.arange(width), width)[:, ::-1], axis=1)[:, ::-1]
    filled = np.minimum(*(np.take_along_axis(padded, side, axis=1) for side in (before, after)))
    return np.where(np.isfinite(filled), filled, disparity)
