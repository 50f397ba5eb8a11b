"""When an adaptive loop stops, how it takes its batches, and its account of what it did."""

from collections.abc import Callable
from dataclasses import dataclass

from semwire.errors import InputError
from semwire.wire.messages import Concern, Estimate, Suggestions

DEAD_POINTS = 300


@dataclass(frozen=True)
class StopRule:
    """The loop ends at the first of these that is met."""

    budget: float | int | None
    """A float is a share of the field's pixels, an int a number of points."""
    time_s: float | None
    error: float | None
    """Met when the upper end of the estimate's 95% interval is no more than this."""
    dead_points: int | None = DEAD_POINTS
    """Met when this many spectra in a row were empty."""
    beam_s: Callable[[Suggestions | None], float] | None = None
    """The beam time that may be spent, given the worker's latest answer."""
    cancel: Callable[[], object] | None = None

    def __post_init__(self) -> None:
        if self.budget is None and self.time_s is None and self.error is None and self.beam_s is None:
            raise InputError("bad_value", "the loop would never stop; give a budget, beam_s, time_s or target_error")
        if self.budget is not None and not (
            0 < self.budget <= 1 if isinstance(self.budget, float) else self.budget > 0
        ):
            raise InputError("bad_value", f"budget is {self.budget}; give a share like 0.03 or a count like 5000")
        if self.error is not None and not 0 < self.error < 1:
            raise InputError("bad_value", f"target_error is {self.error}; give a share, like 0.05")
        if self.dead_points is not None and self.dead_points < 1:
            raise InputError("bad_value", f"dead_points is {self.dead_points}; give a count like 300, or None")

    def points(self, pixels: int) -> int:
        return max(1, round(self.budget * pixels)) if isinstance(self.budget, float) else self.budget or 1 << 62


@dataclass(frozen=True)
class Acquisition:
    points: int
    grid_points: int
    """How many of them came from a plain grid because the worker was slow or away."""
    seconds: float
    stopped_by: str
    """`budget`, `time`, `error`, `dead_detector`, `cancelled`, or `exhausted` if no pixel was left."""
    estimate: Estimate | None
    health: tuple[Concern, ...] = ()
    """As the worker last reported it."""
    beam_s: float = 0.0
    """The dwells and the settling, if the loop chose the dwells."""
    reserve_points: int = 0
    """How many points came from the reserve because an answer was late."""


@dataclass(frozen=True)
class Batching:
    batch: int | None
    patience_s: float | None
    """None waits for the worker to finish with each batch."""
    short_travel: bool

    def __post_init__(self) -> None:
        if self.batch is not None and self.batch < 1:
            raise InputError("bad_value", f"batch is {self.batch}; it must be at least 1")
