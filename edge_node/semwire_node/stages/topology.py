"""Where an edge map parts the plane otherwise than the true regions do.

The map's regions are what its edges enclose. One of them *holds* a true region if it has a fifth of that region's
pixels off the map's edges, or most of its own pixels there. So edges may be thick or a little off at no cost.
True region 0 is the outside: a gap into it counts, but its own shape does not.
"""

from dataclasses import dataclass

import numpy as np
import skimage
from scipy import ndimage

LEAST_PX = 12
"""Smaller regions, of either side, are not counted."""
_SHARE = 0.2
_NEAR_PX = 2


def borders(regions: np.ndarray) -> np.ndarray:
    """The pixels on both sides of every border between two regions, leaving out -1."""
    marked = np.zeros(regions.shape, bool)
    for one, other in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        differ = (regions[one] != regions[other]) & (regions[one] >= 0) & (regions[other] >= 0)
        marked[one] |= differ
        marked[other] |= differ
    return marked


def pieces(regions: np.ndarray) -> np.ndarray:
    """With each connected piece numbered on its own; 0 and -1 stay."""
    return skimage.measure.label(regions.clip(0), connectivity=1) - (regions < 0)


def enclosed(edges: np.ndarray) -> np.ndarray:
    """The regions between edges, numbered from 1; 0 on the edges and in specks."""
    regions = ndimage.label(~edges)[0]
    return regions * (np.bincount(regions.ravel()) >= LEAST_PX)[regions]


def filled(regions: np.ndarray) -> np.ndarray:
    """With every 0 given to the nearest region."""
    nearest = ndimage.distance_transform_edt(regions == 0, return_distances=False, return_indices=True)
    return regions[tuple(nearest)] if regions.any() else regions


@dataclass(frozen=True, eq=False)
class TopologyErrors:
    gaps: int
    """True regions that share a region of the map with another, less one for each such region."""
    splits: int
    """Regions of the map that lie in a true region beyond its first."""
    lost: int
    """True regions that lie wholly under the map's edges."""
    _ours: np.ndarray
    _truth: np.ndarray
    _holds: np.ndarray

    @classmethod
    def of(cls, edges: np.ndarray, truth: np.ndarray) -> TopologyErrors:
        """`truth` numbers the true regions, with -1 for pixels to leave out; `enclosed` makes them from edges."""
        return cls.between(enclosed(edges | (truth < 0)), truth)

    @classmethod
    def between(cls, ours: np.ndarray, truth: np.ndarray) -> TopologyErrors:
        """For regions numbered from 1."""
        count = int(truth.max()) + 1
        known = truth >= 0
        pairs = np.bincount(ours[known] * count + truth[known], minlength=(int(ours.max()) + 1) * count)
        overlap = pairs.reshape(int(ours.max()) + 1, count)
        counted = overlap.sum(axis=0) >= LEAST_PX
        overlap[0] = 0
        holds = (overlap > _SHARE * overlap.sum(axis=0)) | (2 * overlap > overlap.sum(axis=1, keepdims=True))
        holds &= counted
        gaps, splits = (int(np.maximum(each - 1, 0).sum()) for each in (holds.sum(axis=1), holds.sum(axis=0)[1:]))
        return cls(gaps, splits, int((counted & ~holds.any(axis=0))[1:].sum()), ours, truth, holds)

    @property
    def count(self) -> int:
        return self.gaps + self.splits + self.lost

    def locate(self) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the pixels that must become edges to close the gaps, and of those that must cease to be."""
        ours = self._ours
        truth = self._truth
        holds = self._holds
        missing = np.zeros(ours.shape, bool)
        spurious = np.zeros(ours.shape, bool)
        true_edges = borders(truth)
        if self.gaps:
            missing = borders(np.where(holds[ours, truth] & (truth >= 0), truth, -1))
        if self.splits:
            whole = filled(ours)
            between = _borders_within(np.where(holds[whole, truth] & (truth > 0), whole, -1), truth)
            spurious = ndimage.maximum_filter(between, 2 * _NEAR_PX + 1) & ~ndimage.maximum_filter(true_edges, 3)
        if self.lost:
            spurious |= (holds.sum(axis=0) == 0)[truth] & ~true_edges
        return missing, spurious & (ours == 0) & (truth > 0)


def _borders_within(parts: np.ndarray, regions: np.ndarray) -> np.ndarray:
    return borders(parts) & ~borders(regions)
