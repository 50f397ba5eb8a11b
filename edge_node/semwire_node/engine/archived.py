"""What stands in for the model of a stored run that this worker cannot go on with."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from semwire.wire.messages import Phase
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.model import FixedClasses, Patch


class ArchivedModel(FixedClasses):
    """This model keeps a run's classes and stored state as they are, and maps nothing."""

    def __init__(self, classes: Mapping[int, Phase], state: Any) -> None:
        self.classes = classes
        self._state = state

    def state(self) -> Any:
        return self._state

    def bytes_needed(self, pixels: int, points: int) -> int:
        return pixels

    def check_tile(self, image: np.ndarray) -> None:
        """Only a tile that was acknowledged under the run's own model gets here."""

    def segmenter(self, inputs: FieldInputs, patches: list[Patch]) -> NoReturn:
        raise AssertionError("the targets of a read-only run are never woken")
