"""What a model that weighs each point's own spectrum can tell the sampler and the audit."""

from collections.abc import Generator
from typing import NamedTuple, Protocol

import numpy as np


class HeldOut(NamedTuple):
    """These are some points, each judged by the map as if it had not been measured."""

    said: np.ndarray
    doubts: np.ndarray
    """The chances that the map gave of being wrong."""
    own: np.ndarray
    """The classes that their own spectra say."""


class Appraisal(NamedTuple):
    """This is how well the counts so far settle each point and each class."""

    classes: np.ndarray
    """Of each point, by its own counts."""
    doses: np.ndarray
    misfits: np.ndarray
    """By how many standard deviations each lies off its class."""
    contrasts: np.ndarray
    """By two classes: the Bhattacharyya distance of their spectra, per count. The last row and column are for -1."""
    rivals: np.ndarray
    """By two classes: how often a pixel with the first one's grey is of the second."""
    lacking: np.ndarray
    """By class, the share of the counts for a name that it still needs."""


class Witness(Protocol):
    def held_out(self, points: np.ndarray) -> HeldOut: ...

    def appraise(self, classes: int) -> Generator[int, None, Appraisal]:
        """`classes` is more than any class id."""
