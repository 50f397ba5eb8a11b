"""The class-free model, run only where its input changed.

An update judges new points by their counts, lets each point hear the points around it, and then votes
at the pixels that the changed points may sway. Field-wide estimates are refitted as the field grows: inside the
update when it has doubled or closes, and otherwise as a `refresh` that is built in slices, swapped in
and then swept over the map. The fit at closing starts from nothing but the run's settled phases.
"""

from collections.abc import Generator
from typing import Any

import numpy as np

from semwire_node.arrays import Work, evenly, slices
from semwire_node.graph.joint import JointGraph
from semwire_node.inference.classfree import fitting, readings
from semwire_node.inference.classfree.conditions import Conditions, fit_conditions
from semwire_node.inference.classfree.image import ImageView
from semwire_node.inference.classfree.placement import Placement
from semwire_node.inference.classfree.shared import SharedFit
from semwire_node.inference.classfree.view import PhaseView, SortedPoints
from semwire_node.inference.classfree.voting import Voting
from semwire_node.inference.classfree.witness import PointWitness
from semwire_node.inference.footing import Footing
from semwire_node.inference.inputs import Batch, FieldInputs
from semwire_node.inference.model import Patch
from semwire_node.phases.clustering import MAX_PHASES
from semwire_node.phases.counting import Mixture, tempered
from semwire_node.phases.discovery import first_new
from semwire_node.phases.pooling import Read
from semwire_node.screening import concerns

_SAMPLE = 1000
_REFRESH_GROWTH = 1.4
_NEW_PHASES_AT_ONCE = 4
# Such a batch sways most of the map, so a refresh that is due takes its place.
_LARGE_BATCH = 1000
_LARGE_BATCH_SHARE = 0.15


class ClassFreeSegmenter:
    def __init__(self, shared: SharedFit, inputs: FieldInputs, patches: list[Patch]) -> None:
        self.refresh: Work | None = None
        self._shared = shared
        self._inputs = inputs
        self._placement = Placement(inputs, shared.bundle.manifest.graph, shared.conditions)
        self._voting = Voting(inputs.shape, shared.bundle["vote"], patches)
        self._tiled = np.zeros(inputs.shape, np.bool_)
        self._excluded: np.ndarray | None = None
        self._image: ImageView | None = None
        self._view: PhaseView | None = None
        self._painted_ids: set[int] = set()
        self._fit: fitting.Fit | None = None
        self._kept_fit: fitting.Fit | None = None
        self._points = 0
        self._fitted_measurements = 0
        self._fitted_edition = shared.edition
        self._scaled_pixels = 0
        self._new_pixels = 0
        self._touched_since_fit: list[np.ndarray] = []
        self._stale = False
        self._dose = 0.0
        self._mineral_dose = 0.0

    @property
    def graph(self) -> JointGraph:
        return self._placement.graph

    @property
    def footing(self) -> Footing:
        placed = self._placement
        conditions = placed.conditions
        empty = len(placed.empty_yx)
        health = (
            conditions.misfit,
            concerns.empty_spectra(empty, len(placed.nodes), placed.dead_points, self._dose) if empty else None,
            concerns.low_counts(self._mineral_dose),
            concerns.energy_drift(conditions.energy.worst_kev),
        )
        return Footing(
            registration=conditions.registration,
            sources=placed.sources,
            nodes=placed.nodes,
            empty_yx=placed.empty_yx,
            empty_runs=placed.empty_runs,
            dead_points=placed.dead_points,
            health=tuple(filter(None, health)),
            is_unproven=conditions.is_unproven,
        )

    @property
    def class_ids(self) -> list[int]:
        return sorted(self._painted_ids)

    @property
    def witness(self) -> PointWitness | None:
        if self._view is None or self._image is None:
            return None
        placed = self._placement
        read = self._reader(placed)
        return PointWitness(placed, self._image, self._view, self._voting, read, self._shared.counts_for_a_name)

    def update(self, batch: Batch, closing: bool) -> Work:
        self._points = len(batch.yx)
        self._touched_since_fit.append(batch.points)
        for window in batch.windows:
            self._tiled[window] = True
            self._new_pixels += self._tiled[window].size
            self.refresh = None
            self._stale = True
        if self._inputs.excluded is not self._excluded:
            self._excluded = self._inputs.excluded
            self._image = None
        if not self._points:
            return
        is_due = self._inputs.measurements >= _REFRESH_GROWTH * self._fitted_measurements
        is_large = len(batch.points) >= max(_LARGE_BATCH, _LARGE_BATCH_SHARE * self._points)
        if closing or self._is_fit_outdated or (is_due and is_large) or not (yield from self._update_dirty(batch)):
            self.refresh = None
            yield from self._refit(is_final=closing, is_alone=True)
        elif self.refresh is None and (self._stale or is_due):
            self.refresh = self._refit_between_updates()
        self.graph.clean()

    def finish(self) -> Any:
        if self._fit:
            self._shared.settle(self._fit)
        return self._fit

    def resume(self, kept: Any) -> None:
        self._kept_fit = fitting.Fit.of(kept)

    def sweep(self) -> Work:
        assert self._view is not None and self._image is not None
        self._painted_ids |= set(self._view.ids)
        yield from self._voting.sweep(self.graph, self._image, self._view)
        self._painted_ids = set(self._view.ids)

    @property
    def _is_fit_outdated(self) -> bool:
        has_doubled = self._inputs.measurements >= 2 * self._fitted_measurements
        has_new_image = self._image is None or self._new_pixels > self._scaled_pixels / 2
        return has_doubled or has_new_image or self._fitted_edition != self._shared.edition

    @property
    def _has_planned_dwells(self) -> bool:
        return self._inputs.has_dwells and bool(np.ptp(self._inputs.dwells_s[: self._points]) > 0)

    def _sorted_points(self, placed: Placement, image: ImageView) -> SortedPoints:
        counts = self._inputs.counts
        shared = self._shared
        moves = placed.conditions.moves(shared.start)
        read = self._reader(placed)
        dwell_s = placed.conditions.dwell_s
        return SortedPoints.of(
            placed.graph,
            placed.is_hole.copy(),
            image,
            read,
            lambda nodes: counts.total(placed.sources[nodes], shared.all_channels, moves),
            lambda nodes: read(nodes).sum(axis=1) * self._inputs.to_dwell(placed.sources[nodes], dwell_s),
        )

    def _reader(self, placed: Placement) -> Read:
        """Of the nodes' binned counts."""
        moves = placed.conditions.moves(self._shared.start)
        return lambda nodes: self._inputs.counts.read(placed.sources[nodes], self._shared.registry.bins, moves)

    def _refit_between_updates(self) -> Work:
        yield from self._refit(is_final=False, is_alone=False)
        self.refresh = None

    def _refit(self, is_final: bool, is_alone: bool) -> Work:
        """Unless it `is_alone`, updates go on between its slices, with the estimates that it is to replace."""
        self._fitted_measurements = self._inputs.measurements
        self._fitted_edition = self._shared.edition
        self._touched_since_fit = []
        self._stale = False
        image = yield from self._current_image()
        conditions = yield from self._conditions(image, is_final)
        placed = yield from self._placement.under(conditions, self._points, image, may_grow=is_alone)
        fit = None
        view = None
        if len(placed.sources):
            fit, view = yield from self._fit_phases(self._sorted_points(placed, image), conditions, is_final)
        while self._touched_since_fit:  # what updates took in while this was built
            late = yield from placed.take(np.unique(np.concatenate(self._take_touched())), image)
            if view is None:
                self._fitted_measurements = 0
                continue
            for part in slices(late, fitting.SLICE_POINTS):
                yield from self._judge(view, placed, image, part)
        placed.graph.clean()
        self._placement = placed
        self._image = image
        self._view = view
        self._note_doses()
        if self._new_pixels or not self._scaled_pixels:
            self._scaled_pixels = int(self._tiled.sum())
            self._new_pixels = 0
        if view:
            yield from self.sweep()
        self._fit = fit

    def _take_touched(self) -> list[np.ndarray]:
        touched = self._touched_since_fit
        self._touched_since_fit = []
        return touched

    def _current_image(self) -> Generator[int, None, ImageView]:
        if self._image and not self._new_pixels:
            return self._image
        scanned = self._tiled.copy() if self._excluded is None else self._tiled & ~self._excluded
        image = ImageView(self._inputs.image, scanned, self._shared.bundle["image"])
        yield 30_000
        if scanned.any():
            height, width = scanned.shape
            yield from image.load(self._inputs.image, (slice(0, height), slice(0, width)))
        return image

    def _conditions(self, image: ImageView, is_final: bool) -> Generator[int, None, Conditions]:
        if self._kept_fit:
            return self._kept_fit.conditions
        shared = self._shared
        presumed = shared.conditions
        if not is_final:
            presumed = presumed._replace(registration=self._placement.conditions.registration)
        return (
            yield from fit_conditions(self._inputs, self._points, image, shared.start, shared.registry.bins, presumed)
        )

    def _fit_phases(
        self, points: SortedPoints, conditions: Conditions, is_final: bool
    ) -> Generator[int, None, tuple[fitting.Fit, PhaseView]]:
        registry = self._shared.registry
        yield len(points.order)
        if self._kept_fit:
            fit = self._kept_fit
            sample = tempered(points.read(evenly(points.solid.order, _SAMPLE)))
        else:
            fit, sample = yield from fitting.fit_phases(points.solid, registry, conditions)
        view = yield from fitting.view_of(fit, points, registry)
        view.is_balanced = is_final and self._has_planned_dwells
        view.lean_on_company(points)
        view.tabulate(points)
        yield 3 * len(points.order)
        yield from readings.name_phases(view, points.solid, registry, is_final)
        yield from readings.note_halves(view, sample, registry, is_final and not self._kept_fit)
        return fit, view

    def _note_doses(self) -> None:
        """The usual counts of a spectrum; and of a mineral's, which may well be more than resin's."""
        self._dose = self._mineral_dose = 0.0
        if view := self._view:
            placed = self._placement
            doses = self._inputs.counts.doses[placed.sources]
            is_solid = ~placed.is_hole[: len(doses)]
            is_background = np.array([self._shared.registry.phases[key].is_background for key in view.ids])
            minerals = doses[is_solid & ~is_background[view.raw.phases[: len(doses), 0]]]
            self._dose = float(np.median(doses[is_solid])) if is_solid.any() else 0.0
            self._mineral_dose = concerns.typical_dose(minerals)

    def _update_dirty(self, batch: Batch) -> Generator[int, None, bool]:
        """Returns False, with no pixel done, if points have come for which there are no phases yet."""
        view = self._view
        image = self._image
        placed = self._placement
        assert image is not None
        for window in batch.windows:
            image.planes.scanned[window] = True if self._excluded is None else ~self._excluded[window]
            yield from image.load(self._inputs.image, window)
            self._voting.mark(image.planes.around(window))
        first_new = len(placed.sources)
        nodes = yield from placed.take(batch.points, image)
        if view is None:
            return not len(nodes)
        if not len(view.found.owners) and not placed.is_hole[nodes].all():
            return False
        for part in slices(nodes, fitting.SLICE_POINTS):
            yield from self._judge(view, placed, image, part)
        self._painted_ids.update(view.ids)
        yield from self._voting.update(placed, image, view, nodes, first_new)
        return True

    def _judge(self, view: PhaseView, placed: Placement, image: ImageView, nodes: np.ndarray) -> Work:
        """Give points their own beliefs. One that no phase explains founds a phase at once."""
        registry = self._shared.registry
        counts = tempered(self._reader(placed)(nodes))
        is_hole = placed.is_hole[nodes]
        phases_before = len(view.ids)
        if is_hole.any():
            view.add_holes(registry.hole_id())
            counts[is_hole] = 0
        founders: dict[int, int] = {}
        view.believe(nodes, counts, image, placed.graph.yx, placed.is_hole)
        while (row := first_new(counts, view.raw.phases[nodes, 0], view.spectra)) is not None:
            self._stale = True
            if len(founders) == _NEW_PHASES_AT_ONCE or len(view.ids) >= MAX_PHASES:
                break
            founder = Mixture(counts[row : row + 1].astype(float), np.ones(1))
            (key,) = registry.identify(founder, view.ids)
            view.add_phase(key, founder)
            founders[key] = int(nodes[row])
            view.believe(nodes, counts, image, placed.graph.yx, placed.is_hole)
        yield 60 * len(nodes)
        if len(view.ids) > phases_before:
            sorted_points = self._sorted_points(placed, image)
            view.tabulate(sorted_points)
            yield from readings.name_founders(view, sorted_points, founders, registry)
