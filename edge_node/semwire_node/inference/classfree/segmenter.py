"""The class-free model, run only where its input changed.

An update judges new points by their counts, lets each point hear the points around it, and then votes
at the pixels that the changed points may sway. Field-wide estimates are refitted as the field grows: inside the
update when it has doubled or closes, and otherwise as a `refresh` that is built in slices, swapped in
and then swept over the map. The fit at closing starts from nothing but the run's settled phases.
"""

import numpy as np

from semwire_node.arrays import Work, slices
from semwire_node.graph.dirty import DirtySet
from semwire_node.graph.joint import JointGraph
from semwire_node.inference.classfree import fitting
from semwire_node.inference.classfree.changes import Votes, adopt, mark_swayed, winners
from semwire_node.inference.classfree.evidence import Evidence, gather, pooled_beliefs
from semwire_node.inference.classfree.shared import SharedFit
from semwire_node.inference.classfree.view import ImageView, PhaseView
from semwire_node.inference.greyscale import estimate_scale
from semwire_node.inference.inputs import Batch, FieldInputs, positions
from semwire_node.inference.model import Patch
from semwire_node.phases.counting import Mixture, tempered
from semwire_node.phases.discovery import MAX_PHASES, first_new

_SLICE = 1000
_REFRESH_GROWTH = 1.4
_NEW_PHASES_AT_ONCE = 4


class ClassFreeSegmenter:
    def __init__(self, shared: SharedFit, inputs: FieldInputs, patches: list[Patch]) -> None:
        self.graph = JointGraph(inputs.shape, shared.bundle.manifest.graph)
        self.graph.scanned[:] = True  # the graph is in the points' frame, which tiles say nothing of
        self.offset = shared.settled_offset
        self.refresh: Work | None = None
        self._shared, self._inputs, self._patches = shared, inputs, patches
        self._scanned = np.zeros(inputs.shape, np.bool_)
        self._dirty = DirtySet.empty(self.graph.pixels)
        self._changed = DirtySet.empty(0)
        self._votes = Votes(np.zeros(self.graph.pixels, np.int16), np.zeros(self.graph.pixels, np.float32))
        self._image: ImageView | None = None
        self._view: PhaseView | None = None
        self._painted_ids: set[int] = set()
        self._fitted_measurements = 0
        self._scaled_pixels = self._new_pixels = 0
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
            self.refresh, self._stale = None, True
        measurements = self._inputs.measurements
        if not len(batch.yx):
            self.graph.clean()
        elif closing or measurements >= 2 * self._fitted_measurements or self._new_pixels > self._scaled_pixels / 2:
            self.refresh = None
            yield from self._refit(self._shared.settled_offset if closing else self.offset, True)
        else:
            yield from self._update_dirty(batch)
            if self.refresh is None and (self._stale or measurements >= _REFRESH_GROWTH * self._fitted_measurements):
                self.refresh = self._refit_between_updates(self.offset)
        self.graph.clean()

    def _read(self, points: np.ndarray) -> np.ndarray:
        return self._inputs.data.read(points, self._shared.bins)

    def _total(self, points: np.ndarray) -> np.ndarray:
        return self._inputs.data.total(points, self._shared.all_channels)

    def _in_order(self) -> tuple[np.ndarray, np.ndarray]:
        """The points by coordinate, and the (n, k) nearest points of each, itself first."""
        pixels = self.graph.yx[:, 0] * self.graph.shape[1] + self.graph.yx[:, 1]
        order = np.argsort(pixels).astype(np.int32)
        around = self.graph.nearest.points[pixels[order]]
        return order, np.where(around < 0, order[:, None], around)

    def _refit_between_updates(self, presumed: tuple[int, int]) -> Work:
        yield from self._refit(presumed, False)
        self.refresh = None

    def _refit(self, presumed: tuple[int, int], afresh: bool) -> Work:
        shared, image = self._shared, self._image
        self._fitted_measurements, self._touched_since_fit, self._stale = self._inputs.measurements, [], False
        if image is None or self._new_pixels:
            image = ImageView(self._scanned, estimate_scale(self._inputs.image, self._scanned), shared.bundle["image"])
            yield 30_000
            if self._scanned.any():
                yield from image.load(
                    self._inputs.image, (slice(0, self.graph.shape[0]), slice(0, self.graph.shape[1]))
                )
        yx, (order, around) = self.graph.yx, self._in_order()
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order))
        yield len(order)
        beside = rank[around[:, min(4, around.shape[1] - 1)]]
        view, added = yield from fitting.fit_phases(self._read, order, beside, shared.registry, presumed)
        if shared.given_offset is None:
            yield from fitting.fit_offset(view, image.picture, yx, order)
        yield from fitting.name_phases(
            view,
            image.picture,
            yx,
            order,
            around,
            self._read,
            self._total,
            shared.registry,
            range(len(view.ids)),
            afresh,
        )
        view.tabulate(image.picture, yx, order, around[:, 1])
        while self._touched_since_fit:  # what updates took in while this was built
            late, self._touched_since_fit = np.unique(np.concatenate(self._touched_since_fit)), []
            for part in slices(late, fitting.SLICE_POINTS):
                yield from self._judge(view, image, part)
        self._image, self._view, self.offset = image, view, view.offset
        if self._new_pixels:
            self._scaled_pixels, self._new_pixels = int(self._scanned.sum()), 0
        yield from self.sweep()
        self._added = added

    def finish(self) -> None:
        if self._view:
            self._shared.settle(self._view.ids, self._added, self._view.offset)

    def sweep(self) -> Work:
        """Pool every point and vote at every pixel."""
        view = self._view
        assert view is not None
        self._painted_ids |= set(view.ids)
        for part in slices(self._in_order()[0], _SLICE):
            self._pool(part)
            yield 12 * len(part)
        for start in range(0, self.graph.pixels, _SLICE):
            self._vote(start + np.flatnonzero(self._scanned.ravel()[start : start + _SLICE]).astype(np.int32))
            yield 10 * _SLICE
        self._painted_ids = set(view.ids)

    def _update_dirty(self, batch: Batch) -> Work:
        view, image, graph = self._view, self._image, self.graph
        assert view is not None and image is not None
        for window in batch.windows:
            yield from image.load(self._inputs.image, window)
            self._dirty.add(image.picture.around(window))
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
        counts, known, registry = tempered(self._read(points)), len(view.ids), self._shared.registry
        view.believe(points, counts)
        while (row := first_new(counts, view.raw.phases[points, 0], view.found.phases)) is not None:
            self._stale = True
            if len(view.ids) >= min(MAX_PHASES, known + _NEW_PHASES_AT_ONCE):
                break
            founder = Mixture(counts[row : row + 1].astype(float), np.ones(1))
            view.found, view.ids = view.found.with_phase(founder), view.ids + registry.identify(founder, view.ids)
            view.believe(points, counts)
        yield 60 * len(points)
        if len(view.ids) > known:
            order, around = self._in_order()
            judged = np.maximum(order, around[:, 1]) <= points.max()
            view.tabulate(image.picture, self.graph.yx, order[judged], around[judged, 1])
            rows = range(known, len(view.ids))
            yield from fitting.name_phases(
                view, image.picture, self.graph.yx, points, points[:, None], self._read, self._total, registry, rows
            )

    def _chances(self, pixels: np.ndarray, pooled: bool) -> tuple[np.ndarray, np.ndarray]:
        """The (CANDIDATES, n) phases of these image pixels, and the network's chances for them."""
        view, image, graph = self._view, self._image, self.graph
        assert view is not None and image is not None
        seen = graph.nearest.points, graph.yx, view.offset, image.picture, image.scale.spread, view.table
        evidence = Evidence(*gather(pixels, *seen, view.pooled if pooled else view.raw, pooled))
        features = image.features.take(pixels, axis=0), image.features.take(evidence.ends, axis=0)
        return evidence.phases, self._shared.bundle["vote"](*evidence[:4], *features)[0]

    def _pool(self, points: np.ndarray) -> np.ndarray:
        """Let points hear the points around them; returns those whose belief changed."""
        view, shape = self._view, self.graph.shape
        assert view is not None
        rows, columns = positions(self.graph.yx[points], view.offset, shape)
        heard = pooled_beliefs(*self._chances(rows * shape[1] + columns, False))
        return adopt(view.pooled, points, heard, self._scanned[rows, columns])

    def _vote(self, pixels: np.ndarray) -> None:
        assert self._view is not None
        if len(pixels):
            labels, confidence = winners(*self._chances(pixels, True), np.array(self._view.ids))
            self._votes.labels[pixels], self._votes.confidence[pixels] = labels, confidence
            self._patches.append(Patch(pixels, labels, confidence))
