"""The adaptive loop. It asks for the next batch before it measures this one, so the beam seldom waits."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from semwire.client.itinerary import NOWHERE, Batch, Itinerary, short_path_order
from semwire.client.session import Session
from semwire.client.terms import Acquisition, Batching, StopRule
from semwire.maps.adaptivity import not_adaptive
from semwire.wire import limits
from semwire.wire.messages import Concern, Suggest, Suggestions

_STAYED_DEAD = (
    "the last {:,} spectra were empty, so the loop stopped. Check that the beam is on and the detector is in and "
    "counting, then call acquire again"
)
# The reserve lasts about this long, but is no more than this share of the points so far, or it would be blind.
_RESERVE_S = 3.0
_RESERVE_SHARE = 0.6
_LEAST_RESERVE = 500
# But it outlasts a worker's usual round, even if dwells drop to this share of the longest.
_ROUND_S = 0.8
_BRIEF = 0.04
_RESERVE_GROWTH = 1.15
# Once the reserve is used up, the beam waits this long before it goes on with a grid.
_LAST_WAIT_S = 2.0
# While the worker looks at the image, the first audits are measured.
_OPENING_AUDITS = 40
# A look at this many of a batch's counts nearly always shows that the detector is alive.
_GLANCE = 1 << 14


_Measured = tuple[Batch, ArrayLike, bool]


class Hooks(NamedTuple):
    """These join a loop to its instrument and its field."""

    measure: Callable[..., ArrayLike]
    send: Callable[[Batch, ArrayLike, bool], object]
    """It is also told whether the batch came from a grid."""
    new_query: Callable[[], Suggest]
    progress: Callable[[Acquisition], object] | None = None


class AdaptiveLoop:
    def __init__(
        self, session: Session, itinerary: Itinerary, hooks: Hooks, stop: StopRule, batching: Batching, pixels: int
    ) -> None:
        self._session = session
        self._itinerary = itinerary
        self._hooks = hooks
        self._stop = stop
        self._batching = batching
        self._pixels = pixels
        self._budget = stop.points(pixels)
        self._timing = hooks.new_query().timing
        self._started_s = time.perf_counter()
        self._done = Acquisition(0, 0, 0.0, "", None)
        self._answer: Suggestions | None = None
        self._planned = NOWHERE
        self._asked: Suggest | None = None
        self._asked_after = 0
        self._points_at_reserve = 0
        self._reserve_was = 0
        self._is_answer_late = False
        self._is_worker_away = False
        self._empty_points = 0
        self._unsent: _Measured | None = None
        self._courier: ThreadPoolExecutor | None = None

    def run(self) -> Acquisition:
        with ExitStack() as stack:
            stack.enter_context(self._session.guard.reserved())
            if self._batching.patience_s is not None:
                stack.enter_context(self._session.never_waiting())
                stack.callback(self._send)
                # The beam does not wait while counts are packed and sent.
                self._courier = stack.enter_context(ThreadPoolExecutor(1, "semwire", self._session.guard.join))
            while not (reason := self._reason_to_stop() or self._step()):
                if self._hooks.progress:
                    self._hooks.progress(self._so_far(""))
        return self._so_far(reason)

    def _so_far(self, stopped_by: str) -> Acquisition:
        done = self._done
        health = self._answer.health if self._answer else ()
        estimate = self._answer.estimate if self._answer else None
        if stopped_by == "dead_detector":
            others = (concern for concern in health if concern.code != "empty_spectra")
            health = (Concern("empty_spectra", _STAYED_DEAD.format(self._dead_points)), *others)
            estimate = None
        health += not_adaptive(done.grid_points, done.points)
        seconds = time.perf_counter() - self._started_s
        return replace(done, seconds=seconds, stopped_by=stopped_by, estimate=estimate, health=health)

    @property
    def _dead_points(self) -> int:
        """The worker can tell holes and noise from counts. Without it, only all zeros are known to be empty."""
        if self._answer and not self._is_worker_away:
            return min(self._answer.dead_points, self._done.points)
        return self._empty_points

    @property
    def _beam_left_s(self) -> float:
        return self._stop.beam_s(self._answer) - self._done.beam_s if self._stop.beam_s else np.inf

    def _reason_to_stop(self) -> str | None:
        stop = self._stop
        estimate = self._answer.estimate if self._answer else None
        if self._done.points >= self._budget:
            return "budget"
        if stop.cancel and stop.cancel():
            return "cancelled"
        if stop.time_s is not None and time.perf_counter() - self._started_s >= stop.time_s:
            return "time"
        if stop.error is not None and estimate and estimate.high <= stop.error:
            return "error"
        if stop.dead_points is not None and self._dead_points >= stop.dead_points:
            return "dead_detector"
        return None

    def _step(self) -> str | None:
        """Measure one batch, or return why there is none."""
        count = self._batch_size()
        batch, source = self._awaited_batch(count) if self._batching.patience_s is None else self._prompt_batch(count)
        if not len(batch.yx):
            return "exhausted"
        if reason := self._reason_to_stop():
            return reason
        costs_s = np.cumsum(batch.dwell_s + self._timing.settle_s, dtype=float) if self._timing else np.zeros(count)
        batch = batch.take(np.s_[: np.searchsorted(costs_s, self._beam_left_s, "right")])
        if not (points := len(batch.yx)):
            return "budget"
        if self._batching.short_travel:
            batch = batch.take(short_path_order(batch.yx))
        done = self._done
        self._done = replace(
            done,
            points=done.points + points,
            beam_s=done.beam_s + float(costs_s[points - 1]),
            grid_points=done.grid_points + points * (source == "grid"),
            reserve_points=done.reserve_points + points * (source == "reserve"),
        )
        self._measure(batch, source)
        return None

    def _measure(self, batch: Batch, source: str) -> None:
        if not self._is_asking:
            # The worker knows of the batch that it suggested, but may suggest any other before it has the counts.
            self._asked_after = self._itinerary.batches + (source == "answer")
        self._itinerary.note(batch)
        arguments = (batch.yx.copy(), batch.dwell_s.astype(float)) if self._timing else (batch.yx.copy(),)
        errand = self._courier.submit(self._send_and_ask, self._take_unsent()) if self._courier else None
        try:
            counts = np.array(self._hooks.measure(*arguments))
            self._unsent = batch, counts, source == "grid"
        finally:
            if errand:
                errand.result()
        is_alive = counts.ravel()[-_GLANCE:].any() or counts.any()
        self._empty_points = 0 if is_alive else self._empty_points + len(batch.yx)
        if not self._courier:
            self._send()

    def _take_unsent(self) -> _Measured | None:
        unsent = self._unsent
        self._unsent = None
        return unsent

    def _send(self) -> None:
        if unsent := self._take_unsent():
            self._hooks.send(*unsent)

    def _send_and_ask(self, unsent: _Measured | None) -> None:
        if unsent:
            self._hooks.send(*unsent)
        self._ask_ahead()

    def _batch_size(self) -> int:
        done = self._done
        count = self._batching.size(done, self._pixels)
        return min(count, self._budget - done.points, limits.SUGGESTIONS)

    def _awaited_batch(self, count: int) -> tuple[Batch, str]:
        """An answer may hold only pixels that this loop must not measure, such as those measured and found empty."""
        self._session.flush()  # or a late acknowledgement could have the query asked twice
        while True:
            query = replace(self._hooks.new_query(), count=count, wait=True)
            self._answer = answer = self._session.ask(query, f"suggestions for {query.field}")
            batch = self._itinerary.from_answer(answer, self._itinerary.batches)
            if len(batch.yx) or not len(answer.yx):
                return batch, "answer"

    def _prompt_batch(self, count: int) -> tuple[Batch, str]:
        patience_s = self._batching.patience_s or 0.0
        if not self._done.points and (audits := self._opening_audits(count)):
            return audits, "audits"
        while True:
            if not self._is_asking and not len(self._planned.yx):
                self._asked_after = self._itinerary.batches
                self._send_and_ask(self._take_unsent())
            has_answer = self._collect(0 if self._is_answer_late else patience_s)
            self._is_answer_late = not has_answer
            if not len(self._planned.yx):
                if len((batch := self._itinerary.from_reserve(count)).yx):
                    return batch, "reserve"
                if not has_answer and not self._is_worker_away:
                    self._send()
                    has_answer = self._collect(_LAST_WAIT_S)
            if len(self._planned.yx):
                batch = self._planned.take(np.s_[:count])
                self._planned = self._planned.take(np.s_[count:])
                return batch, "answer"
            if not has_answer:
                self._is_worker_away = True
                return self._itinerary.from_grid(count), "grid"
            if self._answer and not len(self._answer.yx):
                return NOWHERE, "answer"

    def _opening_audits(self, count: int) -> Batch | None:
        full_dwells = min(self._budget, self._beam_left_s / self._timing.max_dwell_s if self._timing else np.inf)
        share = self._hooks.new_query().audit_share
        audits = self._itinerary.audits(min(count, _OPENING_AUDITS, int(share * full_dwells)))
        return audits if len(audits.yx) else None

    @property
    def _is_asking(self) -> bool:
        """A query of the user's own, made from a hook, takes the place of the loop's."""
        return self._asked is not None and self._session.is_asking(self._asked.ref)

    def _ask_ahead(self) -> None:
        if self._is_asking or len(self._planned.yx) or self._done.points >= self._budget:
            return
        points = self._done.points
        reserve = 0
        if points > _RESERVE_GROWTH * self._points_at_reserve or 2 * self._itinerary.reserve_size <= self._reserve_was:
            lasting = _RESERVE_S * points / (time.perf_counter() - self._started_s)
            reserve = max(_LEAST_RESERVE, int(min(lasting, _RESERVE_SHARE * points)))
            if timing := self._timing:
                reserve = max(reserve, int(_ROUND_S / (timing.settle_s + _BRIEF * timing.max_dwell_s)))
            reserve = min(reserve, self._budget - points, limits.SUGGESTIONS)
            self._points_at_reserve = points
            self._reserve_was = reserve
        self._asked = replace(self._hooks.new_query(), count=self._batch_size(), reserve=reserve)
        self._session.ask_ahead(self._asked)

    def _collect(self, wait_s: float) -> bool:
        answer = self._session.collect(wait_s) if self._is_asking else None
        if answer:
            self._answer = answer
            self._is_answer_late = self._is_worker_away = False
            self._planned = self._itinerary.from_answer(answer, self._asked_after)
        return answer is not None
