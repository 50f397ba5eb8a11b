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
        least = self.least_height_m or ground.camera_height_m * (0.012 + 0.05 * ground.axes[0, 2] ** 2)
        occupancy = Occupancy.of(ground, *unpack_tile(scene.image), self.most_height_m or 1.8 * ground.camera_height_m)
        landscape = Landscape(np.sqrt(occupancy.heights_m / least))
        footprints = landscape.regions(self.lifetime, 1)
        regions, table = occupancy.objects(footprints, self.min_area_px)
        sure = np.append(0, 255 * table[:, COLUMNS.index("confidence")]).astype(np.uint8)
        # What was raised but belongs to no object is a wall too far off, a treetop or a mismatch: not known.
        labels = np.where(regions > 0, 1, np.where(scene.labels == 0, 0, -1)).astype(np.int16)
        confidence = np.where(regions > 0, sure[regions], scene.confidence * (labels == 0))
        return replace(
            scene, labels=labels, confidence=confidence, regions=regions, defects=table, diagram=landscape.diagram()
        )
