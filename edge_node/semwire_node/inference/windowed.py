"""A U-Net and a coarse graph over one image, run only where their input changed.

Changes are tracked in squares of `manifest.unit_px`. The U-Net is always given a window that starts on such
a square and reaches a halo past what is kept of it, so the result is that of one pass over the whole image.
"""

from collections.abc import Generator, Iterator
from functools import partial
from itertools import product

import numpy as np
from scipy import ndimage, special

from semwire_node.arrays import Work
from semwire_node.channels import ChannelMap
from semwire_node.graph.joint import JointGraph
from semwire_node.inference import planes
from semwire_node.inference.attention.network import GraphNetwork
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.cells import Cells
from semwire_node.inference.inputs import Batch, FieldInputs, full_scale
from semwire_node.inference.manifest import ByteInput
from semwire_node.inference.planes import Window, coarser, widened, within

_WHOLE_TILE_PX = 2560


class WindowedNetwork:
    def __init__(self, bundle: Bundle, shape: tuple[int, int], tile_px: int) -> None:
        """No call of the U-Net covers much more than `tile_px` a side."""
        manifest = bundle.manifest
        self._bundle = bundle
        self._network = manifest.trained
        self._shape = shape
        self._unet = self._network.unet
        self._unit = manifest.unit_px
        self._cell = manifest.graph.graph_stride
        self._halo = -(-self._unet.halo_px // self._unit) if self._unet else 0
        self._tile = max(tile_px // self._unit, 3 * self._halo, 1)
        self._grid = rows, columns = -(-shape[0] // self._unit), -(-shape[1] // self._unit)
        self._padded = height, width = rows * self._unit, columns * self._unit
        self._scale = self._unet.scale if self._unet else self._cell
        self._after = bool(self._unet and self._unet.place == "after")
        classes = len(self._network.classes)
        self._logits = np.zeros((classes, height // self._scale, width // self._scale), np.float32)
        self._image = np.zeros((0, 0, 0))
        self._attention: GraphNetwork | None = None
        self._cells: Cells | None = None
        self._changed = np.zeros(self._grid, bool)
        self._computed = np.zeros(self._grid, bool)
        given = bundle[f"layer{self._network.layers - 1}_nodes"].output_shapes[0][0] if self._network.layers else 0
        self._given = _GraphOutput(given, (height // self._cell, width // self._cell))

    @classmethod
    def of(
        cls, bundle: Bundle, image: np.ndarray, points: tuple[FieldInputs, ChannelMap] | None = None
    ) -> WindowedNetwork:
        """A whole (h, w) or (h, w, channels) image at once, with these points."""
        height, width = shape = image.shape[0], image.shape[1]
        network = cls(bundle, shape, _WHOLE_TILE_PX)
        batch = Batch([], np.zeros(0, np.int32), np.zeros((0, 2), np.int32), 0)
        if points and len(points[0].yx):
            network.take_points(*points)
            batch = points[0].take_batch()
        image = np.ascontiguousarray(image.reshape(height, width, -1))
        sum(network.update(image, batch._replace(windows=[(slice(0, height), slice(0, width))])))
        return network

    def take_points(self, inputs: FieldInputs, channels: ChannelMap) -> None:
        """Until this is called, the graph costs nothing."""
        if self._network.layers and not self._cells:
            self._cells = Cells(inputs, channels, self._given.reached.shape, self._cell, self._network.relief_px)

    def update(self, image: np.ndarray, batch: Batch) -> Generator[int, None, list[Window]]:
        """`image` is (h, w, channels), with the batch's tiles in it. Returns where the labels may have changed."""
        self._image = image
        self._changed = np.zeros(self._grid, bool)
        for window in batch.windows:
            self._changed[coarser(window, self._unit)] = True
        if self._unet and not self._after:
            yield from self._run_unet()
        if self._cells:
            yield from self._run_graph(self._cells, batch)
        if self._after:
            yield from self._run_unet()
        self._spread(2 if self._cells else 1)  # enlarging looks at the neighbours
        return [widened(window, 0, self._shape) for window in self._windows()]

    def logits(self) -> np.ndarray:
        """(classes, h, w), at the image's resolution."""
        logits, inner = self._coarse((slice(0, self._shape[0]), slice(0, self._shape[1])))
        return planes.enlarged(logits, self._scale, inner)

    def classify(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Labels, and their probabilities as 0 to 255."""
        logits, inner = self._coarse(window)
        labels, confidence = planes.classify(logits, self._scale, inner)
        if not self._unet:  # a grey level alone is no evidence of a class
            unknown = ~self._given.reached[np.ix_(*(np.arange(span.start, span.stop) // self._cell for span in window))]
            labels[unknown] = -1
            confidence[unknown] = 0
        return labels, confidence

    def _coarse(self, window: Window) -> tuple[np.ndarray, Window]:
        """The logits around a window, and where it lies in their enlargement."""
        near = widened(coarser(window, self._scale), 1, self._logits.shape[1:])
        logits = self._logits[:, *near]
        if self._attention and not self._after:
            logits = logits + planes.enlarged(self._given.values, self._cell // self._scale, near)
        corner = tuple(slice(span.start * self._scale, None) for span in near)
        return logits, within(window, (corner[0], corner[1]))

    def _spread(self, units: int) -> None:
        self._changed = ndimage.maximum_filter(self._changed, 2 * units + 1)

    def _windows(self) -> Iterator[Window]:
        """In each tile, the bounds of what changed, in pixels."""
        for top, left in product(*(range(0, side, self._tile) for side in self._grid)):
            part = self._changed[top : top + self._tile, left : left + self._tile]
            if part.any():
                rows, columns = (
                    slice(int(corner + marked[0]) * self._unit, int(corner + marked[-1] + 1) * self._unit)
                    for corner, marked in ((top, np.flatnonzero(part.any(1))), (left, np.flatnonzero(part.any(0))))
                )
                yield rows, columns

    def _pixels(self, window: Window, layout: ByteInput | None = None) -> np.ndarray:
        scale = np.array(self._network.image_scale, np.float32)
        bias = -scale * np.array(self._network.image_offset, np.float32)
        scaling = self._image, window, scale / np.float32(full_scale(self._image.dtype)), bias
        return planes.as_bytes(*scaling, layout) if layout else planes.scaled(*scaling)

    def _run_unet(self) -> Work:
        self._spread(self._halo)
        self._computed |= self._changed
        for window in self._windows():
            outer = widened(window, self._halo * self._unit, self._padded)
            pixels = self._pixels(outer, self._unet.byte_input if self._unet else None)
            if self._after:
                given = self._given.values[:, *coarser(outer, self._cell)]
                pixels = np.concatenate([pixels, given.repeat(self._cell, axis=1).repeat(self._cell, axis=2)])
            logits = self._bundle["unet"](pixels[None])[0][0]
            self._logits[:, *coarser(window, self._scale)] = logits[:, *coarser(within(window, outer), self._scale)]
            yield logits[0].size * self._scale**2 // 4

    def _run_graph(self, cells: Cells, batch: Batch) -> Work:
        before = bool(self._unet and not self._after)
        if self._attention is None:
            self._seen = np.zeros((*cells.shape, len(self._logits) if before else len(self._network.image_scale)), "f4")
            seen = self._seen.reshape(self._given.reached.size, -1)
            self._attention = GraphNetwork(
                self._bundle, cells.shape, seen.__getitem__, cells.read, partial(self._given.take, cells)
            )
            if before:  # it has not run where no tile came near, and the graph looks there too
                self._changed = ~self._computed
                yield from self._run_unet()
            self._changed[:] = True
        windows = []
        for window in self._windows():
            values = (
                special.softmax(self._logits[:, *coarser(window, self._scale)], 0) if before else self._pixels(window)
            )
            step = self._cell // self._scale if before else self._cell
            total = sum(values[:, y::step, x::step] for y, x in product(range(step), repeat=2))
            windows.append(coarser(window, self._cell))
            self._seen[windows[-1]] = np.moveaxis(np.asarray(total), 0, 2) / step**2
        yield from self._attention.update(cells.pool(batch)._replace(windows=windows))
        self._changed[tuple(np.argwhere(self._given.changed).T * self._cell // self._unit)] = True
        self._given.changed[:] = False


class _GraphOutput:
    """Apart from the network, so that no reference cycle keeps a finished one in memory."""

    def __init__(self, channels: int, shape: tuple[int, int]) -> None:
        self.values = np.zeros((channels, *shape), np.float32)
        """0 where no trusted point is within reach."""
        self.reached = np.zeros(shape, bool)
        self.changed = np.zeros(shape, bool)

    def take(self, points: Cells, graph: JointGraph, cells: np.ndarray, logits: np.ndarray) -> None:
        self.reached.flat[cells] = reached = points.trusted(graph.nearest.points[cells, 0])
        self.values.reshape(len(self.values), -1)[:, cells] = logits * reached
        self.changed.flat[cells] = True
