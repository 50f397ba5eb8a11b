"""The peaks of a map, and how long each lives as the level falls: persistence of its upper level sets.

Pixels join by their sides, so a thin ridge parts regions even where it runs diagonally. Each pixel first
climbs to its peak. Only the passes between those basins are then sorted, and they are far fewer than pixels.
"""

import numpy as np

from semwire.errors import InputError
from semwire_node.arrays import inlined, kernel


class Landscape:
    def __init__(self, values: np.ndarray) -> None:
        values = np.ascontiguousarray(values, np.float32)
        # The kernels would climb out of the array on anything that does not compare above its padding.
        if not (values.size and -1e38 < values.min() <= values.max() < 1e38):
            raise InputError("not_finite", "a landscape must hold finite numbers; check the stage's settings")
        self._values = values
        self._basins, self._peaks = _climb(np.pad(values, 1, constant_values=-3e38))
        pairs, levels = _passes(values, self._basins, len(self._peaks))
        order = _falling(levels)
        self._pairs = pairs.take(order, axis=0)
        self._levels = levels.take(order)

    def diagram(self) -> np.ndarray:
        """(n, 2) levels of birth and death, the longest-lived first. The highest peak dies at the lowest value."""
        deaths = _flood(self._peaks, self._pairs, self._levels, 3e38, -3e38)[1]
        points = np.stack([self._peaks, np.maximum(deaths, self._values.min())], axis=1)
        lives = points[:, 0] - points[:, 1]
        return points.take(_falling(lives)[: np.count_nonzero(lives > 0)], axis=0)

    def regions(self, lifetime: float, floor: float = -3e38) -> np.ndarray:
        """(h, w) int32 numbers from 1 on. A peak that lives less long goes to the region that it dies into.

        Pixels at or under `floor` get 0, and a peak must also rise `lifetime` above that.
        """
        roots = _flood(self._peaks, self._pairs, self._levels, max(lifetime, 1e-30), floor)[0]
        kept = (roots == np.arange(len(roots))) & (self._peaks.astype(float) - floor >= max(lifetime, 1e-30))
        return (kept * kept.cumsum(dtype=np.int32))[roots][self._basins] * (self._values > floor)


def _falling(values: np.ndarray) -> np.ndarray:
    """The order of float32 values from the highest down. Sorting integers that carry their index beats argsort."""
    bits = values.view(np.int32)
    keys = (~(bits ^ (bits >> 31 & 0x7FFFFFFF))).astype(np.int64) << 32 | np.arange(len(values))
    keys.sort()
    return keys & 0xFFFFFFFF


@inlined
def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _climb(padded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's basin, and each basin's height. Of two equal pixels, the earlier counts as higher."""
    height = padded.shape[0] - 2
    width = padded.shape[1] - 2
    uphill = np.empty(height * width, np.int32)
    for y in range(height):
        above = padded[y, 1:]
        row = padded[y + 1]
        below = padded[y + 2, 1:]
        steps = uphill[y * width :]
        for x in range(width):
            highest = max(max(above[x], below[x]), max(row[x], row[x + 2]))
            step = 1 if row[x + 2] == highest else width
            step = 0 if row[x + 1] >= highest else step
            step = -1 if row[x] >= max(highest, row[x + 1]) else step
            steps[x] = y * width + x + (-width if above[x] >= max(highest, row[x + 1]) else step)
    basins = np.empty(height * width, np.int32)
    peaks = np.empty(height * width, np.float32)
    count = 0
    for y in range(height):
        for x in range(width):
            basins[y * width + x] = count
            peaks[count] = padded[y + 1, x + 1]
            count += uphill[y * width + x] == y * width + x
    # A sweep each way settles most paths without a branch that the processor would guess wrong.
    for at in range(len(uphill)):
        uphill[at] = uphill[np.uint32(uphill[at])]
    for at in range(len(uphill) - 1, -1, -1):
        uphill[at] = uphill[np.uint32(uphill[at])]
    for at in range(len(uphill)):
        uphill[at] = peak = _root(uphill, uphill[np.uint32(uphill[at])])
        basins[at] = basins[np.uint32(peak)]
    return basins.reshape(height, width), peaks[:count].copy()


@kernel
def _passes(values: np.ndarray, basins: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of touching basins, and the level at which they meet. A pair may come more than once."""
    height, width = values.shape
    pairs = np.empty((2 * values.size, 2), np.int32)
    levels = np.empty(2 * values.size, np.float32)
    found = 0
    latest = np.full(count, -1, np.int32)
    for y in range(height):
        for x in range(width):
            for row, column in ((y, min(x + 1, width - 1)), (min(y + 1, height - 1), x)):
                low = min(basins[y, x], basins[row, column])
                high = max(basins[y, x], basins[row, column])
                if low != high:
                    level = min(values[y, x], values[row, column])
                    known = latest[high]
                    if known >= 0 and pairs[known, 0] == low:
                        levels[known] = max(levels[known], level)
                    else:
                        pairs[found, 0] = low
                        pairs[found, 1] = high
                        levels[found] = level
                        latest[high] = found
                        found += 1
    return pairs[:found], levels[:found]


@kernel
def _flood(
    peaks: np.ndarray, pairs: np.ndarray, levels: np.ndarray, lifetime: float, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """Lower the level through the passes. Gives each basin's surviving peak, and the level at which it died."""
    parents = np.arange(len(peaks), dtype=np.int32)
    deaths = np.full(len(peaks), -3e38, np.float32)
    for n, level in enumerate(levels):
        if level <= floor:
            break
        older = _root(parents, pairs[n, 0])
        younger = _root(parents, pairs[n, 1])
        if peaks[older] < peaks[younger]:
            older, younger = younger, older
        if older != younger and peaks[younger] - level < lifetime:
            parents[younger] = older
            deaths[younger] = level
    for basin in range(len(peaks)):
        parents[basin] = _root(parents, basin)
    return parents, deaths
