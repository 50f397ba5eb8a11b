"""What peers see of a field at one revision. Nothing here changes the field."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from semwire.wire.codec import decode_request, encode, optional_keys
from semwire.wire.messages import Change, FieldInfo, GetInputs, Inputs, Phase, identity_of
from semwire_node.arrays import complete
from semwire_node.engine.host import Address, Store
from semwire_node.engine.parts import Parts
from semwire_node.engine.target import PhaseSums, RunScope
from semwire_node.fields.live import LiveField
from semwire_node.fields.published import PublishedMap
from semwire_node.fields.record import FieldRecord
from semwire_node.fields.snapshot import read_map, read_overlay, read_sums
from semwire_node.fields.staging import Scan
from semwire_node.inference.footing import are_points_sound
from semwire_node.packing import compress

_INPUT_PAGE_BYTES = 1 << 20
_NO_BLOCKS = PublishedMap((1, 1))
_NO_POSITIONS = np.zeros((0, 2), np.int32)


@dataclass(frozen=True)
class FieldView:
    """Its methods raise `DamagedSnapshot` if they need a stored part that cannot be read."""

    record: FieldRecord
    scope: RunScope
    parts: Parts
    live: LiveField | None
    """None unless its map is the one that is shown."""
    classes: tuple[Phase, ...]
    classes_revision: int

    def change(self, since: int, ref: int = 0) -> Change:
        record = self.record
        opening = record.opening
        if not record.whole_revision <= since <= record.revision:
            since = 0
        registration = record.shown.registration
        shown, found = self._shown(since)
        blocks, labels, confidence, measured = shown.since(since, self.scope.classes.lookup())
        return Change(
            ref=ref,
            number=0,
            run=opening.run,
            field=opening.field,
            identity=identity_of(opening),
            shape=opening.shape,
            origin=opening.origin,
            pixel_um=self.scope.start.pixel_um or 0.0,
            offset=registration.offset(opening.shape, record.shown.progress.points),
            registration=None if registration.is_shift else registration,
            health=record.shown.health,
            since=since,
            revision=record.revision,
            state=record.state.on_the_wire,
            points=record.shown.progress.points,
            dwell_s=record.shown.progress.dwell_s,
            tiles=record.shown.progress.tiles,
            reflects=record.shown.progress.reflects,
            classes=self.classes if since < self.classes_revision else None,
            estimate=record.audit.estimate if self._is_audited else None,
            error=self._error(),
            stages=tuple(stage["type"] for stage in record.stages) if record.shows_overlay else (),
            refining=record.is_refining,
            blocks=blocks,
            labels=labels,
            confidence=confidence,
            measured=measured,
            suggested=self.live.sampler.outstanding() if self.live and self.live.sampler else _NO_POSITIONS,
            **found,
        )

    def result(self, since: int, ref: int) -> Change:
        """A change with the audits that a report needs."""
        change = self.change(since, ref)
        audit = self.record.audit
        shown_as = self.scope.classes.shown_as
        if self._is_checked:
            checks = tuple((shown_as(check[0]), shown_as(check[1]), *check[2:]) for check in audit.checks)
            change = replace(change, checks=checks)
        if not self._is_audited:
            return change
        audits = tuple((shown_as(said), shown_as(own), count) for said, own, count in audit.pairs)
        return replace(change, audits=audits, audited_pixels=audit.pixels)

    def phase_sums(self) -> PhaseSums:
        if self.live:
            return PhaseSums(self.record.class_ids, complete(self.live.phase_sums()))
        return PhaseSums(self.record.class_ids, read_sums(self.parts) if self._has_snapshot else {})

    def scan(self) -> Scan:
        shown = self._model_map() or PublishedMap(self.record.opening.shape)
        return Scan(shown.planes(self.scope.classes.lookup()), self.record.shown.class_ids)

    @property
    def _has_snapshot(self) -> bool:
        return self.record.shown.progress.writes > 0

    @property
    def _is_audited(self) -> bool:
        """Audits judged the model's labels, and say nothing of others."""
        overlay = self.record.current_overlay
        return self.record.shown.is_auditable and not (overlay and overlay.relabelled)

    @property
    def _is_checked(self) -> bool:
        """The points that came before a detector died still show how the map errs."""
        overlay = self.record.current_overlay
        return are_points_sound(self.record.shown.health) and not (overlay and overlay.relabelled)

    def _model_map(self) -> PublishedMap | None:
        if self.live:
            return self.live.map
        return read_map(self.parts, self.record.opening.shape) if self._has_snapshot else None

    def _shown(self, since: int) -> tuple[PublishedMap, dict[str, Any]]:
        """Only the live map changes by blocks. Whoever holds any other has all of it."""
        if self.record.shows_overlay:
            return (_NO_BLOCKS, {}) if since else read_overlay(self.parts, self.record.opening.shape)
        if since and not self.live:
            return _NO_BLOCKS, {}
        return self._model_map() or _NO_BLOCKS, {}

    def _error(self) -> str | None:
        record = self.record
        if record.is_behind and self.scope.read_only:
            return (
                f"the map of field {record.opening.field} reflects only {record.shown.progress.points:,} of its "
                f"{record.received.points:,} points and {record.shown.progress.tiles} of its {record.received.tiles} "
                f"tiles: {self.scope.read_only}"
            )
        overlay = record.current_overlay
        return record.error or (overlay.error if overlay else None)


def describe(record: FieldRecord) -> FieldInfo:
    opening = record.opening
    state = record.state.on_the_wire
    return FieldInfo(
        opening.field,
        opening.shape,
        opening.origin,
        state,
        record.received.points,
        identity=identity_of(opening),
        health=record.shown.health,
        dwell_s=record.received.dwell_s,
    )


def input_page(store: Store, query: GetInputs) -> Inputs:
    page = store.frames(Address(query.run, query.field), query.after, _INPUT_PAGE_BYTES, query.only)
    # A reader that gives no identity may know none of the keyword-only keys, and would refuse the frames.
    frames = [frame if query.identity else _without_optional_keys(frame) for _, frame in page]
    sizes = np.array([len(frame) for frame in frames], np.int64)
    last_row = page[-1][0] if page else query.after
    return Inputs(query.ref, last_row, sizes, np.frombuffer(b"".join(frames), np.uint8))


def _without_optional_keys(compressed: bytes) -> bytes:
    write = decode_request(zlib.decompress(compressed))
    kind: Any = type(write)
    return compress(encode(replace(write, **optional_keys(kind))))
