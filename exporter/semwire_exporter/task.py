"""What the training loop asks of each kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from semwire_exporter.checkpoint import DataFacts


class Task(ABC):
    """A network takes an example and gives its outputs and the answers, by default logits and classes."""

    facts: DataFacts | None = None

    @abstractmethod
    def network(self) -> nn.Module: ...

    @abstractmethod
    def draw(self, step: int, rng: np.random.Generator) -> object: ...

    @abstractmethod
    def validation(self) -> Sequence[object]: ...

    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        return nn.functional.cross_entropy(outputs, answers, reduction="sum")

    def errors(self, outputs: Tensor, answers: Tensor) -> Tensor:
        """Values whose mean, from 0 to 1, chooses the best checkpoint."""
        return outputs.argmax(dim=1) != answers
