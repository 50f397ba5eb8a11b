"""A note beside the journal of the last writes in it, by which a journal that has gone back in time is found out.

It is written after each commit and never synced. So it may lag, or be unreadable, but it is never ahead.
"""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgpack

from semwire.wire.messages import Write

_CLIENTS = 16


class Mark(NamedTuple):
    journal: str
    row: int
    writers: dict[str, tuple[int, str]]
    """For the latest clients: the last write and its run."""


class HighWaterMark:
    def __init__(self, folder: Path, journal: str) -> None:
        self._path = folder / "high-water"
        self._journal = journal
        self._writers: dict[str, tuple[int, str]] = {}
        self.at_start: Mark | None = None
        with (
            suppress(OSError, ValueError, TypeError, StopIteration, msgpack.UnpackException),
            self._path.open("rb") as file,
        ):
            checksum, packed = next(msgpack.Unpacker(file))
            if checksum == zlib.crc32(packed):
                self.at_start = Mark(*msgpack.unpackb(packed))
        self._file = None
        with suppress(OSError):  # a full disk may have no room even for an empty file
            self._path.touch()
            self._file = self._path.open("r+b", buffering=0)

    def raise_to(self, row: int, writes: Iterable[Write]) -> None:
        for write in writes:
            highest, _ = self._writers.pop(write.client, (0, ""))
            self._writers[write.client] = max(highest, write.seq), write.run[:200]
        while len(self._writers) > _CLIENTS:
            del self._writers[next(iter(self._writers))]
        if self._file:
            packed = msgpack.packb((self._journal, row, self._writers))
            with suppress(OSError):
                self._file.seek(0)
                self._file.write(msgpack.packb((zlib.crc32(packed), packed)))

    def close(self) -> None:
        if self._file:
            self._file.close()
