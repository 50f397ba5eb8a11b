"""Pipelined writes and queries over one link.

Invariants: a write stays in `_unacked`, or in the spool behind it, until the worker acknowledges or
refuses it; the worker takes writes in order, once each, so resending is always safe; every refusal is
raised exactly once; and while there is a spool, it holds every write that is not yet settled.
"""

import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from semwire.codec import encode
from semwire.errors import SemwireError, WorkerError, from_wire
from semwire.link import QUIET_S, Link
from semwire.messages import VERSION, Ack, Answer, Hello, Ping, Pong, Query, Refusal, Reply, Welcome, Write
from semwire.spool import Spool


class Session:
    def __init__(self, link: Link, timeout_s: float, spool_dir: Path) -> None:
        self.client = uuid.uuid4().hex
        self.timeout_s = timeout_s
        self.link = link
        self.seq = 0
        self.never_wait = False
        """Spool what the window has no room for, instead of waiting."""
        self._spool_dir = spool_dir
        self._spool: Spool | None = None
        self._unacked: dict[int, bytes] = {}
        self._unacked_bytes = 0
        self._refusals: deque[SemwireError] = deque()
        self._asked: Query | None = None
        self._answer: Answer | Refusal | None = None
        self._disk_full = False
        self._refused_now: Refusal | None = None
        self._probe, self._active_at = 0, time.monotonic()
        try:
            self.welcome: Welcome = self.ask(Hello(next(self.link.refs), VERSION), "a greeting")
        except BaseException:
            self.link.close()
            raise

    @property
    def unsettled(self) -> int:
        return len(self._unacked) + (len(self._spool.unsent) if self._spool else 0)

    def write(self, message: Write) -> None:
        """Send write number `seq + 1` once the window has room. If this raises, it was not taken."""
        frame = encode(message)
        if self.never_wait and (self._spool or self._worker_lags(frame)):
            spool = self._open_spool()
            spool.unsent.append((message.seq, spool.append(frame), len(frame)))
            self._send_spooled()
        else:
            self._wait(lambda: not self._spool and self._has_room(len(frame)), "room to send")
            self._send(message.seq, frame)
        self.seq = message.seq

    def flush(self, timeout_s: float | None = None) -> None:
        """Wait until every write is settled, then raise the oldest refusal not yet raised."""
        self._wait(lambda: not self.unsettled, f"acknowledgement of {self.unsettled} writes", timeout_s)
        if self._refusals:
            error, *others = self._refusals
            self._refusals.clear()
            if others:
                error.add_note(f"{len(others)} later writes were refused too; the last: {others[-1]}")
            raise error

    def raise_refusals(self) -> None:
        """Raise what the worker has refused so far, without waiting for writes it may yet accept."""
        self._poll(lambda: False, 0)
        if self._refusals:
            self.flush()

    def ask(self, query: Query, what: str, timeout_s: float | None = None) -> Any:
        """The answer to a query that the worker takes up after all earlier writes."""
        try:
            self.ask_ahead(query)
            self._wait(lambda: self._answer is not None, what, timeout_s)
            if self.unsettled:  # the query overtook a write that was lost or is spooled
                self._asked = None
                self.flush(timeout_s)
                return self.ask(replace(query, ref=next(self.link.refs)), what, timeout_s)
            self.flush()
            return self.collect(0)
        finally:
            self._asked = None

    def ask_ahead(self, query: Query) -> None:
        """Send a query whose answer `collect` gives. It takes the place of any that is still open."""
        self._asked, self._answer, self._active_at = query, None, time.monotonic()
        self.link.send(encode(query))

    def collect(self, wait_s: float) -> Any:
        """The answer to the open query, or None if it has not come within `wait_s`."""
        if not self._poll(lambda: self._answer is not None, wait_s):
            return None
        answer, self._asked, self._answer = self._answer, None, None
        if isinstance(answer, Refusal):
            raise from_wire(answer.code, answer.message)
        return answer

    def close(self) -> Path | None:
        """Disconnect. Writes that are not settled are kept in the spool file that this returns."""
        self.link.close()
        if not self.unsettled:
            return None
        spool = self._open_spool()
        spool.close(keep=True)
        self._spool, self._unacked = None, {}
        return spool.path

    def _worker_lags(self, frame: bytes) -> bool:
        silent = bool(self._unacked) and self.link.silent_s > QUIET_S
        return silent or self._disk_full or not self._has_room(len(frame))

    def _has_room(self, size: int) -> bool:
        return not self._unacked or (
            len(self._unacked) < self.welcome.window_messages
            and self._unacked_bytes + size <= self.welcome.window_bytes
        )

    def _send(self, seq: int, frame: bytes) -> None:
        self.link.send(frame)
        if not self._unacked:
            self._active_at = time.monotonic()
        self._unacked[seq] = frame
        self._unacked_bytes += len(frame)

    def _open_spool(self) -> Spool:
        if self._spool is None:
            self._spool = Spool(self._spool_dir / f"{self.client}-{self.seq}.spool")
            for frame in self._unacked.values():
                self._spool.append(frame)
        return self._spool

    def _send_spooled(self) -> None:
        while self._spool and self._spool.unsent and self._has_room(self._spool.unsent[0][2]):
            seq, position, size = self._spool.unsent.popleft()
            self._send(seq, self._spool.read(position, size))
        if self._spool and not self.unsettled:
            # The caller no longer has what was spooled, so a refused write must not vanish with the file.
            self._spool.close(keep=bool(self._refusals))
            if self._refusals:
                self._refusals[0].add_note(f"the spooled input is kept in {self._spool.path}")
            self._spool = None

    def _wait(self, done: Callable[[], bool], what: str, timeout_s: float | None = None) -> None:
        timeout_s = self.timeout_s if timeout_s is None else timeout_s
        self._refused_now = None
        if not self._poll(lambda: done() or bool(self._refused_now), timeout_s):
            raise self.link.timeout(what, timeout_s)
        if self._refused_now and not done():  # the write stays, and is offered again at every ping
            raise from_wire(self._refused_now.code, self._refused_now.message)

    def _poll(self, done: Callable[[], bool], wait_s: float) -> bool:
        deadline = time.monotonic() + wait_s
        while not done():
            if reply := self.link.receive(min(deadline, self._active_at + QUIET_S) - time.monotonic()):
                self._active_at = time.monotonic()
                self._handle(reply)
                continue
            if time.monotonic() >= self._active_at + QUIET_S:
                self._active_at, self._probe = time.monotonic(), next(self.link.refs)
                if self._unacked or self._asked:
                    self.link.send(encode(self._asked if isinstance(self._asked, Hello) else Ping(self._probe)))
            if time.monotonic() >= deadline:
                return False
        return True

    def _handle(self, reply: Reply) -> None:
        if isinstance(reply, Pong):
            self._resend(reply)
        elif isinstance(reply, Refusal) and reply.code == "disk_full" and reply.seq in self._unacked:
            if self.never_wait and not self._disk_full:
                warnings.warn(f"{reply.message}; it is being spooled", stacklevel=7)
            self._disk_full, self._refused_now = True, reply
        elif isinstance(reply, Ack | Refusal) and reply.seq in self._unacked:
            self._disk_full, self._refused_now = False, None
            self._unacked_bytes -= len(self._unacked.pop(reply.seq))
            if isinstance(reply, Refusal):
                self._refusals.append(from_wire(reply.code, reply.message))
            else:
                for note in reply.notes:
                    warnings.warn(note, stacklevel=7)
            self._send_spooled()
        elif isinstance(reply, Answer | Refusal) and self._asked and reply.ref == self._asked.ref:
            self._answer = self._answer or reply

    def _resend(self, pong: Pong) -> None:
        """The worker is there but was quiet, so a broken connection may have swallowed something."""
        if pong.journal != self.welcome.journal:
            raise WorkerError(
                "restarted",
                f"the worker at {self.link.endpoint} was restarted without its journal and no longer holds this "
                "run; start it with the same --data-dir, or connect again and resend the run",
            )
        if pong.ref == self._probe:
            for frame in self._unacked.values():
                self.link.send(frame)
            if self._asked and self._answer is None:
                self.link.send(encode(self._asked))
