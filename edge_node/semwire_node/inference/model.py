"""What the engine asks of a model, whichever kind its bundle holds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from semwire.messages import Phase
from semwire_node.arrays import Work
from semwire_node.graph.joint import JointGraph
from semwire_node.inference.inputs import Batch, FieldInputs


class Patch(NamedTuple):
    """New labels, and their probabilities, for some pixels."""

    pixels: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray


class Segmenter(Protocol):
    """The state of one open field. Its work appends to `patches`, which the field publishes in order."""

    graph: JointGraph
    offset: tuple[int, int]
    """Added to a point's position, this gives its pixel in the image."""
    refresh: Work | None
    """Work that improves the map but that no input waits for. It is advanced only between updates."""

    @property
    def class_ids(self) -> Sequence[int]:
        """Every class that the map may hold."""

    def own_label(self, point: int) -> int:
        """The class that a full EDS map would give this point's pixel."""

    def update(self, batch: Batch, closing: bool) -> Work: ...


class Model(Protocol):
    """A bundle fitted to one run."""

    notes: tuple[str, ...]

    @property
    def classes(self) -> Mapping[int, Phase]: ...

    def check_tile(self, image: np.ndarray) -> None: ...

    def segmenter(self, inputs: FieldInputs, patches: list[Patch]) -> Segmenter: ...
