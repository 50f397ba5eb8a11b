"""Opening the journal's SQLite file, and what its errors mean."""

import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from semwire.errors import InputError, WorkerError
from semwire_node.worker.journal.schema import FORMAT_VERSION, SCHEMA
from semwire_node.worker.journal.upgrade import upgrade_from_format_1

# The first with ON CONFLICT ... DO UPDATE.
_OLDEST_SQLITE = (3, 24)
# A quota, or a limit on a file's size, shows as a write that fails.
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)
_WAL_LIMIT_BYTES = 64 << 20


def connect(path: Path, page_bytes: int) -> sqlite3.Connection:
    """Opening a journal of the present format writes nothing, so it works on a full disk."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise InputError(
            "bad_file", f"this Python has SQLite {sqlite3.sqlite_version}; the journal needs 3.24 or later"
        )
    try:
        db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    except sqlite3.Error as error:
        raise InputError("bad_file", f"cannot open {path}: {error}") from None
    try:
        _prepare(db, path, page_bytes)
    except BaseException as error:
        db.close()
        if not isinstance(error, sqlite3.Error):
            raise
        if _code(error) == sqlite3.SQLITE_BUSY:
            raise InputError(
                "in_use", f"another worker is using {path.parent}; stop it, or give another --data-dir"
            ) from None
        raise InputError("bad_file", f"cannot use {path} as a journal: {error}") from None
    return db


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    with db:
        db.execute("BEGIN")
        yield


def read(db: sqlite3.Connection, query: str, *values: object) -> Iterator[Any]:
    try:
        yield from db.execute(query, values)
    except sqlite3.Error as error:
        raise unreadable(error) from None


def unreadable(error: Exception) -> WorkerError:
    return WorkerError("journal_failed", f"the worker cannot read its journal ({error}); check its disk")


def is_damage(error: sqlite3.Error) -> bool:
    """Text that cannot be decoded, which has no code, is damage too."""
    return _code(error) & 0xFF in (0, sqlite3.SQLITE_CORRUPT)


def write_failure(error: sqlite3.Error) -> WorkerError:
    if _code(error) in _NO_ROOM:
        return disk_full(str(error))
    return WorkerError(
        "journal_failed",
        f"the worker cannot write its journal ({error}; SQLite {sqlite3.sqlite_version}); check its disk and its log. "
        "This input was not taken, and is offered again",
    )


def disk_full(cause: str) -> WorkerError:
    return WorkerError(
        "disk_full",
        f"the worker cannot write its journal ({cause}); free space on its disk, or delete a run. "
        "This input was not taken, and is offered again",
    )


def _code(error: sqlite3.Error) -> int:
    """Errors of Python's own making have none."""
    return getattr(error, "sqlite_errorcode", 0)


def _prepare(db: sqlite3.Connection, path: Path, page_bytes: int) -> None:
    # The lock is held until the process ends, however it ends, so no two workers share a folder.
    db.execute("PRAGMA locking_mode = EXCLUSIVE")
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if not 0 <= version <= FORMAT_VERSION:
        raise InputError(
            "bad_file", f"{path} has format version {version} but this semwire reads up to {FORMAT_VERSION}"
        )
    if not version:
        db.executescript(f"PRAGMA page_size = {page_bytes}; PRAGMA auto_vacuum = INCREMENTAL;")
    # On macOS only fullfsync gets past the drive's own cache.
    db.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
        f"PRAGMA journal_size_limit = {_WAL_LIMIT_BYTES}; PRAGMA secure_delete = OFF; BEGIN EXCLUSIVE; COMMIT;"
    )
    if version == FORMAT_VERSION:
        return
    with transaction(db):
        for statement in SCHEMA:
            db.execute(statement)
        if version:
            upgrade_from_format_1(db)
        else:
            db.execute("INSERT INTO meta VALUES (?, 0, '')", (uuid.uuid4().hex,))
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    if not version:  # the journal's identity then outlasts any harm to its WAL
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
