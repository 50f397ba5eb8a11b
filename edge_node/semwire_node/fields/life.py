"""A field's life: coming into memory and leaving it, passes, closing, stages and faults.

Invariants:
- A field whose live part has painted nothing shows its snapshot. A closed field's snapshot reflects all its input.
- All results can be made again from the input, so a damaged one is only a delay.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from semwire.wire.messages import Concern, Refine
from semwire_node.engine.host import Address
from semwire_node.engine.parts import Parts
from semwire_node.engine.target import DurableState, RunScope
from semwire_node.fields.admission import Intake, memory_needed
from semwire_node.fields.live import LiveField, Milestone
from semwire_node.fields.publisher import Publisher
from semwire_node.fields.record import FieldRecord, FieldState, MapFacts
from semwire_node.fields.snapshot import DamagedSnapshot, fit_parts, read_fit
from semwire_node.fields.staging import StageQueue, StageRun, find_repeats
from semwire_node.fields.view import FieldView
from semwire_node.sampling.gains import Gain

log = logging.getLogger(__name__)

# A field in memory is stored with a revision this far ahead, so that most revisions need no commit.
_REVISIONS_AHEAD = 1000
_STAGE_COST = 5_000
# A store that damages what is written to it would otherwise keep a field rebuilding for ever.
_MOST_REPAIRS = 4


class FieldLife:
    """This moves a field from state to state. Each change goes through its publisher."""

    def __init__(self, record: FieldRecord, scope: RunScope, gain: Gain, stage_queue: StageQueue) -> None:
        self.address = Address(record.opening.run, record.opening.field)
        self.publisher = Publisher(record, scope.classes)
        self.parts = Parts(scope.host.store, self.address)
        self.live: LiveField | None = None
        self.memory_bytes = 0
        self._scope = scope
        self._gain = gain
        self._stage_queue = stage_queue
        self._stored = record.shown
        """What the snapshot shows."""
        self._stage_run: StageRun | None = None
        self._repairs = 0

    @property
    def record(self) -> FieldRecord:
        return self.publisher.record

    def wake(self) -> None:
        self.live = LiveField(self.record, self._scope, self._gain, self._scope.host.store.inputs(self.address))
        self.memory_bytes = memory_needed(self.record, self._scope)
        if self.record.state is FieldState.REBUILDING and (kept := read_fit(self.parts)):
            self.live.segmenter.resume(kept)
        if not self.record.received.writes:
            self._show_live_map(self.live)

    def take(self, intake: Intake) -> None:
        self.publisher.receive(intake)
        if self.live:
            self.memory_bytes = memory_needed(self.record, self._scope)
            self.live.take(intake.write, self.record)

    def refine(self, write: Refine) -> None:
        stages = write.stages or ()
        repeats = find_repeats(stages, self.record.opening.shape, self._scope)
        self.publisher.publish(stages=stages, repeats=repeats, overlay=None)

    def remap(self, classes: tuple[int, ...]) -> None:
        """The present map is shown until the new one is ready."""
        record = self.record
        if not classes or record.state in (FieldState.FAILED, FieldState.DELETED):
            return
        if not self.live and set(classes).isdisjoint(record.class_ids):
            return
        self.publisher.outdate_map()
        if record.state is FieldState.CLOSED:
            self.publisher.publish(state=FieldState.REBUILDING)
        elif self.live:
            self.live.run_again(self.record)

    def follow_classes(self) -> None:
        remapped = self.publisher.remapped()
        if self.live:
            self.live.follow_classes(remapped, self.publisher.next_revision)
        if remapped or self.publisher.has_old_names():
            knows_blocks = self.live is not None and self.live.is_shown
            self.publisher.publish(new_labels=bool(remapped), whole=bool(remapped) and not knows_blocks)

    def park(self, at_once: bool) -> None:
        if self.live and not at_once:
            self.live.start_packing()
        elif self.live and self.live.is_shown:
            self._leave_memory(self.live.pack_now(), self.record.state)

    def has_work(self) -> bool:
        if self.live and self.live.has_work:
            return True
        record = self.record
        if self._stage_run and not self._stage_run.is_for(record):
            self._stage_run = None
        if record.is_refining and not record.is_behind and not self._stage_run:
            self._stage_run = StageRun(record, self._scope, self._stage_queue)
        return self._stage_run is not None and self._stage_run.can_go_on()

    def work(self, budget: int) -> int:
        """Returns what was spent."""
        live = self.live
        if not (live and live.has_work):
            return self._advance_stages()
        spent, milestone = live.advance(budget)
        if milestone is Milestone.MAPPED:
            self._show_live_map(live)
        elif milestone is Milestone.PACKED:
            parts = live.packed_parts
            if self.record.state is FieldState.CLOSING:
                parts = parts | fit_parts(live.segmenter.finish())
            self._leave_memory(parts, FieldState.CLOSED if live.is_final else FieldState.OPEN)
        return spent

    def fail(self, cause: str) -> None:
        self._end(FieldState.FAILED, self.record.error or f"field {self.address.field} failed in the worker: {cause}")

    def delete(self) -> None:
        self._stored = MapFacts()
        self._end(FieldState.DELETED)

    def read(self, look: Callable[[FieldView], Any]) -> Any:
        """What `look` sees; or None, after setting out to make again what it found damaged."""
        publisher = self.publisher
        live = self.live if self.live and self.live.is_shown else None
        try:
            return look(
                FieldView(self.record, self._scope, self.parts, live, publisher.classes, publisher.classes_revision)
            )
        except DamagedSnapshot as damage:
            self._repair(damage)
            return None

    def durable_state(self) -> DurableState:
        """The record as a restart will find it: showing the snapshot, whatever the live part shows."""
        record = self.record
        if self.live:
            revision = record.revision + _REVISIONS_AHEAD
            record = replace(record, revision=revision, whole_revision=revision, shown=self._stored)
            if self.live.is_shown:
                record = replace(record, stages=record.lasting_stages, overlay=None, classes_digest=None, links=None)
        return DurableState(vars(record), record.revision, self.parts.unsaved, {})

    def _show_live_map(self, live: LiveField) -> None:
        record = self.record
        is_first = not live.is_shown
        self.publisher.publish(
            new_labels=True,
            whole=is_first,
            shown=live.paint(self.publisher.next_revision),
            audit=live.audit(),
            stages=record.lasting_stages,
            overlay=None,
        )
        if self.record.shown.health or record.shown.health:
            self._log_changes(record.shown.health, self.record.shown.health)

    def _log_changes(self, before: tuple[Concern, ...], health: tuple[Concern, ...]) -> None:
        codes_before = {concern.code for concern in before}
        for concern in health:
            if concern.code not in codes_before:
                log.warning(
                    "implausible input",
                    extra=self.address._asdict() | {"code": concern.code, "reason": concern.message},
                )
        for code in sorted(codes_before - {concern.code for concern in health}):
            log.info("input is plausible again", extra=self.address._asdict() | {"code": code})

    def _leave_memory(self, parts: dict[str, bytes], state: FieldState) -> None:
        record = self.record
        stages = record.stages
        if record.state is FieldState.CLOSING and state is FieldState.CLOSED and not stages:
            stages = self._stage_queue.pipeline.on_close
        self.parts.put(parts)
        self._stored = record.shown
        self._drop_live()
        self.publisher.publish(whole=True, state=state, stages=stages)

    def _advance_stages(self) -> int:
        if not (self.has_work() and self._stage_run):
            return 0
        if self._stage_run.has_started:
            overlay, parts = self._stage_run.outcome()
            self.parts.put(parts)
            self.publisher.publish(overlay=overlay)
            self._stage_run = None
        elif scan := self.read(FieldView.scan):
            self._stage_run.start(scan)
        return _STAGE_COST

    def _repair(self, damage: DamagedSnapshot) -> None:
        log.error("rebuilding a field", extra=self.address._asdict() | {"reason": str(damage)})
        self._repairs += 1
        if not damage.is_overlay:
            self._stored = MapFacts()
        state = self.record.state
        if self._repairs > _MOST_REPAIRS or state is FieldState.FAILED:
            self.fail(str(damage))
        elif damage.is_overlay:
            self.publisher.publish(overlay=None)
        else:
            state = FieldState.REBUILDING if state is FieldState.CLOSED else state
            self.publisher.publish(new_labels=True, whole=True, state=state, shown=self._stored, overlay=None)

    def _end(self, state: FieldState, error: str | None = None) -> None:
        """For good, showing the snapshot."""
        self._drop_live()
        self.publisher.publish(
            new_labels=True, whole=True, state=state, error=error, shown=self._stored, stages=(), overlay=None
        )

    def _drop_live(self) -> None:
        if self.live:
            self.live.stop()
        self.live = None
        self.memory_bytes = 0
