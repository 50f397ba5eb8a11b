"""Stage `objects`: a table of the defects in a map."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from semwire_node.inference.bundle import Bundle
from semwire_node.inference.manifest import DefectRule
from semwire_node.stages.persistence import Landscape
from semwire_node.stages.run_lengths import RunLengths
from semwire_node.stages.scene import Scene, majority
from semwire_node.stages.stage import Stage
from semwire_node.stages.tracking import Geometry, Tracker


class ObjectStage(Stage):
    """Objects are the peaks of the probability of any class but the first, above a half."""

    type: Literal["objects"] = "objects"
    lifetime: Annotated[float, Field(gt=0, le=0.5)] = 0.45
    min_area_px: PositiveInt = 30

    def run(self, scene: Scene, bundle: Bundle | None) -> Scene:
        doubt = np.minimum(255 - scene.confidence, 127) * (scene.labels == 0)
        landscape = Landscape(np.where(scene.labels > 0, np.maximum(scene.confidence, 128), doubt) / np.float32(255))
        regions, (height, width) = landscape.regions(self.lifetime - 0.5 / 255, 0.5), scene.labels.shape
        geometry, rule = (
            Geometry(width, False, scene.pixel_um / 1000, scene.pixel_um / 1000),
            DefectRule(min_area_px=self.min_area_px),
        )
        table = Tracker().take(
            0, RunLengths.of(regions, scene.confidence), np.zeros(height, np.uint8), True, geometry, rule
        )
        listed, ids = table[:, 1].astype(int), np.zeros(regions.max() + 1, np.int32)
        ids[listed], table[:, 1] = table[:, 0], majority(regions, [scene.labels])[0][listed]
        dropped = (scene.labels > 0) & (ids[regions] == 0)
        return replace(
            scene,
            labels=np.where(dropped, 0, scene.labels),
            confidence=np.where(dropped, 255 - scene.confidence, scene.confidence),
            regions=ids[regions],
            defects=table,
            diagram=landscape.diagram(),
        )
