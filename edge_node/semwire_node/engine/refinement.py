"""A field's stages: run as a job on its published map, and shown in that map's place until the map changes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from semwire.errors import InputError, SemwireError
from semwire.messages import AddTile, FieldWrite, OpenField, Phase
from semwire.mirror import PLANES
from semwire_node.arrays import complete
from semwire_node.engine.context import Context
from semwire_node.engine.jobs import Job
from semwire_node.engine.published import PublishedMap
from semwire_node.engine.record import Record
from semwire_node.inference.inputs import FieldInputs
from semwire_node.packing import pack
from semwire_node.stages.pipeline import Pipeline, Spec
from semwire_node.stages.scene import Scene

log = logging.getLogger(__name__)

Planes = Callable[[], tuple[np.ndarray, ...]]
"""Gives a map's planes, on any thread."""
_DIAGRAM_POINTS = 10_000


class Outcome(NamedTuple):
    parts: dict[str, bytes]
    """Of the field's snapshot."""
    relabelled: bool


@runtime_checkable
class Repeat(Protocol):
    record: Record

    @property
    def behind(self) -> bool: ...

    def planes(self) -> Planes: ...


def repeats_of(stages: Sequence[Spec]) -> list[str]:
    return [name for stage in stages for name in stage.get("fields", ())]


class Refiner:
    def __init__(self, record: Record, context: Context, siblings: Mapping[str, object]) -> None:
        self._record, self._context, self._siblings = record, context, siblings
        self._job: Job[Outcome | str] | None = None

    @property
    def repeats(self) -> dict[str, Repeat]:
        named = {name: self._siblings.get(name) for name in repeats_of(self._record.stages)}
        return {name: each for name, each in named.items() if isinstance(each, Repeat)}

    def ask(self, stages: tuple[dict[str, Any], ...]) -> None:
        """Go back to the model's own map, in a new revision, until these have run on it."""
        record = self._record
        record.revision += 1
        if record.refinement == "shown":
            record.map_revision = record.revision
        record.stages, record.refinement, record.stage_error, self._job = (
            stages,
            "waiting" if stages else "",
            None,
            None,
        )

    def closed(self) -> None:
        if self._record.refinement != "waiting" and self._context.pipeline.on_close:
            self.ask(self._context.pipeline.on_close)

    def can_go_on(self, behind: bool) -> bool:
        """Whether there is a job to collect, or to start."""
        if self._job or self._record.refinement != "waiting":
            return bool(self._job and self._job.done)
        other = self._context.stage_job
        return not (behind or (other and not other.done) or any(each.behind for each in self.repeats.values()))

    def start(self, planes: Planes, classes: Sequence[Phase], pixel_um: float) -> None:
        context, opening = self._context, self._record.opening
        assert context.store is not None
        tiles, repeats = (
            list(context.store.inputs(opening, "AddTile")),
            {n: each.planes() for n, each in self.repeats.items()},
        )
        work = partial(
            _refine, context.pipeline, self._record.stages, opening, tiles, planes, repeats, classes, pixel_um
        )
        self._job = context.stage_job = Job(work)
        context.run_job(self._job)

    def collect(self) -> dict[str, bytes] | None:
        """The parts of the snapshot that a finished job made; None if none was started."""
        if not self._job:
            return None
        record, outcome, self._job = self._record, self._job.result(), None
        record.revision = record.map_revision = record.revision + 1
        if isinstance(outcome, str):
            record.refinement, record.stage_error = "", outcome
            return {}
        record.refinement, record.relabelled = "shown", outcome.relabelled
        return outcome.parts


def _refine(
    pipeline: Pipeline,
    specs: Sequence[Spec],
    opening: OpenField,
    tiles: Sequence[FieldWrite],
    planes: Planes,
    repeats: Mapping[str, Planes],
    classes: Sequence[Phase],
    pixel_um: float,
) -> Outcome | str:
    """What the stages made, or why they failed."""
    try:
        inputs = FieldInputs(opening.shape, "values", 0)
        for tile in tiles:
            assert isinstance(tile, AddTile)
            inputs.add_tile(tile.origin, tile.image)
        if not tiles:
            raise InputError("bad_value", "it has no image")
        (labels, confidence, measured), others = planes(), {name: each()[0] for name, each in repeats.items()}
        scene = Scene(inputs.image, labels, confidence, {phase.id: phase for phase in classes}, pixel_um, others)
        scene = pipeline.run(specs, scene)
    except Exception as error:
        log.warning("stages failed", exc_info=not isinstance(error, SemwireError), extra={"field": opening.field})
        return f"the stages failed on field {opening.field}, which keeps its map as it was: {error}"
    refined = PublishedMap(opening.shape)
    for name, plane in zip(PLANES, (scene.labels, scene.confidence, measured), strict=True):
        getattr(refined, name)[: opening.shape[0], : opening.shape[1]] = plane
    diagram = None if scene.diagram is None else scene.diagram[:_DIAGRAM_POINTS]
    found: dict[str, Any] = {"regions": scene.regions, "defects": scene.defects, "diagram": diagram}
    return Outcome(
        {"refined": complete(refined.pack()), "found": pack(found)}, not np.array_equal(scene.labels, labels)
    )
