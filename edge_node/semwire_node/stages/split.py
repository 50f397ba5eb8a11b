"""Stage `split`: touching grains, parted at their necks."""

from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat
from scipy import ndimage

from semwire.mineralogy.regions import Regions
from semwire_node.inference.bundle import Bundle
from semwire_node.stages.persistence import Landscape
from semwire_node.stages.scene import Scene
from semwire_node.stages.stage import Blur, Stage
from semwire_node.stages.topology import borders, filled


class SplitStage(Stage):
    """The landscape is the log of the distance from a grain's edge, so `lifetime` compares a neck with a bulge."""

    type: Literal["split"] = "split"
    lifetime: PositiveFloat = 0.06
    inclusion_px: NonNegativeInt = 100
    blur_px: Blur = 1.0

    def run(self, scene: Scene, bundle: Bundle | None) -> Scene:
        # A speck inside a grain would make necks all around it. A pocket of resin marks where grains meet.
        grains = Regions.of(scene.labels)
        counted = (grains.area >= self.inclusion_px)[grains.numbers] | scene.background
        edges = borders(filled((scene.labels + 2) * counted))
        depth = ndimage.distance_transform_edt(~edges).astype(np.float32) if edges.any() else np.zeros(edges.shape)
        landscape = Landscape(np.log(2 + ndimage.gaussian_filter(depth, self.blur_px)))
        return scene.parted(landscape.regions(self.lifetime), landscape.diagram())
