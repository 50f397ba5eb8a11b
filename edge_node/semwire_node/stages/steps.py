"""The stages and their settings. docs/stages.md explains each key."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from scipy import ndimage, special

from semwire.defects import COLUMNS
from semwire.errors import InputError
from semwire.mineralogy.regions import Regions
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.canvas import Canvas
from semwire_node.inference.manifest import DefectRule, Fusion
from semwire_node.settings import Settings
from semwire_node.stages.consensus import boundary_probability, segment_variously
from semwire_node.stages.ground import Calibration, Ground
from semwire_node.stages.occupancy import Occupancy, unpack_tile
from semwire_node.stages.persistence import Landscape
from semwire_node.stages.relabelling import relabel
from semwire_node.stages.scene import Scene
from semwire_node.stages.topology import borders, filled
from semwire_node.strips.runs import Runs
from semwire_node.strips.tracking import Geometry, Tracker

Blur = Annotated[float, Field(ge=0, le=50)]


class Step(Settings):
    type: str
    model: Path | None = None
    on_close: bool = True

    def run(self, scene: Scene, bundle: Bundle | None) -> Scene:
        raise NotImplementedError


class RegionStep(Step):
    type: Literal["regions"] = "regions"
    fusion: Fusion | None = None

    def run(self, scene: Scene, bundle: Bundle | None) -> Scene:
        assert bundle is not None
        labels, confidence = relabel(bundle, scene.labels, scene.confidence, scene.classes, self.fusion)
        return replace(scene, labels=labels, confidence=confidence, regions=None, defects=None, diagram=None)


class SplitStep(Step):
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


class EdgeStep(Step):
    """With no model, the image itself is the edge map."""

    type: Literal["edges"] = "edges"
    lifetime: PositiveFloat = 0.15
    blur_px: Blur = 1.0

    def run(self, scene: Scene, bundle: Bundle | None) -> Scene:
        if bundle is None:
            inside = 1 - scene.image.mean(axis=2)
        elif (have := scene.image.shape[2]) != (want := len(bundle.manifest.trained.image_scale)):
            raise InputError("model_mismatch", f"the image has {have} channels but the edge model needs {want}")
        else:
            inside = special.softmax(Canvas.of(bundle, scene.image).logits(), axis=0)[0]
        landscape = Landscape(ndimage.gaussian_filter(inside * ~scene.background, self.blur_px))
        return scene.parted(landscape.regions(self.lifetime), landscape.diagram())


class ConsensusStep(Step):
    type: Literal["consensus"] = "consensus"
    lifetime: PositiveFloat = 0.45
    spread_px: Annotated[float, Field(gt=0, le=50)] = 3.0
    fields: tuple[str, ...] = ()

    def run(self, scene: Scene, bundle: Bundle | None) -> Scene:
        maps = [scene.labels, *(scene.repeats[name] for name in self.fields)]
        votes = [each + 1 for each in maps] if self.fields else list(segment_variously(scene.image).values())
        landscape = Landscape(1 - boundary_probability(votes, self.spread_px))
        regions = landscape.regions(self.lifetime)
        if self.fields:  # repeated scans also agree on each region's class
            labels, share = _majority(regions, maps)
            scene = replace(scene, labels=labels[regions], confidence=(255 * share + 0.5).astype(np.uint8)[regions])
        return scene.parted(regions, landscape.diagram())


class ObjectStep(Step):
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
        table = Tracker().take(0, Runs.of(regions, scene.confidence), np.zeros(height, np.uint8), True, geometry, rule)
        listed, ids = table[:, 1].astype(int), np.zeros(regions.max() + 1, np.int32)
        ids[listed], table[:, 1] = table[:, 0], _majority(regions, [scene.labels])[0][listed]
        dropped = (scene.labels > 0) & (ids[regions] == 0)
        return replace(
            scene,
            labels=np.where(dropped, 0, scene.labels),
            confidence=np.where(dropped, 255 - scene.confidence, scene.confidence),
            regions=ids[regions],
            defects=table,
            diagram=landscape.diagram(),
        )


class ObstacleStep(Step, Calibration):
    """On a stereo camera's tile: what stands above the ground. Heights left out are shares of the camera's own."""

    type: Literal["obstacles"] = "obstacles"
    plane: tuple[float, float, float]
    least_height_m: PositiveFloat | None = None
    most_height_m: PositiveFloat | None = None
    lifetime: PositiveFloat = 1.0
    min_area_px: PositiveInt = 100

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


def _majority(regions: np.ndarray, maps: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each region's commonest label over these maps, and its share."""
    pairs, votes = np.unique(
        [regions.astype(np.int64) << 16 | each.astype(np.uint16) for each in maps], return_counts=True
    )
    order, count = np.argsort(votes, kind="stable"), regions.max() + 1
    labels, most = np.zeros(count, np.int16), np.zeros(count)
    labels[pairs[order] >> 16], most[pairs[order] >> 16] = pairs[order].astype(np.int16), votes[order]
    return labels, most / np.maximum(np.bincount(pairs >> 16, votes), 1)
