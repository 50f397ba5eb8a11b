"""The part of a field that is in memory only while the field is being worked on.

A pass takes all input that is waiting, computes in slices, and is painted whole, so nobody sees half a pass.
After each painting the sampler, if anyone has asked for suggestions, updates its gains where the map changed.
"""

import enum
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from semwire.wire.messages import AddPoints, AddTile, ExcludePixels, FieldWrite, SetMask, Suggest, Suggestions
from semwire_node.arrays import Work, complete, slices, spend
from semwire_node.channels import ChannelMap
from semwire_node.engine.target import RunScope, Sums
from semwire_node.fields.admission import tidied
from semwire_node.fields.coverage import Coverage
from semwire_node.fields.part_hold import PartHold
from semwire_node.fields.published import PaintedMap
from semwire_node.fields.record import AuditFacts, FieldRecord, FieldState, MapFacts
from semwire_node.fields.snapshot import map_parts
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.model import Patch
from semwire_node.sampling.sampler import Gain, Gaps, Sampler

# A refresh publishes after this many patches, or with the next pass if that comes first.
_REFRESH_PATCHES = 128
_REFRESH_BUDGET = 5_000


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
        self.hold = PartHold(scope.host.clock)
        self.packed_parts: dict[str, bytes] = {}
        self._opening = record.opening
        self._scope = scope
        self._gain = gain
        self._received = record.received
        self._is_ending = record.state is not FieldState.OPEN
        self._covered = record.received
        """The input of the latest pass."""
        self._painted = self._covered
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
        self._painted_graph = graph
        self._painted_yx = graph.yx
        self._footing = footing
        self._painted_revision = revision
        class_ids = tuple(self.segmenter.class_ids)
        return MapFacts(self._painted, footing.registration, class_ids, footing.health, footing.is_auditable)

    def follow_classes(self, remapped: Sequence[int], revision: int) -> None:
        """The blocks of classes that are now shown as others count as changed in this revision."""
        self.map.restamp(remapped, revision)
        self._has_new_priorities = True

    def audit(self) -> AuditFacts | None:
        """None if the audits that the record holds still stand."""
        if self.sampler and (estimate := self.sampler.estimate()):
            return AuditFacts(estimate, self.sampler.audit.pairs, self.sampler.allowed_pixels)
        return AuditFacts() if self.sampler and self.sampler.audit.has_started_over else None

    def suggest(self, query: Suggest) -> Suggestions | None:
        """None until the gains are fresh enough. They may lag by two batches, or by a twelfth of the points."""
        self.sampler = self.sampler or Sampler(self.inputs, self.map.painted, self._gain)
        sampler = self.sampler
        lag = self._received.points - sampler.measurements_seen
        if lag > max(2 * query.count, sampler.measurements_seen / 12):
            return None
        if not sampler.sees_image_and_mask or sampler.weights_seen != self._scope.classes.priorities().weights:
            return None
        yx = sampler.suggest(query.count, query.audit_share, self._scope.host.clock.now_s, query.expire_s)
        footing = self._footing
        estimate = sampler.estimate() if footing.is_auditable else None
        return Suggestions(query.ref, yx, estimate, health=footing.health, dead_points=footing.dead_points)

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
        return self._has_new_priorities or self._gains_revision != self._painted_revision

    def _record(self, write: FieldWrite) -> None:
        if isinstance(write, AddTile):
            self.inputs.add_tile(write.origin, write.image)
        elif isinstance(write, AddPoints):
            self.inputs.add_points(write.yx, write.data)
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
        yield from self.segmenter.update(self.inputs.take_batch(), self._is_ending)
        self._covered = taken
        self._milestone = Milestone.MAPPED

    def _update_gains(self) -> Work:
        assert self.sampler is not None
        changed = self.map.changed_blocks(self._gains_revision)
        self._gains_revision = self._painted_revision
        self._has_new_priorities = False
        classes = self._scope.classes
        gaps = Gaps(self._coverage.void_px, self._coverage.barren)
        yield from self.sampler.update_gains(
            self.segmenter, changed, gaps, classes.priorities(), classes.lookup(), self._painted.points
        )

    def _pack(self) -> Work:
        parts = yield from self._map_parts()
        if not self._has_new_input:
            self.packed_parts = parts
            self._milestone = Milestone.PACKED

    def _map_parts(self) -> Generator[int, None, dict[str, bytes]]:
        sums = yield from self.phase_sums()
        return (yield from map_parts(self.map, sums))
