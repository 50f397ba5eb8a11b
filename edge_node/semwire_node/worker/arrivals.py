"""Requests as they pass from the socket thread to the engine thread, and their refusals."""

import logging
import queue
from contextlib import suppress
from typing import NamedTuple

from semwire.errors import SemwireError
from semwire.wire.messages import AddPoints, Query, Refusal, Request, Write
from semwire_node.worker.journal.log import LogEntry

log = logging.getLogger(__name__)

_INBOX_MESSAGES = 1024
_INBOX_BYTES = 32 << 20
_MESSAGE_CHARS = 2000


class Arrival(NamedTuple):
    peer: bytes
    """Whatever the socket uses to address a connection."""
    request: Request
    size_bytes: int = 0
    at_s: float = 0.0
    entry: LogEntry | None = None
    """Of a write."""

    @classmethod
    def of(cls, peer: bytes, request: Request, frame: bytes, at_s: float = 0.0) -> Arrival:
        # Sparse counts take more room than their frame.
        size_bytes = max(len(frame), request.data.nbytes if isinstance(request, AddPoints) else 0)
        return cls(peer, request, size_bytes, at_s, LogEntry(request, frame) if isinstance(request, Write) else None)


class Inbox:
    """Any thread may put or wake. Only the engine thread takes."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Arrival | None] = queue.SimpleQueue()
        self._put_bytes = 0
        self._done_bytes = 0

    def __len__(self) -> int:
        return self._queue.qsize()

    @property
    def has_room(self) -> bool:
        return len(self) < _INBOX_MESSAGES and self._put_bytes - self._done_bytes < _INBOX_BYTES

    def put(self, arrival: Arrival) -> None:
        self._put_bytes += arrival.size_bytes
        self._queue.put(arrival)

    def wake(self) -> None:
        self._queue.put(None)

    def take(self, wait_s: float) -> list[Arrival]:
        entries = []
        with suppress(queue.Empty):
            entries.append(self._queue.get(wait_s > 0, wait_s))
            entries += [self._queue.get() for _ in range(len(self))]
        return [entry for entry in entries if entry]

    def done(self, arrivals: list[Arrival]) -> None:
        self._done_bytes += sum(arrival.size_bytes for arrival in arrivals)


def refusal(error: Exception, request: Request) -> Refusal:
    seq = request.seq if isinstance(request, Write) else 0
    ref = request.ref if isinstance(request, Query) else 0
    if isinstance(error, SemwireError):
        return Refusal(error.code, error.message[:_MESSAGE_CHARS], seq, ref)
    log.error("request failed", exc_info=error, extra={"request": type(request).__name__})
    return Refusal("internal", f"the worker failed: {type(error).__name__}: {error}"[:_MESSAGE_CHARS], seq, ref)
