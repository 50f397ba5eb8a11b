"""Who follows which fields, and how far behind each is. A subscriber has at most `_CREDIT` changes in flight."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from semwire.errors import InputError
from semwire.messages import Change, Credit, Rows, Subscribe
from semwire_node.engine.field import Field
from semwire_node.engine.strip import Strip

_CREDIT = 2
# Whoever joins a strip in mid-run starts this many rows before its last final one.
_RECENT_ROWS = 2048


@dataclass
class _Subscriber:
    request: Subscribe
    sent: int = 0
    credited: int = 0
    held: dict[Field | Strip, int] = field(default_factory=dict)
    """Of a field its revision, and of a strip its next line."""
    behind: dict[Field | Strip, None] = field(default_factory=dict)

    def notice(self, revised: Field | Strip) -> None:
        if self.request.run in (None, revised.opening.run) and self.request.field in (None, revised.opening.field):
            self.behind[revised] = None

    def next_rows(self, strip: Strip) -> Rows:
        rows = strip.rows(self.held.pop(strip, 0), ref=self.request.ref)
        self.sent += 1
        if strip.record.state != "deleted":
            self.held[strip] = rows.start + len(rows.flags)
            if self.held[strip] < rows.final:
                self.behind[strip] = None
        return replace(rows, number=self.sent)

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

    def add(self, peer: bytes, request: Subscribe, fields: Iterable[Field | Strip]) -> None:
        if peer not in self._by_peer and len(self) >= self._limit:
            raise InputError(
                "too_large", f"the worker has {len(self)} subscribers, which is the limit; raise limits.subscribers"
            )
        self._by_peer[peer] = subscriber = _Subscriber(request)
        resume = {(run, name): line for run, name, line in request.resume}
        for each in fields:
            line = resume.get((each.opening.run, each.opening.field))
            if isinstance(each, Strip):
                subscriber.held[each] = each.record.final - _RECENT_ROWS if line is None else line
            if request.archive or each.live or line is not None:
                subscriber.notice(each)

    def remove(self, peer: bytes) -> None:
        self._by_peer.pop(peer, None)

    def credit(self, peer: bytes, credit: Credit) -> None:
        if (subscriber := self._by_peer.get(peer)) and subscriber.request.ref == credit.ref:
            subscriber.credited = max(subscriber.credited, min(credit.number, subscriber.sent))

    def notice(self, revised: Field | Strip) -> None:
        for subscriber in self._by_peer.values():
            subscriber.notice(revised)

    def take_changes(self) -> list[tuple[bytes, Change | Rows]]:
        changes, made = list[tuple[bytes, Change | Rows]](), dict[tuple[Field, int], Change]()
        for peer, subscriber in self._by_peer.items():
            while subscriber.is_owed:
                target = next(iter(subscriber.behind))
                del subscriber.behind[target]
                if isinstance(target, Strip):
                    changes.append((peer, subscriber.next_rows(target)))
                    continue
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
