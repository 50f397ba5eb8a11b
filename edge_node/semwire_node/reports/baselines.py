"""Maps made the usual ways, from the same labelled points as ours."""

import numpy as np
from scipy import ndimage


def nearest_point(shape: tuple[int, int], yx: np.ndarray, point_labels: np.ndarray) -> np.ndarray:
    seeds = np.full(shape, -1, np.int16)
    seeds[yx[:, 0], yx[:, 1]] = point_labels
    if not len(yx):
        return seeds
    return seeds[tuple(ndimage.distance_transform_edt(seeds < 0, return_distances=False, return_indices=True))]
