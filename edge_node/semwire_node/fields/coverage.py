"""The pixels that a map must leave unlabelled: those that are no specimen, and those far from any evidence.

A void is a disc that holds no point, and is much wider than the points' own spacing or holds many empty spectra. It is
hidden up to a margin around the points on its rim. So is a masked area in which nothing was measured.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from semwire_node.arrays import evenly, kernel
from semwire_node.graph.joint import JointGraph
from semwire_node.inference.footing import Footing
from semwire_node.inference.inputs import FieldInputs

# A void's radius is at least this many times the distance from the loneliest points to their nearest; but it always
# lies between this many pixels and this share of the field's longer side.
_VOID_SPACINGS = 4.0
_LONELIEST = 0.995
_LEAST_VOID_PX = 8.0
_MOST_VOID_SHARE = 1 / 8
_MARGIN_SPACINGS = 0.7
_SPARSE = 0.95
_LATTICE_PX = 4
_SPACING_POINTS = 4000
_EMPTY_IN_A_VOID = 20
_NEAR_IN_AN_OUTAGE = 0.4
_MOST_EMPTY_CENTRES = 20_000
# A mask's gaps that are narrower than this are bridged, for it may be a pattern of dots.
_NARROW_PX = 11
_GROWTH = 1.25


class Coverage:
    def __init__(self, inputs: FieldInputs) -> None:
        self.hidden: np.ndarray | None = None
        """It is a new array whenever it changes."""
        self.barren: np.ndarray | None = None
        """The voids that hold empty spectra."""
        self.void_px = np.inf
        self._inputs = inputs
        self._graph: JointGraph | None = None
        self._points_seen = 0
        self._measurements = 0
        self._excluded: np.ndarray | None = None
        self._mask: np.ndarray | None = None
        self._masked_areas: np.ndarray | None = None

    def update(self, graph: JointGraph, footing: Footing, is_final: bool) -> None:
        inputs = self._inputs
        fresh = graph.yx[self._points_seen :]
        self._points_seen = len(graph.yx)
        measurements = len(graph.yx) + len(footing.empty_yx)
        is_same = graph is self._graph and inputs.excluded is self._excluded and inputs.mask is self._mask
        if is_same and not is_final and measurements <= _GROWTH * self._measurements and not self._hides_any(fresh):
            return
        if inputs.mask is not self._mask and inputs.mask is not None:
            self._masked_areas = ndimage.maximum_filter(ndimage.minimum_filter(~inputs.mask, _NARROW_PX), _NARROW_PX)
        self._graph = graph
        self._excluded = inputs.excluded
        self._mask = inputs.mask
        self._measurements = measurements
        hidden = np.zeros(inputs.shape, np.bool_) if self._excluded is None else self._excluded.copy()
        if inputs.screening and len(graph.yx):
            self._hide_masked(hidden, graph, footing)
            self._hide_voids(hidden, graph, footing)
        elif inputs.screening:
            hidden[:] = True
        self.hidden = hidden if hidden.any() else None

    def _hides_any(self, yx: np.ndarray) -> bool:
        return self.hidden is not None and bool(self.hidden[yx[:, 0], yx[:, 1]].any())

    def _hide_voids(self, hidden: np.ndarray, graph: JointGraph, footing: Footing) -> None:
        spacings = _spacings(graph)
        most_px = max(_MOST_VOID_SHARE * max(graph.shape), _LEAST_VOID_PX)
        # The beam cannot reach a rim as wide as its offset, which is then labelled by its grey.
        rim_px = min(np.hypot(*footing.registration.offset(graph.shape, 0)), most_px)
        self.void_px = float(
            np.clip(_VOID_SPACINGS * np.quantile(spacings, _LONELIEST), _LEAST_VOID_PX, most_px) + rim_px
        )
        margin_px = float(min(_MARGIN_SPACINGS * np.quantile(spacings, _SPARSE), self.void_px / 2))
        step = max(_LATTICE_PX, int(self.void_px / 4))
        lines = (np.append(np.arange(0, side - 1, step), side - 1) for side in graph.shape)
        lattice = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, 2)
        away = _away(graph, lattice)
        is_void = (away > self.void_px) & ~hidden[tuple(lattice.T)]
        _fill_discs(hidden, lattice[is_void], np.minimum(away[is_void], 1.5 * self.void_px) - margin_px)
        self.barren = None
        if len(empty := _outside_outages(graph, footing, 2 * margin_px)) >= _EMPTY_IN_A_VOID:
            empty = empty[np.argsort(empty @ (graph.shape[1], 1))].astype(np.int64)
            centres = evenly(empty, _MOST_EMPTY_CENTRES)
            away = _away(graph, centres)
            is_void = KDTree(empty, balanced_tree=False).query(centres, [_EMPTY_IN_A_VOID])[0][:, 0] < away
            self.barren = np.zeros(graph.shape, np.bool_)
            _fill_discs(self.barren, centres[is_void], np.minimum(away[is_void], 1.5 * self.void_px) - margin_px)
            hidden |= self.barren

    def _hide_masked(self, hidden: np.ndarray, graph: JointGraph, footing: Footing) -> None:
        if (masked := self._masked_areas) is None:
            return
        # A point that only the registration puts there was not meant to be.
        reported = self._inputs.yx[footing.sources_of(np.arange(len(graph.yx)))]
        is_within = masked[tuple(graph.yx.T)] & masked[tuple(reported.T)]
        if is_within.any():
            hidden[masked] |= ~is_within[graph.nearest.points[masked.ravel()]].any(axis=1)
        else:
            hidden |= masked
        hidden[tuple(graph.yx.T)] &= self._excluded[tuple(graph.yx.T)] if self._excluded is not None else False


def _spacings(graph: JointGraph) -> np.ndarray:
    """The distances from some points to their nearest. They are chosen by a hash, which no order or grid affects."""
    yx = graph.yx.astype(np.int64)
    hashes = (yx[:, 0] * 73_856_093 ^ yx[:, 1] * 19_349_663) % 1009
    points = np.flatnonzero(hashes <= 1009 * _SPACING_POINTS / len(yx)).astype(np.int32)
    starts, others = graph.point_neighbours(points)
    if not len(others):
        return np.array([float(max(graph.shape))])
    lengths = np.hypot(*(yx[others] - np.repeat(yx[points], np.diff(starts), axis=0)).T)
    return np.minimum.reduceat(lengths, starts[:-1][np.diff(starts) > 0])


def _outside_outages(graph: JointGraph, footing: Footing, near_px: float) -> np.ndarray:
    """The empty spectra, but for long runs that lie among good ones. Those say nothing of the places."""
    runs = np.unique(footing.empty_runs, return_inverse=True)[1]
    sizes = np.bincount(runs)
    near = np.bincount(runs, _away(graph, footing.empty_yx) <= near_px)
    return footing.empty_yx[((sizes < _EMPTY_IN_A_VOID) | (near < _NEAR_IN_AN_OUTAGE * sizes))[runs]]


def _away(graph: JointGraph, yx: np.ndarray) -> np.ndarray:
    return np.hypot(*(graph.yx[graph.nearest.points[yx @ (graph.shape[1], 1), 0]] - yx).T)


@kernel
def _fill_discs(plane: np.ndarray, centres: np.ndarray, radii: np.ndarray) -> None:
    for n, radius in enumerate(radii):
        y = centres[n, 0]
        x = centres[n, 1]
        for row in range(max(0, y - int(radius)), min(len(plane), y + int(radius) + 1)):
            half = int(np.sqrt(max(radius**2 - (row - y) ** 2, 0.0)))
            plane[row, max(0, x - half) : x + half + 1] = True
