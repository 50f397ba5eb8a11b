"""The model with no network. It leaves an image to the stages, and points to the kind of model `heights`."""

import numpy as np

from semwire.errors import InputError
from semwire.wire.messages import StartRun
from semwire_node.arrays import Work
from semwire_node.graph.joint import GraphSettings, JointGraph
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.footing import Footing
from semwire_node.inference.inputs import Batch, FieldInputs
from semwire_node.inference.model import MODELS, ExampleInput, FixedClasses, Forgetful, Model, Patch, Segmenter
from semwire_node.phases.library import Library

_FOR_POINTS = "heights"


class UntrainedModel(FixedClasses):
    def __init__(self, bundle: Bundle, start: StartRun, library: Library | None = None) -> None:
        self.classes = {}
        self._for_points: Model | None = None
        if len(start.channels):
            if _FOR_POINTS not in MODELS:
                raise InputError("model_mismatch", "the untrained model takes images alone")
            self._for_points = MODELS[_FOR_POINTS](bundle, start)
            self.classes = self._for_points.classes

    @staticmethod
    def example(bundle: Bundle) -> ExampleInput:
        return MODELS[_FOR_POINTS].example(bundle) if _FOR_POINTS in MODELS else ExampleInput(())

    def bytes_needed(self, pixels: int, points: int) -> int:
        return self._for_points.bytes_needed(pixels, points) if self._for_points else 100 * pixels

    def check_tile(self, image: np.ndarray) -> None:
        """Any image will do."""

    def segmenter(self, inputs: FieldInputs, patches: list[Patch]) -> Segmenter:
        return self._for_points.segmenter(inputs, patches) if self._for_points else BlankSegmenter(inputs.shape)


class BlankSegmenter(Forgetful):
    """This segmenter labels nothing."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.graph = JointGraph(shape, GraphSettings())
        self.footing = Footing()
        self.class_ids = ()
        self.refresh: Work | None = None

    def update(self, batch: Batch, closing: bool) -> Work:
        yield from self.graph.extend(batch.yx)
        self.graph.clean()
