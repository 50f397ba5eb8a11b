"""Writes kept on disk until the worker has them: a version line, then frames, each after its length."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

from semwire.errors import InputError

DEFAULT_FOLDER = Path.home() / ".semwire" / "spool"
_STAMP = b"semwire-spool 1\n"


class Spool:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.unsent: deque[tuple[int, int, int]] = deque()
        """The sequence number, position and size of each frame that waits for room in the window."""
        self._file = path.open("x+b")
        self._file.write(_STAMP)

    def append(self, frame: bytes) -> int:
        """Returns the frame's position."""
        position = self._file.seek(0, 2) + 4
        self._file.write(len(frame).to_bytes(4, "little") + frame)
        self._file.flush()
        return position

    def read(self, position: int, size: int) -> bytes:
        self._file.seek(position)
        return self._file.read(size)

    def close(self, *, keep: bool) -> None:
        self._file.close()
        if not keep:
            self.path.unlink()


def read_spool(path: Path) -> Iterator[bytes]:
    """Every whole frame; the last may have been cut short by a crash."""
    with path.open("rb") as file:
        if file.readline(len(_STAMP)) != _STAMP:
            raise InputError("bad_file", f"{path} is not a version 1 semwire spool")
        while (size := int.from_bytes(file.read(4), "little")) and len(frame := file.read(size)) == size:
            yield frame
