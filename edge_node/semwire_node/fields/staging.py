"""One run of a field's stages: waiting for its turn and for the repeats, then a job on another thread."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from semwire.errors import InputError, SemwireError
from semwire.maps.mirror import PLANES
from semwire.wire.messages import AddTile, FieldWrite, OpenField, Phase
from semwire_node.engine.host import Address
from semwire_node.engine.jobs import Job
from semwire_node.engine.target import Describe, Pending, RunScope
from semwire_node.fields.published import PublishedMap
from semwire_node.fields.record import FieldRecord, Overlay
from semwire_node.fields.snapshot import overlay_parts
from semwire_node.inference.inputs import FieldInputs
from semwire_node.stages.pipeline import Pipeline, Spec, repeats_of
from semwire_node.stages.scene import Scene

log = logging.getLogger(__name__)

_DIAGRAM_POINTS = 10_000


@dataclass(frozen=True)
class GetScan:
    """With this query a field asks a repeat of its area for its `Scan`."""

    shape: tuple[int, int]


class Scan(NamedTuple):
    """This is a model's map at one moment, with merged phases as one."""

    planes: tuple[np.ndarray, ...]
    class_ids: tuple[int, ...]


class Turn:
    """One field is refined at a time, so that a night's backlog neither fills memory nor takes every core."""

    job: Job[Any] | None = None


class StageQueue:
    """This is a model's stages, with the turn that those of all models share."""

    def __init__(self, pipeline: Pipeline, turn: Turn) -> None:
        self.pipeline = pipeline
        self._turn = turn

    @property
    def is_free(self) -> bool:
        return self._turn.job is None or self._turn.job.done

    def start(self, job: Job[Any], scope: RunScope) -> None:
        self._turn.job = job
        scope.host.run_job(job)

    def checked(self, asked: Sequence[Spec] | None) -> tuple[dict[str, Any], ...]:
        """A client's stages in full. None is the worker's own."""
        if asked is not None:
            return self.pipeline.complete(asked)
        if not self.pipeline.all:
            raise InputError("bad_value", "the worker has no stages of its own; name some, or serve with --stage")
        return self.pipeline.all


def find_repeats(stages: Sequence[Spec], shape: tuple[int, int], scope: RunScope) -> dict[str, str]:
    """The identities of the fields that these stages name. Raises if one cannot serve as a repeat."""
    identities = {}
    for name in repeats_of(stages):
        try:
            scope.consult(name, "", GetScan(shape))
        except InputError:
            raise InputError(
                "bad_value", f"a repeat must be a closed field of the same shape, and {name!r:.60} is none"
            ) from None
        identities[name] = scope.consult(name, "", Describe())().identity
    return identities


class StageRun:
    def __init__(self, record: FieldRecord, scope: RunScope, queue: StageQueue) -> None:
        self._record = record
        self._scope = scope
        self._queue = queue
        self._awaited: dict[str, Pending] | None = None
        self._scans: dict[str, Scan] = {}
        self._error: SemwireError | None = None
        self._job: Job[tuple[dict[str, bytes], bool]] | None = None
        self._other_classes: tuple[int, ...] = ()

    @property
    def has_started(self) -> bool:
        return self._job is not None or self._error is not None

    def is_for(self, record: FieldRecord) -> bool:
        """Whether the field still wants these stages, on this map."""
        own = self._record
        same = (record.base_revision, record.stages, record.repeats) == (own.base_revision, own.stages, own.repeats)
        return same and record.is_refining

    def can_go_on(self) -> bool:
        """Whether it can be started, or has ended."""
        if self._job:
            return self._job.done
        return self._error is not None or (self._queue.is_free and self._gather_repeats())

    def start(self, own: Scan) -> None:
        record = self._record
        scope = self._scope
        # A consensus of repeated scans may give this field their classes.
        theirs = {key for scan in self._scans.values() for key in scan.class_ids}
        self._other_classes = tuple(sorted(theirs - set(own.class_ids)))
        try:
            tiles = list(scope.host.store.inputs(Address(record.opening.run, record.opening.field), AddTile.__name__))
        except SemwireError as error:
            self._error = error
            return
        work = partial(
            _refine,
            self._queue.pipeline,
            record.stages,
            record.opening,
            tiles,
            own.planes,
            {name: scan.planes[0] for name, scan in self._scans.items()},
            scope.classes.classes(own.class_ids + self._other_classes),
            scope.start.pixel_um,
        )
        self._scans = {}
        self._job = Job(work)
        self._queue.start(self._job, scope)

    def outcome(self) -> tuple[Overlay, dict[str, bytes]]:
        """The overlay, and its parts for the store."""
        name = self._record.opening.field
        try:
            if self._error:
                raise self._error
            assert self._job is not None
            parts, relabelled = self._job.result()
        except Exception as error:
            log.warning("stages failed", exc_info=not isinstance(error, SemwireError), extra={"field": name})
            reason = f"the stages failed on field {name}, which keeps its map as it was: {error}"
            return Overlay(self._record.base_revision, error=reason), {}
        return Overlay(self._record.base_revision, relabelled, self._other_classes), parts

    def _gather_repeats(self) -> bool:
        record = self._record
        try:
            if self._awaited is None:
                self._awaited = {
                    name: self._scope.consult(name, record.repeats.get(name, ""), GetScan(record.opening.shape))
                    for name in repeats_of(record.stages)
                }
            for name, pending in self._awaited.items():
                if name not in self._scans and (scan := pending()):
                    self._scans[name] = scan
        except SemwireError as error:
            self._error = error
            return True
        return len(self._scans) == len(self._awaited)


def _refine(
    pipeline: Pipeline,
    specs: Sequence[Spec],
    opening: OpenField,
    tiles: Sequence[FieldWrite],
    planes: tuple[np.ndarray, ...],
    repeats: Mapping[str, np.ndarray],
    classes: Sequence[Phase],
    pixel_um: float | None,
) -> tuple[dict[str, bytes], bool]:
    """The overlay's parts, and whether any label changed."""
    if not tiles:
        raise InputError("bad_value", "it has no image")
    inputs = FieldInputs(opening.shape, "values", 0)
    for tile in tiles:
        assert isinstance(tile, AddTile)
        inputs.add_tile(tile.origin, tile.image)
    labels, confidence, measured = planes
    scene = Scene(inputs.image, labels, confidence, {phase.id: phase for phase in classes}, pixel_um, repeats)
    scene = pipeline.run(specs, scene)
    refined = PublishedMap(opening.shape)
    for name, plane in zip(PLANES, (scene.labels, scene.confidence, measured), strict=True):
        getattr(refined, name)[: opening.shape[0], : opening.shape[1]] = plane
    diagram = None if scene.diagram is None else scene.diagram[:_DIAGRAM_POINTS]
    found = {"regions": scene.regions, "defects": scene.defects, "diagram": diagram}
    return overlay_parts(refined, found), not np.array_equal(scene.labels, labels)
