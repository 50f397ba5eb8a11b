"""The one shape in which stored and simulated maps reach the rest of the program."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from semwire.messages import Channels

Measure = Callable[[np.ndarray, np.random.Generator], np.ndarray]


@dataclass(frozen=True, eq=False)
class Specimen:
    """An image at any pixel of which a point can be measured."""

    name: str
    image: np.ndarray
    channels: Channels
    measure: Measure
    """(n, 2) pixels to (n, channels) counts."""
    pixel_um: float = 1.0
    beam_kv: float | None = None
    labels: np.ndarray | None = None
    """(h, w) indices into `classes`; -1 is left out of training and scores."""
    classes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What a reader of any result must know, such as what is simulated."""
    offset: tuple[int, int] | None = None
    """Where points lie against the image, if that is known."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.image.shape[0], self.image.shape[1]
