"""Pipelined writes and queries over one link.

Invariants: a write stays in `_unacked` until the worker acknowledges or refuses it; the worker takes
writes in order, once each, so resending is always safe; and every refusal is raised exactly once.
"""

import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

from semwire.codec import encode
from semwire.errors import SemwireError, WorkerError, from_wire
from semwire.link import QUIET_S, Link
from semwire.messages import VERSION, Ack, Answer, Hello, Ping, Pong, Query, Refusal, Reply, Welcome, Write


class Session:
    def __init__(self, endpoint: str, timeout_s: float) -> None:
        self.client = uuid.uuid4().hex
        self.timeout_s = timeout_s
        self.link = Link(endpoint)
        self.seq = 0
        self._unacked: dict[int, bytes] = {}
        self._unacked_bytes = 0
        self._refusals: deque[SemwireError] = deque()
        self._asked: Query | None = None
        self._answer: Answer | Refusal | None = None
        self._probe = 0
        try:
            self.welcome: Welcome = self.ask(Hello(next(self.link.refs), VERSION), "a greeting")
        except BaseException:
            self.link.close()
            raise

    def write(self, message: Write) -> None:
        """Send write number `seq + 1` once the window has room. If this raises, it was not sent."""
        frame = encode(message)

        def has_room() -> bool:
            return not self._unacked or (
                len(self._unacked) < self.welcome.window_messages
                and self._unacked_bytes + len(frame) <= self.welcome.window_bytes
            )

        self._wait(has_room, "room to send")
        self.link.send(frame)
        self.seq = message.seq
        self._unacked[message.seq] = frame
        self._unacked_bytes += len(frame)

    def flush(self, timeout_s: float | None = None) -> None:
        """Wait until every write is settled, then raise the oldest refusal not yet raised."""
        self._wait(lambda: not self._unacked, f"acknowledgement of {len(self._unacked)} writes", timeout_s)
        if self._refusals:
            error, *others = self._refusals
            self._refusals.clear()
            if others:
                error.add_note(f"{len(others)} later writes were refused too; the last: {others[-1]}")
            raise error

    def raise_refusals(self) -> None:
        """Raise what the worker has refused so far, without waiting for writes it may yet accept."""
        while reply := self.link.receive(0):
            self._handle(reply)
        if self._refusals:
            self.flush()

    def ask(self, query: Query, what: str, timeout_s: float | None = None) -> Any:
        """The answer to a query that the worker takes up after all earlier writes."""
        self.flush(timeout_s)
        self._asked, self._answer = query, None
        try:
            self.link.send(encode(query))
            self._wait(lambda: self._answer is not None, what, timeout_s)
        finally:
            self._asked = None
        if isinstance(self._answer, Refusal):
            raise from_wire(self._answer.code, self._answer.message)
        return self._answer

    def _wait(self, done: Callable[[], bool], what: str, timeout_s: float | None = None) -> None:
        timeout_s = self.timeout_s if timeout_s is None else timeout_s
        deadline = time.monotonic() + timeout_s
        while not done():
            left_s = deadline - time.monotonic()
            if reply := self.link.receive(min(left_s, QUIET_S)):
                self._handle(reply)
            elif left_s <= QUIET_S:
                raise self.link.timeout(what, timeout_s)
            elif not isinstance(self._asked, Hello):
                self._probe = next(self.link.refs)
                self.link.send(encode(Ping(self._probe)))
            else:
                self.link.send(encode(self._asked))

    def _handle(self, reply: Reply) -> None:
        if isinstance(reply, Pong):
            self._resend(reply)
        elif isinstance(reply, Ack | Refusal) and reply.seq in self._unacked:
            self._unacked_bytes -= len(self._unacked.pop(reply.seq))
            if isinstance(reply, Refusal):
                self._refusals.append(from_wire(reply.code, reply.message))
            else:
                for note in reply.notes:
                    warnings.warn(note, stacklevel=6)
        elif isinstance(reply, Answer | Refusal) and self._asked and reply.ref == self._asked.ref:
            self._answer = reply

    def _resend(self, pong: Pong) -> None:
        """The worker is there but was quiet, so a broken connection may have swallowed something."""
        if pong.worker != self.welcome.worker:
            raise WorkerError(
                "restarted",
                f"the worker at {self.link.endpoint} was restarted and no longer holds this run; "
                "connect again and resend it",
            )
        if pong.ref == self._probe:
            for frame in self._unacked.values():
                self.link.send(frame)
            if self._asked:
                self.link.send(encode(self._asked))
