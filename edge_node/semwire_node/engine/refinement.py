"""A field's stages: run as a job on its published map, and shown in that map's place until the map changes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from semwire.errors import InputError, SemwireError
from semwire.messages import AddTile, FieldWrite, OpenField, Phase
from semwire.mirror import PLANES
from semwire_node.arrays import complete
from semwire_node.engine.published import PublishedMap
from semwire_node.inference.inputs import FieldInputs
from semwire_node.packing import pack
from semwire_node.stages.pipeline import Pipeline, Spec
from semwire_node.stages.scene import Scene

log = logging.getLogger(__name__)

Planes = Callable[[], tuple[np.ndarray, ...]]
"""Gives a map's planes, on any thread."""
_DIAGRAM_POINTS = 10_000


def refine(
    pipeline: Pipeline,
    specs: Sequence[Spec],
    opening: OpenField,
    tiles: Sequence[FieldWrite],
    planes: Planes,
    repeats: Mapping[str, Planes],
    classes: Sequence[Phase],
    pixel_um: float,
) -> dict[str, bytes] | str:
    """The parts of the field's snapshot to replace, or why the stages failed."""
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
    return {"refined": complete(refined.pack()), "found": pack(found)}
