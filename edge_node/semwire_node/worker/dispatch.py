"""Requests in, replies out, with no I/O. A peer is whatever the socket uses to address a connection.

Invariants: each client's writes are applied in order and once; a resent write gets the reply it got
before; a subscriber has at most `_CREDIT` changes in flight, however far behind it is.
"""

import logging
from collections import defaultdict
from dataclasses import dataclass, field

from semwire.checks import check_name
from semwire.errors import SemwireError
from semwire.messages import (
    Ack,
    Credit,
    GetPhases,
    GetResult,
    Query,
    Refusal,
    Reply,
    Request,
    Subscribe,
    Suggest,
    Unsubscribe,
    Write,
)
from semwire_node.engine import Engine
from semwire_node.engine.field import Field

log = logging.getLogger(__name__)

WINDOW_MESSAGES = 256
WINDOW_BYTES = 32 << 20
_CREDIT = 2


@dataclass
class _Writer:
    seq: int = 0
    remarks: dict[int, Reply] = field(default_factory=dict)
    """The recent replies that said more than a bare acknowledgement."""


@dataclass
class _Subscriber:
    request: Subscribe
    sent: int = 0
    credited: int = 0
    held: dict[Field, int] = field(default_factory=dict)
    behind: dict[Field, None] = field(default_factory=dict)

    def notice(self, revised: Field) -> None:
        if self.request.run in (None, revised.opening.run) and self.request.field in (
            None,
            revised.opening.field,
        ):
            self.behind[revised] = None


@dataclass
class _WaitingQuery:
    query: GetResult | GetPhases | Suggest
    writes: dict[Field, int]
    """How many writes each field must reflect first."""


class Dispatcher:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.revision = 0
        """How many revisions all fields together have published."""
        self._writers: dict[str, _Writer] = defaultdict(_Writer)
        self._subscribers: dict[bytes, _Subscriber] = {}
        self._queries: dict[bytes, _WaitingQuery] = {}
        self._replies: list[tuple[bytes, Reply]] = []

    def handle(self, peer: bytes, request: Request) -> None:
        try:
            if isinstance(request, Write):
                self._write(peer, request)
            elif isinstance(request, GetResult | GetPhases | Suggest):
                if peer not in self._queries or self._queries[peer].query != request:
                    self._queries[peer] = self._waiting_query(request)
            elif isinstance(request, Subscribe):
                self._subscribers[peer] = subscriber = _Subscriber(request)
                for run in self.engine.runs.values():
                    for target in run.fields.values():
                        subscriber.notice(target)
            elif isinstance(request, Credit):
                if peer in self._subscribers and self._subscribers[peer].request.ref == request.ref:
                    subscriber = self._subscribers[peer]
                    subscriber.credited = max(subscriber.credited, min(request.number, subscriber.sent))
            elif isinstance(request, Unsubscribe):
                self._subscribers.pop(peer, None)
        except Exception as error:
            self._replies.append((peer, _refusal(error, request)))

    def advance(self, budget: int) -> None:
        for revised in self.engine.advance(budget):
            self.revision += 1
            for subscriber in self._subscribers.values():
                subscriber.notice(revised)

    def take_replies(self, now_s: float) -> list[tuple[bytes, Reply]]:
        for peer, waiting in list(self._queries.items()):
            if all(target.error or target.writes_published >= writes for target, writes in waiting.writes.items()):
                try:
                    reply = self._answer(waiting.query, now_s)
                except Exception as error:
                    reply = _refusal(error, waiting.query)
                if reply:
                    del self._queries[peer]
                    self._replies.append((peer, reply))
        for peer, subscriber in self._subscribers.items():
            while subscriber.behind and subscriber.sent - subscriber.credited < _CREDIT:
                target = next(iter(subscriber.behind))
                del subscriber.behind[target]
                if (held := subscriber.held.get(target, 0)) < target.revision:
                    subscriber.sent += 1
                    subscriber.held[target] = target.revision
                    self._replies.append((peer, target.change(held, subscriber.request.ref, subscriber.sent)))
        replies, self._replies = self._replies, []
        return replies

    def _waiting_query(self, query: GetResult | GetPhases | Suggest) -> _WaitingQuery:
        if isinstance(query, GetPhases):
            fields = list(self.engine.run(query.run).fields.values())
        elif isinstance(query, Suggest):
            fields = []
        else:
            fields = [self.engine.field(query.run, query.field)]
        return _WaitingQuery(query, {target: target.writes for target in fields})

    def _answer(self, query: GetResult | GetPhases | Suggest, now_s: float) -> Reply | None:
        if isinstance(query, Suggest):
            return self.engine.suggest(query, now_s)
        if isinstance(query, GetPhases):
            return self.engine.run(query.run).phases(query.ref)
        target = self.engine.field(query.run, query.field)
        target.raise_failure()
        return target.change(query.since, query.ref)

    def _write(self, peer: bytes, write: Write) -> None:
        check_name("client", write.client)
        writer = self._writers[write.client]
        if write.seq > writer.seq + 1:
            return  # an earlier write was lost with its connection; the client will resend both
        if write.seq == writer.seq + 1:
            writer.seq = write.seq
            writer.remarks.pop(write.seq - WINDOW_MESSAGES, None)
            try:
                if notes := self.engine.apply(write):
                    writer.remarks[write.seq] = Ack(write.seq, notes)
            except Exception as error:
                writer.remarks[write.seq] = _refusal(error, write)
        self._replies.append((peer, writer.remarks.get(write.seq) or Ack(write.seq)))


def _refusal(error: Exception, request: Request) -> Refusal:
    seq = request.seq if isinstance(request, Write) else 0
    ref = request.ref if isinstance(request, Query) else 0
    if isinstance(error, SemwireError):
        return Refusal(error.code, error.message, seq, ref)
    log.error("%s failed", type(request).__name__, exc_info=error)
    return Refusal("internal", f"the worker failed: {type(error).__name__}: {error}", seq, ref)
