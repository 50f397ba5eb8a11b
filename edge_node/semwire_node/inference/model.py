"""What the engine asks of a model, whichever kind its bundle holds."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from semwire.errors import InputError
from semwire.wire.messages import Channels, Phase, SplitPhase, StartRun, TeachPhase, UnteachPhase
from semwire_node.arrays import Work
from semwire_node.graph.joint import JointGraph
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.footing import Footing
from semwire_node.inference.inputs import Batch, FieldInputs, Screening
from semwire_node.inference.witness import Witness
from semwire_node.phases.library import Entry, Library
from semwire_node.registry import Registry


class Patch(NamedTuple):
    """New labels, and their probabilities, for some pixels."""

    pixels: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray


class Segmenter(Protocol):
    """The state of one open field. Its work appends to `patches`, which the field publishes in order."""

    refresh: Work | None
    """Work that improves the map but that no input waits for. It is advanced only between updates, and
    the segmenter sets it to None when it is done."""

    @property
    def graph(self) -> JointGraph:
        """Of the points that are evidence, at their pixels in the image. It is a new one if any moves or leaves."""

    @property
    def footing(self) -> Footing: ...

    @property
    def class_ids(self) -> Sequence[int]:
        """Every class that the map may hold."""

    @property
    def witness(self) -> Witness | None:
        """None if a point's own measurement cannot be judged apart from the map. Dwells are then not varied."""

    def update(self, batch: Batch, closing: bool) -> Work: ...

    def finish(self) -> Any:
        """After the closing update: leave to the run what later fields should know.

        Returns what `resume` needs, as plain values and arrays, or None if the input alone gives the same map.
        """

    def resume(self, kept: Any) -> None:
        """Before the first update of a closed field that is mapped again."""


class Forgetful:
    """This is the part of a `Segmenter` whose fields leave nothing to each other."""

    witness: Witness | None = None

    def finish(self) -> None:
        return None

    def resume(self, kept: Any) -> None:
        raise AssertionError("nothing was kept")


Correction = SplitPhase | TeachPhase | UnteachPhase


class Corrected(NamedTuple):
    phase: int
    """The one that was made or named."""
    moved: tuple[int, ...]
    """Fields that hold any of these classes must be mapped again."""


class ExampleInput(NamedTuple):
    """The kind of input with which a worker tries its model before it takes any."""

    channels: Channels
    kind: str = "counts"
    image_channels: int = 1


class Model(Protocol):
    """A model is a bundle fitted to one run."""

    @property
    def notes(self) -> tuple[str, ...]: ...

    @property
    def screening(self) -> Screening | None:
        """None unless its labels come from spectra. Those then count only near a spectrum, and not on a data bar."""

    @property
    def classes(self) -> Mapping[int, Phase]: ...

    def bytes_needed(self, pixels: int, points: int) -> int:
        """About the most memory that such a field takes while it is open, without its stored measurements."""

    def reference(self, key: int) -> np.ndarray | None:
        """A spectrum of the class without the blends at its edges, if the model has one."""

    def lessons(self) -> Sequence[Entry]:
        """What users have taught it."""

    def correct(self, correction: Correction) -> Corrected:
        """Raises, and changes nothing, if it cannot be done."""

    def state(self) -> Any:
        """What the model has learned of the run, as plain values and arrays."""

    def restore(self, classes: Mapping[int, Phase], state: Any) -> None:
        """Go on from a stored run, or raise InputError if another kind of model made it."""

    def check_tile(self, image: np.ndarray) -> None: ...

    def segmenter(self, inputs: FieldInputs, patches: list[Patch]) -> Segmenter: ...


class ModelKind(Protocol):
    """This is the class of a model."""

    @property
    def takes_library(self) -> bool: ...

    def __call__(self, bundle: Bundle, start: StartRun, library: Library | None = None) -> Model:
        """Raises InputError if the bundle cannot map such a run."""

    def example(self, bundle: Bundle) -> ExampleInput: ...


MODELS = Registry[ModelKind](
    "kind of model",
    {
        "class-free": "semwire_node.inference.classfree.model:ClassFreeModel",
        "gat": "semwire_node.inference.trained:TrainedModel",
        "unet": "semwire_node.inference.trained:TrainedModel",
        "untrained": "semwire_node.inference.untrained:UntrainedModel",
        "heights": "semwire_node.instruments.stereo.model:HeightModel",
    },
)
"""By the `network.type` of a bundle's manifest."""


class FixedClasses:
    """This is the part of a `Model` that learns nothing from its run."""

    takes_library: ClassVar[bool] = False
    notes: tuple[str, ...] = ()
    screening: Screening | None = None
    classes: Mapping[int, Phase]

    def reference(self, key: int) -> np.ndarray | None:
        return None

    def lessons(self) -> Sequence[Entry]:
        return ()

    def correct(self, correction: Correction) -> Corrected:
        raise InputError(
            "model_mismatch", "this run's model has fixed classes; only discovered phases can be split or taught"
        )

    def state(self) -> Any:
        return None

    def restore(self, classes: Mapping[int, Phase], state: Any) -> None:
        if state is not None or classes != self.classes:
            raise InputError("model_mismatch", "the run has other classes")
