"""Keeping a graph network's outputs up to date, as a pass over the whole graph would give them.

An update grows the set of changed nodes by a hop for each layer. The changed points are computed layer by layer. The
changed pixels are only forgotten, and a pixel is computed when a point or a later layer needs it.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from semwire_node.arrays import Work, slices
from semwire_node.graph.joint import EdgeRows, JointGraph
from semwire_node.inference.attention import octets, states
from semwire_node.inference.attention.layers import SLICE_OCTETS, Layer, cached_octets
from semwire_node.inference.attention.octets import Grid, Octets, PixelSet
from semwire_node.inference.attention.pixels import Joins, pool_pixels
from semwire_node.inference.attention.points import Pools, finish_pools, pool_points, start_pools
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.inputs import Batch

# One call of a block, whose values should stay in a core's own cache. Threads share the pieces of a slice; they are
# the same on any number of threads, and so is the result.
_PIECE_OCTETS = 384
_PIECE_SPECTRA = 128
_SLICE_SPECTRA = 4 * _PIECE_SPECTRA
_SLICE_EDGES = 8 * SLICE_OCTETS
_SLICE_PIXELS = 1 << 17
_FEW_POINTS = 64

Read = Callable[[np.ndarray], np.ndarray]


class GraphNetwork:
    def __init__(
        self,
        bundle: Bundle,
        shape: tuple[int, int],
        pixels: Read,
        points: Read,
        emit: Callable[[JointGraph, np.ndarray, np.ndarray], None],
    ) -> None:
        """`pixels` and `points` give the inputs of nodes by number. `emit` gets pixels and their (classes, n) logits.

        All three may be called on several threads at once. What `pixels` gives may change only in a batch's windows.
        """
        self.graph = JointGraph(shape, bundle.manifest.graph.in_cells)
        self._bundle = bundle
        self._pixels = pixels
        self._points = points
        self._emit = emit
        self._grid = Grid.of(shape)
        self._layers = [Layer(bundle, index) for index in range(bundle.manifest.trained.layers)]
        self._room = 0
        self._changed = PixelSet.empty(self._grid)
        self._scratch = PixelSet.empty(self._grid)
        self._joins = Joins(self.graph.nearest.points, np.zeros((1, 2), np.int32), float(self.graph.settings.lift))

    def update(self, batch: Batch) -> Work:
        graph = self.graph
        if len(batch.yx) >= self._room:
            self._make_room(len(batch.yx) * 9 // 8 + _FEW_POINTS)
        if len(batch.yx):
            self._joins = Joins(self._joins.nearest, batch.yx, self._joins.lift)
        yield from graph.extend(batch.yx)
        octets.add_places(self._changed, octets.places_of(self._grid, graph.dirty_pixels.members))
        yield from self._embed(batch.points)
        yield from self._scan(batch)
        # A new point's neighbours have changed already, for their edges did.
        for edges in graph.point_rows(batch.points[batch.points < batch.first_new]):
            self._spread_along(edges, octets.places_of(self._grid, edges.sources))
            yield len(edges.sources) // 8
        for index in range(len(self._layers) - 1):
            changed = self._changed.listed()
            states.forget(self._layers[index + 1].cache, changed)
            for edges in graph.point_rows(self._in_order(graph.dirty_points.members)):
                yield from self._update_points(index, edges)
            yield from self._spread_from(changed, to_points=index + 2 < len(self._layers))
        yield from self._run(len(self._layers) - 1, self._changed.listed(clear=True), self._give)
        graph.clean()

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        """(n, classes) of scanned pixels, between updates. They are not kept, so this runs the last layer."""
        found = []
        octets.add_places(self._changed, octets.places_of(self._grid, pixels.astype(np.int32)))
        wanted = self._changed.listed(clear=True)
        sum(self._run(len(self._layers) - 1, wanted, lambda piece, given: found.append((piece.numbers[0], given[0]))))
        logits = np.hstack([each for _, each in sorted(found)]).T
        return logits[np.searchsorted(octets.pixels_in(self._grid, wanted), pixels)]

    def _make_room(self, points: int) -> None:
        self._room = points
        count = len(self._grid.scanned)
        sizes = cached_octets(self._bundle.manifest.trained.graph_layers, count, points)
        for layer, size in zip(self._layers, sizes, strict=True):
            layer.make_room(count, size, points)

    def _embed(self, points: np.ndarray) -> Work:
        def embed(piece: np.ndarray) -> None:
            embedded = self._bundle["embedding"](self._points(piece))[0]
            self._layers[0].store_points(piece, self._bundle["points_in"](embedded))

        for part in slices(points, _SLICE_SPECTRA):
            self._bundle.for_each(embed, list(slices(part, _PIECE_SPECTRA)))
            yield 50 * len(part)

    def _scan(self, batch: Batch) -> Work:
        for window in batch.windows:
            for part in slices(self.graph.scan(window), _SLICE_PIXELS):
                octets.add_places(self._scratch, octets.places_of(self._grid, part))
                scanned = self._scratch.listed(clear=True)
                self._grid.scanned[scanned.numbers] |= scanned.bits
                states.forget(self._layers[0].cache, scanned)
                yield from self._spread_from(scanned, to_points=True)

    def _spread_from(self, pixels: Octets, to_points: bool) -> Work:
        for part in pixels.cut(_SLICE_PIXELS // 8):
            octets.add_around(self._changed, self._grid, part)
            if to_points:
                octets.mark_points_of(self.graph.dirty_points, self._grid, part, self._joins.nearest)
            yield len(part.numbers) // 2

    def _spread_along(self, edges: EdgeRows, places: np.ndarray) -> None:
        octets.add_places(self._changed, places)
        self.graph.mark_points_among(edges.sources)

    def _in_order(self, points: np.ndarray) -> np.ndarray:
        """So that points which share pixels come together."""
        if len(points) < _FEW_POINTS:
            return points
        yx = self.graph.yx[points]
        return points[np.argsort(yx[:, 0] // 32 * self.graph.shape[1] + yx[:, 1], kind="stable")]

    def _update_points(self, index: int, edges: EdgeRows) -> Work:
        layer = self._layers[index]
        places = octets.places_of(self._grid, edges.sources)
        pools = Pools(*start_pools(edges, layer.weights))

        def pool(span: tuple[int, int]) -> None:
            tables = layer.cache.slots, layer.pixels, layer.points
            pool_points(pools, edges, places[span[0] : span[1]], span[0], *tables, layer.weights)

        for first in range(0, len(places), _SLICE_EDGES):
            part = places[first : first + _SLICE_EDGES]
            yield from self._fill(index, states.claim_places(layer.cache, self._scratch, self._grid, part))
            self._bundle.for_each(pool, _in_halves(edges.starts, first, first + len(part)))
            yield len(part) // 4
        given = layer.finish(*finish_pools(pools, edges.targets, layer.points, layer.weights))
        self._layers[index + 1].store_points(edges.targets, given)
        self._spread_along(edges, places)

    def _fill(self, index: int, missing: tuple[np.ndarray, np.ndarray]) -> Iterator[int]:
        """Compute the states that a layer's cache has claimed."""
        if not len(missing[0]):
            return
        layer = self._layers[index]
        if index:
            yield from self._run(index - 1, Octets(*missing), layer.store_pixels)
            return
        for part in Octets(*missing).cut(SLICE_OCTETS):
            self._bundle.for_each(self._take_in, part.cut(_PIECE_OCTETS))
            yield 2 * len(part.numbers)

    def _take_in(self, piece: Octets) -> None:
        image = self._pixels(octets.pixels_in(self._grid, piece))
        self._layers[0].store_pixels(piece, self._bundle["pixels_in"](image))

    def _run(self, index: int, pixels: Octets, take: Callable[[Octets, list[np.ndarray]], None]) -> Work:
        layer = self._layers[index]
        for part in pixels.cut(SLICE_OCTETS):
            yield from self._fill(index, states.claim_around(layer.cache, self._scratch, self._grid, part))
            self._bundle.for_each(partial(self._run_piece, layer, take), part.cut(_PIECE_OCTETS))
            yield 6 * len(part.numbers)

    def _run_piece(self, layer: Layer, take: Callable[[Octets, list[np.ndarray]], None], piece: Octets) -> None:
        tables = layer.cache.slots, layer.pixels, layer.points
        take(piece, layer.finish(*pool_pixels(piece, self._grid, self._joins, *tables, layer.weights)))

    def _give(self, piece: Octets, given: list[np.ndarray]) -> None:
        self._emit(self.graph, octets.pixels_in(self._grid, piece), given[0])


def _in_halves(starts: np.ndarray, first: int, end: int) -> list[tuple[int, int]]:
    """A span of edges, cut between two points if it is worth sharing."""
    if end - first < _SLICE_EDGES // 2:
        return [(first, end)]
    middle = min(int(starts[np.searchsorted(starts, (first + end) // 2)]), end)
    return [(first, middle), (middle, end)]
