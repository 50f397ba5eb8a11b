"""Writes, from the moment a call hands them over until the worker has answered them.

Invariants: a write that was added stays here until `settle`; writes leave in order, and never more than the
window holds; and while there is a spool, it holds every write that is not settled.
"""

import secrets
from collections import deque
from pathlib import Path

from semwire.client.link import Link
from semwire.client.spool import Spool, Spooled
from semwire.wire.messages import Welcome


class Outbox:
    def __init__(self, link: Link, window: Welcome, spool_stem: Path) -> None:
        self.kept_files: list[Path] = []
        """The spools that are left for `resend`."""
        self.resends = 0
        """How often writes were sent again."""
        self._link = link
        self._window = window
        self._spool_stem = spool_stem
        self._sent: dict[int, bytes] = {}
        self._sent_bytes = 0
        self._queued: deque[tuple[int, bytes | Spooled]] = deque()
        self._spool: Spool | None = None
        self._refused: Spool | None = None

    def __len__(self) -> int:
        return len(self._sent) + len(self._queued)

    @property
    def is_spooling(self) -> bool:
        return self._spool is not None

    @property
    def has_unsent(self) -> bool:
        return bool(self._queued)

    def awaits(self, seq: int) -> bool:
        return seq in self._sent

    def has_room(self, size: int) -> bool:
        """Whether a frame of this size would leave at once."""
        return not self._queued and self._fits(size)

    def add(self, seq: int, frame: bytes) -> None:
        self._queued.append((seq, self._spool.append(frame) if self._spool else frame))
        self._send_queued()

    def start_spooling(self) -> None:
        """Hold writes on disk, until all are settled."""
        if self._spool:
            return
        spool = self._new_spool()
        for frame in self._sent.values():
            spool.append(frame)
        self._queued = deque((seq, spool.append(self._frame(held))) for seq, held in self._queued)
        self._spool = spool

    def resend(self) -> None:
        self.resends += bool(self._sent)
        for frame in self._sent.values():
            self._link.send(frame)

    def keep_refused(self, seq: int) -> Path:
        """Put a write that is about to be settled into a file, which this returns."""
        if self._refused is None:
            self._refused = self._new_spool()
            self.kept_files.append(self._refused.path)
        self._refused.append(self._sent[seq])
        return self._refused.path

    def close_refused(self) -> None:
        """The user is being told of the file and may resend it, so later refusals go to another."""
        if self._refused:
            self._refused.keep()
            self._refused = None

    def settle(self, seq: int) -> None:
        self._sent_bytes -= len(self._sent.pop(seq))
        self._send_queued()
        if self._spool and not len(self):
            self._spool.delete()
            self._spool = None

    def close(self) -> None:
        """Writes that are not settled go to a file among `kept_files`."""
        self.close_refused()
        if len(self):
            self.start_spooling()
            assert self._spool is not None
            self._spool.keep()
            self.kept_files.append(self._spool.path)
            self._spool = None
            self._sent.clear()
            self._queued.clear()

    def _new_spool(self) -> Spool:
        return Spool(Path(f"{self._spool_stem}-{secrets.token_hex(3)}.spool"))

    def _fits(self, size: int) -> bool:
        if not self._sent:
            return True
        return len(self._sent) < self._window.window_messages and self._sent_bytes + size <= self._window.window_bytes

    def _frame(self, held: bytes | Spooled) -> bytes:
        if isinstance(held, bytes):
            return held
        assert self._spool is not None
        return self._spool.read(held)

    def _send_queued(self) -> None:
        while self._queued:
            seq, held = self._queued[0]
            if not self._fits(len(held) if isinstance(held, bytes) else held.size):
                return
            frame = self._frame(held)
            self._sent[seq] = frame
            self._sent_bytes += len(frame)
            self._queued.popleft()
            self._link.send(frame)
