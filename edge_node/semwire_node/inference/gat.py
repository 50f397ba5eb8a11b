"""A trained GAT, run only where its input changed.

Each layer's input is cached for every node. An update grows one dirty set by a hop per layer and
recomputes just that, which gives what a pass over the whole graph would.
"""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from semwire.errors import InputError
from semwire.messages import Phase, StartRun
from semwire_node.arrays import Work, kernel, slices
from semwire_node.channels import ChannelMap, match_channels
from semwire_node.graph.joint import JointGraph, Rows
from semwire_node.inference import tables
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.inputs import Batch, FieldInputs
from semwire_node.inference.manifest import GatNetwork
from semwire_node.inference.model import Patch

# Measured: smaller calls pay more in overhead than they gain in cache.
_SCRATCH_FLOATS = 1 << 18
# Past this share of dirty pixels, a pass in memory order with no bookkeeping is cheaper.
_WHOLE_FIELD = 0.8
_SLICE_CHUNKS = 640
_SLICE_SPECTRA = 128
_SLICE_PIXELS = 1 << 16


class GatModel:
    """A trained bundle, fitted to one run's channels."""

    def __init__(self, bundle: Bundle, start: StartRun) -> None:
        self.bundle = bundle
        assert isinstance(bundle.manifest.network, GatNetwork)
        self.network = network = bundle.manifest.network
        if start.offset and any(start.offset):
            raise InputError("model_mismatch", "a trained model takes no offset; add it to the positions you send")
        if start.kind != network.kind:
            raise InputError("model_mismatch", f"the run has {start.kind} but the model needs {network.kind}")
        self.channels: ChannelMap = match_channels(start.channels, network.channels)
        self.classes = {i: Phase(i, entry.name, entry.color) for i, entry in enumerate(network.classes)}
        self.notes: tuple[str, ...] = ()
        if start.beam_kv and network.beam_kv and abs(start.beam_kv - network.beam_kv) > 0.1 * network.beam_kv:
            self.notes = (
                f"run {start.run} uses {start.beam_kv:g} kV but the model was trained at {network.beam_kv:g} kV; "
                "line ratios differ, so labels may be wrong",
            )

    def bytes_needed(self, pixels: int, points: int) -> int:
        shapes = [self.bundle[f"layer{layer}_pixels"].input_shapes for layer in range(self.network.layers)]
        per_pixel, per_point = (sum(4 * (shape[kind][2] + 2 * shape[2][0]) for shape in shapes) for kind in (0, 1))
        return (per_pixel + 90 + 4 * self.bundle.manifest.graph.k) * pixels + (2 * per_point + 2200) * points

    def reference(self, key: int) -> np.ndarray | None:
        return None

    def state(self) -> Any:
        return None

    def restore(self, classes: Mapping[int, Phase], state: Any) -> None:
        if state is not None or classes != self.classes:
            raise InputError("model_mismatch", "the run has other classes")

    def check_tile(self, image: np.ndarray) -> None:
        if (have := image[0, 0].size) != (want := len(self.network.image_scale)):
            raise InputError("model_mismatch", f"tile has {have} channels but the model needs {want}")
        if image.dtype.kind == "f" and not -0.5 <= image.min() <= image.max() <= 1.5:
            raise InputError(
                "model_mismatch",
                f"tile spans {image.min():g} to {image.max():g} but a trained model reads float32 pixels as "
                "0 to 1; divide by the detector's full scale, or send uint8 or uint16",
            )

    def segmenter(self, inputs: FieldInputs, patches: list[Patch]) -> "GatSegmenter":
        return GatSegmenter(self, inputs, patches)


class GatSegmenter:
    def __init__(self, model: GatModel, inputs: FieldInputs, patches: list[Patch]) -> None:
        self.offset = (0, 0)
        self.refresh: Work | None = None
        self.class_ids = list(model.classes)
        self._patches = patches
        self._model = model
        self._inputs = inputs
        self._blocks = blocks = model.bundle
        self._last = model.network.layers - 1
        self.graph = JointGraph(inputs.shape, blocks.manifest.graph)
        self._offset = np.array(model.network.image_offset, np.float32)
        self._scale = np.array(model.network.image_scale, np.float32)
        self._states = []
        for layer in range(self._last + 1):
            (_, _, pixel_width), (_, _, width), (heads, _, _), *_ = blocks[f"layer{layer}_pixels"].input_shapes
            self._states.append(tables.States.empty(self.graph.pixels, pixel_width, width, 2 * heads))
        k = self.graph.settings.k
        floats = [9 * states.pixel_values.shape[1] + k * states.point_values.shape[1] for states in self._states]
        self._slices = [min(max(_SCRATCH_FLOATS // each, 64), 1024) for each in floats]
        self._scratch = np.empty(max(map(operator.mul, floats, self._slices)), np.float32)

    def update(self, batch: Batch, closing: bool) -> Work:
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
            pixels, points = graph.dirty_pixels.members, graph.dirty_points.members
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

    def finish(self) -> None:
        """Fields of a trained model leave nothing to each other."""

    def own_label(self, point: int) -> int:
        y, x = self.graph.yx[point]
        return int(self._run_pixels(self._last, np.array([y * self.graph.shape[1] + x], np.int32))[0][0])

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        """(n, classes) logits of scanned pixels. They are not cached, so this runs the last layer."""
        parts = slices(pixels.astype(np.int32), self._slices[-1])
        return np.concatenate([self._run_pixels(self._last, part)[2].T for part in parts])

    def _embed_points(self, points: np.ndarray) -> Work:
        for part in slices(points, _SLICE_SPECTRA):
            embedded = self._blocks["embedding"](self._inputs.data.read(part, self._model.channels))[0]
            tables.store(self._states[0], True, part, *self._blocks["points_in"](embedded))
            yield 100 * len(part)

    def _embed_pixels(self, pixels: np.ndarray) -> Work:
        image = self._inputs.image.reshape(self.graph.pixels, -1)
        for part in slices(pixels, _SLICE_PIXELS):
            values = (image.take(part, axis=0) - self._offset) * self._scale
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
                labels, confidence, _ = outputs
                self._patches.append(Patch(*_patch(part, labels, confidence, self.graph.nearest.points)))
            yield 2 * len(part)

    def _update_points(self, layer: int, rows: Rows) -> Work:
        first, targets, sources, lengths = tables.chunked(rows.starts, rows.sources, rows.lengths)
        pools, masses = [], []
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
            pool, mass = np.concatenate(pools), np.concatenate(masses, axis=2)
        for group in _similar_lengths(first):
            outputs = self._blocks[f"layer{layer}_merge"](*tables.padded(first, group, pool, mass))
            tables.store(self._states[layer + 1], True, rows.targets[group], *outputs)
        yield len(targets)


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
            labels[n], confidence[n] = -1, 0
    return pixels.copy(), labels.astype(np.int16), confidence
