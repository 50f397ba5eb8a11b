"""What stands in for the model of a stored run that this worker's model cannot go on with."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from semwire.errors import InputError
from semwire.messages import Phase
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.model import Patch


class ArchivedModel:
    notes = ()

    def __init__(self, run: str, made_with: str, classes: Mapping[int, Phase], state: Any) -> None:
        self.classes = classes
        self._run, self._made_with, self._state = run, made_with, state

    def refuse(self) -> NoReturn:
        raise InputError(
            "model_mismatch",
            f"run {self._run} was made with model {self._made_with} and is read-only under this one; "
            "serve that model again, or copy the run with `semwire runs reprocess`",
        )

    def check_tile(self, image: np.ndarray) -> None:
        self.refuse()

    def for_strips(self) -> NoReturn:
        self.refuse()

    def segmenter(self, inputs: FieldInputs, patches: list[Patch]) -> NoReturn:
        self.refuse()

    def bytes_needed(self, pixels: int, points: int) -> int:
        return 0

    def reference(self, key: int) -> np.ndarray | None:
        return None

    def state(self) -> Any:
        return self._state

    def restore(self, classes: Mapping[int, Phase], state: Any) -> None:
        self.refuse()
