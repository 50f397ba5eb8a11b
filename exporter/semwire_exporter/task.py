"""What the training loop asks of each kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from semwire.errors import InputError
from semwire_exporter.checkpoint import DataFacts


def training_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


class Task(ABC):
    """A network takes an example and gives its outputs and the answers, by default logits and classes."""

    facts: DataFacts | None = None

    @abstractmethod
    def network(self) -> nn.Module: ...

    @abstractmethod
    def draw(self, step: int, rng: np.random.Generator) -> object: ...

    def batch(self, step: int, crops: int, rng: np.random.Generator) -> Sequence[object]:
        return [self.draw(step, rng) for _ in range(crops)]

    @abstractmethod
    def validation(self) -> Sequence[object]: ...

    def samples(self) -> Tensor | None:
        """Inputs to keep in the checkpoint."""
        return None

    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        return nn.functional.cross_entropy(outputs, answers, reduction="sum")

    def errors(self, outputs: Tensor, answers: Tensor) -> Tensor:
        """Values whose mean, from 0 to 1, chooses the best checkpoint."""
        return outputs.argmax(dim=1) != answers

    def held_out_error(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
        wrong = torch.cat([self.errors(*pair) for pair in pairs])
        if not len(wrong):
            raise InputError("bad_file", "the held-out part of the maps has no labelled pixel; raise training.held_out")
        return float(wrong.float().mean())
