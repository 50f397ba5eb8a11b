"""Running the network: at points, so that each hears those around it, and then at pixels."""

from collections.abc import Iterator

import numpy as np

from semwire_node.arrays import Work, evenly, slices
from semwire_node.graph.dirty import DirtySet
from semwire_node.graph.joint import JointGraph
from semwire_node.inference.blocks import Block
from semwire_node.inference.classfree.balance import favours
from semwire_node.inference.classfree.changes import Votes, adopt, fill_between, mark_swayed, winners
from semwire_node.inference.classfree.evidence import Evidence, gather, pooled_beliefs
from semwire_node.inference.classfree.image import ImageView
from semwire_node.inference.classfree.placement import Placement
from semwire_node.inference.classfree.side_channels import weigh
from semwire_node.inference.classfree.view import PhaseView
from semwire_node.inference.model import Patch

_SLICE = 1000
_LONE_POINTS = 3
_BALANCING_PIXELS = 30_000

Scene = tuple[JointGraph, ImageView, PhaseView]


class Voting:
    def __init__(self, shape: tuple[int, int], block: Block, patches: list[Patch]) -> None:
        pixels = shape[0] * shape[1]
        self._block = block
        self._patches = patches
        self._dirty = DirtySet.empty(pixels)
        self._changed = DirtySet.empty(0)
        self._votes = Votes(np.zeros(pixels, np.int16), np.zeros(pixels, np.float32))

    @property
    def confidence(self) -> np.ndarray:
        """Of the latest vote at each pixel."""
        return self._votes.confidence

    def mark(self, pixels: np.ndarray) -> None:
        """For the next update."""
        self._dirty.add(pixels)

    def sweep(self, graph: JointGraph, image: ImageView, view: PhaseView) -> Work:
        """Pool every point, and vote at every pixel that the votes around it do not settle."""
        scene = graph, image, view
        self._dirty.clear()
        for part in slices(np.argsort(graph.yx[:, 0] * graph.shape[1] + graph.yx[:, 1]).astype(np.int32), _SLICE // 2):
            self._pool(scene, part)
            yield 12 * len(part)
        if view.is_balanced and image.planes.scanned.any():
            yield from self._balance(scene)
        for part in _lattice_slices(image.planes.scanned, on_lattice=True):
            self._vote(scene, part)
            yield 10 * len(part)
        for part in _lattice_slices(image.planes.scanned, on_lattice=False):
            seen = image.planes, graph.nearest.points, view.pooled, np.array(view.ids), self._votes
            is_filled = fill_between(part, *seen)
            filled = part[is_filled]
            self._patches.append(Patch(filled, self._votes.labels[filled], self._votes.confidence[filled]))
            for rest in slices(part[~is_filled], _SLICE):
                self._vote(scene, rest)
                yield 10 * len(rest)
            yield len(part) // 2

    def update(self, placed: Placement, image: ImageView, view: PhaseView, judged: np.ndarray, first_new: int) -> Work:
        """Vote where the points that were just `judged` may sway a pixel. Those from `first_new` on are new."""
        graph = placed.graph
        scene = graph, image, view
        self._changed = self._changed.with_room(len(graph.yx))
        self._changed.add(judged)
        listening = placed.node_at.ravel()[graph.dirty_pixels.members]
        for part in slices(np.union1d(listening[listening >= 0], judged), _SLICE):
            self._changed.add(self._pool(scene, part))
            yield 12 * len(part)
        # A new point's pixels are dirty already, for their lists changed.
        for _, _, linked in graph.pixels_of(self._changed.members[self._changed.members < first_new]):
            graph.dirty_pixels.add(linked)
        heard = graph.nearest.points, self._changed.flags, view.pooled, np.array(view.ids), self._votes
        for part in slices(graph.dirty_pixels.members, 50 * _SLICE):
            mark_swayed(part, image.planes.scanned, *heard, self._dirty)
            yield len(part) // 4
        self._changed.clear()
        for part in slices(self._dirty.members, _SLICE):
            self._vote(scene, part.copy())
            yield 10 * len(part)
        self._dirty.clear()

    def without_own(self, scene: Scene, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The labels that these points' pixels would have had without them, and their probabilities."""
        graph, _, view = scene
        rows, columns = graph.yx[points].T
        heard = self._chances(scene, rows * graph.shape[1] + columns, True, 1)
        return winners(*heard, np.array(view.ids), view.favours)

    def _balance(self, scene: Scene) -> Work:
        _, image, view = scene
        votes = []
        for part in slices(evenly(np.flatnonzero(image.planes.scanned).astype(np.int32), _BALANCING_PIXELS), _SLICE):
            votes.append(self._chances(scene, part, True))
            yield 10 * len(part)
        phases, chances = (np.hstack(parts) for parts in zip(*votes, strict=True))
        view.favours = favours(phases, chances, len(view.ids))
        yield 5 * _BALANCING_PIXELS

    def _chances(
        self, scene: Scene, pixels: np.ndarray, pooled: bool, skipped: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The (CANDIDATES, n) phases of these pixels, and their chances."""
        graph, image, view = scene
        seen = graph.nearest.points, graph.yx, image.planes, image.scale.spread, view.table
        evidence = Evidence(*gather(pixels, *seen, view.pooled if pooled else view.raw, pooled, skipped))
        features = image.features.take(pixels, axis=0), image.features.take(evidence.ends, axis=0)
        # A bundle takes as many of the candidates' inputs as it was trained with.
        candidates = np.ascontiguousarray(evidence.candidates[..., : self._block.input_shapes[2][-1]])
        chances = self._block(evidence.edges, evidence.backing, candidates, evidence.context, *features)[0]
        weigh(chances, evidence.phases, pixels, view.sides)
        return evidence.phases, chances

    def _pool(self, scene: Scene, points: np.ndarray) -> np.ndarray:
        """Let points hear the points around them; returns those whose belief changed."""
        graph, image, view = scene
        rows, columns = graph.yx[points].T
        heard = pooled_beliefs(*self._chances(scene, rows * graph.shape[1] + columns, False))
        return adopt(view.pooled, points, heard, image.planes.scanned[rows, columns])

    def _vote(self, scene: Scene, pixels: np.ndarray) -> None:
        if len(pixels):
            view = scene[2]
            labels, confidence = winners(*self._chances(scene, pixels, True), np.array(view.ids), view.favours)
            _keep_lone_points(scene, pixels, labels, confidence)
            self._votes.labels[pixels] = labels
            self._votes.confidence[pixels] = confidence
            self._patches.append(Patch(pixels, labels, confidence))


def _keep_lone_points(scene: Scene, pixels: np.ndarray, labels: np.ndarray, confidence: np.ndarray) -> None:
    """A point has heard its neighbours already. If its phase has hardly another, they do not outvote it again."""
    graph, _, view = scene
    is_lone = (view.spectra.sizes > 0) & (view.spectra.sizes <= _LONE_POINTS)
    if not is_lone.any():
        return
    points = graph.nearest.points[pixels, 0]
    rows = np.flatnonzero(is_lone[view.pooled.phases[points, 0]])
    rows = rows[graph.yx[points[rows]] @ (graph.shape[1], 1) == pixels[rows]]
    labels[rows] = np.array(view.ids)[view.pooled.phases[points[rows], 0]]
    confidence[rows] = view.pooled.chances[points[rows], 0]


def _lattice_slices(scanned: np.ndarray, on_lattice: bool) -> Iterator[np.ndarray]:
    """The scanned pixels that lie in an even row and an even column, or the others."""
    height, width = scanned.shape
    rows_at_once = 2 * max(1, (2 if on_lattice else 4) * _SLICE // width)
    for top in range(0, height, rows_at_once):
        band = scanned[top : top + rows_at_once]
        is_on = np.zeros(band.shape, bool)
        is_on[::2, ::2] = True
        yield (top * width + np.flatnonzero(band & (is_on == on_lattice))).astype(np.int32)
