"""A strip as a target. Its lines wait in the store, not in memory, so a backlog costs only disk.

Invariants: each band of final rows is stored together with its defects and with the record, and no line expires
that a later band needs.
"""

import logging
import math
from typing import Any

import numpy as np

from semwire.errors import InputError, WorkerError
from semwire.maps.defects import Flag
from semwire.wire import checks, limits
from semwire.wire.messages import AddLines, AddProfiles, CloseField, FieldWrite, GetPicture, GetRows, OpenStrip, Rows
from semwire_node.engine.host import Address
from semwire_node.engine.parts import Parts
from semwire_node.engine.target import (
    Admission,
    Cursor,
    Delete,
    Describe,
    DurableState,
    FollowClasses,
    Notice,
    Park,
    Pending,
    PhaseSums,
    Progress,
    RunScope,
    Saved,
    SkipRevisions,
    SumPhases,
    TargetStatus,
    Update,
    Wake,
)
from semwire_node.stages.tracking import Geometry
from semwire_node.strips.admission import checked, for_strips
from semwire_node.strips.band_store import BandStore
from semwire_node.strips.cutting import JOBS, BandCutter, ComputedBand, memory_needed
from semwire_node.strips.frontier import Frontier
from semwire_node.strips.record import StripRecord
from semwire_node.strips.timing import InputTiming
from semwire_node.strips.view import describe, picture, rows_reply
from semwire_node.strips.window import BRIDGE_LINES

log = logging.getLogger(__name__)

# Whoever joins a strip in mid-run starts this many rows before its last final one.
_RECENT_ROWS = 2048
# While the disk takes nothing, bands stop being cut once this many parts wait for it.
_MOST_UNSAVED_PARTS = 4 * JOBS


class StripKind:
    """This opens and restores strips."""

    def open(self, opening: OpenStrip, scope: RunScope) -> StripTarget:
        checks.check_strip(scope.start, opening)
        if not scope.read_only:
            for_strips(scope.model)
        first = opening.first_line
        record = StripRecord(opening, Progress(), Progress(), Frontier(first, first), first)
        return StripTarget(record, scope, is_needed=True)

    def restore(self, record: dict[str, Any], scope: RunScope) -> StripTarget:
        restored = StripRecord.of(record)
        return StripTarget(restored, scope, is_needed=restored.is_behind)


class StripTarget:
    def __init__(self, record: StripRecord, scope: RunScope, is_needed: bool) -> None:
        self._record = record
        self._scope = scope
        self._address = Address(record.opening.run, record.opening.field)
        self._parts = Parts(scope.host.store, self._address)
        self._bands = BandStore(record.opening, self._parts)
        self._classes = scope.classes.classes(scope.model.classes)
        self._timing: InputTiming | None = None
        self._cutter: BandCutter | None = None
        """It is there while the strip is in memory."""
        self._is_needed = is_needed
        self._memory_bytes = memory_needed(record.opening.width, scope)
        self._awaited_line = 0
        """A query waits for the rows before this line."""

    def check(self, request: Any) -> Admission:
        record = self._record
        match request:
            case FieldWrite():
                if record.error:
                    raise WorkerError("field_failed", record.error)
                return Admission(checked(request, record, self._scope), 0 if record.closing else self._memory_bytes)
            case GetRows() if request.wait and record.is_behind and not self._scope.read_only:
                return Admission(request, self._memory_bytes)
            case GetRows() | GetPicture() | SumPhases() | Describe():
                return Admission(request)
        raise InputError("bad_value", f"{self._address.field} is a strip; ask for its rows")

    def apply(self, event: FieldWrite | Notice) -> tuple[str, ...]:
        match event:
            case FieldWrite() if not self._record.closing:
                return self._take(event)
            case Wake():
                self._wake()
            case Park() if self._cutter and not (self._cutter.has_jobs or self._is_busy):
                self._cutter = None
            case FollowClasses():
                classes = self._scope.classes.classes(self._scope.model.classes)
                if classes != self._classes:
                    self._classes = classes
                    self._publish()
            case Saved():
                self._parts.forget_unsaved()
            case SkipRevisions():
                self._publish(skip=event.count)
            case Delete():
                self._end("deleted")
        return ()

    def advance(self, budget: int) -> TargetStatus:
        record = self._record
        if budget and self._cutter:
            try:
                self._work(self._cutter)
            except Exception as error:
                log.exception("strip failed", extra=self._address._asdict())
                record.error = f"strip {self._address.field} failed in the worker: {type(error).__name__}: {error}"
                self._end("failed")
        return TargetStatus(
            spent=budget,
            revision=record.revision,
            state=record.state,
            received=record.received,
            published=record.published,
            busy=self._is_busy,
            waiting=self._cutter is not None,
            memory_bytes=self._memory_bytes if self._cutter else 0,
            wanted_bytes=self._memory_bytes if self._is_needed and not self._scope.read_only else 0,
            has_unsaved_parts=bool(self._parts.unsaved),
            joining_line=record.final - _RECENT_ROWS,
        )

    def answer(self, query: Any) -> Pending:
        match query:
            case Describe():
                return lambda: describe(self._record)
            case SumPhases():
                return lambda: PhaseSums((), {})
            case GetPicture():
                reply = picture(self._record, self._scope.host.store, query)
                return lambda: reply
        return self._rows_once_final(query)

    def updates_since(self, cursor: Cursor) -> Update | None:
        record = self._record
        if cursor == (record.revision, record.final):
            return None
        # A line that this strip has not reached was another's, of the same name.
        rows = self._rows(cursor.line if cursor.line <= record.final else 0, planes=True)
        stop = rows.start + len(rows.flags)
        return Update(rows, Cursor(record.revision, stop), is_last=stop == record.final)

    def durable_state(self) -> DurableState:
        record = self._record
        expired = {}
        if record.opening.keep_lines is not None and record.state != "failed":
            needed = 0 if record.state == "closed" else limits.HALO_LINES + BRIDGE_LINES
            line = record.final - max(record.opening.keep_lines, needed)
            expired = {AddLines.__name__: line, AddProfiles.__name__: line - record.opening.laser_offset[0]}
        return DurableState(vars(record), record.revision, self._parts.unsaved, expired)

    @property
    def _now_s(self) -> float:
        return self._scope.host.clock.now_s

    @property
    def _is_busy(self) -> bool:
        cutter = self._cutter
        if cutter is None:
            return False
        return (
            cutter.has_computed_band or self._record.has_all_rows or self._has_just_stopped or bool(self._next_rows())
        )

    @property
    def _has_just_stopped(self) -> bool:
        return bool(self._timing and not self._record.closing and self._timing.has_just_stopped(self._now_s))

    def _publish(self, skip: int = 0) -> None:
        self._record.revision += 1 + skip

    def _wake(self) -> None:
        record = self._record
        self._cutter = BandCutter(record, self._scope)
        self._timing = self._timing or InputTiming(record.opening.deadline_s)
        self._is_needed = False
        if record.is_behind:  # how long these rows have waited, through a restart, is not known
            self._timing.reached(self._cutter.ready, -math.inf, record.received)

    def _end(self, state: str) -> None:
        self._record.state = state
        self._cutter = None
        self._timing = None
        self._is_needed = False
        self._publish()

    def _take(self, write: FieldWrite) -> tuple[str, ...]:
        record = self._record
        cut_to = self._cutter.cut_to if self._cutter else record.final
        points = 0
        is_late = False
        if isinstance(write, AddLines):
            is_late = write.line < cut_to
            self._take_lines(write)
        elif isinstance(write, AddProfiles):
            lines = write.lines + record.opening.laser_offset[0]
            is_late = record.opening.first_line <= lines.min() < cut_to
            record.frontier.add_profiles(int(lines.max()) + 1)
            points = int(np.count_nonzero(~np.isnan(write.values[..., 0])))
        record.closing = isinstance(write, CloseField)
        before = record.received
        record.received = Progress(
            before.writes + 1, before.points + points, before.tiles + isinstance(write, AddLines)
        )
        self._is_needed = self._cutter is None
        if self._cutter and self._timing:
            self._timing.reached(self._cutter.ready, self._now_s, record.received)
            if not record.closing:
                record.published = self._timing.covered(record.final) or record.published
        if not is_late:
            return ()
        return (
            f"{'lines' if isinstance(write, AddLines) else 'profiles'} came for rows of strip {write.field} that were "
            "final already, and are not used there; send them sooner, or raise patience_lines",
        )

    def _take_lines(self, write: AddLines) -> None:
        record = self._record
        stop = write.line + len(write.image)
        if self._timing and stop > record.frontier.camera:
            self._timing.moved(self._now_s, write.time_s)
        record.frontier.add_lines(write.line, stop, record.opening.patience_lines)
        record.dtype = write.image.dtype.name
        record.image_channels = write.image[0, 0].size

    def _next_rows(self) -> range | None:
        assert self._cutter and self._timing
        if len(self._parts.unsaved) > _MOST_UNSAVED_PARTS:
            return None
        start = self._cutter.cut_to
        hurry = self._record.closing or start < self._awaited_line or self._timing.is_due(start, self._now_s)
        return self._cutter.next_rows(hurry)

    def _work(self, cutter: BandCutter) -> None:
        record = self._record
        while cutter.has_computed_band:
            self._make_final(cutter.take_computed_band(), cutter)
        if rows := self._next_rows():
            cutter.cut(rows)
        if record.has_all_rows:
            record.published = record.received
            self._end("closed")
        elif self._timing and self._has_just_stopped:
            self._timing.note_stop()
            record.stops = (*record.stops, record.frontier.camera - 1)
            self._publish()

    def _make_final(self, band: ComputedBand, cutter: BandCutter) -> None:
        assert self._timing
        record = self._record
        rows = band.rows
        runs, flags = band.segmented
        late_rows = max(0, self._timing.late_until(self._now_s, rows.stop) - rows.start)
        flags[:late_rows] |= Flag.LATE.value
        flags[[line - rows.start for line in record.stops if line in rows]] |= Flag.STOPPED.value
        record.final = rows.stop
        record.stops = tuple(line for line in record.stops if line >= rows.stop)
        opening = record.opening
        geometry = Geometry.of(opening.width, self._scope.start.pixel_um, opening.line_um, opening.wrap)
        rule = cutter.model.network.defects
        defects = record.tracker.take(rows.start, runs, flags, record.has_all_rows, geometry, rule)
        self._bands.add(rows.stop, flags, defects, band.packed_runs)
        record.published = self._timing.covered(record.final) or record.published
        self._publish()

    def _rows_once_final(self, query: GetRows) -> Pending:
        """Waits, if the query says so, until the rows that the input so far allows are final."""
        ready = self._cutter.ready if self._cutter and query.wait else 0
        waits_for_end = query.wait and self._record.closing
        self._awaited_line = max(self._awaited_line, ready)

        def poll() -> Rows | None:
            if self._record.state == "deleted":
                raise InputError("unknown_field", f"strip {self._address.field} has been deleted")
            if self._cutter and (waits_for_end or self._record.final < ready):
                return None
            return self._rows(query.start, query.planes, query.ref)

        return poll

    def _rows(self, start: int, planes: bool, ref: int = 0) -> Rows:
        record = self._record
        # Another strip may have a deleted one's name, and so its place in the store, by now.
        stored = self._bands.read(record.final if record.state == "deleted" else start, record.final, planes)
        return rows_reply(record, self._scope, stored, bool(self._timing and self._timing.stopped), ref)
