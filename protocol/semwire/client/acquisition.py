"""The adaptive loop. It asks for the next batch before it measures this one, so the beam never waits."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from semwire.client.session import Session
from semwire.errors import InputError
from semwire.wire.messages import Concern, Estimate, Suggest, Suggestions

DEAD_POINTS = 300
_STAYED_DEAD = (
    "the last {:,} spectra were empty, so the loop stopped. Check that the beam is on and the detector is in and "
    "counting, then call acquire again"
)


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

    def __post_init__(self) -> None:
        if self.budget is None and self.time_s is None and self.error is None:
            raise InputError("bad_value", "the loop would never stop; give a budget, a time_s or a target_error")
        if self.budget is not None and not (
            0 < self.budget <= 1 if isinstance(self.budget, float) else self.budget > 0
        ):
            raise InputError("bad_value", f"budget is {self.budget}; give a share like 0.03 or a count like 5000")
        if self.error is not None and not 0 < self.error < 1:
            raise InputError("bad_value", f"target_error is {self.error}; give a share, like 0.05")
        if self.dead_points is not None and self.dead_points < 1:
            raise InputError("bad_value", f"dead_points is {self.dead_points}; give a count like 300, or None")

    def points(self, pixels: int) -> int:
        return max(1, round(self.budget * pixels)) if isinstance(self.budget, float) else self.budget or pixels


@dataclass(frozen=True)
class Acquisition:
    points: int
    grid_points: int
    """How many of them came from a plain grid because the worker was slow or away."""
    seconds: float
    stopped_by: str
    """`budget`, `time`, `error`, `dead_detector`, or `exhausted` if no pixel was left."""
    estimate: Estimate | None
    health: tuple[Concern, ...] = ()
    """As the worker last reported it."""


def short_path(yx: np.ndarray) -> np.ndarray:
    """The positions in an order of short beam travel: bands swept left and right in turn."""
    if len(yx) < 3:
        return yx
    height, width = np.ptp(yx, axis=0) + 1
    band = (yx[:, 0] - yx[:, 0].min()) // max(1.0, math.sqrt(3 * int(height) * int(width) / len(yx)))
    return yx[np.lexsort((np.where(band % 2, -yx[:, 1], yx[:, 1]), band))]


def _finer_grids(shape: tuple[int, int]) -> Iterator[tuple[int, int]]:
    """Every pixel once, in an order that is an even grid wherever it is cut off."""
    bits = (max(shape) - 1).bit_length()
    for start in range(0, 4**bits, 4096):
        index = np.arange(start, min(start + 4096, 4**bits))
        y = x = np.zeros_like(index)
        for bit in range(bits):
            low = index >> 2 * bit & 1
            high = index >> 2 * bit + 1 & 1
            y = y << 1 | low
            x = x << 1 | low ^ high
        yx = np.stack([y, x], axis=1)
        yield from map(tuple, yx[(yx < shape).all(axis=1)].tolist())


def acquire(
    session: Session,
    query: Callable[[int], Suggest],
    send: Callable[[np.ndarray, ArrayLike], object],
    measure: Callable[[np.ndarray], ArrayLike],
    free: np.ndarray,
    stop: StopRule,
    batch: int,
    patience_s: float,
    travel: bool,
) -> Acquisition:
    """`free` marks the pixels that may be measured; `send` clears those it is given."""
    started = time.perf_counter()
    budget = stop.points(free.size)
    grid = _finer_grids((free.shape[0], free.shape[1]))
    points = 0
    grid_points = 0
    estimate = None
    health: tuple[Concern, ...] = ()
    empty_points = 0
    stopped_by = "budget"
    session.ask_ahead(query(min(batch, budget)))
    wait_s = max(patience_s, 1.0)  # the first answer has the whole image to look at
    while points < budget:
        if stop.time_s is not None and time.perf_counter() - started >= stop.time_s:
            stopped_by = "time"
            break
        count = min(batch, budget - points)
        answer: Suggestions | None = session.collect(wait_s)
        wait_s = patience_s if answer else 0.0
        if answer:
            estimate = answer.estimate
            health = answer.health
            yx = answer.yx[free[answer.yx[:, 0], answer.yx[:, 1]]][:count]
            if stop.error is not None and estimate and estimate.high <= stop.error:
                stopped_by = "error"
                break
            if points + len(yx) < budget:
                session.ask_ahead(query(min(batch, budget - points - len(yx))))
        else:
            fresh = (position for position in grid if free[position])
            yx = np.array([position for _, position in zip(range(count), fresh, strict=False)], np.int32)
        # The worker can tell holes and noise from counts. Without it, only spectra of all zeros are known to be empty.
        dead_points = min(answer.dead_points, points) if answer else empty_points
        if stop.dead_points is not None and dead_points >= stop.dead_points:
            stopped_by = "dead_detector"
            others = (concern for concern in health if concern.code != "empty_spectra")
            health = (Concern("empty_spectra", _STAYED_DEAD.format(dead_points)), *others)
            estimate = None
            break
        if len(yx):
            yx = short_path(yx) if travel else yx
            counts = measure(yx.copy())
            send(yx, counts)
            points += len(yx)
            grid_points += 0 if answer else len(yx)
            empty_points = 0 if np.any(counts) else empty_points + len(yx)
        elif not answer or not len(answer.yx):
            stopped_by = "exhausted"
            break
    return Acquisition(points, grid_points, time.perf_counter() - started, stopped_by, estimate, health)
