"""What the `untrained` bundle makes of heights: each pixel is ground or object."""

import numpy as np
from scipy import special

from semwire.errors import InputError
from semwire.wire.messages import Phase, StartRun
from semwire_node.arrays import Work, slices
from semwire_node.channels import ChannelMap, match_channels
from semwire_node.graph.joint import GraphSettings, JointGraph
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.footing import Footing
from semwire_node.inference.inputs import Batch, FieldInputs
from semwire_node.inference.model import ExampleInput, FixedClasses, Forgetful, Patch
from semwire_node.phases.library import Library

CHANNELS = ("height", "height error")
CLASSES = {0: Phase(0, "Ground", "#2b2b2b", "background"), 1: Phase(1, "Object", "#f26b21")}
# A point stands above the ground if it is higher than this many of its errors.
_ERRORS = 2


class HeightModel(FixedClasses):
    def __init__(self, bundle: Bundle, start: StartRun, library: Library | None = None) -> None:
        if start.kind != "values":
            raise InputError("model_mismatch", "the untrained model takes images alone, or heights as values")
        self.classes = CLASSES
        self._channels = match_channels(start.channels, CHANNELS)
        self._graph = bundle.manifest.graph

    @staticmethod
    def example(bundle: Bundle) -> ExampleInput:
        return ExampleInput(CHANNELS, "values")

    def bytes_needed(self, pixels: int, points: int) -> int:
        return 100 * pixels + 200 * points

    def check_tile(self, image: np.ndarray) -> None:
        """Any image will do."""

    def segmenter(self, inputs: FieldInputs, patches: list[Patch]) -> HeightSegmenter:
        return HeightSegmenter(inputs, patches, self._channels, self._graph)


class HeightSegmenter(Forgetful):
    """A pixel takes after its nearest point within reach."""

    def __init__(
        self,
        inputs: FieldInputs,
        patches: list[Patch],
        channels: ChannelMap,
        graph: GraphSettings,
    ) -> None:
        self.graph = JointGraph(inputs.shape, graph)
        self.footing = Footing()
        self.class_ids = tuple(CLASSES)
        self.refresh: Work | None = None
        self._inputs = inputs
        self._patches = patches
        self._channels = channels

    def update(self, batch: Batch, closing: bool) -> Work:
        graph = self.graph
        for window in batch.windows:
            graph.dirty_pixels.add(graph.scan(window))
        yield from graph.extend(batch.yx)
        for _, _, pixels in graph.pixels_of(batch.points[batch.points < batch.first_new]):
            graph.dirty_pixels.add(pixels)
        for pixels in slices(graph.dirty_pixels.members if len(batch.yx) else batch.points, 1 << 15):
            pixels = pixels[graph.nearest.points[pixels, 0] >= 0]
            raised = self._raised(graph.nearest.points[pixels, 0])
            self._patches.append(Patch(pixels, (raised > 0.5).astype(np.int16), np.maximum(raised, 1 - raised)))
            yield len(pixels)
        graph.clean()

    def _raised(self, points: np.ndarray) -> np.ndarray:
        height, error = self._inputs.data.read(points, self._channels).T
        return special.ndtr(height / np.maximum(error, 1e-9) - _ERRORS).astype(np.float32)
