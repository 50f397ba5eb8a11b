"""The journal's table of writes. A row is visible once it is applied, and until it is refused or erased."""

import sqlite3
import zlib
from collections import deque
from collections.abc import Iterator
from typing import cast

from semwire.wire import limits
from semwire.wire.codec import Malformed, decode_request
from semwire.wire.messages import FieldWrite, Write
from semwire_node.engine.host import Address
from semwire_node.packing import compress
from semwire_node.routes import ROUTES, Retention
from semwire_node.worker.journal.database import read, unreadable
from semwire_node.worker.journal.erasure import Erasure

_RAW_TYPES = {kind.__name__ for kind, route in ROUTES.items() if route.retention is Retention.BY_POSITION}
_LARGE_FRAME_BYTES = 32 << 10
_RECENT_BYTES = 48 << 20
_PAGE_BYTES = 1 << 18


class LogEntry:
    """An entry is a write with the bytes that the log stores for it."""

    def __init__(self, write: Write, frame: bytes) -> None:
        """A large frame is compressed here, by the socket thread, while the engine thread computes.

        For a small one, that thread's wait for the GIL would take longer than the work.
        """
        self.write = write
        self._frame = frame
        self._stored: bytes | None = None
        if type(write).__name__ in _RAW_TYPES:
            self._stored = frame
        elif len(frame) >= _LARGE_FRAME_BYTES:
            self._stored = compress(frame)

    @property
    def stored(self) -> bytes:
        self._stored = self._stored or compress(self._frame)
        return self._stored


class WriteLog:
    def __init__(self, db: sqlite3.Connection, applied: int) -> None:
        self.applied = applied
        self.erasures: dict[tuple[str, str | None], Erasure] = {}
        """Those that the next commit carries out."""
        self._db = db
        self._dropped: set[int] = set()
        self._dropped_spans: list[tuple[str, str, str, int, int]] = []
        self._recent: dict[int, Write] = {}
        self._recent_sizes: deque[tuple[int, int]] = deque()
        self._recent_bytes = 0

    @property
    def last_row(self) -> int:
        found = self._db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'log'").fetchone()
        return found[0] if found else 0

    def mark_applied(self, row: int, write: Write, accepted: bool) -> None:
        route = ROUTES[type(write)]
        self.applied = row
        if not (accepted and route.is_input):
            self._dropped.add(row)
            self._recent.pop(row, None)
            if route.covers and isinstance(write, FieldWrite):
                self._dropped_spans.append(
                    (write.run, write.field, type(write).__name__, route.covers(write).stop, row)
                )
        if accepted and route.retention is Retention.ERASES:
            field = write.field if isinstance(write, FieldWrite) else None
            self.erasures[write.run, field] = Erasure(write.run, field, row)

    def erased_until(self, address: Address) -> int:
        """Rows up to this one were those of an earlier holder of the name; 0 if none is left."""
        erasures = (self.erasures.get(key) for key in ((address.run, None), address))
        return max((erasure.row for erasure in erasures if erasure), default=0)

    def delete_spent(self, expired: list[tuple[str, str, str, int]]) -> None:
        """Within a transaction."""
        self._db.executemany("DELETE FROM log WHERE id = ?", [(row,) for row in self._dropped])
        self._db.executemany(
            "DELETE FROM spans WHERE run = ? AND field = ? AND type = ? AND stop = ? AND id = ?", self._dropped_spans
        )
        chosen = "FROM spans WHERE run = ? AND field = ? AND type = ? AND stop <= ?"
        self._db.executemany(f"DELETE FROM log WHERE id IN (SELECT id {chosen})", expired)
        self._db.executemany(f"DELETE {chosen}", expired)

    def append(self, entry: LogEntry) -> int:
        """Within a transaction. Returns the row."""
        write = entry.write
        route = ROUTES[type(write)]
        kind = type(write).__name__
        address = (write.run, write.field) if route.is_input and isinstance(write, FieldWrite) else (None, None)
        row = self._db.execute("INSERT INTO log VALUES (NULL, ?, ?, ?, ?)", (*address, kind, entry.stored)).lastrowid
        assert row is not None
        if route.covers:
            span = route.covers(write)
            self._db.execute(
                "INSERT INTO spans VALUES (?, ?, ?, ?, ?, ?)", (*address, kind, span.stop, row, span.start)
            )
        return row

    def forget_spent(self) -> None:
        """The transaction that deleted them is committed."""
        self._dropped = set()
        self._dropped_spans = []
        self.erasures = {}

    def keep_at_hand(self, rows: list[int], entries: list[LogEntry]) -> None:
        """A strip that keeps up reads its lines back at once."""
        for row, entry in zip(rows, entries, strict=True):
            if ROUTES[type(entry.write)].covers:
                self._recent[row] = entry.write
                self._recent_sizes.append((row, len(entry.stored)))
                self._recent_bytes += len(entry.stored)
        while self._recent_bytes > _RECENT_BYTES:
            oldest, size = self._recent_sizes.popleft()
            self._recent.pop(oldest, None)
            self._recent_bytes -= size

    def unapplied(self) -> list[tuple[int, Write]]:
        rows = read(self._db, "SELECT id, type, frame FROM log WHERE id > ? ORDER BY id", self.applied)
        return [(row, _decode(frame, kind)) for row, kind, frame in rows]

    def frames(self, address: Address, after: int, most_bytes: int, only: str | None) -> list[tuple[int, bytes]]:
        return [(row, frame) for row, _, frame in self._page(address, after, self.applied, most_bytes, only)]

    def inputs(self, address: Address, only: str | None) -> Iterator[FieldWrite]:
        def pages(after: int, until: int) -> Iterator[FieldWrite]:
            while page := self._page(address, after, until, _PAGE_BYTES, only):
                yield from (cast(FieldWrite, _decode(frame, kind)) for _, kind, frame in page)
                after = page[-1][0]

        return pages(0, self.applied)

    def spanning[W: FieldWrite](self, address: Address, kind: type[W], positions: range) -> list[W]:
        # No write spans more than WRITE_LINES, which lets the index bound the search at both ends.
        query = (
            "SELECT id FROM spans WHERE run = ? AND field = ? AND type = ? AND stop > ? AND stop < ? AND start < ? "
            "AND id > ? AND id <= ? ORDER BY id"
        )
        bounds = positions.start, positions.stop + limits.WRITE_LINES, positions.stop
        writes = []
        for (row,) in list(
            read(self._db, query, *address, kind.__name__, *bounds, self.erased_until(address), self.applied)
        ):
            if row in self._recent:
                writes.append(self._recent[row])
            elif row not in self._dropped:
                stored = read(self._db, "SELECT frame FROM log WHERE id = ?", row)
                writes += [_decode(frame, kind.__name__) for (frame,) in stored]
        return cast(list[W], writes)

    def _page(
        self, address: Address, after: int, until: int, most_bytes: int, only: str | None
    ) -> list[tuple[int, str, bytes]]:
        query = (
            "SELECT id, type, frame FROM log WHERE run = ? AND field = ? AND id > ? AND id <= ? "
            "AND type = coalesce(?, type) ORDER BY id"
        )
        page = []
        for row, kind, frame in read(self._db, query, *address, max(after, self.erased_until(address)), until, only):
            if row not in self._dropped:
                page.append((row, kind, frame))
                most_bytes -= len(frame)
                if most_bytes <= 0:
                    break
        return page


def _decode(stored: bytes, kind: str) -> Write:
    try:
        return cast(Write, decode_request(stored if kind in _RAW_TYPES else zlib.decompress(stored)))
    except (zlib.error, Malformed) as error:
        raise unreadable(error) from None
