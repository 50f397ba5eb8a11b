"""Everything the class-free model derives from one field under one set of field-wide estimates."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from semwire_node.arrays import evenly, grown, slices
from semwire_node.graph.joint import JointGraph
from semwire_node.inference.classfree.company import in_company
from semwire_node.inference.classfree.evidence import TOP, Beliefs, beliefs_of
from semwire_node.inference.classfree.greys import GreyTable, grey_table
from semwire_node.inference.classfree.image import ImageView
from semwire_node.inference.classfree.side_channels import SideOdds, side_odds
from semwire_node.phases.corrections import Division, share_by_grey
from semwire_node.phases.counting import Mixture
from semwire_node.phases.found import Found
from semwire_node.phases.pooling import Read

_SLICE_POINTS = 16_384
_SIDE_POINTS = 6000
_BESIDE = 3


@dataclass(frozen=True)
class SortedPoints:
    """These are a graph's points as they were at one time, with their order by coordinate."""

    yx: np.ndarray
    is_hole: np.ndarray
    image: ImageView
    read: Read
    """Gives binned counts."""
    total: Read
    """Gives summed counts on all channels."""
    yields: Read
    """Gives their binned counts' totals, as if all had one dwell."""
    order: np.ndarray
    around: np.ndarray
    """(n, k): the nearest points of each of `order`, itself first."""

    @classmethod
    def of(
        cls, graph: JointGraph, is_hole: np.ndarray, image: ImageView, read: Read, total: Read, yields: Read
    ) -> SortedPoints:
        pixels = graph.yx[:, 0] * graph.shape[1] + graph.yx[:, 1]
        order = np.argsort(pixels).astype(np.int32)
        around = graph.nearest.points[pixels[order]]
        return cls(graph.yx, is_hole, image, read, total, yields, order, np.where(around < 0, order[:, None], around))

    @cached_property
    def solid(self) -> SortedPoints:
        """Without the holes, which have no spectrum to speak of."""
        is_solid = ~self.is_hole[self.order]
        if is_solid.all():
            return self
        order = self.order[is_solid]
        around = self.around[is_solid]
        return replace(self, order=order, around=np.where(self.is_hole[around], order[:, None], around))

    @cached_property
    def around_ranks(self) -> np.ndarray:
        """`around`, as places in `order`."""
        ranks = np.empty(len(self.yx), np.int32)
        ranks[self.order] = np.arange(len(self.order))
        return ranks[self.around]

    def areas(self) -> np.ndarray:
        """In proportion to the pixels that each of `order` stands for."""
        steps = self.yx[self.around[:, 1:]] - self.yx[self.order, None]
        return 1 + (steps.astype(np.float32) ** 2).sum(axis=(1, 2))

    def looks(self) -> Generator[int, None, np.ndarray]:
        looks = []
        for part in slices(self.yx[self.order], _SLICE_POINTS):
            looks.append(np.stack([self.image.smooth_at(part), self.image.roughness_at(part)], axis=1))
            yield len(part)
        return np.concatenate(looks)


def _no_beliefs() -> Beliefs:
    return Beliefs(np.zeros((0, TOP), np.int16), np.zeros((0, TOP), np.float32))


@dataclass
class PhaseView:
    """Phases are numbered as in `found` here; `ids` gives the run's id of each."""

    found: Found
    ids: list[int]
    grey_divisions: list[Division]

    def __post_init__(self) -> None:
        self.raw = _no_beliefs()
        """From each point's own counts; and, for those that a fit has seen, which phases are common nearby."""
        self.pooled = _no_beliefs()
        """After messages from the points around it."""
        self.table: GreyTable
        self.sides: SideOdds = []
        self.is_balanced = False
        """Whether a sweep is to set the `favours`."""
        self.hole: int | None = None
        """The phase that points have for their dose and their grey, and not for their spectrum."""
        self.doses = np.zeros(0, np.float32)
        self.misfits = np.zeros(0, np.float32)
        """By how many standard deviations each point lies off its phase; NaN until someone has asked."""
        self._hold(self.found)

    def _hold(self, found: Found) -> None:
        self.found = found
        self.spectra = found.phases()
        self.favours = np.ones(found.phase_count, np.float32)
        self._judge = found.judge()

    def add_phase(self, key: int, founder: Mixture) -> None:
        self._hold(self.found.joined(founder, np.array([self.found.phase_count])))
        self.ids = [*self.ids, key]

    def add_holes(self, key: int) -> None:
        if self.hole is None:
            self.hole = len(self.ids)
            self._hold(self.found._replace(phase_count=self.hole + 1))
            self.ids = [*self.ids, key]

    def believe(
        self, points: np.ndarray, counts: np.ndarray, image: ImageView, yx: np.ndarray, is_hole: np.ndarray
    ) -> None:
        """Judge these points by their tempered counts; and by their grey only where a user has taught that."""
        rows = int(points.max()) + 1
        self.raw = Beliefs(grown(self.raw.phases, rows), grown(self.raw.chances, rows))
        self.pooled = Beliefs(grown(self.pooled.phases, rows), grown(self.pooled.chances, rows))
        self.doses = grown(self.doses, rows)
        self.doses[points] = counts.sum(axis=1)
        self.misfits = grown(self.misfits, rows)
        self.misfits[points] = np.nan
        posterior = self._judge(counts)
        for division in self.grey_divisions:
            greys = image.scale.median + image.scale.noise * image.smooth_at(yx[points])
            share_by_grey(posterior, self.ids, division, greys)
        if self.hole is not None:
            posterior[is_hole[points]] = np.arange(len(self.ids)) == self.hole
        beliefs = beliefs_of(posterior)
        for held in (self.raw, self.pooled):
            held.phases[points], held.chances[points] = beliefs

    def lean_on_company(self, points: SortedPoints) -> None:
        """Once every point has been judged by its counts."""
        beliefs = self.raw.phases[points.order], self.raw.chances[points.order]
        greys = points.image.smooth_at(points.yx[points.order])
        beliefs = in_company(beliefs, self.doses[points.order], points.around_ranks, greys, points.image.scale.spread)
        for held in (self.raw, self.pooled):
            held.phases[points.order], held.chances[points.order] = beliefs

    def tabulate(self, points: SortedPoints) -> None:
        """Relate grey to phase. Points of a batch that are yet to be judged have no say."""
        planes = points.image.planes
        self.raw = Beliefs(*(grown(part, len(points.order)) for part in self.raw))
        at = tuple(points.yx[points.order].T)
        counted = planes.scanned[at] & (self.raw.chances[points.order, 0] > 0)
        labels = self.raw.phases[points.order[counted], 0]
        beside = self.raw.phases[points.around[counted, 1 : 1 + _BESIDE], 0]
        areas = points.areas()[counted].astype(float)
        self.table = grey_table(planes.bins[at][counted], labels, beside, areas, len(self.ids))
        if sides := points.image.side_bins:
            rows = evenly(np.arange(len(labels)), _SIDE_POINTS)
            pixels = np.ravel_multi_index(at, planes.scanned.shape)[counted][rows]
            self.sides = side_odds(planes.bins.reshape(-1, 2), sides, pixels, labels[rows], len(self.ids))
