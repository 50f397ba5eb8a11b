"""The worker's data folder: one SQLite file that holds all input, and what is known of each run and field.

Invariants:
- A write is in `log`, on disk, before the engine sees it, and so before it is acknowledged.
- `runs`, `fields` and `writers` show the state after log row `applied`. They change in one transaction
  with it, which also deletes the rows that were refused. A restart applies the later rows again.
- The rows of a field's tiles, points and masks are kept until its run is deleted. A strip's lines and
  profiles go sooner, but only in a transaction that stores the rows made from them, or a later one.
"""

import sqlite3
import uuid
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from semwire import limits
from semwire.codec import decode_request
from semwire.errors import InputError, WorkerError
from semwire.messages import AddLines, AddPoints, AddProfiles, AddTile, FieldWrite, OpenField, SetMask, Write
from semwire_node.engine.context import StripWrite
from semwire_node.packing import compress

FORMAT_VERSION = 1
FILE = "journal.sqlite"
_INPUTS = (AddTile, AddPoints, SetMask, AddLines, AddProfiles)
# A camera's noise does not compress, and trying would cost more than segmenting it.
_RAW = ("AddLines", "AddProfiles")
_RECENT_BYTES = 48 << 20
_SCHEMA = """
    CREATE TABLE meta (identity TEXT NOT NULL, applied INTEGER NOT NULL, model TEXT NOT NULL);
    CREATE TABLE log (
        id INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT, field TEXT, type TEXT NOT NULL, frame BLOB NOT NULL
    );
    CREATE INDEX log_by_field ON log (run, field);
    CREATE TABLE runs (run TEXT PRIMARY KEY, state BLOB NOT NULL);
    CREATE TABLE fields (run TEXT, field TEXT, record BLOB NOT NULL, PRIMARY KEY (run, field));
    CREATE TABLE snapshots (run TEXT, field TEXT, part TEXT, data BLOB NOT NULL, PRIMARY KEY (run, field, part));
    CREATE TABLE writers (client TEXT PRIMARY KEY, state BLOB NOT NULL);
"""
_SPANS = """
    CREATE TABLE IF NOT EXISTS spans (
        run TEXT, field TEXT, type TEXT, stop INTEGER, id INTEGER, start INTEGER NOT NULL,
        PRIMARY KEY (run, field, type, stop, id)
    ) WITHOUT ROWID
"""


@dataclass
class State:
    """What has changed since the last commit."""

    runs: list[tuple[str, bytes]] = field(default_factory=list)
    fields: list[tuple[str, str, bytes]] = field(default_factory=list)
    snapshots: list[tuple[str, str, str, bytes]] = field(default_factory=list)
    writers: list[tuple[str, bytes]] = field(default_factory=list)
    expired: list[tuple[str, str, str, int]] = field(default_factory=list)
    """Of a strip and a type of write: those that end at or before this line are deleted."""


class Journal:
    def __init__(self, folder: Path, for_cameras: bool = False) -> None:
        """A new journal `for_cameras` gets large pages: they store lines faster, and single points more slowly."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path = folder / FILE
        self._dropped: set[int] = set()
        self._deleted: dict[str, int] = {}
        self._recent: dict[int, Write] = {}
        self._recent_sizes, self._recent_bytes = deque[tuple[int, int]](), 0
        try:
            self._db = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
        except sqlite3.Error as error:
            raise InputError("bad_file", f"cannot open {self.path}: {error}") from None
        try:
            self._open(16384 if for_cameras else 4096)
            self.identity, self.applied, self.model = self._db.execute(
                "SELECT identity, applied, model FROM meta"
            ).fetchone()
        except BaseException as error:
            self._db.close()
            if not isinstance(error, sqlite3.Error):
                raise
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise InputError(
                    "in_use", f"another worker is using {folder}; stop it, or give another --data-dir"
                ) from None
            raise InputError("bad_file", f"cannot use {self.path} as a journal: {error}") from None

    def _open(self, page_bytes: int) -> None:
        # The lock is held until the process ends, however it ends, so no two workers share a folder.
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version not in (0, FORMAT_VERSION):
            raise InputError(
                "bad_file", f"{self.path} has format version {version} but this semwire reads {FORMAT_VERSION}"
            )
        self._db.executescript(
            f"PRAGMA page_size = {page_bytes}; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;"
            "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864; PRAGMA secure_delete = OFF;"
            "BEGIN EXCLUSIVE; COMMIT;"
        )
        if not version:
            first_row = f"INSERT INTO meta VALUES ('{uuid.uuid4().hex}', 0, '');"
            self._db.executescript(f"BEGIN; {_SCHEMA} {first_row} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
        self._db.execute(_SPANS)

    def close(self) -> None:
        self._db.close()

    @property
    def size_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.path.parent.glob(f"{FILE}*"))

    def commit(self, state: State, writes: Sequence[tuple[Write, bytes]]) -> list[int]:
        """Store the state so far, then new writes with their frames; returns their rows. All or nothing."""
        with self._transaction() as db:
            for run, row in self._deleted.items():
                db.execute("DELETE FROM log WHERE run = ? AND id <= ?", (run, row))
                for table in ("runs", "fields", "snapshots", "spans"):
                    db.execute(f"DELETE FROM {table} WHERE run = ?", (run,))
            db.executemany("DELETE FROM log WHERE id = ?", [(row,) for row in self._dropped])
            # Updating in place keeps the order in which runs and fields were made.
            db.executemany("INSERT INTO runs VALUES (?1, ?2) ON CONFLICT DO UPDATE SET state = ?2", state.runs)
            db.executemany("INSERT INTO fields VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET record = ?3", state.fields)
            db.executemany("REPLACE INTO snapshots VALUES (?, ?, ?, ?)", state.snapshots)
            expired = "FROM spans WHERE run = ? AND field = ? AND type = ? AND stop <= ?"
            db.executemany(f"DELETE FROM log WHERE id IN (SELECT id {expired})", state.expired)
            db.executemany(f"DELETE {expired}", state.expired)
            db.executemany("REPLACE INTO writers VALUES (?, ?)", state.writers)
            db.execute("UPDATE meta SET applied = ?, model = ?", (self.applied, self.model))
            rows = [self._log(write, frame) for write, frame in writes]
        if self._deleted:
            self._reclaim()
        self._dropped, self._deleted = set(), {}
        for row, (write, frame) in zip(rows, writes, strict=True):
            if isinstance(write, AddLines | AddProfiles):
                self._remember(row, write, len(frame))
        return rows

    def mark_applied(self, row: int, write: Write, accepted: bool) -> None:
        self.applied = row
        if not (accepted and isinstance(write, _INPUTS)):
            self._dropped.add(row)
            self._recent.pop(row, None)

    def delete_run(self, run: str) -> None:
        self._deleted[run] = self.applied

    def unapplied(self) -> list[tuple[int, Write]]:
        rows = self._db.execute("SELECT id, type, frame FROM log WHERE id > ? ORDER BY id", (self.applied,))
        return [(row, _write(frame, kind not in _RAW)) for row, kind, frame in rows]

    def state(self) -> State:
        """All but the snapshots."""
        runs, fields, writers = (
            self._db.execute(f"SELECT * FROM {table} ORDER BY rowid").fetchall()
            for table in ("runs", "fields", "writers")
        )
        return State(runs, fields, [], writers)

    def snapshot(self, opening: FieldWrite, part: str) -> bytes | None:
        query = "SELECT data FROM snapshots WHERE run = ? AND field = ? AND part = ?"
        found = self._db.execute(query, (opening.run, opening.field, part)).fetchone()
        return found[0] if found and opening.run not in self._deleted else None

    def snapshots(self, opening: FieldWrite, after: str, before: str) -> Iterator[tuple[str, bytes]]:
        query = (
            "SELECT part, data FROM snapshots WHERE run = ? AND field = ? AND part > ? AND part < ? "
            "ORDER BY part LIMIT 16"
        )
        while opening.run not in self._deleted and (
            page := self._db.execute(query, (opening.run, opening.field, after, before)).fetchall()
        ):
            yield from page
            after = page[-1][0]

    def lines(self, opening: FieldWrite, kind: type[StripWrite], lines: range) -> list[StripWrite]:
        query = (
            "SELECT id FROM spans WHERE run = ? AND field = ? AND type = ? AND stop > ? AND stop < ? AND start < ? "
            "ORDER BY id"
        )
        rows = self._db.execute(
            query, (opening.run, opening.field, kind.__name__, lines.start, lines.stop + limits.WRITE_LINES, lines.stop)
        ).fetchall()
        live = (
            row
            for (row,) in rows
            if self._deleted.get(opening.run, 0) < row <= self.applied and row not in self._dropped
        )
        return [cast(StripWrite, write) for row in live if (write := self._recent.get(row) or self._read_raw(row))]

    def frames(
        self, opening: OpenField, after: int, most_bytes: int, kind: str | None = None, until: int | None = None
    ) -> list[tuple[int, bytes]]:
        """The next of a field's accepted inputs, compressed, with their rows; of one message type if given."""
        query = (
            "SELECT id, frame FROM log WHERE run = ? AND field = ? AND id > ? AND id <= ? "
            "AND type = coalesce(?, type) ORDER BY id"
        )
        after, until = max(after, self._deleted.get(opening.run, 0)), self.applied if until is None else until
        frames, cursor = [], self._db.execute(query, (opening.run, opening.field, after, until, kind))
        for row, frame in cursor:
            if row not in self._dropped:
                frames.append((row, frame))
                most_bytes -= len(frame)
                if most_bytes <= 0:
                    break
        cursor.close()
        return frames

    def inputs(self, opening: OpenField, kind: str | None = None) -> Iterator[FieldWrite]:
        def pages(after: int, until: int) -> Iterator[FieldWrite]:
            while frames := self.frames(opening, after, 1 << 18, kind, until):
                for after, frame in frames:  # noqa: B007
                    write = _write(frame)
                    assert isinstance(write, FieldWrite)
                    yield write

        return pages(0, self.applied)

    def _log(self, write: Write, frame: bytes) -> int:
        address = (write.run, write.field) if isinstance(write, _INPUTS) else (None, None)
        kind = type(write).__name__
        stored = frame if kind in _RAW else compress(frame)
        row = self._db.execute("INSERT INTO log VALUES (NULL, ?, ?, ?, ?)", (*address, kind, stored)).lastrowid
        assert row is not None
        if isinstance(write, AddLines | AddProfiles):
            start, stop = _span(write)
            self._db.execute("INSERT INTO spans VALUES (?, ?, ?, ?, ?, ?)", (*address, kind, stop, row, start))
        return row

    def _remember(self, row: int, write: Write, size: int) -> None:
        """A strip that keeps up reads its lines back at once."""
        self._recent[row] = write
        self._recent_sizes.append((row, size))
        self._recent_bytes += size
        while self._recent_bytes > _RECENT_BYTES:
            oldest, size = self._recent_sizes.popleft()
            self._recent.pop(oldest, None)
            self._recent_bytes -= size

    def _read_raw(self, row: int) -> Write | None:
        found = self._db.execute("SELECT frame FROM log WHERE id = ?", (row,)).fetchone()
        return found and _write(found[0], compressed=False)

    def _reclaim(self) -> None:
        with suppress(sqlite3.Error):  # the pages are free for new data in any case
            self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._db:
                self._db.execute("BEGIN")
                yield self._db
        except sqlite3.OperationalError as error:
            raise WorkerError(
                "disk_full",
                f"the worker cannot write its journal ({error}); free space on its disk. "
                "This input was not taken, and will be if it is sent again",
            ) from None


def _span(write: AddLines | AddProfiles) -> tuple[int, int]:
    """The write is not checked yet."""
    if isinstance(write, AddLines):
        return write.line, write.line + min(len(write.image), limits.LINE)
    if write.lines.dtype.kind == "f" or not write.lines.size:
        return 0, 0
    return int(write.lines.min()), min(int(write.lines.max()), limits.LINE) + 1


def _write(frame: bytes, compressed: bool = True) -> Write:
    write = decode_request(zlib.decompress(frame) if compressed else frame)
    assert isinstance(write, Write)
    return write
