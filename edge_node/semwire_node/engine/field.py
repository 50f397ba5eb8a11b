"""One field: a small record that is always in memory, and a live part that comes and goes.

Invariants:
- A write is checked against the record alone, so a parked field can take one at once. Its live part is
  then rebuilt from the store, in slices, and the write is held until that is done.
- A field without a live part shows its snapshot. A closed field's snapshot reflects all of its input.
- Revisions only rise. Whoever holds one from before `map_revision` gets the whole map.
"""

import copy
import logging
import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from semwire import checks, limits
from semwire.errors import InputError, WorkerError
from semwire.messages import (
    AddLines,
    AddPoints,
    AddProfiles,
    AddTile,
    Change,
    CloseField,
    FieldInfo,
    FieldWrite,
    OpenField,
    Phase,
    SetMask,
    StartRun,
    Suggest,
)
from semwire.mirror import PLANES
from semwire_node.arrays import Work, complete, spend
from semwire_node.engine.context import Context
from semwire_node.engine.legend import Legend
from semwire_node.engine.live import LiveField, PhaseSums
from semwire_node.engine.published import PublishedMap
from semwire_node.engine.record import Progress, Record, is_behind
from semwire_node.engine.refinement import Planes, Refiner
from semwire_node.inference.model import Model
from semwire_node.packing import pack, unpack
from semwire_node.sampling.sampler import Gain, Sampler

log = logging.getLogger(__name__)

# A refresh publishes after this many patches, or with the next pass if that comes first.
_REFRESH_PATCHES = 128
_REFRESH_BUDGET = 5_000
_FULL_PART_BYTES = 0.95 * limits.PART_BYTES
_HOLD_S, _MOST_HOLD_S = 0.5, 10.0
# A field must have room for this share of its pixels to be measured.
_USUAL_POINTS = 0.12


class Field:
    def __init__(
        self,
        start: StartRun,
        model: Model,
        legend: Legend,
        record: Record,
        context: Context,
        siblings: Mapping[str, object],
    ) -> None:
        self.start, self.record, self.opening = start, record, record.opening
        self.live: LiveField | None = None
        self.unsaved: dict[str, bytes] = {}
        """The parts of the snapshot that the store does not have yet."""
        self.parked_at = replace(record.published), record.offset, record.class_ids
        """What the snapshot shows."""
        self._model, self._legend, self._store = model, legend, context.store
        self._classes: tuple[Phase, ...] = legend.classes(record.class_ids)
        self._classes_revision = record.revision
        self._shown: PublishedMap | None = None
        self._held: list[FieldWrite] | None = None
        self._work: Work | None = None
        self._refresh_is_due = False
        self._context, self._hold_s, self._held_since_s = context, -math.inf, 0.0
        self.refiner = Refiner(record, context, siblings)

    @classmethod
    def new(
        cls,
        start: StartRun,
        model: Model,
        legend: Legend,
        opening: OpenField,
        context: Context,
        siblings: Mapping[str, object],
    ) -> "Field":
        progress = Progress(reflects={opening.client: opening.seq})
        return cls(start, model, legend, Record(opening, progress, replace(progress)), context, siblings)

    def pack(self, revision: int) -> bytes:
        """The record as a restart will find it: showing the snapshot, from this revision on."""
        published, offset, class_ids = self.parked_at
        map_revision = revision if self.live else self.record.map_revision
        changed: dict[str, Any] = {"published": published, "offset": offset, "class_ids": class_ids}
        if self.live and self.record.refinement == "shown":
            changed["refinement"] = ""
        return pack(vars(self.record) | changed | {"revision": revision, "map_revision": map_revision})

    def info(self) -> FieldInfo:
        opening, record = self.opening, self.record
        return FieldInfo(opening.field, opening.shape, opening.origin, record.state, record.received.points)

    def bytes_needed(self, points: int = 0) -> int:
        """With this many more points."""
        pixels = self.opening.shape[0] * self.opening.shape[1]
        return self._model.bytes_needed(pixels, max(self.record.received.points + points, int(_USUAL_POINTS * pixels)))

    def caught_up(self, refined: bool = False) -> Callable[[], bool]:
        """Tells when the map reflects the input so far; and, if `refined`, when its stages are done."""
        writes, self._hold_s = self.record.received.writes, -math.inf
        return lambda: (
            not (
                (self.behind and self.record.published.writes < writes)
                or (refined and self.record.refinement == "waiting")
            )
        )

    @property
    def revision(self) -> int:
        return self.record.revision

    @property
    def behind(self) -> bool:
        return is_behind(self.record)

    @property
    def busy(self) -> bool:
        return self._is_mapping or self.refiner.can_go_on(self.behind)

    @property
    def _is_mapping(self) -> bool:
        if self._expects_more and not self._work:
            return False
        return bool(self.live and (self.behind or self._work or self._needs_survey or self.live.segmenter.refresh))

    @property
    def _expects_more(self) -> bool:
        return self._context.now_s < self._hold_s

    @property
    def waits(self) -> bool:
        """For its stages, or for a hold to end."""
        return self.record.refinement == "waiting" or (self._hold_s > -math.inf and self.behind)

    @property
    def _needs_survey(self) -> bool:
        return bool(self.live and self.live.sampler and self._shown and self.live.surveyed != self.revision)

    def check(self, write: FieldWrite) -> FieldWrite:
        """The write as it is to be recorded; raises if it must be refused."""
        self.raise_failure()
        if not isinstance(write, CloseField):
            self.check_open()
        if isinstance(write, AddTile):
            checks.check_tile(self.opening, write.origin, write.image)
            self._model.check_tile(write.image)
            if (earlier := self.record.image_channels) not in (0, channels := write.image[0, 0].size):
                raise InputError("bad_shape", f"tile has {channels} channels but earlier tiles had {earlier}")
        elif isinstance(write, SetMask):
            checks.check_mask(self.opening, write.bits)
        elif isinstance(write, AddLines | AddProfiles):
            raise InputError("bad_value", f"{self.opening.field} is a field, not a strip; it takes tiles and points")
        return self._tidied(write)

    def apply(self, write: FieldWrite) -> tuple[str, ...]:
        record, received = self.record, self.record.received
        live = self.wake()
        if self._held is None:
            live.record(write)
        else:
            self._held.append(write)
        if isinstance(write, AddTile):
            record.image_channels = write.image[0, 0].size
        self._hold_for_more(isinstance(write, AddPoints) and write.data.nbytes + write.yx.nbytes > _FULL_PART_BYTES)
        record.closing = isinstance(write, CloseField)
        received.writes += 1
        received.tiles += isinstance(write, AddTile)
        received.points += len(write.yx) if isinstance(write, AddPoints) else 0
        received.reflects = received.reflects | {write.client: write.seq}
        return ()

    def wake(self) -> LiveField:
        if self.live is None:
            self.live = LiveField(self.start, self._model, self.opening)
            if self.record.received.writes:
                assert self._store is not None
                self._held, self._work = [], self._reload(self.live, self._store.inputs(self.opening))
            else:
                self._publish(self.live)
        return self.live

    def park(self) -> None:
        """Start leaving memory, if there is no work to finish. Input that comes first cancels it."""
        if self.live and self._store and not self._is_mapping:
            self._work = self._park(self.live)

    def can_suggest(self, query: Suggest, gain: Gain) -> bool:
        """Whether the gain is fresh enough: it may lag by two batches, or by a twelfth of the points."""
        live = self.wake()
        live.sampler = live.sampler or Sampler(live.inputs, live.map, gain)
        seen = live.sampler.measurements_seen
        if live.sampler.weights_seen != self._legend.priorities().weights:
            return False
        return live.sampler.sees_image_and_mask and self.record.received.points - seen <= max(
            2 * query.count, seen / 12
        )

    def check_open(self) -> None:
        if self.record.closing:
            raise InputError("field_closed", f"field {self.opening.field} is closed; open a new field for more input")

    def raise_failure(self) -> None:
        if self.record.error:
            raise WorkerError("field_failed", self.record.error)

    def advance(self, budget: int) -> int:
        """Work until `budget` is spent or a piece of work is finished, and return what was spent."""
        live = self.live
        if live is None or not self._is_mapping:
            return self._refine() if self.refiner.can_go_on(self.behind) else 0
        try:
            if not self._work and self._needs_survey:
                self._work = live.survey(self._legend, self.revision, self.record.published.points)
            # A refresh has the field to itself when no input waits, and otherwise gets a slice between passes.
            if not self._work and live.segmenter.refresh and (self._refresh_is_due or not self.behind):
                return self._refresh(live, live.segmenter.refresh, min(budget, _REFRESH_BUDGET))
            self._work = self._work or self._run_pass(live)
            spent, finished = spend(self._work, budget)
            if finished:
                self._work, self._refresh_is_due = None, True
            return spent
        except Exception as error:
            log.exception("field failed", extra={"run": self.opening.run, "field": self.opening.field})
            self.record.error = f"field {self.opening.field} failed in the worker: {type(error).__name__}: {error}"
            self.end("failed")
            return budget

    def planes(self) -> Planes:
        """The model's map as it is now, with merged phases as one."""
        shown, lookup, (height, width) = copy.deepcopy(self._shown), self._legend.lookup(), self.opening.shape
        packed = None if shown else self._snapshot("map")

        def planes() -> tuple[np.ndarray, ...]:
            held = shown or (PublishedMap.of((height, width), packed) if packed else PublishedMap((height, width)))
            labels, *others = (getattr(held, plane)[:height, :width].copy() for plane in PLANES)
            return labels if lookup is None else lookup[labels], *others

        return planes

    def end(self, state: str) -> None:
        """Drop the live part for good, and go back to showing the snapshot."""
        record = self.record
        record.state, self.live, self._shown, self._work = state, None, None, None
        record.published, record.offset, record.class_ids = self.parked_at
        if state in ("failed", "deleted"):
            self.refiner.ask(())
        record.revision = record.map_revision = record.revision + 1
        self._update_classes()

    def follow_legend(self, remapped: Sequence[int] = ()) -> None:
        """Publish a revision if a class of this field was renamed, or is among those `remapped`."""
        remapped = [key for key in remapped if key in self.record.class_ids]
        if remapped and self.record.refinement:
            self.refiner.ask(self.record.stages)
        if remapped or self._legend.classes(self.record.class_ids) != self._classes:
            self.record.revision += 1
            if self._shown:
                self._shown.restamp(remapped, self.revision)
            elif remapped:
                self.record.map_revision = self.revision
            self._update_classes()

    def phase_sums(self) -> PhaseSums:
        if self.live and self._shown:
            return complete(self.live.phase_sums())
        return unpack(packed) if (packed := self._snapshot("sums")) else {}

    def change(self, since: int, ref: int = 0, number: int = 0) -> Change:
        record = self.record
        since = since if record.map_revision <= since <= record.revision else 0
        refined = record.refinement == "shown"
        shown = self._shown if self._shown and not refined else None
        shown = shown or PublishedMap.of(
            self.opening.shape, None if since else self._snapshot("refined" if refined else "map")
        )
        found = unpack(self._snapshot("found") or b"") if refined and not since else {}
        blocks, labels, confidence, measured = shown.since(since, self._legend.lookup())
        return Change(
            ref=ref,
            number=number,
            run=self.opening.run,
            field=self.opening.field,
            shape=self.opening.shape,
            origin=self.opening.origin,
            pixel_um=self.start.pixel_um,
            offset=record.offset,
            since=since,
            revision=record.revision,
            state=record.state,
            points=record.published.points,
            tiles=record.published.tiles,
            reflects=record.published.reflects,
            classes=self._classes if since < self._classes_revision else None,
            estimate=record.estimate if record.is_audited else None,
            error=record.error or record.stage_error,
            stages=tuple(stage["type"] for stage in record.stages if refined),
            refining=record.refinement == "waiting",
            **found,
            blocks=blocks,
            labels=labels,
            confidence=confidence,
            measured=measured,
            suggested=self.live.sampler.outstanding()
            if self.live and self.live.sampler
            else np.zeros((0, 2), np.int32),
        )

    def result(self, since: int, ref: int) -> Change:
        """A change with the audits that a report needs."""
        self.raise_failure()
        if not self.record.is_audited:
            return self.change(since, ref)
        shown_as = self._legend.shown_as
        audits = tuple((shown_as(said), shown_as(own), count) for said, own, count in self.record.audits)
        return replace(self.change(since, ref), audits=audits, audited_pixels=self.record.audited_pixels)

    def _hold_for_more(self, is_full_part: bool) -> None:
        """A client cuts a large call into parts, and a pass over each would repaint the field as many times."""
        now_s = self._context.now_s
        self._held_since_s = self._held_since_s if self._expects_more else now_s
        # An engine that is given no time could never end the hold.
        self._hold_s = min(now_s + _HOLD_S, self._held_since_s + _MOST_HOLD_S) if is_full_part and now_s else -math.inf

    def _refine(self) -> int:
        record = self.record
        if (parts := self.refiner.collect()) is not None:
            self.unsaved = self.unsaved | parts
            return 0
        # A consensus of repeated scans may give this field their classes.
        if added := {key for each in self.refiner.repeats.values() for key in each.record.class_ids} - set(
            record.class_ids
        ):
            record.class_ids, record.revision = (*record.class_ids, *sorted(added)), record.revision + 1
            self.parked_at = (*self.parked_at[:2], record.class_ids)
            self._update_classes()
        self.refiner.start(self.planes(), self._classes, self.start.pixel_um)
        return _REFRESH_BUDGET

    def _snapshot(self, part: str) -> bytes | None:
        return self.unsaved.get(part) or (self._store.snapshot(self.opening, part) if self._store else None)

    def _tidied(self, write: FieldWrite) -> FieldWrite:
        if not isinstance(write, AddPoints):
            return write
        yx, data = checks.check_points(self.start, self.opening, write.yx, write.data)
        return AddPoints(write.client, write.seq, write.run, write.field, yx, data)

    def _reload(self, live: LiveField, writes: Iterator[FieldWrite]) -> Work:
        for write in writes:
            live.record(self._tidied(write))
            yield 1000 + (100 * len(write.yx) if isinstance(write, AddPoints) else 0)
        for write in self._held or ():
            live.record(write)
        self._held = None
        yield from self._run_pass(live)

    def _run_pass(self, live: LiveField) -> Work:
        batch, closing, covered = live.inputs.take_batch(), self.record.closing, replace(self.record.received)
        yield from live.segmenter.update(batch, closing)
        self._publish(live)
        if closing:
            snapshot = yield from self._pack(live)
            live.segmenter.finish()
            self.record.state = "closed"
            self._leave(snapshot, covered)
            self.refiner.closed()
        self.record.published = covered

    def _park(self, live: LiveField) -> Work:
        snapshot = yield from self._pack(live)
        if not self.behind:
            self._leave(snapshot, self.record.published)

    def _pack(self, live: LiveField) -> Generator[int, None, dict[str, bytes]]:
        sums = yield from live.phase_sums()
        return {"sums": pack(sums), "map": (yield from live.map.pack())}

    def _leave(self, snapshot: dict[str, bytes], covered: Progress) -> None:
        self.unsaved, self.parked_at = self.unsaved | snapshot, (covered, self.record.offset, self.record.class_ids)
        self.end(self.record.state)

    def _refresh(self, live: LiveField, refresh: Work, budget: int) -> int:
        spent, finished = spend(refresh, budget)
        self._refresh_is_due = False
        if finished:
            live.segmenter.refresh = None
        if finished or len(live.patches) >= _REFRESH_PATCHES:
            self._publish(live)
        return spent

    def _publish(self, live: LiveField) -> None:
        record = self.record
        self.refiner.ask(record.stages if record.refinement == "waiting" else ())
        if self._shown is None:
            self._shown, record.map_revision = live.map, record.revision
        live.paint(record.revision)
        record.offset, record.class_ids = live.segmenter.offset, tuple(live.segmenter.class_ids)
        if live.sampler and (estimate := live.sampler.estimate()):
            record.estimate, record.audits = estimate, live.sampler.audit.pairs
            record.audited_pixels = live.sampler.allowed_pixels
        self._update_classes()

    def _update_classes(self) -> None:
        if (classes := self._legend.classes(self.record.class_ids)) != self._classes:
            self._classes, self._classes_revision = classes, self.revision
