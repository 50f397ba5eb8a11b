"""Saving what can be saved of a table of snapshots that has a damaged page.

SQLite can neither replace nor delete a row on such a page, so the readable rows move to a new table.
"""

import logging
import sqlite3
import uuid
from contextlib import suppress

from semwire_node.worker.journal.database import transaction
from semwire_node.worker.journal.schema import SNAPSHOT_COLUMNS

log = logging.getLogger(__name__)

_BATCH_ROWS = 64


def salvage_snapshots(db: sqlite3.Connection) -> None:
    db.execute("DROP TABLE IF EXISTS salvaged")
    db.execute(f"CREATE TABLE salvaged {SNAPSHOT_COLUMNS}")
    rows = sorted(_row_ids(db))
    saved = 0
    for start in range(0, len(rows), _BATCH_ROWS):
        # Reading comes first, for a transaction that has met damage can write no more.
        readable = []
        for row in rows[start : start + _BATCH_ROWS]:
            with suppress(sqlite3.DatabaseError):
                readable += db.execute("SELECT * FROM snapshots WHERE rowid = ?", (row,)).fetchall()
        with transaction(db):
            saved += db.executemany("INSERT OR IGNORE INTO salvaged VALUES (?, ?, ?, ?)", readable).rowcount
    damaged = f"damaged_{uuid.uuid4().hex}"
    with transaction(db):
        db.execute(f"ALTER TABLE snapshots RENAME TO {damaged}")
        db.execute("ALTER TABLE salvaged RENAME TO snapshots")
    with suppress(sqlite3.DatabaseError):  # otherwise its pages stay unused
        db.execute(f"DROP TABLE {damaged}")
    log.error("the journal's snapshots were damaged", extra={"found": len(rows), "saved": saved})


def _row_ids(db: sqlite3.Connection) -> set[int]:
    """From the table and from its index, each from both ends, for a scan stops at the damage."""
    found: set[int] = set()
    for order in ("rowid", "rowid DESC", "run, field, part", "run DESC, field DESC, part DESC"):
        with suppress(sqlite3.DatabaseError):
            for (row,) in db.execute(f"SELECT rowid FROM snapshots ORDER BY {order}"):
                found.add(row)
    return found
