"""Stage `objects`: a table of the defects in a map."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from semwire.maps.defects import COLUMNS
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.manifest import DefectRule
from semwire_node.stages.persistence import Landscape
from semwire_node.stages.run_lengths import RunLengths
from semwire_node.stages.scene import Scene, majority
from semwire_node.stages.stage import Stage
from semwire_node.stages.tracking import Geometry, Tracker

_ID = COLUMNS.index("id")
_LABEL = COLUMNS.index("label")


class ObjectStage(Stage):
    """Objects are the peaks of the probability of any class but the first, above a half."""

    type: Literal["objects"] = "objects"
    lifetime: Annotated[float, Field(gt=0, le=0.5)] = 0.45
    min_area_px: PositiveInt = 30

    def run(self, scene: Scene, bundle: Bundle | None) -> Scene:
        doubt = np.minimum(255 - scene.confidence, 127) * (scene.labels == 0)
        landscape = Landscape(np.where(scene.labels > 0, np.maximum(scene.confidence, 128), doubt) / np.float32(255))
        regions = landscape.regions(self.lifetime - 0.5 / 255, 0.5)
        table = self._measure(regions, scene)
        # The table's labels are still the regions' numbers.
        listed = table[:, _LABEL].astype(int)
        ids = np.zeros(regions.max() + 1, np.int32)
        ids[listed] = table[:, _ID]
        table[:, _LABEL] = majority(regions, [scene.labels])[0][listed]
        dropped = (scene.labels > 0) & (ids[regions] == 0)
        return replace(
            scene,
            labels=np.where(dropped, 0, scene.labels),
            confidence=np.where(dropped, 255 - scene.confidence, scene.confidence),
            regions=ids[regions],
            defects=table,
            diagram=landscape.diagram(),
        )

    def _measure(self, regions: np.ndarray, scene: Scene) -> np.ndarray:
        height, width = regions.shape
        geometry = Geometry.of(width, scene.pixel_um)
        runs = RunLengths.of(regions, scene.confidence)
        no_flags = np.zeros(height, np.uint8)
        return Tracker().take(0, runs, no_flags, True, geometry, DefectRule(min_area_px=self.min_area_px))
