"""A strip's final bands in the store. Each is two parts of its snapshot, named for the line at which it ends."""

from collections.abc import Mapping
from itertools import chain

import numpy as np

from semwire.defects import COLUMNS
from semwire.messages import OpenStrip
from semwire_node.engine.context import Context
from semwire_node.packing import pack, unpack
from semwire_node.strips.runs import NO_RUNS, Runs

_REPLY_PIXELS = 1 << 22
_REPLY_ROWS = 1 << 16


def band_parts(stop: int, flags: np.ndarray, defects: np.ndarray, packed_runs: bytes) -> dict[str, bytes]:
    return {_name("marks", stop): pack((flags, defects)), _name("runs", stop): packed_runs}


class Shelf:
    def __init__(self, opening: OpenStrip, context: Context) -> None:
        self._opening, self._context = opening, context

    def read(self, line: int, planes: bool, unsaved: Mapping[str, bytes]) -> tuple[int, Runs, np.ndarray, np.ndarray]:
        """A reply of bands, from the one that holds this line: where they end, or 0; runs, flags and defects."""
        store, after, before = self._context.store, _name("marks", max(line, 0)), "marks~"
        assert store is not None
        flags, defects, runs = [np.zeros(0, np.uint8)], [np.zeros((0, len(COLUMNS)))], [NO_RUNS]
        room, stop = _REPLY_PIXELS // self._opening.width if planes else _REPLY_ROWS, 0
        waiting = (part for part in unsaved.items() if after < part[0] < before)
        for name, packed in chain(store.snapshots(self._opening, after, before), waiting):
            stop, (band_flags, table) = int(name.split()[1]), unpack(packed)
            flags.append(band_flags)
            defects.append(table)
            if planes:
                name = _name("runs", stop)
                runs.append(unpack(unsaved.get(name) or store.snapshot(self._opening, name) or b""))
            if (room := room - len(band_flags) - len(table)) <= 0:
                break
        return stop, Runs(*map(np.concatenate, zip(*runs, strict=True))), np.concatenate(flags), np.concatenate(defects)


def _name(kind: str, stop: int) -> str:
    return f"{kind} {stop:016d}"
