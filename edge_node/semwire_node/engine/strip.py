"""One strip. Its lines wait in the store, not in memory, so a backlog costs only disk.

Invariants:
- Rows before `record.final` are final. Each band of them is stored together with its defects and with the
  record, and `expired` never reaches a line that a later band needs.
- Bands are computed as jobs, several at once, and published in order.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from semwire import checks, limits
from semwire.defects import Flag
from semwire.errors import InputError, WorkerError
from semwire.messages import (
    AddLines,
    AddProfiles,
    CloseField,
    FieldInfo,
    FieldWrite,
    GetPicture,
    OpenStrip,
    Picture,
    Rows,
    StartRun,
)
from semwire_node.engine.context import Context
from semwire_node.engine.jobs import Job
from semwire_node.engine.legend import Legend
from semwire_node.engine.pace import Pace
from semwire_node.engine.record import Progress, StripRecord, is_behind
from semwire_node.engine.shelf import Shelf, band_parts
from semwire_node.inference.model import Model
from semwire_node.packing import pack
from semwire_node.strips.frontier import Frontier
from semwire_node.strips.tracking import Geometry
from semwire_node.strips.window import BRIDGE_LINES, Segmented, assemble, segment

log = logging.getLogger(__name__)

# A larger band no longer fits the processor's cache, and a smaller one is mostly halo.
_BAND_PIXELS = 1 << 21
_LEAST_ROWS, _MOST_ROWS = 256, 2048
_JOBS = 3


class _Band(NamedTuple):
    rows: range
    job: Job[tuple[Segmented, bytes]]


class Strip:
    def __init__(self, start: StartRun, model: Model, legend: Legend, record: StripRecord, context: Context) -> None:
        self.start, self.record, self.opening = start, record, record.opening
        self.live = False
        self.unsaved: dict[str, bytes] = {}
        self.class_ids = tuple(model.classes)
        self._model, self._legend, self._context = model, legend, context
        self._classes = legend.classes(self.class_ids)
        self._shelf = Shelf(self.opening, context)
        self._pace = Pace(self.opening.deadline_s)
        self._bands: deque[_Band] = deque()
        self._halo = self._wanted = 0
        line_um = self.opening.line_um or start.pixel_um
        self._geometry = Geometry(self.opening.width, self.opening.wrap, line_um / 1000, start.pixel_um / 1000)

    @classmethod
    def new(cls, start: StartRun, model: Model, legend: Legend, opening: OpenStrip, context: Context) -> "Strip":
        first = opening.first_line
        return cls(
            start, model, legend, StripRecord(opening, Progress(), Progress(), Frontier(first, first), first), context
        )

    def pack(self, revision: int) -> bytes:
        return pack(vars(self.record) | {"revision": revision})

    @property
    def revision(self) -> int:
        return self.record.revision

    @property
    def behind(self) -> bool:
        return is_behind(self.record)

    @property
    def busy(self) -> bool:
        if self._bands and self._bands[0].job.done:
            return True
        return self.live and bool(self._next_rows() or self._is_over or self._has_just_stopped)

    @property
    def waits(self) -> bool:
        """For a job or for time to pass."""
        return self.live

    @property
    def expired(self) -> tuple[int, int] | None:
        """The camera's and the laser's line before which no input need be kept."""
        if self.opening.keep_lines is None or self.record.state == "failed":
            return None
        needed = 0 if self.record.state == "closed" else limits.HALO_LINES + BRIDGE_LINES
        line = self.record.final - max(self.opening.keep_lines, needed)
        return line, line - self.opening.laser_offset[0]

    def info(self) -> FieldInfo:
        record, first = self.record, self.opening.first_line
        shape = record.frontier.camera - first, self.opening.width
        return FieldInfo(self.opening.field, shape, (first, 0), record.state, record.received.points, strip=True)

    def bytes_needed(self, points: int = 0) -> int:
        return _JOBS * self._model.bytes_needed(max(_BAND_PIXELS, 2 * _LEAST_ROWS * self.opening.width), 0)

    def wake(self) -> None:
        if not self.live:
            self._trained, self._halo = self._model.for_strips()
            self.live = True
            if self.behind:  # how long these rows have waited, through a restart, is not known
                self._pace.reached(self._ready, -math.inf, replace(self.record.received))

    def park(self) -> None:
        self.live = self.live and bool(self._bands or self.busy)

    def check(self, write: FieldWrite) -> FieldWrite:
        record, name = self.record, self.opening.field
        self.raise_failure()
        self._model.for_strips()
        if isinstance(write, CloseField):
            return write
        if record.closing:
            raise InputError("field_closed", f"strip {name} is closed; open a new strip for more input")
        if isinstance(write, AddLines):
            checks.check_lines(name, self.opening.width, write.line, write.image)
            self._model.check_tile(write.image)
            if record.dtype not in ("", write.image.dtype.name):
                raise InputError("bad_dtype", f"lines are {write.image.dtype} but earlier ones were {record.dtype}")
            if write.line < self.opening.first_line:
                raise InputError(
                    "outside_field", f"line {write.line} is before strip {name}'s first, {self.opening.first_line}"
                )
            span, head = range(write.line, write.line + len(write.image)), record.frontier.camera
        elif isinstance(write, AddProfiles):
            write, offset = _tidied(self.start, write), self.opening.laser_offset[0]
            lines = write.lines
            span = range(int(lines.min()) + offset, int(lines.max()) + offset + 1)
            head = max(record.frontier.camera, record.frontier.laser)
        else:
            raise InputError("bad_value", f"{name} is a strip; it takes lines and profiles, not {type(write).__name__}")
        if len(span) > limits.WRITE_LINES or span.start > head + limits.JUMP_LINES:
            raise InputError(
                "too_large",
                f"lines {span.start}-{span.stop} came when strip {name} was at line {head}; a write spans up to "
                f"{limits.WRITE_LINES} lines and skips up to {limits.JUMP_LINES}. Check the encoder, or first_line",
            )
        return write

    def apply(self, write: FieldWrite) -> tuple[str, ...]:
        record, received, frontier, late = self.record, self.record.received, self.record.frontier, None
        self.wake()
        if isinstance(write, AddLines):
            if write.line < self._cut_to:
                late = "lines"
            if write.line + len(write.image) > frontier.camera:
                self._pace.moved(self._context.now_s, write.time_s)
            frontier.add_lines(write.line, write.line + len(write.image), self.opening.patience_lines)
            record.dtype, record.image_channels = write.image.dtype.name, write.image[0, 0].size
            received.tiles += 1
        elif isinstance(write, AddProfiles):
            lines = write.lines + self.opening.laser_offset[0]
            if self.opening.first_line <= lines.min() < self._cut_to:
                late = "profiles"
            frontier.laser = max(frontier.laser, int(lines.max()) + 1)
            received.points += int(np.count_nonzero(~np.isnan(write.values[..., 0])))
        record.closing = isinstance(write, CloseField)
        received.writes += 1
        self._pace.reached(self._ready, self._context.now_s, replace(received))
        if not record.closing:
            record.published = self._pace.covered(record.final) or record.published
        if not late:
            return ()
        return (
            f"{late} came for rows of strip {self.opening.field} that were final already, and are not used there; "
            "send them sooner, or raise patience_lines",
        )

    def raise_failure(self) -> None:
        if self.record.error:
            raise WorkerError("field_failed", self.record.error)

    def caught_up(self, refined: bool = False) -> Callable[[], bool]:
        """Tells when the rows that the input so far allows are final."""
        self._wanted = ready = self._ready if self.live else 0
        closing = self.record.closing
        return lambda: not self.live or (self.record.final >= ready and not closing)

    def advance(self, budget: int) -> int:
        record = self.record
        if not self.live:
            return 0
        try:
            while self._bands and self._bands[0].job.done:
                rows, job = self._bands.popleft()
                self._publish(rows, *job.result())
            if ready := self._next_rows():
                self._cut(ready)
            if self._is_over:
                record.published = replace(record.received)
                self.end("closed")
            elif self._has_just_stopped:
                self._pace.stopped, record.stops = True, (*record.stops, record.frontier.camera - 1)
                record.revision += 1
        except Exception as error:
            log.exception("strip failed", extra={"run": self.opening.run, "field": self.opening.field})
            record.error = f"strip {self.opening.field} failed in the worker: {type(error).__name__}: {error}"
            self.end("failed")
        return budget

    def end(self, state: str) -> None:
        self.record.state, self.live, self._pace.stopped = state, False, False
        self.record.revision += 1
        self._bands.clear()

    def follow_legend(self, remapped: Sequence[int] = ()) -> None:
        if (classes := self._legend.classes(self.class_ids)) != self._classes:
            self._classes = classes
            self.record.revision += 1

    def rows(self, start: int, planes: bool = True, ref: int = 0) -> Rows:
        """Some whole bands, from the one that holds line `start` on; none if it is not final yet."""
        record, lookup = self.record, self._legend.lookup()
        # Another strip may have a deleted one's name by now.
        stop, runs, marks, table = self._shelf.read(
            2 * limits.LINE if record.state == "deleted" else start, planes, self.unsaved
        )
        (lengths, labels, confidence), stop = runs, stop or record.final
        if lookup is not None:
            labels, table[:, 1] = lookup[labels], lookup[table[:, 1].astype(int)]
        return Rows(
            ref=ref,
            number=0,
            run=self.opening.run,
            field=self.opening.field,
            width=self.opening.width,
            pixel_um=self.start.pixel_um,
            line_um=1000 * self._geometry.line_mm,
            revision=record.revision,
            state=record.state if stop == record.final else "open",
            start=stop - len(marks),
            final=record.final,
            lines=record.frontier.camera,
            stopped=self._pace.stopped,
            classes=self._classes,
            lengths=lengths,
            labels=labels,
            confidence=confidence,
            flags=marks,
            defects=table,
            error=record.error,
        )

    def picture(self, query: GetPicture) -> Picture:
        lines, width = range(query.start, query.stop), self.opening.width
        if not (0 < len(lines) <= limits.FIELD_PIXELS // width and query.step > 0):
            raise InputError("too_large", f"ask for 1 to {limits.FIELD_PIXELS // width} lines, at a step of 1 or more")
        assert self._context.store is not None
        blank = np.zeros((width, self.record.image_channels), self.record.dtype or "uint8")
        image = assemble(self._context.store.lines(self.opening, AddLines, lines), lines, blank)[0]
        return Picture(query.ref, image[:: query.step, :: query.step])

    @property
    def _cut_to(self) -> int:
        return self._bands[-1].rows.stop if self._bands else self.record.final

    @property
    def _has_just_stopped(self) -> bool:
        return not self.record.closing and self._pace.has_just_stopped(self._context.now_s)

    @property
    def _is_over(self) -> bool:
        return self.record.closing and self.record.final == self.record.frontier.camera

    @property
    def _ready(self) -> int:
        """Rows before this line await no more input."""
        opening, frontier = self.opening, self.record.frontier
        if self.record.closing:
            return frontier.camera
        patience = opening.patience_lines + max(0, -opening.laser_offset[0]) if self._trained.takes_points else None
        line = frontier.settled(patience) - self._halo
        return line - (line - opening.first_line) % self._trained.bundle.manifest.unit_px

    def _next_rows(self) -> range | None:
        start, ready, unit = self._cut_to, self._ready, self._trained.bundle.manifest.unit_px
        most = max(min(_BAND_PIXELS // self.opening.width, _MOST_ROWS), _LEAST_ROWS, 4 * self._halo) // unit * unit
        if ready <= start or len(self._bands) >= _JOBS or len(self.unsaved) > 4 * _JOBS:
            return None
        hurry = self.record.closing or start < self._wanted or self._pace.is_due(start, self._context.now_s)
        if ready - start >= most or (not self._bands and (hurry or ready - start >= _LEAST_ROWS)):
            return range(start, min(ready, start + most))
        return None

    def _cut(self, rows: range) -> None:
        opening, store, model = self.opening, self._context.store, self._trained
        assert store is not None
        top = max(opening.first_line, rows.start - self._halo)
        top -= (top - opening.first_line) % model.bundle.manifest.unit_px
        around, offset = range(top, min(self.record.frontier.camera, rows.stop + self._halo)), opening.laser_offset[0]
        lines = store.lines(opening, AddLines, range(around.start - BRIDGE_LINES, around.stop + BRIDGE_LINES))
        profiles = store.lines(opening, AddProfiles, range(around.start - offset, around.stop - offset))
        profiles = [_tidied(self.start, write) for write in profiles if model.takes_points]
        work = partial(segment, model, opening, np.dtype(self.record.dtype), rows, around, self._halo, lines, profiles)
        self._bands.append(_Band(rows, Job(lambda: (segmented := work(), pack(tuple(segmented.runs))))))
        self._context.run_job(self._bands[-1].job)

    def _publish(self, rows: range, segmented: Segmented, packed: bytes) -> None:
        record, flags = self.record, segmented.flags
        flags[: max(0, self._pace.late_until(self._context.now_s, rows.stop) - rows.start)] |= Flag.LATE.value
        flags[[line - rows.start for line in record.stops if line in rows]] |= Flag.STOPPED.value
        record.final, record.stops = rows.stop, tuple(line for line in record.stops if line >= rows.stop)
        rule = self._trained.network.defects
        table = record.tracker.take(rows.start, segmented.runs, flags, self._is_over, self._geometry, rule)
        self.unsaved = self.unsaved | band_parts(rows.stop, flags, table, packed)
        record.published = self._pace.covered(record.final) or record.published
        record.revision += 1


def _tidied(start: StartRun, write: AddProfiles) -> AddProfiles:
    lines, x, values = checks.check_profiles(start, write.lines, write.x, write.values)
    return replace(write, lines=lines, x=x, values=values)
