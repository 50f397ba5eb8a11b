"""The engine thread: take requests, commit, compute a slice, reply. It alone touches the engine and journal."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from semwire.errors import InputError, WorkerError
from semwire.wire.codec import encode
from semwire.wire.messages import Answer, Refusal, Reply
from semwire_node.engine.jobs import Job
from semwire_node.worker.arrivals import Inbox
from semwire_node.worker.dispatch import Dispatcher
from semwire_node.worker.metrics import Metrics

# About 2 ms of work between looks at the inbox.
_BUDGET = 20_000
_CHORES_S = 0.25
_TIMERS_S = 0.02
_EXPIRY_ROUND_S = 6 * 3600
_JOB_THREADS = min(os.cpu_count() or 1, 8)
# While there is work, subscribers get at most this share of the time; their changes merge meanwhile.
_SUBSCRIBER_SHARE = 0.15
# Updates that take under a millisecond to make are sent at once.
_FREE_SUBSCRIBER_S = 0.006
_LONGEST_INTAKE_PAUSE_S = 0.05

Frames = list[tuple[bytes, bytes]]


class JobPool:
    """The pool runs the engine's jobs on other threads, and wakes the engine thread when one ends."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._pool = ThreadPoolExecutor(_JOB_THREADS, "job")

    def run(self, job: Job[Any]) -> None:
        self._pool.submit(job.run).add_done_callback(lambda _: self._inbox.wake())

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


class EngineLoop:
    """Other threads may read `is_busy` and `revision`, which are plain values, and call `stop`.

    All times are by `perf_counter`, for on Windows `monotonic` moves in steps of 16 ms.
    """

    def __init__(self, dispatcher: Dispatcher, inbox: Inbox, metrics: Metrics) -> None:
        self.is_busy = False
        self.revision = 0
        """How many revisions all targets together have published since the start."""
        self._dispatcher = dispatcher
        self._inbox = inbox
        self._metrics = metrics
        self._is_stopping = False
        self._next_intake_s = 0.0
        self._last_intake_took_s = 0.0
        self._next_updates_s = 0.0
        self._next_chores_s = 0.0
        self._next_expiry_s = 0.0

    def stop(self) -> None:
        """What is in the inbox by now is still stored and answered."""
        self._is_stopping = True
        self._inbox.wake()

    def run(self, send: Callable[[Frames], None]) -> None:
        dispatcher = self._dispatcher
        dispatcher.engine.set_time(time.perf_counter())
        is_last_round = False
        while not is_last_round:
            is_last_round = self._is_stopping
            idle = not (dispatcher.busy or dispatcher.subscribers.are_owed or is_last_round)
            if idle or is_last_round or time.perf_counter() >= self._next_intake_s:
                self._take_in(wait=idle)
                if dispatcher.has_queries:  # some need no computing, and the beam may be waiting for one
                    self._advance(0)
                    send(self._encode(dispatcher.take_replies()))
            self._advance(_BUDGET)
            send(self._encode(dispatcher.take_replies()) + self._updates())
            if time.perf_counter() >= self._next_chores_s:
                self._do_chores(idle)
        dispatcher.stop()

    def _advance(self, budget: int) -> None:
        self.is_busy = self._dispatcher.busy
        revised = self._dispatcher.advance(budget)
        self.is_busy = self._dispatcher.busy
        self.revision += len(revised)
        self._metrics.published(revised)

    def _take_in(self, wait: bool) -> None:
        engine = self._dispatcher.engine
        longest_wait_s = _TIMERS_S if engine.roster.has_timers else _CHORES_S
        arrivals = self._inbox.take(longest_wait_s if wait else 0)
        started_s = time.perf_counter()
        engine.set_time(started_s)
        if not arrivals:
            return
        self._dispatcher.handle(arrivals)
        self._metrics.received(engine.roster.in_memory, arrivals[0].at_s)
        self._inbox.done(arrivals)
        # On a slow disk, computing gets longer than a commit took, and the next commit is larger.
        # One slow commit is only a checkpoint, so it takes two in a row.
        took_s = time.perf_counter() - started_s
        self._next_intake_s = time.perf_counter() + min(
            2 * took_s, 2 * self._last_intake_took_s, _LONGEST_INTAKE_PAUSE_S
        )
        self._last_intake_took_s = took_s

    def _updates(self) -> Frames:
        started_s = time.perf_counter()
        if started_s < self._next_updates_s and self._dispatcher.busy:
            return []
        frames = self._encode(self._dispatcher.take_updates())
        took_s = time.perf_counter() - started_s
        self._next_updates_s = started_s + min(took_s / _SUBSCRIBER_SHARE, 1.0) - _FREE_SUBSCRIBER_S
        return frames

    def _do_chores(self, idle: bool) -> None:
        dispatcher = self._dispatcher
        now_s = time.perf_counter()
        self._next_chores_s = now_s + _CHORES_S
        if idle and now_s >= self._next_expiry_s:
            self._next_expiry_s = now_s + _EXPIRY_ROUND_S
            with suppress(WorkerError):
                dispatcher.sequencer.writers.expire()
        dispatcher.sequencer.save(everything=idle)
        dispatcher.park_idle()
        self._metrics.update(dispatcher, len(self._inbox))

    def _encode(self, replies: Sequence[tuple[bytes, Reply]]) -> Frames:
        frames = []
        for peer, reply in replies:
            try:
                frame = encode(reply)
            except InputError as error:  # the peer could not have decoded it
                reply = Refusal(error.code, error.message, ref=reply.ref if isinstance(reply, Answer) else 0)
                frame = encode(reply)
            self._metrics.replied(reply)
            frames.append((peer, frame))
        return frames
