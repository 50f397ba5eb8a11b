"""The engine thread: take requests, commit, compute a slice, reply. It alone touches the engine and journal."""

import os
import queue
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from semwire.codec import encode
from semwire.messages import Reply, Request
from semwire_node.engine.jobs import Job
from semwire_node.worker.dispatch import Arrival, Dispatcher
from semwire_node.worker.metrics import Metrics

# About 2 ms of work between looks at the inbox.
_BUDGET = 20_000
_CHORES_S = 0.25
_TIMERS_S = 0.02
_JOB_THREADS = min(os.cpu_count() or 1, 8)
_JOB_DONE = Arrival(b"", Request())
# While there is work, subscribers get at most this share of the time; their changes merge meanwhile.
_SUBSCRIBER_SHARE = 0.15


class EngineLoop:
    def __init__(self, dispatcher: Dispatcher, metrics: Metrics) -> None:
        self.inbox: queue.SimpleQueue[Arrival | None] = queue.SimpleQueue()
        self.taken_bytes = 0
        self._dispatcher, self._metrics = dispatcher, metrics
        self._next_intake_s = self._next_changes_s = self._next_chores_s = self._last_intake_s = 0.0

    def _run_job(self, pool: ThreadPoolExecutor, job: Job[Any]) -> None:
        pool.submit(job.run).add_done_callback(lambda _: self.inbox.put(_JOB_DONE))

    def run(self, send: Callable[[list[tuple[bytes, bytes]]], None]) -> None:
        """Until the inbox gives None; what came before that is stored and answered."""
        dispatcher, stopping, pool = self._dispatcher, False, ThreadPoolExecutor(_JOB_THREADS, "job")
        dispatcher.engine.context.run_job = partial(self._run_job, pool)
        while not stopping:
            idle = not (dispatcher.engine.busy or dispatcher.subscribers.are_owed)
            if idle or time.monotonic() >= self._next_intake_s:
                stopping = self._take_in(wait=idle)
                if dispatcher.has_queries:  # some need no computing, and the beam may be waiting for one
                    dispatcher.advance(0)
                    send(self._encode(dispatcher.take_replies(time.monotonic())))
            self._metrics.published(dispatcher.advance(_BUDGET))
            frames = self._encode(dispatcher.take_replies(time.monotonic()))
            if (started_s := time.monotonic()) >= self._next_changes_s or not dispatcher.engine.busy:
                frames += self._encode(dispatcher.subscribers.take_changes())
                self._next_changes_s = started_s + min((time.monotonic() - started_s) / _SUBSCRIBER_SHARE, 1.0) - 0.006
            send(frames)
            if time.monotonic() >= self._next_chores_s:
                self._next_chores_s = time.monotonic() + _CHORES_S
                dispatcher.ledger.save(everything=idle)
                dispatcher.park_idle(time.monotonic())
                self._metrics.update(dispatcher, self.inbox.qsize())
        dispatcher.ledger.save(everything=True)
        pool.shutdown(wait=False, cancel_futures=True)

    def _take_in(self, wait: bool) -> bool:
        entries = []
        with suppress(queue.Empty):
            entries.append(self.inbox.get(wait, _TIMERS_S if self._dispatcher.engine.has_timers else _CHORES_S))
            entries += [self.inbox.get() for _ in range(self.inbox.qsize())]
        self._dispatcher.engine.context.now_s = time.monotonic()
        if arrivals := [entry for entry in entries if entry and entry is not _JOB_DONE]:
            started_s = time.monotonic()
            self._dispatcher.handle(arrivals)
            self._metrics.received(self._dispatcher.engine.live_fields, arrivals[0].at_s)
            self.taken_bytes += sum(len(arrival.frame) for arrival in arrivals)
            # On a slow disk, computing gets longer than a commit took, and the next commit is larger.
            # One slow commit is only a checkpoint, so it takes two in a row.
            took_s = time.monotonic() - started_s
            self._next_intake_s = time.monotonic() + min(2 * took_s, 2 * self._last_intake_s, 0.05)
            self._last_intake_s = took_s
        return None in entries

    def _encode(self, replies: Sequence[tuple[bytes, Reply]]) -> list[tuple[bytes, bytes]]:
        for _, reply in replies:
            self._metrics.replied(reply)
        return [(peer, encode(reply)) for peer, reply in replies]
