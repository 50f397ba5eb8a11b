"""The training file. docs/training.md explains each key."""

from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from semwire.wire.messages import Channels
from semwire_node.graph.joint import GraphSettings
from semwire_node.inference.manifest import DefectRule, Fusion
from semwire_node.instruments.simulator import Recipe
from semwire_node.settings import Settings

Share = Annotated[float, Field(gt=0, lt=1)]
# A pixel can choose its grain only if it has several points to choose from.
_GUIDED_POINTS = 8


class ModelSize(Settings):
    type: Literal["gat", "class-free", "gain", "unet", "edges", "regions"] = "gat"
    architecture: Literal["guided", "thesis"] = "guided"
    layers: PositiveInt = 3
    channels: PositiveInt = 16
    heads: PositiveInt = 2
    embedding: PositiveInt = 64
    relief_px: NonNegativeInt = 0

    @property
    def is_guided(self) -> bool:
        return self.type == "gat" and self.architecture == "guided"


class UNetSize(Settings):
    place: Literal["alone", "before", "after"] = "alone"
    encoder: Literal["light", "coarse-to-fine", "vgg16"] = "light"
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=6)] = (16, 32, 64)
    scale: Literal[1, 2, 4] = 2
    imagenet: str | None = None


class RegionTraining(Settings):
    refines: str = ""
    maps: PositiveInt = 200
    specks: NonNegativeFloat = 4.0
    fusion: Fusion = "concatenation"


class Schedule(Settings):
    steps: PositiveInt = 3000
    crops: PositiveInt = 4
    crop_px: Annotated[int, Field(ge=8)] = 40
    learning_rate: PositiveFloat = 0.006
    max_fraction: Share = 0.7
    fraction_decades: NonNegativeFloat = 2.5
    topology_weight: NonNegativeFloat = 80.0
    class_weighting: Annotated[float, Field(ge=0, le=1)] = 0.5
    held_out: Share = 0.15
    validate_every: PositiveInt = 250


class Augment(Settings):
    brightness: NonNegativeFloat = 0.3
    contrast: NonNegativeFloat = 0.2
    channel_gain: NonNegativeFloat = 0.1
    calibration_kev: NonNegativeFloat = 0.02
    least_dose: Annotated[float, Field(gt=0, le=1)] = 0.3
    rotate_deg: NonNegativeFloat = 180.0
    mirror: bool = True
    zoom: NonNegativeFloat = 0.1
    tint: NonNegativeFloat = 0.05
    faulty_values: Annotated[float, Field(ge=0, le=1)] = 0.3


class MapFile(Settings):
    file: str
    offset: tuple[int, int] = (0, 0)


class ImageFolder(Settings):
    folder: str


class Count(Settings):
    specimens: PositiveInt = 50


class Simulated(Settings):
    specimens: PositiveInt = 24
    side_px: Annotated[int, Field(ge=32)] = 256
    counts: PositiveFloat = 2000.0
    beam_kv: PositiveFloat = 25.0
    common: Annotated[tuple[str, ...], Field(min_length=2)] = Recipe.common
    rare: tuple[str, ...] = Recipe.rare


class Config(Settings):
    name: str
    credit: str = ""
    seed: NonNegativeInt = 0
    channels: Channels | None = None
    model: ModelSize = ModelSize()
    unet: UNetSize = UNetSize()
    regions: RegionTraining = RegionTraining()
    graph: Annotated[GraphSettings, Field(default_factory=dict, validate_default=True)]
    training: Schedule = Schedule()
    augment: Augment = Augment()
    spectra: str | None = None
    """Measured spectra, for a class-free model's points."""
    maps: tuple[MapFile, ...] = ()
    images: tuple[ImageFolder, ...] = ()
    classes: dict[str, tuple[int, ...]] = Field(default_factory=dict)
    """For each class, its values in the masks of `images`."""
    simulated: Simulated | None = None
    timber: Count | None = None
    grains: Count | None = None
    stages: tuple[dict[str, Any], ...] = ()
    defects: DefectRule = DefectRule()

    @field_validator("graph", mode="before")
    @classmethod
    def _with_default_k(cls, graph: Any, info: ValidationInfo) -> Any:
        is_guided = "model" in info.data and info.data["model"].is_guided
        return {"k": _GUIDED_POINTS} | graph if is_guided and isinstance(graph, dict) else graph

    @model_validator(mode="after")
    def _check(self) -> Config:
        if self.model.is_guided and min(self.model.layers, self.model.embedding) < 2:
            raise ValueError(
                "the guided network needs layers and embedding of 2 or more; or set architecture = 'thesis'"
            )
        if not (self.maps or self.simulated or self.images or self.timber or self.grains):
            raise ValueError("there is nothing to train on; add [[maps]], [[images]], [simulated] or [timber]")
        if self.model.type in ("gat", "class-free", "gain") and (self.images or self.timber):
            raise ValueError("[[images]] and [timber] need a U-Net; set model.type to 'unet'")
        if self.model.type == "edges":
            if self.maps or self.simulated or self.timber or self.classes or self.unet.encoder == "light":
                raise ValueError(
                    "edges learn from [[images]] of numbered regions or from [grains], with no [classes], "
                    "and need unet.encoder = 'coarse-to-fine' or 'vgg16'"
                )
        elif self.grains:
            raise ValueError("[grains] is for model.type = 'edges'")
        elif self.model.type == "regions" and not self.regions.refines:
            raise ValueError("regions.refines must name the bundle whose maps are to be corrected")
        elif self.images and len(self.classes) < 2:
            raise ValueError("[[images]] needs [classes], with each class's mask values, such as Knot = [1, 2]")
        if self.model.type != "unet" and (self.graph.graph_stride > 1 or self.model.relief_px):
            raise ValueError("graph_stride and relief_px are trained beside a U-Net; set model.type to 'unet'")
        if self.unet.imagenet and self.unet.encoder != "vgg16":
            raise ValueError("unet.imagenet needs unet.encoder = 'vgg16'")
        if self.model.type == "class-free" and self.graph.k < 2:
            raise ValueError("a class-free model needs graph.k of 2 or more; 8 is usual")
        return self
