"""Disk space held back, because deleting from a database first takes room."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from semwire_node.worker.journal.database import disk_full

# Twice what the WAL holds before SQLite copies it into the database, which may have to grow by as much.
_RESERVE_PAGES = 2000
_MOST_OF_DISK = 1 / 8


class DiskReserve:
    def __init__(self, folder: Path, page_bytes: int) -> None:
        self._path = folder / "reserve"
        self.size_bytes = min(_RESERVE_PAGES * page_bytes, int(_MOST_OF_DISK * shutil.disk_usage(folder).total))
        self._is_held = self._path.exists() and self._path.stat().st_size >= self.size_bytes

    @property
    def free_bytes(self) -> int:
        return shutil.disk_usage(self._path.parent).free

    def check_room(self, input_bytes: int) -> None:
        """Raise unless the reserve is held and the input fits besides, first in the WAL and then in the database."""
        needed = 2 * input_bytes + self.size_bytes // 2
        if not self._is_held and self.free_bytes >= needed + self.size_bytes:
            self._hold()
        if not self._is_held or self.free_bytes < needed:
            raise disk_full(f"only {self.free_bytes / 1e6:.1f} MB are free")

    def release_if_tight(self) -> None:
        if self.free_bytes < self.size_bytes:
            self._path.unlink(missing_ok=True)
            self._is_held = False

    def _hold(self) -> None:
        with suppress(OSError), self._path.open("wb") as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, self.size_bytes)
            else:
                file.write(bytes(self.size_bytes))
            self._is_held = True
