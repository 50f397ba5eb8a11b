"""Writes kept on disk until the worker has them: a version line, then frames, each after its length."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from semwire.errors import InputError

DEFAULT_FOLDER = Path.home() / ".semwire" / "spool"
_STAMP = b"semwire-spool 1\n"
_LENGTH_BYTES = 4


class Spooled(NamedTuple):
    """This is where a frame lies in a spool."""

    position: int
    size: int


class Spool:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._file = path.open("x+b")
        self._end = self._file.write(_STAMP)

    def append(self, frame: bytes) -> Spooled:
        # The end moves only once a frame is whole, so what a full disk cut short is written over.
        self._file.seek(self._end)
        self._file.write(len(frame).to_bytes(_LENGTH_BYTES, "little") + frame)
        self._file.flush()
        spooled = Spooled(self._end + _LENGTH_BYTES, len(frame))
        self._end = spooled.position + spooled.size
        return spooled

    def read(self, spooled: Spooled) -> bytes:
        self._file.seek(spooled.position)
        return self._file.read(spooled.size)

    def keep(self) -> None:
        os.fsync(self._file.fileno())
        self._file.close()

    def delete(self) -> None:
        self._file.close()
        self.path.unlink(missing_ok=True)


def read_spool(path: Path) -> Iterator[bytes]:
    """Every whole frame. Raises after the last of them if anything else follows."""
    with path.open("rb") as file:
        if file.readline(len(_STAMP)) != _STAMP:
            raise InputError("bad_file", f"{path} is not a version 1 semwire spool")
        while length := file.read(_LENGTH_BYTES):
            size = int.from_bytes(length, "little")
            start = file.tell()
            if not 0 < size <= path.stat().st_size - start:
                raise InputError(
                    "bad_file",
                    f"{path} is cut short or damaged from byte {start - len(length)} on, as a crash in mid-write "
                    "leaves it; the writes before that are whole",
                )
            yield file.read(size)
