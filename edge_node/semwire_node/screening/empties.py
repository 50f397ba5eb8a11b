"""Spectra with few counts or none. Holes are dark and give few every time; a failed detector gives none anywhere."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from semwire_node.arrays import evenly
from semwire_node.phases.counting import blend, distance, shares
from semwire_node.phases.pooling import Read
from semwire_node.screening.groups import rough_groups

# As shares of a full dose. A faint spectrum is empty only if all faint ones together are noise.
_FAINT = 0.03
_MOST_FAINT_COUNTS = 25.0
_DIM = 0.25
_LEAST_FULL_DOSE = 20.0
_FEWEST_POINTS = 4
# Of the points darker than a hole's limit, at least this share is dim; and of the brighter ones, at most this share.
_DIM_IN_HOLES = 0.9
_DIM_ELSEWHERE = 0.75
_OFTEN_EMPTY = 0.1
_BY_CHANCE = 1e-5
# In nats a count: how far noise or a continuum lies from an even spectrum, at most; and a hole's from its walls'.
_FEATURELESS = 0.25
_LIKE_ITS_WALLS = 0.05
_SMOOTHED_BINS = 9
_POOLED_POINTS = 1000


class CountRule(NamedTuple):
    """This rule sorts points by their dose and their grey, which is a share of the image's full scale."""

    floor: float = 0.0
    """A spectrum with no more counts is empty."""
    dim: float = 0.0
    hole_grey: float = -np.inf
    """A point with no more than `dim` counts that is darker than this lies in a hole or on resin."""
    holes_give_counts: bool = False
    """If so, an empty spectrum is the detector's fault even in a hole."""

    def is_hole(self, doses: np.ndarray, greys: np.ndarray) -> np.ndarray:
        is_hole = (doses <= self.dim) & (greys < self.hole_grey)
        return is_hole & (doses > self.floor) if self.holes_give_counts else is_hole


def empty_floor(read: Read, doses: np.ndarray, is_spectrum: bool) -> float:
    """From a sample of a field's points. Short dwells are faint too, but they have the specimen's peaks."""
    floor = min(_FAINT * _full_dose(doses), _MOST_FAINT_COUNTS)
    faint = read(np.flatnonzero((doses > 0) & (doses <= floor)))
    return floor if len(faint) >= _FEWEST_POINTS and is_featureless(faint.sum(axis=0), is_spectrum) else 0.0


def are_dim(doses: np.ndarray) -> np.ndarray:
    return doses <= _DIM * _full_dose(doses)


def find_holes(
    read: Read, doses: np.ndarray, greys: np.ndarray, times: np.ndarray, earlier: CountRule, is_spectrum: bool
) -> CountRule:
    """From a sample of a field's points, with the greys under them.

    A field of resin alone has nothing to be darker than, so the `earlier` rule stands for as long as it holds.
    """
    floor = earlier.floor
    dim = _DIM * _full_dose(doses)
    still_holds = np.all(greys >= earlier.hole_grey) or (
        np.mean(doses[greys < earlier.hole_grey] <= earlier.dim) >= _DIM_IN_HOLES
    )
    rule = earlier if still_holds else CountRule(floor)
    if _full_dose(doses) < _LEAST_FULL_DOSE:
        return rule
    is_empty = doses <= floor
    limit = _darkest_dim_greys(doses <= dim, greys)
    # While the detector was out, dark places gave nothing for another reason.
    is_telling = ~_in_outages(is_empty, greys >= limit, times)
    if not is_telling.all():
        limit = _darkest_dim_greys(doses[is_telling] <= dim, greys[is_telling])
    holes_give_counts = bool(is_empty.any()) and not _favour(is_empty[is_telling], greys[is_telling] < limit)
    if holes_give_counts:
        limit = _darkest_dim_greys(doses[~is_empty] <= dim, greys[~is_empty])
    holes = CountRule(floor, dim, limit, holes_give_counts)
    is_hole = holes.is_hole(doses, greys)
    if not is_hole.any():
        return rule
    # A dark mineral may get only short dwells, but it has a spectrum of its own.
    inside = read(evenly(np.flatnonzero(is_hole), _POOLED_POINTS)).sum(axis=0)
    walls = read(evenly(np.flatnonzero((doses > dim) & (greys >= limit)), _POOLED_POINTS))
    return holes if is_featureless(inside, is_spectrum) or _is_like(inside, walls) else rule


def is_featureless(counts: np.ndarray, is_spectrum: bool) -> bool:
    """Whether no peak or window stands out."""
    even = np.ones(len(counts))
    if is_spectrum:
        even = ndimage.median_filter(counts, _SMOOTHED_BINS, mode="mirror") + 0.2 * counts.mean()
    apart, sigmas = distance(counts, shares(even), np.inf)
    return bool(apart < _FEATURELESS or sigmas < 3)


def _full_dose(doses: np.ndarray) -> float:
    """Most of a field may be resin, or the detector out for most of the time."""
    return float(np.quantile(doses[doses > 0], 0.95)) if doses.any() else 0.0


def _darkest_dim_greys(is_dim: np.ndarray, greys: np.ndarray) -> float:
    """The grey below which nearly all points are dim, if that is no chance."""
    order = np.argsort(greys, kind="stable")
    greys = greys[order]
    dim_so_far = np.cumsum(is_dim[order])
    sizes = np.arange(1, len(greys) + 1)
    elsewhere = is_dim[order][len(greys) * 9 // 10 :].mean() if len(greys) else 1.0
    scores = (dim_so_far - (1 + elsewhere) / 2 * sizes)[:-1] * (np.diff(greys) > 0)
    if not len(scores) or scores.max() <= 0:
        return -np.inf
    last = int(scores.argmax())
    inside = dim_so_far[last]
    outside = (dim_so_far[-1] - inside + 1) / (len(greys) - last)
    is_clear = inside >= max(_FEWEST_POINTS, _DIM_IN_HOLES * sizes[last]) and outside <= _DIM_ELSEWHERE
    if not (is_clear and outside**inside < _BY_CHANCE):
        return -np.inf
    return float(greys[last] + greys[last + 1]) / 2


def _favour(is_empty: np.ndarray, is_dark: np.ndarray) -> bool:
    """Whether empty spectra are commoner on dark points than chance allows."""
    elsewhere = (np.count_nonzero(is_empty & ~is_dark) + 1) / (np.count_nonzero(~is_dark) + 2)
    inside = np.count_nonzero(is_empty & is_dark)
    # Adaptive points favour bright grains where there are counts, so dark ones may seem emptier by their choice alone.
    if elsewhere > _OFTEN_EMPTY and np.count_nonzero(is_dark) - inside >= _FEWEST_POINTS:
        return False
    return bool(inside and special.bdtrc(inside - 1, np.count_nonzero(is_dark), elsewhere) < _BY_CHANCE)


def _in_outages(is_empty: np.ndarray, is_bright: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Which points lie in a run of empty spectra that takes in several bright places."""
    order = np.argsort(times, kind="stable")
    runs = np.empty(len(order), np.int64)
    runs[order] = np.cumsum(~is_empty[order])
    return is_empty & (np.bincount(runs, is_empty & is_bright)[runs] >= 2 * _FEWEST_POINTS)


def _is_like(counts: np.ndarray, others: np.ndarray) -> bool:
    if len(others) < 2:
        return False
    parents = shares(rough_groups(others).chances.T @ others).astype(float)
    return bool(distance(counts, blend(counts, parents, len(parents) + 2) @ parents, np.inf)[0] < _LIKE_ITS_WALLS)
