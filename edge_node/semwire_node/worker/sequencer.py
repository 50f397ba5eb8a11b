"""Writes on their way through the journal into the engine, and the engine's state on its way back.

Invariants:
- Each client's writes are applied in order and once, across restarts. A resent write gets the reply it got before.
- No Ack leaves before its write is on disk, and no reply at all while a refusal is not. So whatever a restart finds
  unapplied was accepted or never answered, and may be applied under any limits.
- No revision or phase id that a peer has seen is given out again.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

from semwire.errors import InputError, SemwireError, WorkerError
from semwire.wire.checks import check_name
from semwire.wire.messages import Ack, FieldWrite, Query, Refusal, Reply, StartRun, Write
from semwire_node.engine.engine import Engine
from semwire_node.routes import ROUTES, Retention
from semwire_node.worker.arrivals import Arrival, refusal
from semwire_node.worker.gaps import GapWatch
from semwire_node.worker.journal.journal import Journal
from semwire_node.worker.journal.log import LogEntry
from semwire_node.worker.writers import Writers

log = logging.getLogger(__name__)

# More revisions than a field can have published in the commits that a journal lost.
_SKIPPED_REVISIONS = 1 << 24
# How much input a restart may have to apply again. A row costs it as much as this many bytes, however small.
_MOST_UNSAVED_BYTES = 4 << 20
_ROW_BYTES = 8 << 10

_Batch = dict[int, LogEntry]
"""Writes by their places among the arrivals."""


class WriteSequencer:
    def __init__(self, engine: Engine, journal: Journal) -> None:
        """Brings the engine to where the journal left off."""
        self.writers = Writers(journal, engine.runs)
        self.failure: WorkerError | None = None
        """Why the last commit failed. What it held goes with the next."""
        self.writes_lost = 0
        self._engine = engine
        self._journal = journal
        self._gaps = GapWatch()
        self._must_save = False
        self._has_unsaved_refusal = False
        self._unsaved_bytes = 0
        self._recover()
        self.save(everything=True)

    def take(self, arrivals: Sequence[Arrival]) -> list[Reply | None]:
        """Store and apply writes in one commit. Returns the reply to each, if any."""
        writes = [arrival.request for arrival in arrivals if isinstance(arrival.request, Write)]
        replies: dict[int, Reply] = {}
        fresh = self._choose_fresh(arrivals, replies)
        if fresh and (failure := self._store_and_apply(fresh, replies)):
            replies |= {index: refusal(failure, entry.write) for index, entry in fresh.items()}
            if deletions := _leading_deletions(fresh):
                self._store_and_apply(deletions, replies)
        self.save()
        if self._has_unsaved_refusal and (failure := self._try_to_save()):
            return [refusal(failure, write) for write in writes]
        return [replies.get(index) or self._earlier_reply(write) for index, write in enumerate(writes)]

    def check_acknowledged(self, query: Query) -> Refusal | None:
        """A refusal, if the journal lacks writes that the one who asks has seen acknowledged."""
        if query.acknowledged is None:
            return None
        client, seq = query.acknowledged
        first = self.writers.last_seq(client) + 1
        if seq < first:
            return None
        return Refusal("writes_lost", _in_words((first, seq)), ref=query.ref, lost=(first, seq))

    def save(self, *, everything: bool = False) -> None:
        """Commit, if peers are about to see something that a restart must not take back."""
        unsaved = self._engine.unsaved
        if self._must_save or unsaved.are_urgent or (everything and (unsaved or self.writers.has_unsaved)):
            self._try_to_save()

    def _recover(self) -> None:
        journal = self._journal
        mark = journal.mark_beyond_end()
        self._engine.restore(journal.engine_state(), _SKIPPED_REVISIONS if mark else 0)
        unapplied = journal.log.unapplied()
        for start in (write for _, write in unapplied if isinstance(write, StartRun)):
            is_at_hand = (
                start.model in self._engine.model_names() if start.model else journal.model == journal.earlier_model
            )
            if not is_at_hand:
                raise InputError(
                    "model_mismatch",
                    f"{journal.path} was left while starting a run under model {start.model or journal.earlier_model}; "
                    "serve it once with that model",
                )
        for row, write in unapplied:
            self._apply(row, write, is_recovering=True)
        if mark:
            self.writes_lost = mark.row - journal.log.last_row
            missing = [
                {"client": client, "run": run, "first": self.writers.last_seq(client) + 1, "last": seq}
                for client, (seq, run) in mark.writers.items()
                if seq > self.writers.last_seq(client)
            ]
            log.error("the journal has gone back in time", extra={"writes_lost": self.writes_lost, "missing": missing})

    def _choose_fresh(self, arrivals: Sequence[Arrival], replies: dict[int, Reply]) -> _Batch:
        """Those that are to be judged. One that comes after a gap is ignored: the client will resend both."""
        fresh: _Batch = {}
        last_seqs: dict[str, int] = {}
        second_tries: set[tuple[str, int]] = set()
        for index, arrival in enumerate(arrivals):
            assert arrival.entry is not None
            write = arrival.entry.write
            try:
                check_name("client", write.client)
                stored_seq = self.writers.last_seq(write.client)
                last_seq = last_seqs.get(write.client, stored_seq)
                if write.seq > last_seq + 1:
                    is_fresh = self._gaps.shows_loss(arrival.peer, write)
                else:
                    self._gaps.note_in_order(write)
                    is_fresh = write.seq == last_seq + 1
                if 0 < write.seq <= stored_seq and (write.client, write.seq) not in second_tries:
                    second_tries.add((write.client, write.seq))
                    earlier = self.writers.earlier_reply(write)
                    is_fresh = earlier is None or (write.again and isinstance(earlier, Refusal))
            except SemwireError as error:
                replies[index] = refusal(error, write)
                continue
            if is_fresh:
                fresh[index] = arrival.entry
                last_seqs[write.client] = max(last_seq, write.seq)
        return fresh

    def _store_and_apply(self, batch: _Batch, replies: dict[int, Reply]) -> WorkerError | None:
        try:
            rows = self._commit(list(batch.values()))
        except WorkerError as error:
            return error
        self.failure = None
        for row, (index, entry) in zip(rows, batch.items(), strict=True):
            replies[index] = self._apply(row, entry.write)
        return None

    def _earlier_reply(self, write: Write) -> Reply | None:
        return self.writers.earlier_reply(write) if 0 < write.seq <= self.writers.last_seq(write.client) else None

    def _apply(self, row: int, write: Write, is_recovering: bool = False) -> Reply:
        reply = self._judge(write, is_recovering)
        first_lost = self.writers.last_seq(write.client) + 1
        if write.seq > first_lost:
            lost = first_lost, write.seq - 1
            log.error(
                "a client's writes are missing", extra={"client": write.client, "first": lost[0], "last": lost[1]}
            )
            if isinstance(reply, Ack):
                reply = replace(reply, notes=(_in_words(lost), *reply.notes))
            reply = replace(reply, lost=lost)
        self.writers.note(write, reply)
        self._journal.log.mark_applied(row, write, isinstance(reply, Ack))
        if isinstance(reply, Refusal):
            self._has_unsaved_refusal = True
            log.info("write refused", extra={"code": reply.code, "reason": reply.message})
        elif not ROUTES[type(write)].is_input:
            self._must_save = True
            field = {"field": write.field} if isinstance(write, FieldWrite) else {}
            log.info(type(write).__name__, extra={"run": write.run, **field})
        return reply

    def _judge(self, write: Write, is_recovering: bool) -> Ack | Refusal:
        try:
            if write.continues and (earlier := self.writers.refusal_before(write)):
                return Refusal(earlier.code, earlier.message, write.seq)
            return self._engine.recover(write) if is_recovering else self._engine.apply(write)
        except Exception as error:
            reply = refusal(error, write)
        # This refusal is final, and that code would have the client offer the write for ever.
        return replace(reply, code="internal") if reply.code == "journal_failed" else reply

    def _try_to_save(self) -> WorkerError | None:
        try:
            self._commit([])
        except WorkerError as error:
            self._must_save = False
            self._engine.unsaved.postpone()
            return error
        return None

    def _commit(self, writes: list[LogEntry]) -> list[int]:
        """Input alone needs no state with it, for a restart can count it again, as long as there is little."""
        self._unsaved_bytes += sum(_ROW_BYTES + len(entry.stored) for entry in writes)
        is_input = bool(writes) and all(ROUTES[type(entry.write)].is_input for entry in writes)
        state = None
        if not is_input or self.failure or self._unsaved_bytes > _MOST_UNSAVED_BYTES:
            state = self._engine.unsaved.collect(), self.writers.collect()
        try:
            rows = self._journal.commit(state, writes)
        except WorkerError as error:
            if not self.failure:
                log.error("journal cannot be written", extra={"reason": error.message})
            self.failure = error
            raise
        if state:
            self._engine.roster.saved()
            self.writers.saved()
            self._must_save = False
            self._has_unsaved_refusal = False
            self._unsaved_bytes = 0
        return rows


def _leading_deletions(batch: _Batch) -> _Batch:
    """The deletions that no other write of their client comes before. A full disk takes those."""
    deletions: _Batch = {}
    blocked_clients = set()
    for index, entry in batch.items():
        write = entry.write
        if write.client not in blocked_clients and ROUTES[type(write)].retention is Retention.ERASES:
            deletions[index] = entry
        else:
            blocked_clients.add(write.client)
    return deletions


def _in_words(lost: tuple[int, int]) -> str:
    return (
        f"the worker no longer has this client's writes {lost[0]} to {lost[1]}, for its journal has gone back in time; "
        "send that input again"
    )
