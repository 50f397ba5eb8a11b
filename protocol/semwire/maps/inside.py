"""Which pixels lie inside a grain. A wrong label there is a missed speck; at a rim it is only a misplaced edge."""

import numpy as np

_REACH_PX = 2


def surrounding_labels(labels: np.ndarray) -> np.ndarray:
    """The label that lies a little way off on all four sides of each pixel, or -1 if they differ."""
    padded = np.pad(labels, _REACH_PX, "edge")
    span = 2 * _REACH_PX
    middle = np.s_[_REACH_PX:-_REACH_PX]
    above = padded[:-span, middle]
    is_same = (above == padded[span:, middle]) & (above == padded[middle, :-span]) & (above == padded[middle, span:])
    return np.where(is_same, above, -1)
