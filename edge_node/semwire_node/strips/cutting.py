"""Cutting a strip's ready rows into bands, which are computed as jobs, several at once, and come back in order."""

from collections import deque
from typing import NamedTuple

import numpy as np

from semwire.wire.messages import AddLines, AddProfiles
from semwire_node.engine.host import Address
from semwire_node.engine.jobs import Job
from semwire_node.engine.target import RunScope
from semwire_node.packing import pack
from semwire_node.strips.admission import for_strips, tidied
from semwire_node.strips.record import StripRecord
from semwire_node.strips.window import BRIDGE_LINES, Segmented, segment

# A larger band no longer fits the processor's cache, and a smaller one is mostly halo.
_BAND_PIXELS = 1 << 21
_LEAST_ROWS = 256
_MOST_ROWS = 2048
JOBS = 3


class ComputedBand(NamedTuple):
    rows: range
    segmented: Segmented
    packed_runs: bytes


def memory_needed(width: int, scope: RunScope) -> int:
    return JOBS * scope.model.bytes_needed(max(_BAND_PIXELS, 2 * _LEAST_ROWS * width), 0)


class BandCutter:
    """A strip has one of these while it is in memory. It only reads the record."""

    def __init__(self, record: StripRecord, scope: RunScope) -> None:
        self.model, self._halo = for_strips(scope.model)
        self._record = record
        self._scope = scope
        self._unit = self.model.bundle.manifest.unit_px
        rows = max(min(_BAND_PIXELS // record.opening.width, _MOST_ROWS), _LEAST_ROWS, 4 * self._halo)
        self._most_rows = rows - rows % self._unit
        self._jobs: deque[tuple[range, Job[ComputedBand]]] = deque()

    @property
    def cut_to(self) -> int:
        return self._jobs[-1][0].stop if self._jobs else self._record.final

    @property
    def has_jobs(self) -> bool:
        return bool(self._jobs)

    @property
    def has_computed_band(self) -> bool:
        return bool(self._jobs) and self._jobs[0][1].done

    @property
    def ready(self) -> int:
        """Rows before this line await no more input."""
        opening = self._record.opening
        frontier = self._record.frontier
        if self._record.closing:
            return frontier.camera
        laser_patience = None
        if self.model.takes_points:
            laser_patience = opening.patience_lines + max(0, -opening.laser_offset[0])
        line = frontier.settled(laser_patience) - self._halo
        return line - (line - opening.first_line) % self._unit

    def next_rows(self, hurry: bool) -> range | None:
        """The band to cut now, if any. Unless in a `hurry`, rows wait for others to fill their band."""
        start = self.cut_to
        count = self.ready - start
        if count <= 0 or len(self._jobs) >= JOBS:
            return None
        if count >= self._most_rows or (not self._jobs and (hurry or count >= _LEAST_ROWS)):
            return range(start, start + min(count, self._most_rows))
        return None

    def cut(self, rows: range) -> None:
        opening = self._record.opening
        store = self._scope.host.store
        address = Address(opening.run, opening.field)
        top = max(opening.first_line, rows.start - self._halo)
        top -= (top - opening.first_line) % self._unit
        around = range(top, min(self._record.frontier.camera, rows.stop + self._halo))
        lines = store.spanning(address, AddLines, range(around.start - BRIDGE_LINES, around.stop + BRIDGE_LINES))
        profiles = []
        if self.model.takes_points:
            offset = opening.laser_offset[0]
            stored = store.spanning(address, AddProfiles, range(around.start - offset, around.stop - offset))
            profiles = [tidied(write, self._scope.start) for write in stored]
        dtype = np.dtype(self._record.dtype)
        model = self.model
        halo = self._halo

        def compute() -> ComputedBand:
            segmented = segment(model, opening, dtype, rows, around, halo, lines, profiles)
            return ComputedBand(rows, segmented, pack(tuple(segmented.runs)))

        job = Job(compute)
        self._jobs.append((rows, job))
        self._scope.host.run_job(job)

    def take_computed_band(self) -> ComputedBand:
        return self._jobs.popleft()[1].result()
