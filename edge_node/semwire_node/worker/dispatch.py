"""Requests in, replies out, with no sockets. A peer is whatever the socket uses to address a connection."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from semwire.messages import (
    Credit,
    FieldWrite,
    GetInputs,
    GetPhases,
    GetPicture,
    GetResult,
    GetRows,
    Inputs,
    ListRuns,
    Query,
    Reply,
    Request,
    Runs,
    Subscribe,
    Suggest,
    Unsubscribe,
    Write,
)
from semwire_node.engine import Engine
from semwire_node.engine.field import Field
from semwire_node.engine.strip import Strip
from semwire_node.worker.config import Limits
from semwire_node.worker.journal import Journal
from semwire_node.worker.ledger import Ledger, refusal
from semwire_node.worker.subscribers import Subscribers

_INPUT_BYTES = 1 << 20


class Arrival(NamedTuple):
    peer: bytes
    request: Request
    frame: bytes = b""
    at_s: float = 0.0


@dataclass
class _WaitingQuery:
    query: Query
    conditions: list[Callable[[], bool]]


class Dispatcher:
    def __init__(self, engine: Engine, journal: Journal, limits: Limits) -> None:
        self.engine, self.journal = engine, journal
        self.ledger = Ledger(engine, journal)
        self.subscribers = Subscribers(limits.subscribers)
        self.revision = 0
        """How many revisions all fields together have published since the start."""
        self._idle_s = limits.idle_s
        self._used_at: dict[tuple[str, str], float] = {}
        self._queries: dict[bytes, _WaitingQuery] = {}
        self._replies: list[tuple[bytes, Reply]] = []

    @property
    def has_queries(self) -> bool:
        return bool(self._queries)

    def handle(self, arrivals: Sequence[Arrival]) -> None:
        """Take requests in their order. Writes that follow one another share a commit."""
        for arrival in arrivals:
            if isinstance(arrival.request, FieldWrite | Suggest):
                self._used_at[arrival.request.run, arrival.request.field] = arrival.at_s
            elif isinstance(arrival.request, Credit):  # these would only break up the groups
                self.subscribers.credit(arrival.peer, arrival.request)
        others = (arrival for arrival in arrivals if not isinstance(arrival.request, Credit))
        for _, grouped in groupby(others, lambda arrival: isinstance(arrival.request, Write)):
            group = list(grouped)
            if writes := [(each.request, each.frame) for each in group if isinstance(each.request, Write)]:
                replies = zip(group, self.ledger.take(writes), strict=True)
                self._replies += [(arrival.peer, reply) for arrival, reply in replies if reply]
                continue
            for arrival in group:
                try:
                    self._take_query(arrival.peer, arrival.request)
                except Exception as error:
                    self._replies.append((arrival.peer, refusal(error, arrival.request)))

    def advance(self, budget: int) -> list[Field | Strip]:
        revised = self.engine.advance(budget)
        self.revision += len(revised)
        self.ledger.notice(revised)
        self.ledger.save()
        for each in revised:
            self.subscribers.notice(each)
        return revised

    def park_idle(self, now_s: float) -> None:
        live = {(each.opening.run, each.opening.field): each for each in self.engine.live_fields}
        self._used_at = {key: self._used_at.get(key, now_s) for key in live}
        self.engine.park(each for key, each in live.items() if now_s - self._used_at[key] >= self._idle_s)

    def take_replies(self, now_s: float) -> list[tuple[bytes, Reply]]:
        for peer, waiting in list(self._queries.items()):
            if all(condition() for condition in waiting.conditions):
                try:
                    reply = self._answer(waiting.query, now_s)
                except Exception as error:
                    reply = refusal(error, waiting.query)
                if reply:
                    del self._queries[peer]
                    self._replies.append((peer, reply))
        replies, self._replies = self._replies, []
        return replies

    def _take_query(self, peer: bytes, request: Request) -> None:
        if isinstance(request, Subscribe):
            self.subscribers.add(
                peer, request, (each for run in self.engine.runs.values() for each in run.fields.values())
            )
        elif isinstance(request, Unsubscribe):
            self.subscribers.remove(peer)
        elif isinstance(request, Query) and (peer not in self._queries or self._queries[peer].query != request):
            fields: Sequence[Field | Strip] = []
            if isinstance(request, GetPhases):
                fields = self.engine.run(request.run).frames
            elif isinstance(request, GetResult):
                fields = [self.engine.field(request.run, request.field)]
            elif isinstance(request, GetRows) and request.wait:
                fields = [self.engine.strip(request.run, request.field)]
            refined = isinstance(request, GetResult) and request.refined
            for each in fields:
                self.engine.catch_up(each)
            self._queries[peer] = _WaitingQuery(request, [each.caught_up(refined) for each in fields])

    def _answer(self, query: Query, now_s: float) -> Reply | None:
        engine = self.engine
        if isinstance(query, Suggest):
            return engine.suggest(query, now_s)
        if isinstance(query, GetPhases):
            return engine.run(query.run).phases(query.ref)
        if isinstance(query, ListRuns):
            runs = engine.runs.values() if query.run is None else [engine.run(query.run)]
            return Runs(query.ref, tuple(run.info(query.run is not None) for run in runs))
        if isinstance(query, GetInputs):
            frames = self.journal.frames(
                engine.field(query.run, query.field).opening, query.after, _INPUT_BYTES, query.only
            )
            sizes = np.array([len(frame) for _, frame in frames], np.int64)
            joined = np.frombuffer(b"".join(frame for _, frame in frames), np.uint8)
            return Inputs(query.ref, frames[-1][0] if frames else query.after, sizes, joined)
        if isinstance(query, GetRows):
            return engine.strip(query.run, query.field).rows(query.start, query.planes, query.ref)
        if isinstance(query, GetPicture):
            return engine.strip(query.run, query.field).picture(query)
        assert isinstance(query, GetResult)
        return engine.field(query.run, query.field).result(query.since, query.ref)
