"""Writes on their way through the journal into the engine, and the engine's state on its way back.

Invariants: each client's writes are applied in order and once, across restarts; a resent write gets
the reply it got before; and no revision or phase id that a peer has seen is given out again.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from semwire.checks import check_name
from semwire.codec import decode_reply, encode
from semwire.errors import InputError, SemwireError, WorkerError
from semwire.messages import (
    Ack,
    AddLines,
    AddProfiles,
    CloseField,
    DeleteRun,
    FieldWrite,
    OpenField,
    OpenStrip,
    Query,
    Refusal,
    Reply,
    Request,
    Write,
)
from semwire_node.engine import Engine
from semwire_node.engine.engine import Room
from semwire_node.engine.field import Field
from semwire_node.engine.run import Run
from semwire_node.engine.strip import Strip
from semwire_node.packing import pack, unpack
from semwire_node.worker.journal import Journal, State

log = logging.getLogger(__name__)

WINDOW_MESSAGES = 256
WINDOW_BYTES = 32 << 20
# A field in memory is stored with a revision this far ahead, so that most revisions need no commit.
_REVISIONS_AHEAD = 1000


@dataclass
class _Writer:
    seq: int = 0
    remarks: dict[int, bytes] = field(default_factory=dict)
    """The recent replies that said more than a bare acknowledgement."""


def refusal(error: Exception, request: Request) -> Refusal:
    seq = request.seq if isinstance(request, Write) else 0
    ref = request.ref if isinstance(request, Query) else 0
    if isinstance(error, SemwireError):
        return Refusal(error.code, error.message[:2000], seq, ref)
    log.error("request failed", exc_info=error, extra={"request": type(request).__name__})
    return Refusal("internal", f"the worker failed: {type(error).__name__}: {error}", seq, ref)


class Ledger:
    def __init__(self, engine: Engine, journal: Journal) -> None:
        """Brings the engine to where the journal left off."""
        self.disk_full = False
        self._engine, self._journal = engine, journal
        self._writers: dict[str, _Writer] = defaultdict(_Writer)
        self._editions: dict[Run, int] = {}
        self._revisions: dict[Field | Strip, int] = {}
        self._changed_writers: set[str] = set()
        self._changed_fields: dict[Field | Strip, None] = {}
        self._must_save = False
        state = journal.state()
        for name, packed in state.runs:
            engine.runs[name] = run = Run.unpack(packed, engine.bundle, engine.library, engine.context)
            self._editions[run] = run.edition
        for name, _, packed in state.fields:
            restored = engine.runs[name].unpack_field(packed)
            self._revisions[restored] = restored.revision
        self._writers |= {client: _Writer(**unpack(packed)) for client, packed in state.writers}
        # These may have been acknowledged, so nothing that has changed since may now refuse them.
        unapplied, model = journal.unapplied(), engine.bundle.manifest.name
        if unapplied and journal.model != model:
            raise InputError(
                "model_mismatch",
                f"{journal.path} was left in mid-write under model {journal.model}; serve it once with that model",
            )
        journal.model, room, engine.room = model, engine.room, Room()
        for row, write in unapplied:
            self._apply(row, write)
        engine.room = room
        for restored in list(self._revisions):
            try:
                engine.catch_up(restored)
            except SemwireError as error:
                log.warning("field stays on disk", extra={"field": restored.opening.field, "reason": error.message})

    def take(self, writes: Sequence[tuple[Write, bytes]]) -> list[Reply | None]:
        """Store and apply writes, given with their frames, in one commit. Returns the reply to each, if any."""
        next_seq: dict[str, int] = {}
        fresh, replies = [], dict[int, Reply]()
        for index, (write, _) in enumerate(writes):
            try:
                check_name("client", write.client)
            except SemwireError as error:
                replies[index] = refusal(error, write)
                continue
            # One that comes after a gap is ignored: the client will resend it with the one that was lost.
            if write.seq == next_seq.setdefault(write.client, self._last_seq(write.client) + 1):
                next_seq[write.client] += 1
                fresh.append(index)
        try:
            rows = self._commit([writes[index] for index in fresh]) if fresh else []
        except WorkerError as error:
            replies |= {index: refusal(error, writes[index][0]) for index in fresh}
        else:
            for row, index in zip(rows, fresh, strict=True):
                replies[index] = self._apply(row, writes[index][0])
        return [replies.get(index) or self._earlier_reply(write) for index, (write, _) in enumerate(writes)]

    def notice(self, revised: Iterable[Field | Strip]) -> None:
        for each in revised:
            run = self._engine.runs.get(each.opening.run)
            stale = each.revision > self._revisions.get(each, 0) or not each.live or bool(each.unsaved)
            if each.record.state == "deleted":
                self._revisions.pop(each, None)
            elif run and (stale or self._editions.get(run) != run.edition):
                self._changed_fields[each], self._must_save = None, True

    def save(self, *, everything: bool = False) -> None:
        """Commit, if peers are about to see something that a restart must not take back."""
        if self._must_save or (everything and (self._changed_writers or self._changed_fields)):
            try:
                self._commit([])
            except WorkerError:
                self._must_save = False  # it goes with the next commit that succeeds

    def _last_seq(self, client: str) -> int:
        return self._writers[client].seq if client in self._writers else 0

    def _earlier_reply(self, write: Write) -> Reply | None:
        if not 0 < write.seq <= self._last_seq(write.client):
            return None
        remark = self._writers[write.client].remarks.get(write.seq)
        return decode_reply(remark) if remark else Ack(write.seq)

    def _apply(self, row: int, write: Write) -> Reply:
        reply: Reply
        try:
            reply = Ack(write.seq, self._engine.apply(write))
        except Exception as error:
            reply = refusal(error, write)
        writer, accepted = self._writers[write.client], isinstance(reply, Ack)
        writer.seq = write.seq
        writer.remarks.pop(write.seq - WINDOW_MESSAGES, None)
        if reply != Ack(write.seq):
            writer.remarks[write.seq] = encode(reply)
        self._changed_writers.add(write.client)
        self._journal.mark_applied(row, write, accepted)
        if isinstance(reply, Refusal):
            log.info("write refused", extra={"code": reply.code, "reason": reply.message})
        elif isinstance(write, DeleteRun):
            self._journal.delete_run(write.run)
            self._must_save = True
        elif isinstance(write, FieldWrite):
            self._changed_fields[self._engine.member(write.run, write.field)] = None
        if accepted and (isinstance(write, OpenField | OpenStrip | CloseField) or not isinstance(write, FieldWrite)):
            log.info(
                type(write).__name__, extra={key: vars(write)[key] for key in ("run", "field") if key in vars(write)}
            )
        return reply

    def _commit(self, writes: Sequence[tuple[Write, bytes]]) -> list[int]:
        editions = {run: run.edition for run in self._engine.runs.values()}
        state = State(writers=[(client, pack(self._writers[client])) for client in self._changed_writers])
        state.runs = [(run.start.run, run.pack()) for run in editions if self._editions.get(run) != run.edition]
        kept = (each for each in self._changed_fields if each.record.state != "deleted")
        revisions = {each: each.revision + (_REVISIONS_AHEAD if each.live else 0) for each in kept}
        for each, revision in revisions.items():
            state.fields.append((each.opening.run, each.opening.field, each.pack(revision)))
            state.snapshots += [(each.opening.run, each.opening.field, *part) for part in each.unsaved.items()]
            if isinstance(each, Strip) and each.expired:
                kinds = zip((AddLines.__name__, AddProfiles.__name__), each.expired, strict=True)
                state.expired += [(each.opening.run, each.opening.field, *kind) for kind in kinds]
        was_full, self.disk_full = self.disk_full, True
        try:
            rows = self._journal.commit(state, writes)
        except WorkerError as error:
            if not was_full:
                log.error("journal cannot be written", extra={"reason": error.message})
            raise
        for each in revisions:
            each.unsaved = {}
        self._editions, self._changed_writers, self._changed_fields = editions, set(), {}
        self._revisions |= revisions
        self.disk_full = self._must_save = False
        return rows
