"""The peaks of a map, and how long each lives as the level falls: persistence of its upper level sets.

Pixels join by their sides, so a thin ridge parts regions even where it runs diagonally. Each pixel first
climbs to its peak. Only the passes between those basins are then sorted, and they are far fewer than pixels.
"""

import numpy as np

from semwire_node.arrays import inlined, kernel


class Landscape:
    def __init__(self, values: np.ndarray) -> None:
        self._values = values = np.ascontiguousarray(values, np.float32)
        self._basins, self._peaks = _climb(values)
        pairs, levels = _passes(values, self._basins, len(self._peaks))
        order = np.argsort(-levels)
        self._pairs, self._levels = pairs[order], levels[order]

    def diagram(self) -> np.ndarray:
        """(n, 2) levels of birth and death, the longest-lived first. The highest peak dies at the lowest value."""
        deaths = _flood(self._peaks, self._pairs, self._levels, 3e38, -3e38)[1]
        points = np.stack([self._peaks, np.maximum(deaths, self._values.min())], axis=1)
        points = points[points[:, 0] > points[:, 1]]
        return points[np.argsort(points[:, 1] - points[:, 0], kind="stable")]

    def regions(self, lifetime: float, floor: float = -3e38) -> np.ndarray:
        """(h, w) int32 numbers from 1 on. A peak that lives less long goes to the region that it dies into.

        Pixels at or under `floor` get 0, and a peak must also rise `lifetime` above that.
        """
        roots = _flood(self._peaks, self._pairs, self._levels, max(lifetime, 1e-30), floor)[0]
        kept = (roots == np.arange(len(roots))) & (self._peaks.astype(float) - floor >= max(lifetime, 1e-30))
        return (kept * kept.cumsum(dtype=np.int32))[roots][self._basins] * (self._values > floor)


@inlined
def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _climb(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's basin, and each basin's height. Of two equal pixels, the earlier counts as higher."""
    height, width = values.shape
    flat, uphill = values.reshape(-1), np.empty(values.size, np.int32)
    for y in range(height):
        for x in range(width):
            best = at = y * width + x
            # From the last neighbour to the first, so that ties go to the earlier.
            below, right = at + width * (y + 1 < height), at + (x + 1 < width)
            best = below if flat[below] > flat[best] else best
            best = right if flat[right] > flat[best] else best
            left, above = at - (x > 0), at - width * (y > 0)
            best = left if flat[left] >= flat[best] else best
            uphill[at] = above if flat[above] >= flat[best] and y > 0 else best
    basins, peaks, count = np.empty(values.size, np.int32), np.empty(values.size, np.float32), 0
    for at in range(values.size):
        basins[at], peaks[count] = count, flat[at]
        count += uphill[at] == at
    for at in range(values.size):
        basins[at] = basins[_root(uphill, at)]
    return basins.reshape(values.shape), peaks[:count].copy()


@kernel
def _passes(values: np.ndarray, basins: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of touching basins, and the level at which they meet. A pair may come more than once."""
    height, width = values.shape
    pairs, levels, found = np.empty((2 * values.size, 2), np.int32), np.empty(2 * values.size, np.float32), 0
    latest = np.full(count, -1, np.int32)
    for y in range(height):
        for x in range(width):
            for row, column in ((y, min(x + 1, width - 1)), (min(y + 1, height - 1), x)):
                low, high = min(basins[y, x], basins[row, column]), max(basins[y, x], basins[row, column])
                if low != high:
                    level, known = min(values[y, x], values[row, column]), latest[high]
                    if known >= 0 and pairs[known, 0] == low:
                        levels[known] = max(levels[known], level)
                    else:
                        pairs[found, 0], pairs[found, 1], levels[found], latest[high] = low, high, level, found
                        found += 1
    return pairs[:found], levels[:found]


@kernel
def _flood(
    peaks: np.ndarray, pairs: np.ndarray, levels: np.ndarray, lifetime: float, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """Lower the level through the passes. Gives each basin's surviving peak, and the level at which it died."""
    parents, deaths = np.arange(len(peaks), dtype=np.int32), np.full(len(peaks), -3e38, np.float32)
    for n, level in enumerate(levels):
        if level <= floor:
            break
        older, younger = _root(parents, pairs[n, 0]), _root(parents, pairs[n, 1])
        if peaks[older] < peaks[younger]:
            older, younger = younger, older
        if older != younger and peaks[younger] - level < lifetime:
            parents[younger], deaths[younger] = older, level
    for basin in range(len(peaks)):
        parents[basin] = _root(parents, basin)
    return parents, deaths
