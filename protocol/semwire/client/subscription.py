"""Following a worker's maps as they change."""

import math
import time
from collections import defaultdict
from os import PathLike
from typing import Self

from semwire.client.link import DEFAULT_ENDPOINT, QUIET_S, Link
from semwire.errors import from_wire
from semwire.maps.band import Band
from semwire.maps.mirror import Mirror, Result
from semwire.wire.codec import encode
from semwire.wire.keys import Key
from semwire.wire.messages import Change, Credit, Ping, Pong, Refusal, Reply, Rows, Subscribe, Unsubscribe

# Of a request's header: what the strips to resume may take, and what each takes besides its names.
_RESUME_BYTES = 60_000
_ENTRY_BYTES = 40


def subscribe(
    endpoint: str = DEFAULT_ENDPOINT,
    *,
    run: str | None = None,
    field: str | None = None,
    archive: bool = True,
    key: str | PathLike[str] | None = None,
    timeout_s: float = 60.0,
) -> Subscription:
    """Iterate over the current map of each matching field, then over every change, merged if you lag.

    A strip comes as bands of final rows, which are never merged away.
    Without `archive`, stored fields that are not being worked on come only if they change.
    An idle worker is waited for without end. One that is silent for `timeout_s` raises `WorkerTimeout`.
    """
    return Subscription(Changes(Link(endpoint, Key.read(key) if key else None), run, field, archive, timeout_s))


class Changes:
    """The worker's changes as they come, in order. After a break they start over from whole maps."""

    def __init__(self, link: Link, run: str | None, field: str | None, archive: bool, timeout_s: float) -> None:
        self._link = link
        self._filter = run, field, archive
        self._timeout_s = timeout_s
        self._silent_s = 0.0
        self._pinged_at = time.perf_counter()
        self._strips: dict[tuple[str, str], tuple[int, str]] = {}
        """The next line and the identity of each open strip, the latest to change last."""
        self._start_over()

    def _start_over(self) -> None:
        self._ref = next(self._link.refs)
        self._number = 0
        resume = []
        identities = []
        room = _RESUME_BYTES
        for (run, name), (line, identity) in reversed(self._strips.items()):
            room -= _ENTRY_BYTES + len(f"{run}{name}".encode())
            if room < 0:
                break
            resume.append((run, name, line))
            identities.append(identity)
        self._link.send(encode(Subscribe(self._ref, *self._filter, tuple(resume), identities=tuple(identities))))

    def skip_ahead(self) -> None:
        """Go on from each strip's most recent rows."""
        self._strips.clear()
        self._start_over()

    def poll(self, timeout_s: float = 0.0) -> Change | Rows | None:
        """The next change, or None if there is none within `timeout_s`."""
        deadline = time.perf_counter() + timeout_s
        while True:
            start = time.perf_counter()
            reply = self._link.receive(min(deadline - start, QUIET_S, self._timeout_s / 3))
            if reply is not None:
                self._silent_s = 0.0
                if update := self._handle(reply):
                    return update
                continue
            self._note_silence(time.perf_counter() - start)
            if time.perf_counter() >= deadline:
                return None

    def _note_silence(self, waited_s: float) -> None:
        self._silent_s += waited_s
        if self._silent_s >= self._timeout_s:
            self._silent_s = 0.0
            raise self._link.timeout("a sign of life", self._timeout_s)
        if time.perf_counter() - self._pinged_at >= min(QUIET_S, self._timeout_s / 3):
            self._pinged_at = time.perf_counter()
            self._link.send(encode(Ping(next(self._link.refs))))

    def _handle(self, reply: Reply) -> Change | Rows | None:
        if isinstance(reply, Refusal):
            raise from_wire(reply.code, reply.message)
        if isinstance(reply, Change | Rows) and reply.ref == self._ref:
            if reply.number != self._number + 1:
                self._start_over()
                return None
            self._number = reply.number
            if isinstance(reply, Rows):
                self._strips.pop((reply.run, reply.field), None)
                if reply.state == "open":
                    self._strips[reply.run, reply.field] = reply.start + len(reply.flags), reply.identity
            self._link.send(encode(Credit(self._ref, self._number)))
            return reply
        # A reconnect or a restart leaves the worker without our subscription.
        if isinstance(reply, Pong) and reply.ref > self._ref and reply.subscription != self._ref:
            self._start_over()
        return None

    def close(self) -> None:
        if not self._link.closed:
            self._link.send(encode(Unsubscribe()))
            self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()


class Subscription:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._mirrors: dict[tuple[str, str], Mirror] = defaultdict(Mirror)

    def poll(self, timeout_s: float = 0.0) -> Result | Band | None:
        """The next update, or None if there is none within `timeout_s`."""
        if (change := self._changes.poll(timeout_s)) is None:
            return None
        if isinstance(change, Rows):
            return Band(change)
        update = self._mirrors[change.run, change.field].apply(change)
        if update.state != "open":  # it comes whole if it changes again, so a night's fields do not pile up here
            del self._mirrors[change.run, change.field]
        return update

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result | Band:
        while (update := self.poll(math.inf)) is None:
            pass
        return update

    def close(self) -> None:
        self._changes.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
