"""Who follows which targets, and how far behind each is. A subscriber has at most `_CREDIT` updates in flight."""

from dataclasses import dataclass, field, replace

from semwire.errors import InputError
from semwire.wire.messages import Credit, Reply, Request, Subscribe
from semwire_node.engine.engine import Engine
from semwire_node.engine.member import Member
from semwire_node.engine.target import Cursor, Update
from semwire_node.worker.arrivals import refusal

_CREDIT = 2


@dataclass
class _Subscriber:
    request: Subscribe
    sent: int = 0
    credited: int = 0
    cursors: dict[Member, Cursor] = field(default_factory=dict)
    behind: dict[Member, None] = field(default_factory=dict)

    @property
    def is_owed(self) -> bool:
        return bool(self.behind) and self.sent - self.credited < _CREDIT


class Subscribers:
    def __init__(self, engine: Engine, limit: int) -> None:
        self._engine = engine
        self._limit = limit
        self._by_peer: dict[bytes, _Subscriber] = {}

    def __len__(self) -> int:
        return len(self._by_peer)

    @property
    def are_owed(self) -> bool:
        return any(subscriber.is_owed for subscriber in self._by_peer.values())

    def take(self, peer: bytes, request: Request) -> None:
        match request:
            case Subscribe():
                self._add(peer, request)
            case Credit():
                subscriber = self._by_peer.get(peer)
                if subscriber and subscriber.request.ref == request.ref:
                    subscriber.credited = max(subscriber.credited, min(request.number, subscriber.sent))
            case _:
                self._by_peer.pop(peer, None)

    def notice(self, member: Member) -> None:
        for subscriber in self._by_peer.values():
            request = subscriber.request
            if request.run in (None, member.address.run) and request.field in (None, member.address.field):
                subscriber.behind[member] = None

    def followed(self, run: str) -> list[Member]:
        """The targets of this run that anyone follows."""
        names = {each.request.field for each in self._by_peer.values() if each.request.run in (None, run)}
        return [member for name in ([None] if None in names else names) for member in self._engine.members(run, name)]

    def take_updates(self) -> list[tuple[bytes, Reply]]:
        replies: list[tuple[bytes, Reply]] = []
        made: dict[tuple[Member, Cursor], Update | None] = {}
        for peer, subscriber in self._by_peer.items():
            while subscriber.is_owed:
                try:
                    if reply := self._next_update(subscriber, made):
                        replies.append((peer, reply))
                except Exception as error:
                    replies.append((peer, refusal(error, subscriber.request)))
        return replies

    def _add(self, peer: bytes, request: Subscribe) -> None:
        if peer not in self._by_peer and len(self) >= self._limit:
            raise InputError(
                "too_large", f"the worker has {len(self)} subscribers, which is the limit; raise limits.subscribers"
            )
        subscriber = _Subscriber(request)
        lines = {(run, name): line for run, name, line in request.resume}
        identities = dict(zip((entry[:2] for entry in request.resume), request.identities, strict=False))
        for member in self._engine.members(request.run, request.field):
            status = self._engine.roster.status(member)
            line = lines.get(member.address, status.joining_line)
            # Another has taken the name of the one that it followed, and it has seen nothing of that.
            is_successor = identities.get(member.address, member.identity) != member.identity
            if line and not is_successor:
                subscriber.cursors[member] = Cursor(line=line)
            if request.archive or status.memory_bytes or status.wanted_bytes or member.address in lines:
                subscriber.behind[member] = None
        self._by_peer[peer] = subscriber

    def _next_update(self, subscriber: _Subscriber, made: dict[tuple[Member, Cursor], Update | None]) -> Reply | None:
        member = next(iter(subscriber.behind))
        del subscriber.behind[member]
        cursor = subscriber.cursors.get(member, Cursor())
        if (member, cursor) not in made:
            made[member, cursor] = self._engine.roster.updates_since(member, cursor)
        update = made[member, cursor]
        if update is None:
            return None
        if update.message.state == "deleted":
            subscriber.cursors.pop(member, None)
        else:
            subscriber.cursors[member] = update.cursor
        if not update.is_last:
            subscriber.behind[member] = None
        subscriber.sent += 1
        return replace(update.message, ref=subscriber.request.ref, number=subscriber.sent)
