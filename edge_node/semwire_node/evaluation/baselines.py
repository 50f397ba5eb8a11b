"""Maps made the usual ways, from the same labelled points as ours."""

import numpy as np
from scipy import ndimage
from skimage.filters import sobel
from skimage.segmentation import watershed

from semwire.mineralogy.regions import Regions, components


def nearest_point(shape: tuple[int, int], yx: np.ndarray, point_labels: np.ndarray) -> np.ndarray:
    seeds = np.full(shape, -1, np.int16)
    seeds[yx[:, 0], yx[:, 1]] = point_labels
    if not len(yx):
        return seeds
    return seeds[tuple(ndimage.distance_transform_edt(seeds < 0, return_distances=False, return_indices=True))]


def bse_watershed(image: np.ndarray, yx: np.ndarray, point_labels: np.ndarray) -> np.ndarray:
    """Each point floods the image's gradient until it meets another's flood."""
    seeds = np.zeros(image.shape[:2], np.int32)
    seeds[yx[:, 0], yx[:, 1]] = point_labels + 1
    return (watershed(gradient(image), seeds) - 1).astype(np.int16)


def gradient(image: np.ndarray) -> np.ndarray:
    return sobel(image.reshape(*image.shape[:2], -1).mean(axis=2))


def bse_segments(image: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` segments of even grey, numbered from 0, and the innermost pixel of each.

    They start as the basins of the image's gradient. Neighbours are then joined, those first whose joining
    adds least to the variance of grey within segments.
    """
    grey = image.reshape(*image.shape[:2], -1).mean(axis=2)
    segments = np.maximum(watershed(gradient(image)) - 1, 0)
    regions = Regions.of(segments.astype(np.int32))
    segments = regions.numbers
    first = regions.first
    second = regions.second
    area = regions.area
    total = np.bincount(segments.ravel(), grey.ravel())
    owner = np.arange(len(regions.area))
    while len(area) > max(count, 1):
        pairs = np.unique(np.minimum(first, second).astype(np.int64) * len(area) + np.maximum(first, second))
        first, second = np.divmod(pairs[pairs // len(area) != pairs % len(area)], len(area))
        cost = (total[first] / area[first] - total[second] / area[second]) ** 2 / (1 / area[first] + 1 / area[second])
        cheapest = np.argsort(cost, kind="stable")[: min(len(area) - count, 1 + len(area) // 6)]
        joined = components(len(area), first[cheapest], second[cheapest])
        area = np.bincount(joined, area)
        total = np.bincount(joined, total)
        first = joined[first]
        second = joined[second]
        owner = joined[owner]
    segments = owner[segments]
    inside = ndimage.distance_transform_cdt(np.pad(ndimage.morphological_gradient(segments, 3) == 0, 1))[1:-1, 1:-1]
    innermost = np.lexsort((-inside.ravel(), segments.ravel()))
    chosen = innermost[np.unique(segments.ravel()[innermost], return_index=True)[1]]
    return segments, np.stack(np.divmod(chosen, segments.shape[1]), axis=1)
