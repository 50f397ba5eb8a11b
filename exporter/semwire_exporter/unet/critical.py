"""The pixels on which an edge map's topology turns, whatever the threshold.

Flood the map from its lowest values. A gap first opens where the waters of two true regions meet. A false split
last holds where two pools of one region meet. And a region is lost unless its lowest pixels are under water.
"""

import numpy as np
from scipy import ndimage

from semwire_node.arrays import kernel
from semwire_node.stages.topology import LEAST_PX, borders

_LOWEST_PX = 16


def critical_pixels(odds: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Weights: positive where the map must be an edge, and negative where it must not."""
    order = np.argsort(odds, axis=None)
    order = order[truth.flat[order] >= 0]
    # Near a true boundary a pixel belongs to neither side, so an edge may lie a little off.
    cores = np.where(ndimage.maximum_filter(borders(truth), 3), -1, truth)
    return _flood(order, truth, cores, np.bincount(truth.flat[order], minlength=1))


@kernel
def _flood(order: np.ndarray, truth: np.ndarray, cores: np.ndarray, areas: np.ndarray) -> np.ndarray:
    height, width = truth.shape
    parents = np.full(truth.size, -1)
    sizes = np.ones(truth.size, np.int64)
    owners = cores.ravel().copy()
    weights = np.zeros(truth.shape)
    flooded = np.zeros_like(areas)
    met = np.zeros((len(areas), len(areas)), np.bool_)
    for pixel in order:
        y, x = divmod(pixel, width)
        pool = pixel
        parents[pixel] = pixel
        flooded[truth[y, x]] += 1
        if truth[y, x] > 0 and flooded[truth[y, x]] <= _LOWEST_PX and areas[truth[y, x]] >= LEAST_PX:
            weights[y, x] -= 2 / _LOWEST_PX
        for row, column in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
            if not (0 <= row < height and 0 <= column < width) or parents[row * width + column] < 0:
                continue
            other = row * width + column
            while parents[other] != other:
                parents[other] = parents[parents[other]]
                other = parents[other]
            one = owners[pool]
            two = owners[other]
            if min(one, two) >= 0 and one != two:
                weights[y, x] += not met[one, two]
                met[one, two] = met[two, one] = True
            elif other != pool:
                weights[y, x] -= min(one, two) > 0 and min(sizes[pool], sizes[other]) >= LEAST_PX
                parents[pool] = other
                sizes[other] = sizes[pool] + sizes[other]
                owners[other] = max(one, two)
                pool = other
    return weights
