"""Requests in, replies out, with no sockets. Whatever a reply shows is saved before the reply is handed out."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from semwire.wire.messages import Credit, Goodbye, Query, Reply, Request, Write
from semwire_node.engine.engine import Engine
from semwire_node.engine.member import Statuses
from semwire_node.engine.target import Pending
from semwire_node.routes import ROUTES, Service
from semwire_node.worker.arrivals import Arrival, refusal
from semwire_node.worker.config import Limits
from semwire_node.worker.journal.journal import Journal
from semwire_node.worker.sequencer import WriteSequencer
from semwire_node.worker.subscribers import Subscribers


class _OpenQuery(NamedTuple):
    query: Query
    pending: Pending


class Dispatcher:
    def __init__(self, engine: Engine, journal: Journal, limits: Limits) -> None:
        self.engine = engine
        self.journal = journal
        self.sequencer = WriteSequencer(engine, journal)
        self.subscribers = Subscribers(engine, limits.subscribers)
        self._idle_s = limits.idle_s
        self._queries: dict[bytes, _OpenQuery] = {}
        self._replies: list[tuple[bytes, Reply]] = []

    @property
    def busy(self) -> bool:
        return self.engine.roster.busy

    @property
    def has_queries(self) -> bool:
        return bool(self._queries)

    def handle(self, arrivals: Sequence[Arrival]) -> None:
        """Take requests in their order. Writes that follow one another share a commit."""
        ordered = []
        for arrival in arrivals:
            if isinstance(arrival.request, Credit):  # these would only break up the groups
                self.subscribers.take(arrival.peer, arrival.request)
            else:
                ordered.append(arrival)
        for are_writes, grouped in groupby(ordered, lambda arrival: isinstance(arrival.request, Write)):
            group = list(grouped)
            if are_writes:
                replies = zip(group, self.sequencer.take(group), strict=True)
                self._replies += [(arrival.peer, reply) for arrival, reply in replies if reply]
                continue
            for arrival in group:
                try:
                    self._take(arrival.peer, arrival.request)
                except Exception as error:
                    self._replies.append((arrival.peer, refusal(error, arrival.request)))

    def advance(self, budget: int) -> Statuses:
        """Compute for about `budget`. Returns the targets that have a new revision."""
        roster = self.engine.roster
        revised = roster.advance(budget)
        for member in revised:
            self.subscribers.notice(member)
        for run in roster.take_reclassified():
            for member in self.subscribers.followed(run.name):
                roster.follow_classes(member)
        self.sequencer.save()
        return revised

    def take_replies(self) -> list[tuple[bytes, Reply]]:
        for peer, (query, pending) in list(self._queries.items()):
            try:
                reply = pending()
            except Exception as error:
                reply = refusal(error, query)
            if reply:
                del self._queries[peer]
                self._replies.append((peer, reply))
        self.sequencer.save()
        replies = self._replies
        self._replies = []
        return replies

    def take_updates(self) -> list[tuple[bytes, Reply]]:
        updates = self.subscribers.take_updates()
        self.sequencer.save()
        return updates

    def park_idle(self) -> None:
        self.engine.roster.park_idle(self._idle_s)

    def stop(self) -> None:
        """Store the maps of open fields too, so that they can be read under any model."""
        self.engine.roster.park_all()
        self.sequencer.save(everything=True)

    def _take(self, peer: bytes, request: Request) -> None:
        handler = ROUTES[type(request)].handler
        if handler is Service.SUBSCRIBERS:
            self.subscribers.take(peer, request)
        elif handler is Service.SEQUENCER:
            assert isinstance(request, Goodbye)
            self.sequencer.writers.forget(request.client)
        else:
            assert isinstance(request, Query)
            self._ask(peer, request)

    def _ask(self, peer: bytes, query: Query) -> None:
        if peer in self._queries and self._queries[peer].query == query:
            return
        self._queries.pop(peer, None)
        if loss := self.sequencer.check_acknowledged(query):
            self._replies.append((peer, loss))
        else:
            self._queries[peer] = _OpenQuery(query, self.engine.ask(query))
