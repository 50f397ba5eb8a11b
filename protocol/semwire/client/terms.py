"""When an adaptive loop stops, how it takes its batches, and its account of what it did."""

from collections.abc import Callable
from dataclasses import dataclass

from semwire.errors import InputError
from semwire.wire import limits
from semwire.wire.messages import Concern, Estimate, Suggestions

DEAD_POINTS = 300
_BATCH = 50
# Unless the user sets it, a batch of dwells takes about this long, and is at most this share of the points so far.
_BATCH_S = 0.1
_BATCH_SHARE = 0.25
# A sparser batch teaches too little to be worth a wait for a new map of the whole field.
_PIXELS_A_POINT = 1500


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
    """This says how large a loop's batches are, how long it waits for one, and in what order it is measured."""

    batch: int | None
    patience_s: float | None
    """None waits for the worker to finish with each batch."""
    short_travel: bool

    def __post_init__(self) -> None:
        if self.batch is not None and self.batch < 1:
            raise InputError("bad_value", f"batch is {self.batch}; it must be at least 1")

    def size(self, done: Acquisition, pixels: int) -> int:
        if self.batch:
            return self.batch
        if self.patience_s is None:
            return awaited_batch_size(done.points, pixels)
        share = min(_BATCH_S / done.beam_s, _BATCH_SHARE) if done.beam_s else 0
        return max(_BATCH, int(share * done.points))


def awaited_batch_size(points: int, pixels: int) -> int:
    """For a loop that waits for the worker, and has this many points so far."""
    return min(max(_BATCH, pixels // _PIXELS_A_POINT, int(_BATCH_SHARE * points)), limits.SUGGESTIONS)
