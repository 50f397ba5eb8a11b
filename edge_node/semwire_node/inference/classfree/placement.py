"""The points of a field that are evidence, as the nodes of a graph in the image's frame.

A point is none if its spectrum is empty, unless it lies in a hole; if it lies outside the image or on no specimen; or
if the registration puts it on a pixel that another has.
"""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from semwire_node.arrays import grown
from semwire_node.graph.joint import GraphSettings, JointGraph
from semwire_node.inference.classfree.conditions import Conditions
from semwire_node.inference.classfree.image import ImageView
from semwire_node.inference.inputs import FieldInputs


class _Sorted(NamedTuple):
    yx: np.ndarray
    is_evidence: np.ndarray
    is_hole: np.ndarray
    is_empty: np.ndarray
    is_live: np.ndarray


class Placement:
    def __init__(self, inputs: FieldInputs, settings: GraphSettings, conditions: Conditions) -> None:
        self.conditions = conditions
        self.graph = JointGraph(inputs.shape, settings)
        self.graph.scanned[:] = True  # points may come before their tile
        self.node_at = np.full(inputs.shape, -1, np.int32)
        self.is_hole = np.zeros(0, np.bool_)
        """By node."""
        self.empty_yx = np.zeros((0, 2), np.int32)
        self._inputs = inputs
        self._yx = np.zeros((0, 2), np.int32)
        self._sources = np.zeros(0, np.int32)
        self._nodes = np.zeros(0, np.int32)
        self._is_empty = np.zeros(0, np.bool_)
        self._empty = np.zeros(0, np.int64)
        self._points = 0
        self._last_live = -1

    @property
    def sources(self) -> np.ndarray:
        return self._sources[: len(self.graph.yx)]

    @property
    def nodes(self) -> np.ndarray:
        return self._nodes[: self._points]

    @property
    def empty_runs(self) -> np.ndarray:
        return self._empty - np.arange(len(self._empty))

    @property
    def dead_points(self) -> int:
        return len(self._empty) - int(np.searchsorted(self._empty, self._last_live))

    def under(
        self, conditions: Conditions, points: int, image: ImageView, may_grow: bool
    ) -> Generator[int, None, Placement]:
        """Of that many points. It is this one if no node must move or leave, nor, unless it `may_grow`, come."""
        everyone = np.arange(points, dtype=np.int32)
        kinds = self._sort(everyone, conditions, image)
        wanted = self._first_at_each_pixel(everyone[kinds.is_evidence], kinds.yx[kinds.is_evidence])
        is_wanted = np.zeros(points, np.bool_)
        is_wanted[wanted] = True
        stays = is_wanted[self.sources].all() and np.array_equal(kinds.yx[self.sources], self.graph.yx)
        placement = self
        if not (stays and (may_grow or len(wanted) == len(self.sources))):
            placement = Placement(self._inputs, self.graph.settings, conditions)
        placement.conditions = conditions
        placement._last_live = -1
        yield from placement._take(everyone, kinds)
        return placement

    def take(self, points: np.ndarray, image: ImageView) -> Generator[int, None, np.ndarray]:
        """Take in points that are new or were measured again. Returns the nodes of those that are evidence."""
        yield from self._take(points, self._sort(points, self.conditions, image))
        nodes = self._nodes[points]
        return nodes[nodes >= 0]

    def _sort(self, points: np.ndarray, conditions: Conditions, image: ImageView) -> _Sorted:
        inputs = self._inputs
        yx = inputs.yx[points]
        is_specimen = np.ones(len(points), np.bool_)
        if not conditions.registration.is_identity:
            yx = conditions.registration.place(yx, inputs.times[points])
            is_specimen &= ((yx >= 0) & (yx < inputs.shape)).all(axis=1)
        if (excluded := inputs.excluded) is not None:
            is_specimen[is_specimen] = ~excluded[tuple(yx[is_specimen].T)]
        doses = inputs.yields(points, conditions.dwell_s)
        is_live = doses > conditions.rule.floor
        is_hole = doses <= conditions.rule.dim
        if is_hole.any():
            is_hole = conditions.rule.is_hole(doses, image.share_at(yx))
        is_evidence = is_specimen & (is_live | is_hole)
        return _Sorted(yx, is_evidence, is_hole, is_specimen & ~is_evidence, is_live)

    def _first_at_each_pixel(self, points: np.ndarray, yx: np.ndarray) -> np.ndarray:
        """First by the position that was reported, so that the order of arrival does not show."""
        if len(points) < 2:
            return points
        width = self._inputs.shape[1]
        pixels = yx[:, 0].astype(np.int64) * width + yx[:, 1]
        order = np.argsort(pixels << 32 | self._inputs.yx[points] @ (width, 1))
        return np.sort(points[order[np.append(True, np.diff(pixels[order]) > 0)]])

    def _take(self, points: np.ndarray, kinds: _Sorted) -> Generator[int]:
        """`points` rise."""
        if not len(points):
            return
        self._points = max(self._points, int(points[-1]) + 1)
        self._nodes = grown(self._nodes, self._points, -1)
        self._note_empty(points, kinds)
        rows = np.flatnonzero(kinds.is_evidence & (self._nodes[points] < 0))
        rows = rows[self.node_at[kinds.yx[rows, 0], kinds.yx[rows, 1]] < 0]
        if not self.conditions.registration.is_identity:
            rows = np.searchsorted(points, self._first_at_each_pixel(points[rows], kinds.yx[rows]))
        first = len(self.graph.yx)
        total = first + len(rows)
        self._yx = grown(self._yx, total)
        self._sources = grown(self._sources, total)
        self.is_hole = grown(self.is_hole, total)
        self._yx[first:total] = kinds.yx[rows]
        self._sources[first:total] = points[rows]
        self._nodes[points[rows]] = self.node_at[kinds.yx[rows, 0], kinds.yx[rows, 1]] = np.arange(first, total)
        nodes = self._nodes[points]
        self.is_hole[nodes[nodes >= 0]] = kinds.is_hole[nodes >= 0]
        yield from self.graph.extend(self._yx[:total])

    def _note_empty(self, points: np.ndarray, kinds: _Sorted) -> None:
        self._is_empty = grown(self._is_empty, self._points)
        self._last_live = max(self._last_live, int(points[kinds.is_live].max(initial=-1)))
        if kinds.is_empty.any() or self._is_empty[points].any():
            self._is_empty[points] = kinds.is_empty
            self._empty = np.flatnonzero(self._is_empty)
            inputs = self._inputs
            self.empty_yx = self.conditions.registration.place(inputs.yx[self._empty], inputs.times[self._empty])
