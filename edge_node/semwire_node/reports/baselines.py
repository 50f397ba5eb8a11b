"""Maps made the usual ways, from the same labelled points as ours."""

import numpy as np
from scipy import ndimage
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
