"""A strip's final bands in the store. Each is two parts, named for the line at which it ends."""

import logging
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from semwire.maps.defects import COLUMNS, Flag
from semwire.wire.messages import OpenStrip
from semwire_node.engine.parts import Parts
from semwire_node.packing import pack, unpack
from semwire_node.stages.run_lengths import NO_RUNS, RunLengths

log = logging.getLogger(__name__)

_REPLY_PIXELS = 1 << 22
_REPLY_ROWS = 1 << 16
_NO_DEFECTS = np.zeros((0, len(COLUMNS)))


class StoredRows(NamedTuple):
    stop: int
    runs: RunLengths
    flags: np.ndarray
    defects: np.ndarray
    error: str | None = None


class BandStore:
    def __init__(self, opening: OpenStrip, parts: Parts) -> None:
        self._opening = opening
        self._parts = parts

    def add(self, stop: int, flags: np.ndarray, defects: np.ndarray, packed_runs: bytes) -> None:
        self._parts.put({_name("marks", stop): pack((flags, defects)), _name("runs", stop): packed_runs})

    def read(self, line: int, final: int, planes: bool) -> StoredRows:
        """As many bands as fit a reply, from the one that holds this line."""
        room = _REPLY_PIXELS // self._opening.width if planes else _REPLY_ROWS
        bands = [StoredRows(final, NO_RUNS, np.zeros(0, np.uint8), _NO_DEFECTS)]
        for band in self._bands(max(line, self._opening.first_line), final, planes, room):
            bands.append(band)
            room -= len(band.flags) + len(band.defects)
            if room <= 0:
                break
        return StoredRows(
            bands[-1].stop,
            RunLengths(*map(np.concatenate, zip(*(band.runs for band in bands), strict=True))),
            np.concatenate([band.flags for band in bands]),
            np.concatenate([band.defects for band in bands]),
            next((band.error for band in bands if band.error), None),
        )

    def _bands(self, line: int, final: int, planes: bool, most_rows: int) -> Iterator[StoredRows]:
        if line >= final:
            return
        for name, packed in self._parts.between(_name("marks", line), "marks~"):
            if not (marks := _unpacked(packed)):
                continue
            stop = int(name.split()[1])
            flags, defects = marks
            yield from self._lost(range(line, stop - len(flags)), planes, most_rows)
            runs = _unpacked(self._parts.get(_name("runs", stop))) if planes else NO_RUNS
            if runs:
                yield StoredRows(stop, RunLengths(*runs), flags, defects)
            else:
                (unknown,) = self._lost(range(stop - len(flags), stop), planes, len(flags))
                yield unknown._replace(defects=defects)
            line = stop
        yield from self._lost(range(line, final), planes, most_rows)

    def _lost(self, rows: range, planes: bool, most_rows: int) -> Iterator[StoredRows]:
        """Rows that can no longer be read come as dropped lines, and never as clear ones."""
        for start in rows[::most_rows]:
            count = min(most_rows, rows.stop - start)
            error = f"the stored rows {rows.start}-{rows.stop} of strip {self._opening.field} are damaged"
            log.error(error, extra={"run": self._opening.run})
            unknown = np.full((count if planes else 0, self._opening.width), -1, np.int16)
            runs = RunLengths.of(unknown, np.zeros(unknown.shape, np.uint8))
            yield StoredRows(start + count, runs, np.full(count, Flag.DROPPED.value, np.uint8), _NO_DEFECTS, error)


def _name(kind: str, stop: int) -> str:
    return f"{kind} {stop:016d}"


def _unpacked(packed: bytes | None) -> Any:
    try:
        return unpack(packed or b"")
    except zlib.error, TypeError:
        return None
