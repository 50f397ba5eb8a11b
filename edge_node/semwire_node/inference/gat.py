"""A trained GAT, run only where its input changed.

Each layer's input is cached for every node. An update grows one dirty set by a hop per layer and
recomputes just that, which gives what a pass over the whole graph would.
"""

import operator
from collections.abc import Callable

import numpy as np

from semwire_node.arrays import Work, kernel, slices
from semwire_node.channels import ChannelMap
from semwire_node.graph.joint import EdgeRows, JointGraph
from semwire_node.inference import tables
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.footing import Footing, as_reported
from semwire_node.inference.inputs import Batch, FieldInputs
from semwire_node.inference.model import Forgetful, Patch

# Measured: smaller calls pay more in overhead than they gain in cache.
_SCRATCH_FLOATS = 1 << 18
# Past this share of dirty pixels, a pass in memory order with no bookkeeping is cheaper.
_WHOLE_FIELD = 0.8
_SLICE_CHUNKS = 640
_SLICE_SPECTRA = 128
_SLICE_PIXELS = 1 << 16


class Attention:
    """`pixels` and `points` give the inputs of nodes by number; `emit` gets pixels with the last block's outputs."""

    def __init__(
        self,
        blocks: Bundle,
        shape: tuple[int, int],
        pixels: Callable[[np.ndarray], np.ndarray],
        points: Callable[[np.ndarray], np.ndarray],
        emit: Callable[[JointGraph, np.ndarray, list[np.ndarray]], None],
    ) -> None:
        self._blocks = blocks
        self._pixels = pixels
        self._points = points
        self._emit = emit
        self._last = blocks.manifest.trained.layers - 1
        self.graph = JointGraph(shape, blocks.manifest.graph.in_cells)
        self._states = []
        for layer in range(self._last + 1):
            (_, _, pixel_width), (_, _, width), (heads, _, _), *_ = blocks[f"layer{layer}_pixels"].input_shapes
            self._states.append(tables.States.empty(self.graph.pixels, pixel_width, width, 2 * heads))
        k = self.graph.settings.k
        floats = [9 * states.pixel_values.shape[1] + k * states.point_values.shape[1] for states in self._states]
        self._slices = [min(max(_SCRATCH_FLOATS // each, 64), 1024) for each in floats]
        self._scratch = np.empty(max(map(operator.mul, floats, self._slices, strict=True)), np.float32)

    def update(self, batch: Batch) -> Work:
        graph = self.graph
        self._states = [states.with_room(len(batch.yx)) for states in self._states]
        yield from graph.extend(batch.yx)
        yield from self._embed_points(batch.points)
        whole = False
        for window in batch.windows:
            pixels = graph.scan(window)
            yield from self._embed_pixels(pixels)
            whole |= len(pixels) > _WHOLE_FIELD * graph.pixels
            if not whole:
                yield from graph.spread_from_pixels(pixels)
        if whole:
            graph.soil()
        # A new point's neighbours are dirty already, for their edges changed.
        for rows in graph.point_rows(batch.points[batch.points < batch.first_new]):
            graph.spread_from_points(rows)
            yield len(rows.sources) // 8
        spread = 0
        for layer in range(self._last + 1):
            if not whole and graph.dirty_pixels.size[0] > _WHOLE_FIELD * graph.pixels:
                graph.soil()
                whole = True
            pixels = graph.dirty_pixels.members
            points = graph.dirty_points.members
            yield from self._update_pixels(layer, pixels)
            if layer == self._last:
                break
            for rows in graph.point_rows(points):
                yield from self._update_points(layer, rows)
                if not whole:
                    graph.spread_from_points(rows)
            if not whole:
                yield from graph.spread_from_pixels(pixels[spread:])
                spread = len(pixels)
        graph.clean()

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        """(n, classes) logits of scanned pixels. They are not cached, so this runs the last layer."""
        parts = slices(pixels.astype(np.int32), self._slices[-1])
        return np.concatenate([self._run_pixels(self._last, part)[2].T for part in parts])

    def _embed_points(self, points: np.ndarray) -> Work:
        for part in slices(points, _SLICE_SPECTRA):
            embedded = self._blocks["embedding"](self._points(part))[0]
            tables.store(self._states[0], True, part, *self._blocks["points_in"](embedded))
            yield 100 * len(part)

    def _embed_pixels(self, pixels: np.ndarray) -> Work:
        for part in slices(pixels, _SLICE_PIXELS):
            values = self._pixels(part)
            tables.store(self._states[0], False, part, values, *self._blocks["pixels_in"](values))
            yield len(part) // 4

    def _run_pixels(self, layer: int, pixels: np.ndarray) -> list[np.ndarray]:
        inputs = tables.gather_pixels(self._states[layer], pixels, *self.graph.pixel_table(pixels), self._scratch)
        return self._blocks[f"layer{layer}_pixels"](*inputs)

    def _update_pixels(self, layer: int, pixels: np.ndarray) -> Work:
        for part in slices(pixels, self._slices[layer]):
            outputs = self._run_pixels(layer, part)
            if layer < self._last:
                tables.store(self._states[layer + 1], False, part, *outputs)
            else:
                self._emit(self.graph, part, outputs)
            yield 2 * len(part)

    def _update_points(self, layer: int, rows: EdgeRows) -> Work:
        first, targets, sources, lengths = tables.chunked(rows.starts, rows.sources, rows.lengths)
        pools = []
        masses = []
        block = self._blocks[f"layer{layer}_chunks"]
        for start in range(0, len(targets), _SLICE_CHUNKS):
            span = slice(start, start + _SLICE_CHUNKS)
            table = np.ascontiguousarray(sources[:, span]), np.ascontiguousarray(lengths[:, span])
            pool, mass = block(
                *tables.gather_chunks(self._states[layer], targets[span], *table, block.input_shapes[0][2])
            )
            pools.append(pool)
            masses.append(mass)
            yield 3 * len(pool)
        if len(pools) > 1:
            pool = np.concatenate(pools)
            mass = np.concatenate(masses, axis=2)
        for group in _similar_lengths(first):
            outputs = self._blocks[f"layer{layer}_merge"](*tables.padded(first, group, pool, mass))
            tables.store(self._states[layer + 1], True, rows.targets[group], *outputs)
        yield len(targets)


class GatSegmenter(Forgetful):
    """A field under a GAT alone, at the image's own scale."""

    def __init__(self, bundle: Bundle, channels: ChannelMap, inputs: FieldInputs, patches: list[Patch]) -> None:
        network = bundle.manifest.trained
        offset = np.array(network.image_offset, np.float32)
        scale = np.array(network.image_scale, np.float32)

        def pixels(numbers: np.ndarray) -> np.ndarray:
            return (inputs.image.reshape(-1, len(scale)).take(numbers, axis=0) - offset) * scale

        def emit(graph: JointGraph, numbers: np.ndarray, outputs: list[np.ndarray]) -> None:
            patches.append(Patch(*_patch(numbers, outputs[0], outputs[1], graph.nearest.points)))

        self._attention = Attention(
            bundle, inputs.shape, pixels, lambda points: inputs.data.read(points, channels), emit
        )
        self.graph = self._attention.graph
        self.logits = self._attention.logits
        self._inputs = inputs
        self.class_ids = range(len(network.classes))
        self.refresh: Work | None = None

    @property
    def footing(self) -> Footing:
        return as_reported(self._inputs)

    def update(self, batch: Batch, closing: bool) -> Work:
        return self._attention.update(batch)


def _similar_lengths(first: np.ndarray) -> list[np.ndarray]:
    """Groups of rows that can be padded to one length at little cost."""
    chunks = first[1:] - first[:-1]
    if chunks.max() * len(chunks) <= 4 * first[-1]:
        return [np.arange(len(chunks))]
    magnitude = np.frexp(chunks)[1] // 2
    return [np.flatnonzero(magnitude == value) for value in np.unique(magnitude)]


@kernel
def _patch(
    pixels: np.ndarray, labels: np.ndarray, confidence: np.ndarray, nearest: np.ndarray
) -> tuple[np.ndarray, ...]:
    for n, pixel in enumerate(pixels):
        if nearest[pixel, 0] < 0:  # a grey level alone is no evidence of a class
            labels[n] = -1
            confidence[n] = 0
    return pixels.copy(), labels.astype(np.int16), confidence
