"""The boundaries on which several segmentations of one image agree."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import skimage  # its parts load when they are first used, which spares the worker's start
from pydantic import Field, PositiveFloat
from scipy import ndimage

from semwire_node.inference.bundle import Bundle
from semwire_node.stages.persistence import Landscape
from semwire_node.stages.scene import Scene, majority
from semwire_node.stages.stage import Stage
from semwire_node.stages.topology import borders


def boundary_probability(segmentations: Sequence[np.ndarray], spread_px: float) -> np.ndarray:
    """Each votes for a boundary near its own, less surely over `spread_px`, for no two draw it in quite one place."""
    total = np.zeros(segmentations[0].shape, np.float32)
    for each in segmentations:
        if (marked := borders(each)).any():
            total += np.exp(-0.5 * (ndimage.distance_transform_edt(~marked) / spread_px) ** 2)
    # The smoothing gives level ground a slope, so that regions meet in the middle of a broad boundary.
    return ndimage.gaussian_filter(total / len(segmentations), 1)


def segment_variously(image: np.ndarray) -> dict[str, np.ndarray]:
    """Three algorithms at three settings each, on an (h, w, c) image."""
    low, high = np.percentile(image, [0.5, 99.5])
    image = np.clip((image - low) / max(high - low, 1e-9), 0, 1)
    values = skimage.color.rgb2lab(image) / (100, 60, 60) if image.shape[2] == 3 else image
    found = {}
    for scale, sigma in ((200, 0.8), (400, 1.2), (700, 0.6)):
        found[f"graph {scale}"] = skimage.segmentation.felzenszwalb(values[..., :3], scale, sigma, scale)
    for sigma in (2, 3.5, 6):
        slopes = [ndimage.gaussian_gradient_magnitude(plane, sigma) for plane in np.moveaxis(values, 2, 0)]
        found[f"watershed {sigma}"] = Landscape(-sigma * np.linalg.norm(slopes, axis=0)).regions(0.015)
    smooth = skimage.filters.gaussian(values, 2, channel_axis=2)
    for count in (12, 25, 50):
        found[f"clusters {count}"] = skimage.segmentation.slic(
            smooth, count, 0.12, convert2lab=False, min_size_factor=0.2, max_size_factor=20
        )
    return found


class ConsensusStage(Stage):
    type: Literal["consensus"] = "consensus"
    lifetime: PositiveFloat = 0.45
    spread_px: Annotated[float, Field(gt=0, le=50)] = 3.0
    fields: tuple[str, ...] = ()

    @property
    def repeats(self) -> tuple[str, ...]:
        return self.fields

    def example(self, bundle: Bundle | None) -> None:
        return None

    def run(self, scene: Scene, bundle: Bundle | None) -> Scene:
        maps = [scene.labels, *(scene.repeats[name] for name in self.fields)]
        votes = [each + 1 for each in maps] if self.fields else list(segment_variously(scene.image).values())
        landscape = Landscape(1 - boundary_probability(votes, self.spread_px))
        regions = landscape.regions(self.lifetime)
        if self.fields:  # repeated scans also agree on each region's class
            labels, share = majority(regions, maps)
            scene = replace(scene, labels=labels[regions], confidence=(255 * share + 0.5).astype(np.uint8)[regions])
        return scene.parted(regions, landscape.diagram())
