"""The part of a field that is in memory only while the field is being worked on.

A pass takes all input that is waiting, computes in slices, and is painted whole, so nobody sees half a pass.
After each painting the sampler, if anyone has asked for suggestions, updates its gains where the map changed.
"""

import enum
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from semwire.maps.adaptivity import not_adaptive
from semwire.wire.messages import AddPoints, AddTile, ExcludePixels, FieldWrite, SetMask, Suggest, Suggestions
from semwire_node.arrays import Work, complete, slices, spend
from semwire_node.channels import ChannelMap
from semwire_node.engine.target import RunScope, Sums
from semwire_node.fields.admission import tidied
from semwire_node.fields.coverage import Coverage
from semwire_node.fields.part_hold import PartHold
from semwire_node.fields.published import PaintedMap
from semwire_node.fields.record import FieldRecord, FieldState, MapFacts
from semwire_node.fields.snapshot import map_parts
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.model import Patch
from semwire_node.sampling.audit import AuditFacts, Auditor
from semwire_node.sampling.gains import Gain, GainMap, Gaps
from semwire_node.sampling.sampler import Sampler

# A refresh publishes after this many patches, or with the next pass if that comes first.
_REFRESH_PATCHES = 128
_REFRESH_BUDGET = 5_000
# Audits are judged again when the field has this many times the measurements.
_AUDIT_GROWTH = 1.04


class Milestone(enum.Enum):
    MAPPED = enum.auto()
    """There are new labels, for `paint`."""
    PACKED = enum.auto()
    """The map is in `packed_parts`, and reflects all input."""


class LiveField:
    def __init__(self, record: FieldRecord, scope: RunScope, gain: Gain, stored: Iterator[FieldWrite]) -> None:
        """It first reads the input that is `stored`, in slices. Writes that come meanwhile are held."""
        self.inputs = FieldInputs(
            record.opening.shape, scope.start.kind, len(scope.start.channels), scope.model.screening
        )
        self._patches: list[Patch] = []
        self.segmenter = scope.model.segmenter(self.inputs, self._patches)
        self.map = PaintedMap(record.opening.shape)
        self.sampler: Sampler | None = None
        self.hold = PartHold(scope.host.clock, record.opening.live)
        self.packed_parts: dict[str, bytes] = {}
        self._opening = record.opening
        self._scope = scope
        self._gain = gain
        self._received = record.received
        self._is_ending = record.state is not FieldState.OPEN
        self._covered = record.received
        """The input of the latest pass."""
        self._painted = self._covered
        self._visits_covered = 0
        self._visits_painted = 0
        self._auditor = Auditor(record.opening, self.inputs, self.map)
        self._audit = AuditFacts()
        self._visits_audited = 0
        self._audited_graph = self.segmenter.graph
        self._is_waited_for = False
        """Whether the latest query for suggestions wanted all work done first."""
        self._gains_answered = -1
        self._gains_made = 0
        self._coverage = Coverage(self.inputs)
        self._painted_graph = self.segmenter.graph
        self._painted_yx = self._painted_graph.yx
        self._footing = self.segmenter.footing
        self._painted_revision = 0
        self._gains_revision = -1
        """The revision that the sampler has seen."""
        self._has_new_priorities = False
        self._refresh_is_due = False
        self._held: list[FieldWrite] | None = None
        self._work: Work | None = None
        self._milestone: Milestone | None = None
        if record.received.writes:
            self._held = []
            self._work = self._reload(stored)

    @property
    def is_shown(self) -> bool:
        """Whether `map` has been painted yet."""
        return self._painted_revision > 0

    @property
    def is_final(self) -> bool:
        """Whether the latest pass was the one after the input ended."""
        return self._is_ending and not self._has_new_input

    @property
    def has_work(self) -> bool:
        if self._work:
            return True
        wants_work = self._has_new_input or self._has_stale_gains or self.segmenter.refresh is not None
        return wants_work and not self.hold.is_on

    def take(self, write: FieldWrite, record: FieldRecord) -> None:
        """Take in a checked write, which `record` counts already."""
        self._received = record.received
        self._is_ending = record.state is not FieldState.OPEN
        self.hold.note(write)
        if self._held is None:
            self._record(write)
        else:
            self._held.append(write)

    def run_again(self, record: FieldRecord) -> None:
        """`record` counts a write that holds no input."""
        self._received = record.received

    def advance(self, budget: int) -> tuple[int, Milestone | None]:
        """Work until `budget` is spent or a piece of work is finished. Returns what was spent and reached."""
        if not self._work and self._has_stale_gains:
            self._work = self._update_gains()
        # A refresh has the field to itself when no input waits, and otherwise gets a slice between passes.
        if not self._work and self.segmenter.refresh and (self._refresh_is_due or not self._has_new_input):
            self._refresh_is_due = False
            spent, finished = spend(self.segmenter.refresh, min(budget, _REFRESH_BUDGET))
            return spent, Milestone.MAPPED if finished or len(self._patches) >= _REFRESH_PATCHES else None
        self._work = self._work or self._run_pass()
        spent, finished = spend(self._work, budget)
        if not finished:
            return spent, None
        milestone = self._milestone
        self._milestone = None
        self._work = self._pack() if milestone is Milestone.MAPPED and self.is_final else None
        self._refresh_is_due = True
        return spent, milestone

    def start_packing(self) -> None:
        """If there is nothing else to do. Input that comes before the end cancels it."""
        self.hold.release()
        if not (self.has_work or self._has_new_input):
            self._work = self._pack()

    def pack_now(self) -> dict[str, bytes]:
        return complete(self._map_parts())

    def stop(self) -> None:
        """Unfinished work refers to this object, and would keep it in memory."""
        self._work = None

    def paint(self, revision: int) -> MapFacts:
        graph = self.segmenter.graph
        footing = self.segmenter.footing
        hidden = self._coverage.hidden
        self._coverage.update(graph, footing, self.is_final)
        if self._coverage.hidden is not hidden:
            self.map.hide(self._coverage.hidden, revision)
        for patch in self._patches:
            self.map.paint(patch, revision)
        self._patches.clear()
        if self._coverage.hidden is hidden and graph is self._painted_graph:
            self.map.mark_measured(graph.yx[len(self._painted_yx) :], revision)
        else:
            self.map.mark_only(graph.yx, revision)
        self._painted = self._covered
        self._visits_painted = self._visits_covered
        self._painted_graph = graph
        self._painted_yx = graph.yx
        self._footing = footing
        self._painted_revision = revision
        class_ids = tuple(self.segmenter.class_ids)
        health = footing.health + not_adaptive(self._painted.unplanned, self._painted.points)
        return MapFacts(self._painted, footing.registration, class_ids, health, footing.is_auditable)

    def follow_classes(self, remapped: Sequence[int], revision: int) -> None:
        """The blocks of classes that are now shown as others count as changed in this revision."""
        self.map.restamp(remapped, revision)
        self._has_new_priorities = True
        self._visits_audited = 0

    def audit(self) -> AuditFacts:
        """Of the map that was just painted, or of one with a few points less."""
        visits = self._visits_painted
        is_due = visits > _AUDIT_GROWTH * self._visits_audited or self._audited_graph is not self._painted_graph
        if self.is_final or (is_due and not self.segmenter.refresh):
            self._audit = self._auditor.judge(self.segmenter, self._scope.classes.lookup(), self.is_final)
            self._visits_audited = visits
            self._audited_graph = self._painted_graph
        return self._audit

    def suggest(self, query: Suggest) -> Suggestions | None:
        """None until the gains are fresh enough."""
        if not self._opening.live:
            self.hold.release()
        if not self.sampler:
            gain_map = GainMap(self.inputs, self.map.painted, self._gain)
            self.sampler = Sampler(self.inputs, gain_map, self._auditor.order)
        gain_map = self.sampler.gain_map
        gain_map.timing = query.timing
        self._is_waited_for = query.wait
        if not self._has_gains_for(query, gain_map):
            return None
        self._gains_answered = self._gains_made
        chosen, reserve = self.sampler.suggest(query, self._scope.host.clock.now_s)
        beam, dwells_s = chosen.join(reserve)
        footing = self._footing
        return Suggestions(
            query.ref,
            np.stack(np.divmod(beam, self.inputs.shape[1]), axis=1).astype(np.int32),
            self._audit.estimate if footing.is_auditable else None,
            health=footing.health,
            dead_points=footing.dead_points,
            dwell_s=dwells_s.astype(np.float32) if query.timing else None,
            reserve=len(reserve.beam),
            solid_px=gain_map.solid_share * gain_map.allowed_pixels,
            doubt_px=gain_map.expected_error * gain_map.allowed_pixels,
        )

    def _has_gains_for(self, query: Suggest, gain_map: GainMap) -> bool:
        """They may lag by two batches, or a twelfth of the points; or by more, if the client would rather not wait."""
        if not gain_map.sees_image_and_mask or gain_map.weights_seen != self._scope.classes.priorities().weights:
            return False
        if query.wait:
            return not (self.has_work or self._has_new_input)
        if (gain_map.timing_seen is None) != (query.timing is None) or self._held is not None:
            return False
        if query.reserve is not None and self._gains_made > self._gains_answered:
            return True
        return self.inputs.measurements - gain_map.visits_seen <= max(2 * query.count, gain_map.visits_seen / 12)

    def phase_sums(self) -> Generator[int, None, Sums]:
        labels = self.map.labels[self._painted_yx[:, 0], self._painted_yx[:, 1]]
        channels = ChannelMap.identity(len(self._scope.start.channels))
        sums = {}
        for key in np.unique(labels[labels >= 0]).tolist():
            members = self._footing.sources_of(np.flatnonzero(labels == key).astype(np.int32))
            total = np.zeros(channels.size)
            for part in slices(members, 1000):
                total += self.inputs.data.total(part, channels)
                yield 20 * len(part)
            sums[key] = len(members), total
        return sums

    @property
    def _has_new_input(self) -> bool:
        return self._covered.writes < self._received.writes

    @property
    def _has_stale_gains(self) -> bool:
        if self.sampler is None or not self.is_shown:
            return False
        if self._is_waited_for and (self._has_new_input or self.segmenter.refresh):
            return False
        has_new_timing = self.sampler.gain_map.timing != self.sampler.gain_map.timing_seen
        return has_new_timing or self._has_new_priorities or self._gains_revision != self._painted_revision

    def _record(self, write: FieldWrite) -> None:
        if isinstance(write, AddTile):
            self.inputs.add_tile(write.origin, write.image)
        elif isinstance(write, AddPoints):
            self.inputs.add_points(write.yx, write.data, write.dwell_s)
        elif isinstance(write, SetMask):
            self.inputs.set_mask(write.bits)
        elif isinstance(write, ExcludePixels):
            self.inputs.exclude(write.bits, write.undo)

    def _reload(self, stored: Iterator[FieldWrite]) -> Work:
        for write in stored:
            if isinstance(write, AddPoints):
                write = tidied(write, self._scope.start, self._opening)
                yield 100 * len(write.yx)
            self._record(write)
            yield 1000
        for write in self._held or ():
            self._record(write)
        self._held = None
        yield from self._run_pass()

    def _run_pass(self) -> Work:
        taken = self._received
        visits = self.inputs.measurements
        yield from self.segmenter.update(self.inputs.take_batch(), self._is_ending)
        self._covered = taken
        self._visits_covered = visits
        self._milestone = Milestone.MAPPED

    def _update_gains(self) -> Work:
        assert self.sampler is not None
        changed = self.map.changed_blocks(self._gains_revision)
        self._gains_revision = self._painted_revision
        self._has_new_priorities = False
        priorities = self._scope.classes.priorities()
        gaps = Gaps(self._coverage.void_px, self._coverage.barren)
        yield from self.sampler.gain_map.update(self.segmenter, changed, gaps, priorities, self._visits_painted)
        self._gains_made += 1

    def _pack(self) -> Work:
        parts = yield from self._map_parts()
        if not self._has_new_input:
            self.packed_parts = parts
            self._milestone = Milestone.PACKED

    def _map_parts(self) -> Generator[int, None, dict[str, bytes]]:
        sums = yield from self.phase_sums()
        return (yield from map_parts(self.map, sums))
