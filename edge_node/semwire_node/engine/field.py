"""One field: what it has received, the work that is waiting, and what it has published.

Input is recorded at once. A pass takes all input that is waiting, computes in slices, and publishes
the outcome whole as one revision, so nobody sees half a pass. Between passes the segmenter's refresh,
if it has one, gets a slice; it has the field to itself when no input is waiting.
"""

import logging
from collections.abc import Sequence

import numpy as np

from semwire import checks
from semwire.errors import InputError, WorkerError
from semwire.messages import (
    AddPoints,
    AddTile,
    Change,
    CloseField,
    Estimate,
    FieldWrite,
    OpenField,
    Phase,
    SetMask,
    StartRun,
    Suggest,
)
from semwire_node.arrays import Work
from semwire_node.channels import ChannelMap
from semwire_node.engine.legend import Legend
from semwire_node.engine.published import PublishedMap
from semwire_node.inference.classfree.greys import positions
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.model import Model, Patch, Segmenter
from semwire_node.sampling.sampler import Gain, Sampler

log = logging.getLogger(__name__)

# A refresh publishes after this many patches, or with the next pass if that comes first.
_REFRESH_PATCHES = 128
_REFRESH_BUDGET = 5_000


class Field:
    def __init__(self, start: StartRun, model: Model, legend: Legend, opening: OpenField) -> None:
        self.start = start
        self.opening = opening
        self.inputs = FieldInputs(opening.shape, start.kind, len(start.channels))
        self._patches: list[Patch] = []
        self.segmenter: Segmenter | None = model.segmenter(self.inputs, self._patches)
        self.map = PublishedMap(opening.shape)
        self.revision = 1
        self.state = "open"
        self.error: str | None = None
        self.offset = self.segmenter.offset
        self.class_ids: Sequence[int] = self.segmenter.class_ids
        self.writes = 0
        self.writes_published = 0
        self._model, self._legend = model, legend
        self._classes: tuple[Phase, ...] = legend.classes(self.class_ids)
        self._classes_revision = 1
        self._closing = False
        self._received = {opening.client: opening.seq}
        self._reflects = dict(self._received)
        self._measurements_published = 0
        self._yx_published = self.inputs.yx
        self._pass: Work | None = None
        self._refresh_is_due = False
        self.sampler: Sampler | None = None
        self.estimate: Estimate | None = None
        self._surveyed = -1
        self._sums: tuple[int, dict[int, tuple[int, np.ndarray]]] = (0, {})

    @property
    def behind(self) -> bool:
        return self.writes_published < self.writes and self.state != "failed"

    @property
    def busy(self) -> bool:
        return bool(self.behind or self._pass or self._needs_survey or (self.segmenter and self.segmenter.refresh))

    @property
    def _needs_survey(self) -> bool:
        return bool(self.sampler and self.segmenter) and self._surveyed != self.revision

    def apply(self, write: FieldWrite) -> None:
        self.raise_failure()
        if not isinstance(write, CloseField):
            self._check_open()
        if isinstance(write, AddTile):
            checks.check_tile(self.opening, write.origin, write.image)
            self._model.check_tile(write.image)
            self.inputs.add_tile(write.origin, write.image)
        elif isinstance(write, AddPoints):
            self.inputs.add_points(*checks.check_points(self.start, self.opening, write.yx, write.data))
        elif isinstance(write, SetMask):
            self.inputs.set_mask(write.bits)
        else:
            self._closing = True
        self._received[write.client] = write.seq
        self.writes += 1

    def can_suggest(self, query: Suggest, gain: Gain) -> bool:
        """Whether the gain is fresh enough: it may lag by two batches, or by a twelfth of the points."""
        checks.check_suggest(query)
        self.raise_failure()
        self._check_open()
        self.sampler = self.sampler or Sampler(self.inputs, self.map, gain)
        seen = self.sampler.measurements_seen
        return self.sampler.sees_image_and_mask and self.inputs.measurements - seen <= max(2 * query.count, seen / 12)

    def survey_again(self) -> None:
        self._surveyed = -1

    def _check_open(self) -> None:
        if self._closing:
            raise InputError("field_closed", f"field {self.opening.field} is closed; open a new field for more input")

    def raise_failure(self) -> None:
        if self.error:
            raise WorkerError("field_failed", self.error)

    def advance(self, budget: int) -> int:
        """Work until `budget` is spent or a revision is published, and return what was spent."""
        try:
            if self._needs_survey and not self._pass:
                self._pass = self._survey()
            if (
                self.segmenter
                and self.segmenter.refresh
                and not self._pass
                and (self._refresh_is_due or not self.behind)
            ):
                return self._refresh(self.segmenter, min(budget, _REFRESH_BUDGET))
            self._pass = self._pass or self._run_pass()
            spent, finished = _spend(self._pass, budget)
            if finished:
                self._pass, self._refresh_is_due = None, True
            return spent
        except Exception as error:
            log.exception("field %s of run %s failed", self.opening.field, self.opening.run)
            self.error = f"field {self.opening.field} failed in the worker: {type(error).__name__}: {error}"
            self.state, self.segmenter, self._pass = "failed", None, None
            self.revision += 1
            return budget

    def follow_legend(self, remapped: Sequence[int] = ()) -> None:
        """Publish a revision if a class of this field was renamed, or is among those `remapped`."""
        remapped = [key for key in remapped if key in self.class_ids]
        if remapped or self._legend.classes(self.class_ids) != self._classes:
            self.revision += 1
            self.map.restamp(remapped, self.revision)
            self._update_classes()

    def phase_sums(self) -> dict[int, tuple[int, np.ndarray]]:
        """For each class, before merges, its number of measured pixels and their summed data."""
        if self._sums[0] != self.revision:
            labels = self.map.labels[positions(self._yx_published, self.offset, self.opening.shape)]
            channels = ChannelMap.identity(len(self.start.channels))
            members = {
                int(key): np.flatnonzero(labels == key).astype(np.int32) for key in np.unique(labels[labels >= 0])
            }
            self._sums = (
                self.revision,
                {key: (len(p), self.inputs.data.total(p, channels)) for key, p in members.items()},
            )
        return self._sums[1]

    def change(self, since: int, ref: int = 0, number: int = 0) -> Change:
        since = since if 0 < since <= self.revision else 0
        return Change(
            ref=ref,
            number=number,
            run=self.opening.run,
            field=self.opening.field,
            shape=self.opening.shape,
            origin=self.opening.origin,
            pixel_um=self.start.pixel_um,
            offset=self.offset,
            since=since,
            revision=self.revision,
            state=self.state,
            points=self._measurements_published,
            reflects=self._reflects,
            classes=self._classes if since < self._classes_revision else None,
            estimate=self.estimate,
            error=self.error,
            **self.map.since(since, self._legend.lookup()),
        )

    def _run_pass(self) -> Work:
        batch, closing = self.inputs.take_batch(), self._closing
        covered = self.writes, self.inputs.measurements, dict(self._received)
        if self.segmenter:
            yield from self.segmenter.update(batch, closing)
        self._publish()
        self.map.mark_measured(positions(batch.yx[batch.first_new :], self.offset, self.opening.shape), self.revision)
        self._yx_published = batch.yx
        self.writes_published, self._measurements_published, self._reflects = covered
        if closing:
            self.state, self.segmenter, self.sampler = "closed", None, None

    def _survey(self) -> Work:
        assert self.sampler and self.segmenter
        changed, self._surveyed = self.map.changed_blocks(self._surveyed), self.revision
        yield from self.sampler.survey(
            self.segmenter, changed, self._legend.priorities(), self._legend.lookup(), self._measurements_published
        )

    def _refresh(self, segmenter: Segmenter, budget: int) -> int:
        assert segmenter.refresh is not None
        spent, finished = _spend(segmenter.refresh, budget)
        self._refresh_is_due = False
        if finished:
            segmenter.refresh = None
        if finished or len(self._patches) >= _REFRESH_PATCHES:
            self._publish()
        return spent

    def _publish(self) -> None:
        self.revision += 1
        for patch in self._patches:
            self.map.paint(patch, self.revision)
        self._patches.clear()
        if self.sampler:
            self.estimate = self.sampler.estimate()
        if self.segmenter:
            self.class_ids = self.segmenter.class_ids
            if self.offset != self.segmenter.offset:
                self.offset = self.segmenter.offset
                self.map.clear_measured(self.revision)
                self.map.mark_measured(positions(self._yx_published, self.offset, self.opening.shape), self.revision)
        self._update_classes()

    def _update_classes(self) -> None:
        if (classes := self._legend.classes(self.class_ids)) != self._classes:
            self._classes, self._classes_revision = classes, self.revision


def _spend(work: Work, budget: int) -> tuple[int, bool]:
    """What was spent, and whether the work is finished."""
    spent = 0
    for cost in work:
        spent += cost
        if spent >= budget:
            return spent, False
    return spent, True
