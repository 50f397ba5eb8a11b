"""Who follows which fields, and how far behind each is. A subscriber has at most `_CREDIT` changes in flight."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from semwire.errors import InputError
from semwire.messages import Change, Credit, Subscribe
from semwire_node.engine.field import Field

_CREDIT = 2


@dataclass
class _Subscriber:
    request: Subscribe
    sent: int = 0
    credited: int = 0
    held: dict[Field, int] = field(default_factory=dict)
    behind: dict[Field, None] = field(default_factory=dict)

    def notice(self, revised: Field) -> None:
        if self.request.run in (None, revised.opening.run) and self.request.field in (None, revised.opening.field):
            self.behind[revised] = None

    @property
    def is_owed(self) -> bool:
        return bool(self.behind) and self.sent - self.credited < _CREDIT


class Subscribers:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._by_peer: dict[bytes, _Subscriber] = {}

    def __len__(self) -> int:
        return len(self._by_peer)

    @property
    def are_owed(self) -> bool:
        return any(subscriber.is_owed for subscriber in self._by_peer.values())

    def add(self, peer: bytes, request: Subscribe, fields: Iterable[Field]) -> None:
        if peer not in self._by_peer and len(self) >= self._limit:
            raise InputError(
                "too_large", f"the worker has {len(self)} subscribers, which is the limit; raise limits.subscribers"
            )
        self._by_peer[peer] = subscriber = _Subscriber(request)
        for each in fields:
            if request.archive or each.live:
                subscriber.notice(each)

    def remove(self, peer: bytes) -> None:
        self._by_peer.pop(peer, None)

    def credit(self, peer: bytes, credit: Credit) -> None:
        if (subscriber := self._by_peer.get(peer)) and subscriber.request.ref == credit.ref:
            subscriber.credited = max(subscriber.credited, min(credit.number, subscriber.sent))

    def notice(self, revised: Field) -> None:
        for subscriber in self._by_peer.values():
            subscriber.notice(revised)

    def take_changes(self) -> list[tuple[bytes, Change]]:
        changes, made = [], dict[tuple[Field, int], Change]()
        for peer, subscriber in self._by_peer.items():
            while subscriber.is_owed:
                target = next(iter(subscriber.behind))
                del subscriber.behind[target]
                if (held := subscriber.held.pop(target, 0)) < target.revision:
                    held = held if target.record.state == "open" else 0  # its mirror was dropped
                    if (target, held) not in made:
                        made[target, held] = target.change(held)
                    subscriber.sent += 1
                    changes.append(
                        (peer, replace(made[target, held], ref=subscriber.request.ref, number=subscriber.sent))
                    )
                if target.record.state != "deleted":
                    subscriber.held[target] = target.revision
        return changes
