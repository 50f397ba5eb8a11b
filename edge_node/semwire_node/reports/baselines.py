"""Maps made the usual ways, from the same labelled points as ours."""

from bisect import bisect_left

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components
from skimage.filters import sobel
from skimage.segmentation import watershed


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

    They are the basins of the image's gradient, joined across their lowest ridges.
    """
    slope = ndimage.gaussian_filter(gradient(image), 0.7)
    basins = np.maximum(watershed(slope) - 1, 0)
    total = basins.max() + 1
    ridges = []
    for here, there in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        apart = basins[here] != basins[there]
        ridges.append((basins[here][apart], basins[there][apart], np.maximum(slope[here], slope[there])[apart]))
    first, second, heights = map(np.concatenate, zip(*ridges, strict=True))
    by_height = np.argsort(heights, kind="stable")

    def joined(lowest: int) -> tuple[int, np.ndarray]:
        ends = first[by_height[:lowest]], second[by_height[:lowest]]
        return connected_components(sparse.coo_array((np.ones(lowest), ends), (total, total)), directed=False)

    cores = joined(bisect_left(range(len(heights)), True, key=lambda lowest: joined(lowest)[0] <= count))[1]
    segments = cores[basins]
    inside = ndimage.distance_transform_cdt(np.pad(ndimage.morphological_gradient(segments, 3) == 0, 1))[1:-1, 1:-1]
    innermost = np.lexsort((-inside.ravel(), segments.ravel()))
    chosen = innermost[np.unique(segments.ravel()[innermost], return_index=True)[1]]
    return segments, np.stack(np.divmod(chosen, segments.shape[1]), axis=1)
