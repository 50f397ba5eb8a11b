"""One SQLite file that holds all input, and what is known of each run, target and writer.

Invariants:
- A write is in `log`, on disk, before the engine sees it, and so before it is acknowledged.
- All other tables show the state after log row `applied`. They change in one transaction with it, which also deletes
  the rows that were refused. A restart applies the later rows again.
- Input is kept as its route says. What expires goes only in a transaction that stores the rows made from it, or later.
"""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from semwire.wire.messages import FieldWrite
from semwire_node.engine.host import Address
from semwire_node.engine.unsaved import EngineState
from semwire_node.routes import ROUTES, Retention
from semwire_node.worker.journal.database import connect, is_damage, read, transaction, unreadable, write_failure
from semwire_node.worker.journal.erasure import Eraser
from semwire_node.worker.journal.high_water import HighWaterMark, Mark
from semwire_node.worker.journal.log import LogEntry, WriteLog
from semwire_node.worker.journal.reserve import DiskReserve
from semwire_node.worker.journal.salvage import salvage_snapshots

FILE = "journal.sqlite"
_PAGE_BYTES = 4096
_CAMERA_PAGE_BYTES = 16384


@dataclass
class WriterState:
    """These rows go to the journal with the engine's."""

    records: list[tuple[str, bytes]] = field(default_factory=list)
    replies: list[tuple[str, int, bool, bytes]] = field(default_factory=list)
    passed: list[tuple[str, int]] = field(default_factory=list)
    """A client's replies up to this write are deleted, unless they last."""
    forgotten: list[tuple[str]] = field(default_factory=list)


State = tuple[EngineState, WriterState]


class Journal:
    def __init__(self, folder: Path, model: str, for_cameras: bool = False) -> None:
        """A new journal `for_cameras` gets large pages: they store lines faster, and single points more slowly."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path = folder / FILE
        self.model = model
        self._db = connect(self.path, _CAMERA_PAGE_BYTES if for_cameras else _PAGE_BYTES)
        self.identity, applied, self.earlier_model = self._db.execute("SELECT * FROM meta").fetchone()
        (page_bytes,) = self._db.execute("PRAGMA page_size").fetchone()
        self.log = WriteLog(self._db, applied)
        self.reserve = DiskReserve(folder, page_bytes)
        self._db.execute(f"PRAGMA wal_autocheckpoint = {max(1, self.reserve.size_bytes // 2 // page_bytes)}")
        self._eraser = Eraser(self._db, self.reserve, page_bytes)
        self._high_water = HighWaterMark(folder, self.identity)
        self._has_salvaged = False

    def close(self) -> None:
        self._db.close()
        self._high_water.close()

    @property
    def size_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.path.parent.glob(f"{FILE}*"))

    def mark_beyond_end(self) -> Mark | None:
        """How far this journal had come before, if it has gone back in time since."""
        mark = self._high_water.at_start
        return mark if mark and mark.journal == self.identity and mark.row > self.log.last_row else None

    def commit(self, state: State | None, entries: list[LogEntry]) -> list[int]:
        """Store the state so far, if given, then new writes. Returns their rows. All or nothing."""
        only_erases = all(ROUTES[type(entry.write)].retention is Retention.ERASES for entry in entries)
        if not only_erases:
            self.reserve.check_room(sum(len(entry.stored) for entry in entries))
        elif entries or self.log.erasures:
            self.reserve.release_if_tight()
        try:
            rows = self._store(state, entries)
        except sqlite3.Error as error:
            if is_damage(error) and not self._has_salvaged and self._salvage():
                return self.commit(state, entries)
            raise write_failure(error) from None
        if state:
            if self.log.erasures:
                self._eraser.give_back_space()
            self.log.forget_spent()
        self.log.keep_at_hand(rows, entries)
        if rows:
            self._high_water.raise_to(rows[-1], (entry.write for entry in entries))
        return rows

    def engine_state(self) -> EngineState:
        """The runs and targets, in the order in which they were made."""
        runs, targets = (list(read(self._db, f"SELECT * FROM {table} ORDER BY rowid")) for table in ("runs", "fields"))
        return EngineState(runs, targets)

    def writers(self) -> list[tuple[str, bytes]]:
        return list(read(self._db, "SELECT * FROM writers"))

    def writer(self, client: str) -> bytes | None:
        return self._blob("SELECT state FROM writers WHERE client = ?", client)

    def reply(self, client: str, seq: int) -> bytes | None:
        return self._blob("SELECT reply FROM replies WHERE client = ? AND seq = ?", client, seq)

    # What the engine asks of a store.

    def inputs(self, address: Address, only: str | None = None) -> Iterator[FieldWrite]:
        return self.log.inputs(address, only)

    def frames(self, address: Address, after: int, most_bytes: int, only: str | None = None) -> list[tuple[int, bytes]]:
        return self.log.frames(address, after, most_bytes, only)

    def spanning[W: FieldWrite](self, address: Address, kind: type[W], positions: range) -> list[W]:
        return self.log.spanning(address, kind, positions)

    def part(self, address: Address, name: str) -> bytes | None:
        found = self._snapshots(address, "part = ?", name)
        return found[0][1] if found else None

    def parts(self, address: Address, after: str, before: str) -> Iterator[tuple[str, bytes]]:
        while page := self._snapshots(address, "part > ? AND part < ? ORDER BY part LIMIT 16", after, before):
            yield from page
            after = page[-1][0]

    def _blob(self, query: str, *values: object) -> bytes | None:
        found = list(read(self._db, query, *values))
        return found[0][0] if found else None

    def _snapshots(self, address: Address, condition: str, *values: str) -> list[tuple[str, bytes]]:
        if self.log.erased_until(address):
            return []
        query = f"SELECT part, data FROM snapshots WHERE run = ? AND field = ? AND {condition}"
        try:
            return self._db.execute(query, (*address, *values)).fetchall()
        except sqlite3.Error as error:
            if not is_damage(error):
                raise unreadable(error) from None
        return list(read(self._db, query, *address, *values)) if self._salvage() else []

    def _salvage(self) -> bool:
        self._has_salvaged = True
        try:
            salvage_snapshots(self._db)
        except sqlite3.Error:
            return False
        return True

    def _store(self, state: State | None, entries: list[LogEntry]) -> list[int]:
        if state:
            for erasure in self.log.erasures.values():
                self._eraser.erase_bulk(erasure)
        with transaction(self._db):
            if state:
                self._store_state(*state)
            return [self.log.append(entry) for entry in entries]

    def _store_state(self, engine: EngineState, writers: WriterState) -> None:
        db = self._db
        for erasure in self.log.erasures.values():
            self._eraser.erase_rest(erasure)
        self.log.delete_spent(engine.expired)
        # Updating in place keeps the order in which runs and targets were made.
        db.executemany(
            "INSERT INTO runs VALUES (?, ?) ON CONFLICT (run) DO UPDATE SET state = excluded.state", engine.runs
        )
        db.executemany(
            "INSERT INTO fields VALUES (?, ?, ?) ON CONFLICT (run, field) DO UPDATE SET record = excluded.record",
            engine.targets,
        )
        db.executemany("REPLACE INTO snapshots VALUES (?, ?, ?, ?)", engine.parts)
        if writers.forgotten:
            db.executemany("DELETE FROM writers WHERE client = ?", writers.forgotten)
            db.executemany("DELETE FROM replies WHERE client = ?", writers.forgotten)
        db.executemany(
            "INSERT INTO writers VALUES (?, ?) ON CONFLICT (client) DO UPDATE SET state = excluded.state",
            writers.records,
        )
        if writers.replies:
            db.executemany("REPLACE INTO replies VALUES (?, ?, ?, ?)", writers.replies)
            db.executemany(
                "DELETE FROM replies INDEXED BY passing_replies WHERE client = ? AND seq <= ? AND NOT lasts",
                writers.passed,
            )
        db.execute("UPDATE meta SET applied = ?, model = ?", (self.log.applied, self.model))
