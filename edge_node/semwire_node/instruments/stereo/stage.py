"""Stage `obstacles`: what stands above the ground."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from semwire.errors import InputError
from semwire.maps.defects import COLUMNS
from semwire_node.inference.bundle import Bundle
from semwire_node.instruments.stereo.ground import Calibration, Ground
from semwire_node.instruments.stereo.occupancy import Occupancy, unpack_tile
from semwire_node.stages.persistence import Landscape
from semwire_node.stages.scene import Scene
from semwire_node.stages.stage import Stage

# In camera heights. Ground that is seen from the side stretches further, and so is less flat.
_LEAST_FROM_ABOVE = 0.012
_MORE_FROM_THE_SIDE = 0.05
_MOST_HEIGHT = 1.8


class ObstacleStage(Stage, Calibration):
    """On a stereo camera's tile: what stands above the ground. Heights left out are shares of the camera's own."""

    type: Literal["obstacles"] = "obstacles"
    plane: tuple[float, float, float]
    least_height_m: PositiveFloat | None = None
    most_height_m: PositiveFloat | None = None
    lifetime: PositiveFloat = 1.0
    min_area_px: PositiveInt = 100

    def example(self, bundle: Bundle | None) -> None:
        return None

    def run(self, scene: Scene, bundle: Bundle | None) -> Scene:
        if scene.image.shape[2] < 3 or scene.image.shape[2] % 2 == 0 or len(scene.classes) < 2 or not any(self.plane):
            raise InputError("bad_value", "stage obstacles needs a stereo camera's tile, heights and plane")
        ground = Ground(self, self.plane)
        sideways = ground.axes[0, 2] ** 2
        least_m = self.least_height_m or ground.camera_height_m * (_LEAST_FROM_ABOVE + _MORE_FROM_THE_SIDE * sideways)
        most_m = self.most_height_m or _MOST_HEIGHT * ground.camera_height_m
        occupancy = Occupancy.of(ground, *unpack_tile(scene.image), most_m)
        landscape = Landscape(np.sqrt(occupancy.heights_m / least_m))
        footprints = landscape.regions(self.lifetime, 1)
        regions, table = occupancy.objects(footprints, self.min_area_px)
        sure = np.append(0, 255 * table[:, COLUMNS.index("confidence")]).astype(np.uint8)
        # What was raised but belongs to no object is a wall too far off, a treetop or a mismatch: not known.
        labels = np.where(regions > 0, 1, np.where(scene.labels == 0, 0, -1)).astype(np.int16)
        confidence = np.where(regions > 0, sure[regions], scene.confidence * (labels == 0))
        return replace(
            scene, labels=labels, confidence=confidence, regions=regions, defects=table, diagram=landscape.diagram()
        )
