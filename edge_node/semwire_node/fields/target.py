"""A field as a target: a small record that is always in memory, and a live part that comes and goes.

Invariants:
- A write is checked against the record alone, so a field on disk can take one at once.
- A field whose live part has painted nothing shows its snapshot. A closed field's snapshot reflects all its input.
- All results can be made again from the input, so a damaged one is only a delay.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from semwire.errors import InputError, WorkerError
from semwire.wire import checks
from semwire.wire.messages import FieldWrite, GetInputs, GetResult, OpenField, Refine, Suggest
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
from semwire_node.fields.admission import Intake, check_open, checked, memory_needed
from semwire_node.fields.live import LiveField, Milestone
from semwire_node.fields.publisher import Publisher
from semwire_node.fields.record import FieldRecord, FieldState, MapFacts
from semwire_node.fields.snapshot import DamagedSnapshot
from semwire_node.fields.staging import GetScan, StageQueue, StageRun, find_repeats
from semwire_node.fields.view import FieldView, describe, input_page
from semwire_node.sampling.sampler import Gain
from semwire_node.stages.pipeline import Pipeline

log = logging.getLogger(__name__)

# A field in memory is stored with a revision this far ahead, so that most revisions need no commit.
_REVISIONS_AHEAD = 1000
_STAGE_START_COST = 5_000
# A store that damages what is written to it would otherwise keep a field rebuilding for ever.
_MOST_REPAIRS = 4


class FieldKind:
    """This opens and restores fields, and holds what all of them share."""

    def __init__(self, gain: Gain, pipeline: Pipeline) -> None:
        self.gain = gain
        self.stage_queue = StageQueue(pipeline)

    def open(self, opening: OpenField, scope: RunScope) -> "FieldTarget":
        checks.check_field(opening)
        progress = Progress(reflects={opening.client: opening.seq})
        return FieldTarget(FieldRecord(opening, progress, MapFacts(progress)), scope, self, is_needed=True)

    def restore(self, record: dict[str, Any], scope: RunScope) -> "FieldTarget":
        return FieldTarget(FieldRecord.of(record), scope, self)


class FieldTarget:
    def __init__(self, record: FieldRecord, scope: RunScope, kind: FieldKind, is_needed: bool = False) -> None:
        self.live: LiveField | None = None
        self._scope = scope
        self._kind = kind
        self._address = Address(record.opening.run, record.opening.field)
        self._publisher = Publisher(record, scope.classes)
        self._parts = Parts(scope.host.store, self._address)
        self._stored = record.shown
        """What the snapshot shows."""
        self._stage_run: StageRun | None = None
        self._is_needed = is_needed
        """Whether it must come into memory even though its map is current."""
        self._memory_bytes = 0
        self._repairs = 0

    def check(self, request: Any) -> Admission:
        record = self._record
        match request:
            case Refine():
                self._raise_failure()
                stages = self._kind.stage_queue.checked(request.stages)
                find_repeats(stages, record.opening.shape, self._scope)
                return Admission(replace(request, stages=stages))
            case FieldWrite():
                self._raise_failure()
                intake = checked(request, record, self._scope)
                is_open = record.state is FieldState.OPEN
                return Admission(intake, memory_needed(record, self._scope, intake) if is_open else 0)
            case Suggest():
                checks.check_suggest(request)
                self._raise_failure()
                check_open(record)
                return Admission(request, memory_needed(record, self._scope))
            case GetResult() | SumPhases():
                return Admission(request, memory_needed(record, self._scope) if self._will_catch_up else 0)
            case GetScan() if record.state is FieldState.OPEN or request.shape != record.opening.shape:
                raise InputError("bad_value", f"field {self._address.field} is open, or has another shape")
            case GetScan() | GetInputs() | Describe():
                return Admission(request)
        raise InputError("bad_value", f"{self._address.field} is a field, not a strip; ask for its result")

    def apply(self, event: Intake | Refine | Notice) -> tuple[str, ...]:
        match event:
            case Refine():
                stages = event.stages or ()
                repeats = find_repeats(stages, self._record.opening.shape, self._scope)
                self._publish(stages=stages, repeats=repeats, overlay=None)
            case Intake() if self._record.state is FieldState.OPEN:
                self._publisher.receive(event)
                self._guarded(self._pass_to_live, event.write)
            case Wake():
                self._guarded(self._wake)
            case Park():
                self._guarded(self._park, event.at_once)
            case FollowClasses():
                self._follow_classes()
            case Saved():
                self._parts.forget_unsaved()
            case SkipRevisions():
                self._publish(whole=True, skip=event.count)
            case Delete():
                self._stored = MapFacts()
                self._end(FieldState.DELETED)
        return ()

    def advance(self, budget: int) -> TargetStatus:
        spent = self._guarded(self._work, budget) if budget else 0
        busy = bool(self.live and self.live.has_work) or bool(self._guarded(self._stages_can_go_on))
        record = self._record
        wants_memory = not self.live and (self._will_catch_up or self._is_needed) and not self._scope.read_only
        return TargetStatus(
            spent=spent or 0,
            revision=record.revision,
            state=record.state.on_the_wire,
            received=record.received,
            published=record.shown.progress,
            busy=busy,
            waiting=self._will_refine or bool(self.live and self.live.hold.is_on),
            memory_bytes=self._memory_bytes,
            wanted_bytes=memory_needed(record, self._scope) if wants_memory else 0,
            has_unsaved_parts=bool(self._parts.unsaved),
        )

    def answer(self, query: Any) -> Pending:
        match query:
            case Describe():
                return lambda: describe(self._record)
            case GetInputs():
                page = input_page(self._scope.host.store, query)
                return lambda: page
            case Suggest():
                return lambda: self._suggest(query)
            case GetResult():
                return self._once_current(lambda: self._result(query))
            case SumPhases():
                return self._once_current(self._phase_sums)
        return self._once_current(self._scan)

    def updates_since(self, cursor: Cursor) -> Update | None:
        record = self._record
        if cursor.revision >= record.revision or (record.state is FieldState.REBUILDING and self._will_catch_up):
            return None
        # A subscriber keeps no copy of a field that is not open.
        since = cursor.revision if record.state.on_the_wire == "open" else 0
        change = self._repairing(lambda: self._view().change(since))
        return Update(change, Cursor(change.revision)) if change else None

    def durable_state(self) -> DurableState:
        """The record as a restart will find it: showing the snapshot, whatever the live part shows."""
        record = self._record
        if self.live:
            revision = record.revision + _REVISIONS_AHEAD
            record = replace(record, revision=revision, whole_revision=revision, shown=self._stored)
            if self.live.is_shown:
                stages = record.stages if record.is_refining else ()
                record = replace(record, stages=stages, overlay=None, classes_digest=None, links=None)
        return DurableState(vars(record), record.revision, self._parts.unsaved, {})

    @property
    def _record(self) -> FieldRecord:
        return self._publisher.record

    @property
    def _will_catch_up(self) -> bool:
        return self._record.is_behind and not self._scope.read_only

    @property
    def _will_refine(self) -> bool:
        return self._record.is_refining and not (self._record.is_behind and self._scope.read_only)

    def _publish(self, **changes: Any) -> None:
        before = self._record
        self._publisher.publish(**changes)
        if self._record.base_revision != before.base_revision or self._record.stages is not before.stages:
            self._stage_run = None

    def _view(self) -> FieldView:
        publisher = self._publisher
        live = self.live if self.live and self.live.is_shown else None
        return FieldView(self._record, self._scope, self._parts, live, publisher.classes, publisher.classes_revision)

    # Work.

    def _wake(self) -> None:
        self.live = LiveField(self._record, self._scope, self._kind.gain, self._scope.host.store.inputs(self._address))
        self._memory_bytes = memory_needed(self._record, self._scope)
        self._is_needed = False
        if not self._record.received.writes:
            self._show_live_map(self.live, is_first=True)

    def _pass_to_live(self, write: FieldWrite) -> None:
        if self.live:
            self._memory_bytes = memory_needed(self._record, self._scope)
            self.live.take(write, self._record)

    def _park(self, at_once: bool) -> None:
        if self.live and not at_once:
            self.live.start_packing()
        elif self.live and self.live.is_shown:
            self._leave_memory(self.live.pack_now(), self._record.state)

    def _work(self, budget: int) -> int:
        live = self.live
        if not (live and live.has_work):
            return self._advance_stages()
        spent, milestone = live.advance(budget)
        if milestone is Milestone.MAPPED:
            self._show_live_map(live, is_first=not live.is_shown)
        elif milestone is Milestone.PACKED:
            if self._record.state is FieldState.CLOSING:
                live.segmenter.finish()
            self._leave_memory(live.packed_parts, FieldState.CLOSED if live.is_final else FieldState.OPEN)
        return spent

    def _show_live_map(self, live: LiveField, is_first: bool) -> None:
        record = self._record
        self._publish(
            new_labels=True,
            whole=is_first,
            shown=live.paint(self._publisher.next_revision),
            audit=live.audit() or record.audit,
            # What stages have made of an open field lasts only until its map changes.
            stages=record.stages if record.is_refining else (),
            overlay=None,
        )

    def _leave_memory(self, parts: dict[str, bytes], state: FieldState) -> None:
        record = self._record
        stages = record.stages
        if record.state is FieldState.CLOSING and state is FieldState.CLOSED and not stages:
            stages = self._kind.stage_queue.pipeline.on_close
        self._parts.put(parts)
        self._stored = record.shown
        self._drop_live()
        self._publish(whole=True, state=state, stages=stages)

    def _end(self, state: FieldState, error: str | None = None) -> None:
        """For good, showing the snapshot."""
        self._drop_live()
        self._publish(
            new_labels=True, whole=True, state=state, error=error, shown=self._stored, stages=(), overlay=None
        )

    def _drop_live(self) -> None:
        if self.live:
            self.live.stop()
        self.live = None
        self._memory_bytes = 0
        self._is_needed = False

    def _follow_classes(self) -> None:
        remapped = self._publisher.remapped()
        is_live = bool(self.live and self.live.is_shown)
        if self.live:
            self.live.follow_classes(remapped, self._publisher.next_revision)
        if remapped or self._publisher.has_old_names():
            self._publish(new_labels=bool(remapped), whole=bool(remapped) and not is_live)

    def _stages_can_go_on(self) -> bool:
        if not self._record.is_refining or (self._record.is_behind and not self._stage_run):
            return False
        self._stage_run = self._stage_run or StageRun(self._record, self._scope, self._kind.stage_queue)
        return self._stage_run.can_go_on()

    def _advance_stages(self) -> int:
        stage_run = self._stage_run
        if not (stage_run and stage_run.can_go_on()):
            return 0
        if stage_run.has_started:
            overlay, parts = stage_run.outcome()
            self._stage_run = None
            self._parts.put(parts)
            self._publish(overlay=overlay)
        elif scan := self._repairing(lambda: self._view().scan()):
            stage_run.start(scan)
        return _STAGE_START_COST

    # Answers.

    def _once_current(self, make: Pending) -> Pending:
        """Waits until the map reflects the input so far."""
        if self.live:
            self.live.hold.release()
        writes = self._record.received.writes
        was_open = self._record.state is FieldState.OPEN

        def poll() -> Any:
            record = self._record
            is_enough = (
                was_open and record.state is not FieldState.REBUILDING and record.shown.progress.writes >= writes
            )
            return self._repairing(make) if is_enough or not self._will_catch_up else None

        return poll

    def _result(self, query: GetResult) -> Any:
        self._raise_failure()
        return None if query.refined and self._will_refine else self._view().result(query.since, query.ref)

    def _phase_sums(self) -> PhaseSums:
        return self._view().phase_sums()

    def _scan(self) -> Any:
        self._raise_failure()
        return self._view().scan()

    def _suggest(self, query: Suggest) -> Any:
        self._raise_failure()
        check_open(self._record)
        self._is_needed = self.live is None
        return self.live.suggest(query) if self.live else None

    # Faults.

    def _raise_failure(self) -> None:
        if self._record.state is FieldState.DELETED:
            raise InputError("unknown_field", f"field {self._address.field} has been deleted")
        if self._record.error:
            raise WorkerError("field_failed", self._record.error)

    def _guarded(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """A fault stays in its field, whose input is kept."""
        try:
            return work(*arguments)
        except Exception as error:
            log.exception("field failed", extra=self._address._asdict())
            self._fail(f"{type(error).__name__}: {error}")
            return None

    def _fail(self, cause: str) -> None:
        self._end(FieldState.FAILED, self._record.error or f"field {self._address.field} failed in the worker: {cause}")

    def _repairing(self, read: Pending) -> Any:
        """What `read` gives; or None, after setting out to make again what it found damaged."""
        try:
            return read()
        except DamagedSnapshot as damage:
            log.error("rebuilding a field", extra=self._address._asdict() | {"reason": str(damage)})
            self._repairs += 1
            if not damage.is_overlay:
                self._stored = MapFacts()
            state = self._record.state
            if self._repairs > _MOST_REPAIRS or state is FieldState.FAILED:
                self._fail(str(damage))
            elif damage.is_overlay:
                self._publish(overlay=None)
            else:
                state = FieldState.REBUILDING if state is FieldState.CLOSED else state
                self._publish(new_labels=True, whole=True, state=state, shown=self._stored, overlay=None)
            return None
