"""A field as a target. A write is checked against its record alone, so a field on disk can take one at once."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from semwire.errors import InputError, WorkerError
from semwire.wire import checks
from semwire.wire.messages import Change, FieldWrite, GetInputs, GetResult, OpenField, Refine, Suggest, Suggestions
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
    Progress,
    Remap,
    RunScope,
    Saved,
    SkipRevisions,
    SumPhases,
    TargetStatus,
    Update,
    Wake,
)
from semwire_node.fields.admission import Intake, check_open, checked, memory_needed
from semwire_node.fields.life import FieldLife
from semwire_node.fields.record import FieldRecord, FieldState, MapFacts
from semwire_node.fields.staging import GetScan, Scan, StageQueue, Turn, find_repeats
from semwire_node.fields.view import FieldView, describe, input_page
from semwire_node.sampling.gains import Gain
from semwire_node.stages.pipeline import Pipeline

log = logging.getLogger(__name__)


class GetLive:
    """This query is answered by the field's `LiveField`, for code in the same process that trains or measures it."""


class FieldKind:
    """This opens and restores fields, and holds what all of them share."""

    def __init__(self, gain: Gain, pipeline: Pipeline, pipelines: Mapping[str, Pipeline]) -> None:
        """`pipelines` holds the stages of bundles by their digests, and may grow. Other runs get `pipeline`."""
        self._gain = gain
        self._pipeline = pipeline
        self._pipelines = pipelines
        self._turn = Turn()

    def open(self, opening: OpenField, scope: RunScope) -> FieldTarget:
        checks.check_field(opening)
        progress = Progress(reflects={opening.client: opening.seq})
        record = FieldRecord(opening, progress, MapFacts(progress))
        return FieldTarget(record, scope, self._gain, self._stage_queue(scope), is_needed=True)

    def restore(self, record: dict[str, Any], scope: RunScope) -> FieldTarget:
        return FieldTarget(FieldRecord.of(record), scope, self._gain, self._stage_queue(scope), is_needed=False)

    def _stage_queue(self, scope: RunScope) -> StageQueue:
        return StageQueue(self._pipelines.get(scope.bundle_digest, self._pipeline), self._turn)


class FieldTarget:
    def __init__(
        self, record: FieldRecord, scope: RunScope, gain: Gain, stage_queue: StageQueue, is_needed: bool
    ) -> None:
        self._life = FieldLife(record, scope, gain, stage_queue)
        self._scope = scope
        self._stage_queue = stage_queue
        self._is_needed = is_needed
        """Whether it must come into memory even though its map is current."""

    def check(self, request: Any) -> Admission:
        record = self._life.record
        match request:
            case Refine():
                self._raise_failure()
                stages = self._stage_queue.checked(request.stages)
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
            case SumPhases() if record.state is FieldState.REBUILDING:
                return Admission(request)  # a whole run's fields may be waiting, and they take turns
            case GetResult() | SumPhases():
                return Admission(request, memory_needed(record, self._scope) if self._will_catch_up else 0)
            case GetScan() if record.state is FieldState.OPEN or request.shape != record.opening.shape:
                raise InputError("bad_value", f"field {self._life.address.field} is open, or has another shape")
            case GetScan() | GetInputs() | Describe() | GetLive():
                return Admission(request)
        raise InputError("bad_value", f"{self._life.address.field} is a field, not a strip; ask for its result")

    def apply(self, event: Intake | Refine | Notice) -> tuple[str, ...]:
        life = self._life
        match event:
            case Intake() if life.record.state is FieldState.OPEN:
                self._guarded(life.take, event)
            case Refine():
                life.refine(event)
            case Wake():
                self._is_needed = False
                self._guarded(life.wake)
            case Park():
                self._guarded(life.park, event.at_once)
            case FollowClasses():
                life.follow_classes()
            case Remap():
                life.remap(event.classes)
            case Saved():
                life.parts.forget_unsaved()
            case SkipRevisions():
                life.publisher.publish(whole=True, skip=event.count)
            case Delete():
                life.delete()
        return ()

    def advance(self, budget: int) -> TargetStatus:
        life = self._life
        spent = self._guarded(life.work, budget) if budget else 0
        busy = bool(self._guarded(life.has_work))
        record = life.record
        is_needed = self._is_needed and record.state is FieldState.OPEN and not self._scope.read_only
        wants_memory = not life.live and (self._will_catch_up or is_needed)
        return TargetStatus(
            spent=spent or 0,
            revision=record.revision,
            state=record.state.on_the_wire,
            received=record.received,
            published=record.shown.progress,
            busy=busy,
            waiting=self._will_refine or bool(life.live and life.live.hold.is_on),
            memory_bytes=life.memory_bytes,
            wanted_bytes=memory_needed(record, self._scope) if wants_memory else 0,
            has_unsaved_parts=bool(life.parts.unsaved),
            health=record.shown.health,
        )

    def answer(self, query: Any) -> Pending:
        match query:
            case Describe():
                return lambda: describe(self._life.record)
            case GetInputs():
                page = input_page(self._scope.host.store, query)
                return lambda: page
            case Suggest():
                return lambda: self._suggest(query)
            case GetResult():
                return self._once_current(lambda view: self._result(view, query))
            case SumPhases():
                return self._once_current(FieldView.phase_sums)
            case GetScan():
                return self._once_current(self._scan)
        return lambda: self._life.live

    def updates_since(self, cursor: Cursor) -> Update | None:
        record = self._life.record
        if cursor.revision >= record.revision or (record.state is FieldState.REBUILDING and self._will_catch_up):
            return None
        # A subscriber keeps no copy of a field that is not open.
        since = cursor.revision if record.state.on_the_wire == "open" else 0
        change = self._life.read(lambda view: view.change(since))
        return Update(change, Cursor(change.revision)) if change else None

    def durable_state(self) -> DurableState:
        return self._life.durable_state()

    @property
    def _will_catch_up(self) -> bool:
        return self._life.record.is_behind and not self._scope.read_only

    @property
    def _will_refine(self) -> bool:
        record = self._life.record
        return record.is_refining and not (record.is_behind and self._scope.read_only)

    def _once_current(self, look: Callable[[FieldView], Any]) -> Pending:
        """Waits until the map reflects the input so far."""
        life = self._life
        if life.live:
            life.live.hold.release()
        writes = life.record.received.writes
        was_open = life.record.state is FieldState.OPEN

        def poll() -> Any:
            # Input that came after the query need not be waited for.
            is_enough = was_open and life.record.shown.progress.writes >= writes
            if self._will_catch_up and (life.record.state is FieldState.REBUILDING or not is_enough):
                return None
            return life.read(look)

        return poll

    def _result(self, view: FieldView, query: GetResult) -> Change | None:
        self._raise_failure()
        return None if query.refined and self._will_refine else view.result(query.since, query.ref)

    def _scan(self, view: FieldView) -> Scan:
        self._raise_failure()
        return view.scan()

    def _suggest(self, query: Suggest) -> Suggestions | None:
        self._raise_failure()
        check_open(self._life.record)
        live = self._life.live
        self._is_needed = live is None
        return live.suggest(query) if live else None

    def _raise_failure(self) -> None:
        record = self._life.record
        if record.state is FieldState.DELETED:
            raise InputError("unknown_field", f"field {record.opening.field} has been deleted")
        if record.error:
            raise WorkerError("field_failed", record.error)

    def _guarded(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """A fault stays in its field, whose input is kept."""
        try:
            return work(*arguments)
        except Exception as error:
            log.exception("field failed", extra=self._life.address._asdict())
            self._life.fail(f"{type(error).__name__}: {error}")
            return None
