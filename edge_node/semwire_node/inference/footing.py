"""Which of a field's points a map stands on, and where they lie in it."""

from typing import NamedTuple

import numpy as np

from semwire.wire.messages import Concern, Registration
from semwire_node.inference.inputs import FieldInputs
from semwire_node.screening import concerns

_NOWHERE = np.zeros((0, 2), np.int32)


def are_points_sound(health: tuple[Concern, ...]) -> bool:
    """Whether the points that have counts say what lies at their pixels, in spite of these concerns."""
    return all(concern.code in ("empty_spectra", "not_adaptive") for concern in health)


class Footing(NamedTuple):
    """With the defaults, every point is evidence and lies where it was reported."""

    registration: Registration = Registration()
    sources: np.ndarray | None = None
    """For each of the graph's points, its number in the field's input; None if that is the same."""
    nodes: np.ndarray | None = None
    """The reverse, for all input that the model has seen; -1 for a point that is no evidence."""
    empty_yx: np.ndarray = _NOWHERE
    """The pixels whose spectra were empty where there should be counts."""
    empty_runs: np.ndarray = _NOWHERE[:, 0]
    """For each, a number that it shares with those that came in a row with it."""
    dead_points: int = 0
    """How many of those came since the last spectrum that had counts."""
    health: tuple[Concern, ...] = ()
    is_unproven: bool = False
    """Whether it is still to be seen that the points belong to the image."""

    @property
    def is_auditable(self) -> bool:
        """Audits trust a point's spectrum to say what lies at its pixel."""
        return are_points_sound(self.health) and not self.is_unproven and self.dead_points < concerns.DEAD_POINTS

    def sources_of(self, nodes: np.ndarray) -> np.ndarray:
        return nodes if self.sources is None else self.sources[nodes]


def as_reported(inputs: FieldInputs) -> Footing:
    """For a model that takes its input as it comes."""
    empty = len(inputs.skipped_yx)
    if not empty:
        return Footing()
    dose = float(inputs.counts.doses.sum()) / max(inputs.measurements, 1)
    dead_points = int(np.count_nonzero(inputs.skipped_after == inputs.measurements))
    concern = concerns.empty_spectra(empty, empty + inputs.measurements, dead_points, dose)
    health = (concern,) if concern else ()
    return Footing(Registration(), None, None, inputs.skipped_yx, inputs.skipped_after, dead_points, health)
