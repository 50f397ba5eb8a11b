"""The class-free model, run only where its input changed.

An update judges new points by their counts, lets each point hear the points around it, and then votes
at the pixels that the changed points may sway. Field-wide estimates are refitted as the field grows: inside the
update when it has doubled or closes, and otherwise as a `refresh` that is built in slices, swapped in
and then swept over the map. The fit at closing starts from nothing but the run's settled phases.
"""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from semwire_node.arrays import Work, slices
from semwire_node.graph.dirty import DirtySet
from semwire_node.graph.joint import JointGraph
from semwire_node.inference.classfree import fitting, readings
from semwire_node.inference.classfree.changes import Votes, adopt, fill_between, mark_swayed, winners
from semwire_node.inference.classfree.evidence import Evidence, gather, pooled_beliefs
from semwire_node.inference.classfree.shared import SharedFit
from semwire_node.inference.classfree.view import ImageView, PhaseView, SortedPoints
from semwire_node.inference.greyscale import estimate_scale
from semwire_node.inference.inputs import Batch, FieldInputs, positions
from semwire_node.inference.model import Patch
from semwire_node.phases.clustering import MAX_PHASES
from semwire_node.phases.counting import Mixture, tempered
from semwire_node.phases.discovery import first_new
from semwire_node.phases.pooling import evenly

_SLICE = 1000
_REFRESH_GROWTH = 1.4
_NEW_PHASES_AT_ONCE = 4


class ClassFreeSegmenter:
    def __init__(self, shared: SharedFit, inputs: FieldInputs, patches: list[Patch]) -> None:
        self.graph = JointGraph(inputs.shape, shared.bundle.manifest.graph)
        self.graph.scanned[:] = True  # the graph is in the points' frame, which tiles say nothing of
        self.offset = shared.settled_offset
        self.refresh: Work | None = None
        self._shared = shared
        self._inputs = inputs
        self._patches = patches
        self._scanned = np.zeros(inputs.shape, np.bool_)
        self._dirty = DirtySet.empty(self.graph.pixels)
        self._changed = DirtySet.empty(0)
        self._votes = Votes(np.zeros(self.graph.pixels, np.int16), np.zeros(self.graph.pixels, np.float32))
        self._image: ImageView | None = None
        self._view: PhaseView | None = None
        self._painted_ids: set[int] = set()
        self._fit: fitting.Fit | None = None
        self._kept_fit: fitting.Fit | None = None
        self._fitted_measurements = 0
        self._fitted_edition = shared.edition
        self._scaled_pixels = 0
        self._new_pixels = 0
        self._touched_since_fit: list[np.ndarray] = []
        self._stale = False

    @property
    def class_ids(self) -> list[int]:
        return sorted(self._painted_ids)

    def own_label(self, point: int) -> int:
        assert self._view is not None
        return self._view.ids[self._view.raw.phases[point, 0]]

    def update(self, batch: Batch, closing: bool) -> Work:
        yield from self.graph.extend(batch.yx)
        self._touched_since_fit.append(batch.points)
        for window in batch.windows:
            self._scanned[window] = True
            self._new_pixels += self._scanned[window].size
            self.refresh = None
            self._stale = True
        measurements = self._inputs.measurements
        if not len(batch.yx):
            self.graph.clean()
        elif closing or self._is_fit_outdated:
            self.refresh = None
            yield from self._refit(self._shared.settled_offset if closing else self.offset, closing)
        else:
            yield from self._update_dirty(batch)
            if self.refresh is None and (self._stale or measurements >= _REFRESH_GROWTH * self._fitted_measurements):
                self.refresh = self._refit_between_updates(self.offset)
        self.graph.clean()

    @property
    def _is_fit_outdated(self) -> bool:
        has_doubled = self._inputs.measurements >= 2 * self._fitted_measurements
        return has_doubled or self._new_pixels > self._scaled_pixels / 2 or self._fitted_edition != self._shared.edition

    def _read(self, points: np.ndarray) -> np.ndarray:
        return self._inputs.data.read(points, self._shared.registry.bins)

    def _total(self, points: np.ndarray) -> np.ndarray:
        return self._inputs.data.total(points, self._shared.all_channels)

    def _sorted_points(self, image: ImageView) -> SortedPoints:
        return SortedPoints(self.graph, image, self._read, self._total)

    def _refit_between_updates(self, presumed: tuple[int, int]) -> Work:
        yield from self._refit(presumed, False)
        self.refresh = None

    def _refit(self, presumed: tuple[int, int], is_final: bool) -> Work:
        shared = self._shared
        registry = shared.registry
        self._fitted_measurements = self._inputs.measurements
        self._fitted_edition = shared.edition
        self._touched_since_fit = []
        self._stale = False
        image = yield from self._current_image()
        points = self._sorted_points(image)
        yield len(points.order)
        if self._kept_fit:
            fit = self._kept_fit
            sample = tempered(self._read(evenly(points.order, _SLICE)))
        else:
            fit, sample = yield from fitting.fit_phases(points, registry, presumed)
        view = yield from fitting.view_of(fit, points, registry)
        if shared.given_offset is None and not self._kept_fit:
            yield from fitting.fit_offset(view, points)
        view.lean_on_company(points)
        view.tabulate(points)
        yield 3 * len(points.order)
        yield from readings.name_phases(view, points, registry, is_final)
        yield from readings.note_halves(view, sample, registry, is_final and not self._kept_fit)
        while self._touched_since_fit:  # what updates took in while this was built
            late = np.unique(np.concatenate(self._touched_since_fit))
            self._touched_since_fit = []
            for part in slices(late, fitting.SLICE_POINTS):
                yield from self._judge(view, image, part)
        self._image = image
        self._view = view
        self.offset = view.offset
        if self._new_pixels:
            self._scaled_pixels = int(self._scanned.sum())
            self._new_pixels = 0
        yield from self.sweep()
        self._fit = fit._replace(offset=view.offset)

    def _current_image(self) -> Generator[int, None, ImageView]:
        if self._image and not self._new_pixels:
            return self._image
        scale = estimate_scale(self._inputs.image, self._scanned)
        image = ImageView(self._scanned, scale, self._shared.bundle["image"])
        yield 30_000
        if self._scanned.any():
            height, width = self.graph.shape
            yield from image.load(self._inputs.image, (slice(0, height), slice(0, width)))
        return image

    def finish(self) -> Any:
        if self._fit:
            self._shared.settle(self._fit.ids, self._fit.added, self._fit.offset)
        return self._fit

    def resume(self, kept: Any) -> None:
        self._kept_fit = fitting.Fit.of(kept)

    def sweep(self) -> Work:
        """Pool every point, and vote at every pixel that the votes around it do not settle."""
        view = self._view
        assert view is not None and self._image is not None
        self._painted_ids |= set(view.ids)
        for part in slices(
            np.argsort(self.graph.yx[:, 0] * self.graph.shape[1] + self.graph.yx[:, 1]).astype(np.int32), _SLICE
        ):
            self._pool(part)
            yield 12 * len(part)
        for part in self._lattice_slices(on_lattice=True):
            self._vote(part)
            yield 10 * len(part)
        seen = self._image.planes, self.graph.nearest.points, view.pooled, np.array(view.ids), self._votes
        for part in self._lattice_slices(on_lattice=False):
            is_filled = fill_between(part, view.offset, *seen)
            filled = part[is_filled]
            self._patches.append(Patch(filled, self._votes.labels[filled], self._votes.confidence[filled]))
            for rest in slices(part[~is_filled], _SLICE):
                self._vote(rest)
                yield 10 * len(rest)
            yield len(part) // 2
        self._painted_ids = set(view.ids)

    def _lattice_slices(self, on_lattice: bool) -> Iterator[np.ndarray]:
        """The scanned pixels that lie in an even row and an even column, or the others."""
        height, width = self.graph.shape
        rows_at_once = 2 * max(1, (2 if on_lattice else 4) * _SLICE // width)
        for top in range(0, height, rows_at_once):
            scanned = self._scanned[top : top + rows_at_once]
            is_on = np.zeros(scanned.shape, bool)
            is_on[::2, ::2] = True
            yield (top * width + np.flatnonzero(scanned & (is_on == on_lattice))).astype(np.int32)

    def _update_dirty(self, batch: Batch) -> Work:
        view = self._view
        image = self._image
        graph = self.graph
        assert view is not None and image is not None
        for window in batch.windows:
            yield from image.load(self._inputs.image, window)
            self._dirty.add(image.planes.around(window))
        for part in slices(batch.points, fitting.SLICE_POINTS):
            yield from self._judge(view, image, part)
        self._painted_ids.update(view.ids)
        self._changed = self._changed.with_room(len(graph.yx))
        self._changed.add(batch.points)
        listening = self._inputs.point_at.ravel()[graph.dirty_pixels.members]
        listening = np.union1d(listening[(listening >= 0) & (listening < len(graph.yx))], batch.points)
        for part in slices(listening, _SLICE):
            self._changed.add(self._pool(part))
            yield 12 * len(part)
        # A new point's pixels are dirty already, for their lists changed.
        for _, _, linked in graph.pixels_of(self._changed.members[self._changed.members < batch.first_new]):
            graph.dirty_pixels.add(linked)
        heard = graph.nearest.points, self._changed.flags, view.pooled, np.array(view.ids), self._votes
        for part in slices(graph.dirty_pixels.members, 50 * _SLICE):
            mark_swayed(part, view.offset, self._scanned, *heard, self._dirty)
            yield len(part) // 4
        self._changed.clear()
        for part in slices(self._dirty.members, _SLICE):
            self._vote(part.copy())
            yield 10 * len(part)
        self._dirty.clear()

    def _judge(self, view: PhaseView, image: ImageView, points: np.ndarray) -> Work:
        """Give points their own beliefs. One that no phase explains founds a phase at once."""
        registry = self._shared.registry
        counts = tempered(self._read(points))
        founders: dict[int, int] = {}
        view.believe(points, counts, image, self.graph.yx)
        while (row := first_new(counts, view.raw.phases[points, 0], view.spectra)) is not None:
            self._stale = True
            if len(founders) == _NEW_PHASES_AT_ONCE or len(view.ids) >= MAX_PHASES:
                break
            founder = Mixture(counts[row : row + 1].astype(float), np.ones(1))
            (key,) = registry.identify(founder, view.ids)
            view.add_phase(key, founder)
            founders[key] = int(points[row])
            view.believe(points, counts, image, self.graph.yx)
        yield 60 * len(points)
        if founders:
            sorted_points = self._sorted_points(image)
            view.tabulate(sorted_points)
            yield from readings.name_founders(view, sorted_points, founders, registry)

    def _chances(self, pixels: np.ndarray, pooled: bool) -> tuple[np.ndarray, np.ndarray]:
        """The (CANDIDATES, n) phases of these image pixels, and the network's chances for them."""
        view = self._view
        image = self._image
        graph = self.graph
        assert view is not None and image is not None
        seen = graph.nearest.points, graph.yx, view.offset, image.planes, image.scale.spread, view.table
        evidence = Evidence(*gather(pixels, *seen, view.pooled if pooled else view.raw, pooled))
        features = image.features.take(pixels, axis=0), image.features.take(evidence.ends, axis=0)
        vote = self._shared.bundle["vote"]
        # A bundle takes as many of the candidates' inputs as it was trained with.
        candidates = np.ascontiguousarray(evidence.candidates[..., : vote.input_shapes[2][-1]])
        return evidence.phases, vote(evidence.edges, evidence.backing, candidates, evidence.context, *features)[0]

    def _pool(self, points: np.ndarray) -> np.ndarray:
        """Let points hear the points around them; returns those whose belief changed."""
        view = self._view
        shape = self.graph.shape
        assert view is not None
        rows, columns = positions(self.graph.yx[points], view.offset, shape)
        heard = pooled_beliefs(*self._chances(rows * shape[1] + columns, False))
        return adopt(view.pooled, points, heard, self._scanned[rows, columns])

    def _vote(self, pixels: np.ndarray) -> None:
        assert self._view is not None
        if len(pixels):
            labels, confidence = winners(*self._chances(pixels, True), np.array(self._view.ids))
            self._votes.labels[pixels] = labels
            self._votes.confidence[pixels] = confidence
            self._patches.append(Patch(pixels, labels, confidence))
