"""One field: what it has received, the work that is waiting, and what it has published.

Input is recorded at once. A pass takes all input that is waiting, computes in slices, and publishes
the outcome whole as one revision, so nobody sees half a pass.
"""

import logging

from semwire import checks
from semwire.errors import InputError, WorkerError
from semwire.messages import AddPoints, AddTile, Change, FieldWrite, OpenField, StartRun
from semwire_node.arrays import Work
from semwire_node.engine.published import PublishedMap
from semwire_node.inference.gat import GatModel, GatSegmenter, Patch
from semwire_node.inference.inputs import FieldInputs

log = logging.getLogger(__name__)


class Field:
    def __init__(self, start: StartRun, model: GatModel, opening: OpenField) -> None:
        self.start = start
        self.opening = opening
        self.inputs = FieldInputs(opening.shape, start.kind, len(start.channels))
        self.segmenter: GatSegmenter | None = model.segmenter(self.inputs)
        self.map = PublishedMap(opening.shape)
        self.revision = 1
        self.state = "open"
        self.error: str | None = None
        self.writes = 0
        self.writes_published = 0
        self._model = model
        self._closing = False
        self._received = {opening.client: opening.seq}
        self._reflects = dict(self._received)
        self._points_published = 0
        self._pass: Work | None = None

    @property
    def busy(self) -> bool:
        return self.writes_published < self.writes and self.state != "failed"

    def apply(self, write: FieldWrite) -> None:
        self.raise_failure()
        if isinstance(write, AddTile | AddPoints) and self._closing:
            raise InputError("field_closed", f"field {write.field} is closed; open a new field for more input")
        if isinstance(write, AddTile):
            checks.check_tile(self.opening, write.origin, write.image)
            self._model.check_tile(write.image)
            self.inputs.add_tile(write.origin, write.image)
        elif isinstance(write, AddPoints):
            self.inputs.add_points(*checks.check_points(self.start, self.opening, write.yx, write.data))
        else:
            self._closing = True
        self._received[write.client] = write.seq
        self.writes += 1

    def raise_failure(self) -> None:
        if self.error:
            raise WorkerError("field_failed", self.error)

    def advance(self, budget: int) -> int:
        """Work until `budget` is spent or a revision is published, and return what was spent."""
        self._pass = self._pass or self._run_pass()
        spent = 0
        try:
            for cost in self._pass:
                spent += cost
                if spent >= budget:
                    return spent
        except Exception as error:
            log.exception("field %s of run %s failed", self.opening.field, self.opening.run)
            self.error = f"field {self.opening.field} failed in the worker: {type(error).__name__}: {error}"
            self.state, self.segmenter = "failed", None
            self.revision += 1
        self._pass = None
        return spent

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
            since=since,
            revision=self.revision,
            state=self.state,
            points=self._points_published,
            reflects=self._reflects,
            classes=None if since else self._model.classes,
            error=self.error,
            **self.map.since(since),
        )

    def _run_pass(self) -> Work:
        batch, closing = self.inputs.take_batch(), self._closing
        covered = self.writes, self.inputs.measurements, dict(self._received)
        patches: list[Patch] = []
        if self.segmenter:
            yield from self.segmenter.update(batch, patches)
        self.revision += 1
        for patch in patches:
            self.map.paint(patch, self.revision)
        self.map.mark_measured(batch.yx[batch.points], self.revision)
        self.writes_published, self._points_published, self._reflects = covered
        if closing:
            self.state, self.segmenter = "closed", None
