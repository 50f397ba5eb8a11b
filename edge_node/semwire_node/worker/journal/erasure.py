"""Deleting what is stored of a run or a field, in steps that each fit the room on the disk."""

import sqlite3
from contextlib import suppress
from typing import NamedTuple

from semwire_node.worker.journal.reserve import DiskReserve

# A row that is deleted, or a page that is moved, puts about this many pages into the WAL at worst.
_PAGES_A_STEP = 4
_FEWEST_STEPS = 16
_MOST_STEPS = 200_000
# Each large table with its key. The next holder of the name may have input stored already, but no results.
_BULK = (
    ("log", "id", " AND id <= :row"),
    ("spans", "run, field, type, stop, id", " AND id <= :row"),
    ("snapshots", "rowid", ""),
)


class Erasure(NamedTuple):
    run: str
    field: str | None
    row: int
    """Of the write that asked for it. Later rows belong to whatever has the name next."""

    @property
    def where(self) -> str:
        return "run = :run" if self.field is None else "run = :run AND field = :field"


class Eraser:
    """Until the commit that follows, the write that asked for an erasure is unapplied, so a restart goes on with it."""

    def __init__(self, db: sqlite3.Connection, reserve: DiskReserve, page_bytes: int) -> None:
        self._db = db
        self._reserve = reserve
        self._page_bytes = page_bytes

    def erase_bulk(self, erasure: Erasure) -> None:
        """Before the commit. It spares the rows that a restart would apply again."""
        (pages,) = self._db.execute("PRAGMA page_count").fetchone()
        if self._steps_that_fit() >= max(pages, _MOST_STEPS):
            return  # the commit has room for all of it, and each step would cost a sync
        (applied,) = self._db.execute("SELECT applied FROM meta").fetchone()
        values = erasure._asdict() | {"row": min(erasure.row, applied)}
        for table, key, guard in _BULK:
            chosen = f"SELECT {key} FROM {table} WHERE {erasure.where}{guard} LIMIT :count"
            while True:
                count = self._step_size()
                deletion = self._db.execute(
                    f"DELETE FROM {table} WHERE ({key}) IN ({chosen})", values | {"count": count}
                )
                if deletion.rowcount < count:
                    break
        if self._steps_that_fit() < _MOST_STEPS:  # the commit may need the room
            self.give_back_space()

    def erase_rest(self, erasure: Erasure) -> None:
        """Within the commit."""
        for table, _, guard in _BULK:
            self._db.execute(f"DELETE FROM {table} WHERE {erasure.where}{guard}", erasure._asdict())
        for table in ("fields", "runs") if erasure.field is None else ("fields",):
            self._db.execute(f"DELETE FROM {table} WHERE {erasure.where}", erasure._asdict())

    def give_back_space(self) -> None:
        with suppress(sqlite3.Error):  # the pages are free for new data in any case
            free_pages = self._db.execute("PRAGMA freelist_count").fetchone()[0]
            while free_pages > 0:
                count = self._step_size()
                self._db.executescript(f"PRAGMA incremental_vacuum({count});")
                free_pages -= count
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _step_size(self) -> int:
        """On a tight disk, this first takes back the room of the step before."""
        if self._steps_that_fit() < _MOST_STEPS:
            with suppress(sqlite3.Error):
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return min(max(self._steps_that_fit(), _FEWEST_STEPS), _MOST_STEPS)

    def _steps_that_fit(self) -> int:
        return self._reserve.free_bytes // (_PAGES_A_STEP * self._page_bytes)
