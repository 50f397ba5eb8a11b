"""Pipelined writes and queries over one link.

Invariants: the writes of one call are all taken or none is; the worker takes writes in order, once each, so
resending is always safe; and every refusal or loss is raised exactly once.
"""

import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, cast

from semwire.client.link import QUIET_S, Link
from semwire.client.outbox import Outbox
from semwire.client.threads import ThreadGuard, thread_error
from semwire.errors import SemwireError, WorkerError, from_wire
from semwire.wire.codec import encode
from semwire.wire.messages import (
    MEASUREMENTS,
    VERSION,
    Ack,
    AddPoints,
    Answer,
    FieldWrite,
    Goodbye,
    Hello,
    Ping,
    Pong,
    Query,
    Refusal,
    Reply,
    Welcome,
    Write,
)

# The write never got in, so it stays in the outbox and is offered again at every ping.
_NOT_YET = ("disk_full", "journal_failed", "forbidden")
# The input is sound, and would be taken under another limit or model.
_WORTH_KEEPING = ("too_large", "model_mismatch")
_REMEMBERED_FIELDS = 1000


def _guarded[M: Callable[..., Any]](method: M) -> M:
    @wraps(method)
    def guarded(session: Session, *arguments: Any) -> Any:
        with session.guard:
            return method(session, *arguments)

    return cast(M, guarded)


def _encoded(write: Write) -> bytes:
    return encode(write, sparse="data" if isinstance(write, AddPoints) else "")


class Session:
    def __init__(self, link: Link, timeout_s: float, spool_dir: Path, is_aside: bool = False) -> None:
        self.client = uuid.uuid4().hex
        self.timeout_s = timeout_s
        self.link = link
        self.guard = ThreadGuard()
        self.seq = 0
        """The number of the last write that was taken."""
        self.lost_until = 0
        """The last write that the worker is known to have lost."""
        self.warned: set[tuple[str, str]] = set()
        """The identity of the field, and the code, of each concern that the user has been told of."""
        self.spool_dir = spool_dir
        self._is_aside = is_aside
        self._never_wait = False
        self._errors: deque[SemwireError] = deque()
        self._obstacle: Refusal | None = None
        """Why the worker takes no writes at present."""
        self._obstacle_is_news = False
        self._answered_seq = 0
        self._last_ack = Ack(0)
        self._measurements: set[int] = set()
        """The unsettled writes that hold measurements."""
        self._fields_written: deque[tuple[int, str]] = deque(maxlen=_REMEMBERED_FIELDS)
        self._asked: Query | None = None
        self._answer: Answer | Refusal | None = None
        self._probe_ref = 0
        self._quiet_since_s = time.perf_counter()
        # Until the greeting there is no window, and nothing to send.
        self.welcome = Welcome(0, "", "", "", "", False, 0, 0)
        self._outbox = Outbox(link, self.welcome, spool_dir)
        try:
            self.welcome = self.ask(Hello(self.new_ref(), VERSION), "a greeting")
        except BaseException:
            link.close()
            raise
        self._outbox = Outbox(link, self.welcome, spool_dir / self.client)

    @contextmanager
    def aside(self) -> Iterator[Session]:
        """Another session with the same worker, whose writes do not wait behind these and are not spooled."""
        other = Session(self.link.twin(), self.timeout_s, self.spool_dir, is_aside=True)
        try:
            yield other
        finally:
            other.link.close()

    @contextmanager
    def unblocked(self) -> Iterator[Session]:
        """This session, flushed; or another, if a full disk holds these writes up. Deleting is the cure for that."""
        with ExitStack() as stack:
            session = self
            try:
                self.flush()
            except WorkerError as error:
                if error.code != "disk_full":
                    raise
                session = stack.enter_context(self.aside())
            yield session

    @contextmanager
    def never_waiting(self) -> Iterator[None]:
        """Meanwhile, what the worker cannot take at once is spooled."""
        self._never_wait = True
        try:
            yield
        finally:
            self._never_wait = False

    def new_ref(self) -> int:
        return next(self.link.refs)

    @_guarded
    def write(self, first: Write, *rest: Write) -> None:
        """Take the writes of one call, numbered from `seq + 1` on. If this raises a SemwireError, none was taken."""
        if first.client == self.client and first.seq != self.seq + 1:
            raise thread_error()
        frame = _encoded(first)
        if not self._never_wait:
            self._wait(lambda: self._outbox.has_room(len(frame)), "room to send")
        self._take(first, frame)
        patient = not self._never_wait
        try:
            for part in rest:
                frame = _encoded(part)
                patient = patient and self._await_room(len(frame))
                self._take(part, frame)
        except BaseException as error:
            for part in rest:
                if part.seq > self.seq:
                    self._take(part, _encoded(part))
            error.add_note("all the input of this call is held, and will be delivered; do not send it again")
            raise

    def open(self, opening: Write) -> str:
        """Send a write that opens a run or a field, wait for it, and return the identity of what it opened."""
        return self.settle(opening).identity

    @_guarded
    def settle(self, write: Write) -> Ack:
        """Send a write, and wait for its acknowledgement."""
        self.write(write)
        self.flush()
        return self._last_ack

    @_guarded
    def flush(self, timeout_s: float | None = None) -> None:
        """Wait until every write is settled, then raise the oldest refusal not yet raised."""
        self._wait(lambda: not len(self._outbox), f"acknowledgement of {len(self._outbox)} writes", timeout_s)
        if self._errors:
            error, *others = self._errors
            self._errors.clear()
            self._outbox.close_refused()
            if others:
                error.add_note(f"{len(others)} later writes were refused too; the last: {others[-1]}")
            for note in {note for other in others for note in getattr(other, "__notes__", ())}:
                if note not in getattr(error, "__notes__", ()):
                    error.add_note(note)
            raise error

    @_guarded
    def raise_refusals(self) -> None:
        """Raise what the worker has refused so far, without waiting for writes it may yet accept."""
        self._poll(lambda: False, 0)
        if self._errors:
            self.flush()

    @_guarded
    def ask(self, query: Query, what: str, timeout_s: float | None = None) -> Any:
        """The answer to a query that the worker takes up after all earlier writes."""
        if self._outbox.has_unsent:
            self.flush(timeout_s)
        try:
            resends = self._outbox.resends
            self.ask_ahead(query)
            self._wait(lambda: self._answer is not None, what, timeout_s)
            if len(self._outbox) or self._outbox.resends != resends:  # it may have overtaken a write that was lost
                self._asked = None
                self.flush(timeout_s)
                return self.ask(replace(query, ref=self.new_ref()), what, timeout_s)
            self.flush()
            return self.collect(0)
        finally:
            self._asked = None

    @_guarded
    def ask_ahead(self, query: Query) -> None:
        """Send a query whose answer `collect` gives. It takes the place of any that is still open."""
        if self._answered_seq > self.lost_until:
            query = replace(query, acknowledged=(self.client, self._answered_seq))
        self._asked = query
        self._answer = None
        if not len(self._outbox):
            self._quiet_since_s = time.perf_counter()
        self.link.send(encode(query))

    def is_asking(self, ref: int) -> bool:
        return self._asked is not None and self._asked.ref == ref

    @_guarded
    def collect(self, wait_s: float) -> Any:
        """The answer to the open query, or None if it has not come within `wait_s`."""
        if not self._poll(lambda: self._answer is not None, wait_s):
            return None
        answer = self._answer
        self._asked = None
        self._answer = None
        if isinstance(answer, Refusal):
            raise self._loss(answer.lost) if answer.lost else from_wire(answer.code, answer.message)
        return answer

    @_guarded
    def close(self) -> list[Path]:
        """Disconnect. Returns the spools that hold writes which the worker does not have."""
        if self.seq and not (self.link.closed or len(self._outbox) or self._outbox.kept_files):
            self.link.send(encode(Goodbye(self.client)))
        self.link.close()
        self._outbox.close()
        return [path for path in self._outbox.kept_files if path.exists()]

    def _take(self, write: Write, frame: bytes) -> None:
        if not len(self._outbox):
            self._quiet_since_s = time.perf_counter()
        if self._never_wait and self._worker_lags(len(frame)):
            self._outbox.start_spooling()
        self._outbox.add(write.seq, frame)
        self.seq = write.seq
        if isinstance(write, MEASUREMENTS):
            self._measurements.add(write.seq)
        name = f"{write.run}/{write.field}" if isinstance(write, FieldWrite) else write.run
        if not self._fields_written or self._fields_written[-1][1] != name:
            self._fields_written.append((write.seq, name))

    def _worker_lags(self, size: int) -> bool:
        silent = len(self._outbox) > 0 and self.link.silent_s > QUIET_S
        return silent or self._obstacle is not None or not self._outbox.has_room(size)

    def _await_room(self, size: int) -> bool:
        """False if the worker takes nothing for `timeout_s`. The next call that needs it will raise that."""
        self._poll(lambda: self._outbox.has_room(size) or self._obstacle is not None, self.timeout_s)
        return self._outbox.has_room(size)

    def _wait(self, done: Callable[[], bool], what: str, timeout_s: float | None = None) -> None:
        timeout_s = self.timeout_s if timeout_s is None else timeout_s
        if self._obstacle:  # refusals of the last attempt may still be queued, and say nothing of the next
            self._poll(lambda: False, 0)
        self._obstacle_is_news = False
        if not self._poll(lambda: done() or self._obstacle_is_news, timeout_s):
            raise self.link.timeout(what, timeout_s)
        if self._obstacle and not done():
            raise from_wire(self._obstacle.code, self._obstacle.message)

    def _poll(self, done: Callable[[], bool], wait_s: float) -> bool:
        deadline_s = time.perf_counter() + wait_s
        while not done():
            if reply := self.link.receive(min(deadline_s, self._quiet_since_s + QUIET_S) - time.perf_counter()):
                self._handle(reply)
                continue
            if time.perf_counter() >= self._quiet_since_s + QUIET_S:
                self._probe()
            if time.perf_counter() >= deadline_s:
                return False
        return True

    def _probe(self) -> None:
        self._quiet_since_s = time.perf_counter()
        self._probe_ref = self.new_ref()
        if isinstance(self._asked, Hello):
            self.link.send(encode(self._asked))
        elif len(self._outbox) or self._asked:
            self.link.send(encode(Ping(self._probe_ref)))

    def _handle(self, reply: Reply) -> None:
        # Answers to queries do not show that writes are getting through.
        is_for_write = isinstance(reply, Ack | Refusal) and reply.seq > 0
        if is_for_write or not len(self._outbox):
            self._quiet_since_s = time.perf_counter()
        if isinstance(reply, Pong):
            self._resend(reply)
        elif isinstance(reply, Refusal) and self._is_obstacle(reply):
            if self._never_wait and not self._obstacle:
                warnings.warn(f"{reply.message}; input is being spooled", stacklevel=8)
            self._obstacle = reply
            self._obstacle_is_news = True
        elif isinstance(reply, Ack | Refusal) and self._outbox.awaits(reply.seq):
            self._settle(reply)
        elif isinstance(reply, Answer | Refusal) and self._asked and reply.ref == self._asked.ref:
            self._answer = self._answer or reply

    def _is_obstacle(self, refusal: Refusal) -> bool:
        if refusal.code == "forbidden" and self.welcome.read_only:
            return False
        is_for_probe = refusal.ref == self._probe_ref > 0
        return refusal.code in _NOT_YET and (self._outbox.awaits(refusal.seq) or is_for_probe)

    def _settle(self, reply: Ack | Refusal) -> None:
        self._obstacle = None
        self._obstacle_is_news = False
        # A spool's writer is long gone, so its loss is only a warning.
        raises_loss = reply.lost is not None and not self._is_aside
        if reply.lost and raises_loss and reply.lost[1] > self.lost_until:
            self._errors.append(self._loss(reply.lost))
        if isinstance(reply, Refusal):
            error = from_wire(reply.code, reply.message)
            # A caller whose input was spooled has long moved on, and no longer has it.
            keep = reply.code in _WORTH_KEEPING or self._outbox.is_spooling
            if keep and not self._is_aside and reply.seq in self._measurements:
                error.add_note(self._keep_refused(reply.seq))
            self._errors.append(error)
        self._measurements.discard(reply.seq)
        self._outbox.settle(reply.seq)
        if isinstance(reply, Ack):
            self._answered_seq = max(self._answered_seq, reply.seq)
            self._last_ack = reply if reply.identity or reply.phase is not None else self._last_ack
            # The first note of an answer that reports a loss says the same in words.
            for note in reply.notes[1:] if raises_loss else reply.notes:
                warnings.warn(note, stacklevel=8)

    def _keep_refused(self, seq: int) -> str:
        """Returns what the user should know."""
        try:
            path = self._outbox.keep_refused(seq)
        except OSError as error:
            return f"the refused input could not be kept in a spool ({error})"
        return f"the refused input is kept; instead of sending it again, run: semwire resend {path}"

    def _loss(self, lost: tuple[int, int]) -> WorkerError:
        first, last = lost
        self.lost_until = max(self.lost_until, last)
        names: dict[str, None] = {}
        for seq, name in reversed(self._fields_written):
            if seq <= last:
                names[name] = None
            if seq <= first:
                break
        where = f", to {', '.join(reversed(names))}," if names else ""
        return WorkerError(
            "writes_lost",
            f"writes {first} to {last}{where} were acknowledged, but the worker no longer has them: its journal has "
            "gone back in time. It takes later writes as usual; send that input again",
        )

    def _resend(self, pong: Pong) -> None:
        """The worker is there but was quiet, so a broken connection may have swallowed something."""
        if pong.journal != self.welcome.journal:
            raise WorkerError(
                "restarted",
                f"the worker at {self.link.endpoint} was restarted without its journal and no longer holds this "
                "run; start it with the same --data-dir, or connect again and resend the run",
            )
        if pong.ref == self._probe_ref:
            self._outbox.resend()
            if self._asked and self._answer is None:
                self.link.send(encode(self._asked))
