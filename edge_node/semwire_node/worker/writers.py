"""What became of each client's writes, so that one that comes again is answered truly.

A write up to a client's `seq` was accepted, unless a refusal is stored for it or it lies in a gap. A record lasts until
its client says goodbye; or until it is old, and every run that it wrote to is deleted, so that nothing can be doubled.
"""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

from semwire.wire.codec import decode_reply, encode
from semwire.wire.messages import Ack, FieldWrite, Refusal, Write
from semwire_node.engine.host import Address
from semwire_node.packing import pack, unpack
from semwire_node.routes import ROUTES
from semwire_node.worker.journal.journal import Journal, WriterState

WINDOW_MESSAGES = 256
WINDOW_BYTES = 32 << 20
EXPIRY_S = 30 * 24 * 3600
_CACHED_RECORDS = 256


@dataclass
class _Record:
    seq: int = 0
    gaps: tuple[tuple[int, int], ...] = ()
    """The first and last of writes that the client saw acknowledged, but that the journal has lost."""
    unknown_until: int = 0
    """A format 1 journal forgot which of the writes up to this one it had refused."""
    runs: tuple[str, ...] | None = ()
    """Those that it has written to. A format 1 journal did not say."""
    written_at_s: float = 0.0


class Writers:
    def __init__(self, journal: Journal, runs: Collection[str], wall_clock: Callable[[], float] = time.time) -> None:
        """`runs` always holds the names of the runs that there are."""
        self._journal = journal
        self._runs = runs
        self._wall_clock = wall_clock
        self._records: dict[str, _Record] = {}
        self._changed: set[str] = set()
        self._forgotten: set[str] = set()
        self._replies: dict[tuple[str, int], tuple[bool, bytes]] = {}
        self._searched: tuple[Address, set[tuple[str, int]]] | None = None

    @property
    def has_unsaved(self) -> bool:
        return bool(self._changed or self._forgotten)

    def last_seq(self, client: str) -> int:
        return self._record(client).seq

    def earlier_reply(self, write: Write) -> Ack | Refusal | None:
        """For a write up to the client's last. None if the worker has never judged it, or has lost it."""
        if reply := self._stored_reply(write.client, write.seq):
            return reply
        record = self._record(write.client)
        if any(first <= write.seq <= last for first, last in record.gaps):
            return None
        if write.seq <= record.unknown_until and ROUTES[type(write)].is_input and not self._is_in_log(write):
            return None
        return Ack(write.seq)

    def refusal_before(self, write: Write) -> Refusal | None:
        reply = self._stored_reply(write.client, write.seq - 1)
        return reply if isinstance(reply, Refusal) else None

    def note(self, write: Write, reply: Ack | Refusal) -> None:
        record = self._record(write.client)
        is_second_try = write.seq <= record.seq
        if reply.lost:
            record.gaps = (*record.gaps, reply.lost)
        record.seq = max(record.seq, write.seq)
        record.written_at_s = self._wall_clock()
        if record.runs is not None and write.run not in record.runs and write.run in self._runs:
            record.runs = (*(name for name in record.runs if name in self._runs), write.run)
        lasts = is_second_try or isinstance(reply, Refusal)
        if lasts or reply.lost or (isinstance(reply, Ack) and (reply.notes or reply.identity)):
            self._replies[write.client, write.seq] = lasts, encode(reply)
        self._changed.add(write.client)

    def forget(self, client: str) -> None:
        self._records.pop(client, None)
        self._changed.discard(client)
        self._forgotten.add(client)
        self._replies = {key: reply for key, reply in self._replies.items() if key[0] != client}

    def expire(self) -> None:
        oldest_s = self._wall_clock() - EXPIRY_S
        for client, packed in self._journal.writers():
            record = self._records.get(client) or _Record(**unpack(packed))
            runs = self._runs if record.runs is None else record.runs
            if record.written_at_s < oldest_s and not any(name in self._runs for name in runs):
                self.forget(client)

    def collect(self) -> WriterState:
        with_replies = {client for client, _ in self._replies}
        return WriterState(
            [(client, pack(self._records[client])) for client in self._changed],
            [(*key, *reply) for key, reply in self._replies.items()],
            [(client, self._records[client].seq - WINDOW_MESSAGES) for client in with_replies],
            [(client,) for client in self._forgotten],
        )

    def saved(self) -> None:
        """What `collect` gave is stored."""
        self._changed = set()
        self._forgotten = set()
        self._replies = {}
        if len(self._records) > _CACHED_RECORDS:
            self._records = {}

    def _record(self, client: str) -> _Record:
        if client not in self._records:
            packed = None if client in self._forgotten else self._journal.writer(client)
            self._records[client] = _Record(**unpack(packed)) if packed else _Record()
        return self._records[client]

    def _stored_reply(self, client: str, seq: int) -> Ack | Refusal | None:
        frame: bytes | None = None
        if (client, seq) in self._replies:
            frame = self._replies[client, seq][1]
        elif client not in self._forgotten:
            frame = self._journal.reply(client, seq)
        reply = decode_reply(frame) if frame else None
        return reply if isinstance(reply, Ack | Refusal) else None

    def _is_in_log(self, write: Write) -> bool:
        assert isinstance(write, FieldWrite)
        address = Address(write.run, write.field)
        if self._searched is None or self._searched[0] != address:
            self._searched = address, {(each.client, each.seq) for each in self._journal.inputs(address)}
        return (write.client, write.seq) in self._searched[1]
