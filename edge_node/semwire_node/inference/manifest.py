"""A bundle's `manifest.json`: what its ONNX blocks expect and what they give."""

import math
from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import Discriminator, Field, Tag, model_validator

from semwire.wire.checks import check_channels
from semwire.wire.messages import Channels
from semwire_node.graph.joint import GraphSettings
from semwire_node.settings import Settings

FORMAT_VERSION = 2
Fusion = Literal["concatenation", "attention", "mean", "median", "majority", "rv"]
FUSIONS: tuple[str, ...] = get_args(Fusion)


class ClassEntry(Settings):
    name: str
    color: Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]
    mask_values: tuple[int, ...] = ()
    """What stood for the class in the training masks, if not its index."""


class DefectRule(Settings):
    """What a region of any class but the first must reach to be listed as a defect."""

    min_area_px: Annotated[int, Field(ge=1)] = 1
    min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.0

    def admits(self, pixels: np.ndarray, peak: np.ndarray) -> np.ndarray:
        """`peak` is each region's highest confidence, from 0 to 255."""
        return (pixels >= self.min_area_px) & (peak >= round(255 * self.min_confidence))


class ByteInput(Settings):
    """The block takes pixels as the bytes `value / step + zero`, laid out (1, h, w / group + 1, group * channels).

    Each row is padded with `zero`: by `left` pixels at its start, and by the rest of a group at its end.
    """

    step: Annotated[float, Field(gt=0)]
    zero: Annotated[int, Field(ge=0, le=255)]
    group: Annotated[int, Field(ge=1)]
    left: Annotated[int, Field(ge=0)]


class UNetBlock(Settings):
    """Block `unet`, from (1, channels, h, w) to logits at 1 / `scale`."""

    place: Literal["before", "after"] = "before"
    """Where it stands if there is a graph."""
    halo_px: Annotated[int, Field(ge=0, le=2048)]
    stride_px: Annotated[int, Field(ge=1, le=256)]
    """A window's corner and sides are multiples of this."""
    scale: Annotated[int, Field(ge=1)]
    precision: Literal["float32", "float16", "int8"] = "float32"
    byte_input: ByteInput | None = None


class GraphLayer(Settings):
    """Block `layerN_attention` pools over a node's edges, and `layerN_nodes` is all that the node then does by itself.

    The block before gives a row for each node: its values, its targets if the layer has them, and its scores. A second
    output holds what it carries, if it carries anything.
    """

    heads: Annotated[int, Field(ge=1)]
    channels: Annotated[int, Field(ge=1)]
    slope: float = 1.0
    has_targets: bool = False
    carried: Annotated[int, Field(ge=0)] = 0
    """How many values a node keeps for itself past this layer, as for a skip."""
    loop_length: float | Literal["mean"] | None = 0.0
    """That of a self loop: fixed, the mean over the node's other edges, or None if there is no loop."""

    @property
    def values(self) -> int:
        return self.heads * self.channels

    @property
    def width(self) -> int:
        return self.values * (2 if self.has_targets else 1) + self.carried

    @property
    def node_bytes(self) -> int:
        return 4 * (self.width + 2 * self.heads)


class TrainedNetwork(Settings):
    """Attention layers over the joint graph, a U-Net, or both."""

    type: Literal["gat", "unet"] = "gat"
    layers: Annotated[int, Field(ge=0)]
    graph_layers: tuple[GraphLayer, ...] = ()
    unet: UNetBlock | None = None
    classes: Annotated[tuple[ClassEntry, ...], Field(min_length=1, max_length=32767)]
    defects: DefectRule = DefectRule()
    channels: Channels = ()
    relief_px: Annotated[int, Field(ge=0)] = 0
    """If not 0, the embedding takes each value's relief and roughness within this distance."""
    kind: Literal["counts", "values"] = "counts"
    beam_kv: float | None = None
    image_offset: tuple[float, ...] = (0.0,)
    image_scale: tuple[float, ...] = (1.0,)
    """Per image channel: the network sees `(pixel - offset) * scale`, with pixels from 0 to 1."""

    @model_validator(mode="after")
    def _check(self) -> TrainedNetwork:
        check_channels(self.channels)
        if bool(self.unet) != (self.type == "unet") or bool(self.layers) != bool(self.channels):
            raise ValueError("a U-Net needs the type unet, and layers need channels")
        if not self.layers and (not self.unet or self.unet.place == "after"):
            raise ValueError("there are no layers, so there must be a U-Net that does not come after them")
        if len(self.image_offset) != len(self.image_scale):
            raise ValueError("image_offset and image_scale need one value each for every image channel")
        return self

    @property
    def mask_values(self) -> dict[str, tuple[int, ...]]:
        return {entry.name: entry.mask_values or (index,) for index, entry in enumerate(self.classes)}


class RegionNetwork(Settings):
    """Block `regions`, which a stage runs on another model's map."""

    type: Literal["regions"] = "regions"
    classes: Annotated[tuple[str, ...], Field(min_length=2)]
    fusion: Fusion = "concatenation"


class PlainNetwork(Settings):
    """Any other type: its blocks need no description."""

    type: str


def _description(network: Any) -> str:
    kind = network.get("type") if isinstance(network, dict) else getattr(network, "type", None)
    if kind in ("gat", "unet"):
        return "trained"
    return "regions" if kind == "regions" else "plain"


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    name: str
    trained_on: str = ""
    graph: GraphSettings = GraphSettings()
    network: Annotated[
        Annotated[TrainedNetwork, Tag("trained")]
        | Annotated[RegionNetwork, Tag("regions")]
        | Annotated[PlainNetwork, Tag("plain")],
        Discriminator(_description),
    ]
    stages: tuple[dict[str, Any], ...] = ()
    """To run when a field closes, unless the worker's configuration lists others."""
    blocks: dict[Annotated[str, Field(pattern=r"^\w+$")], str] = Field(default_factory=dict)
    """The SHA-256 of each block; block `name` is the file `name.onnx`."""

    @model_validator(mode="after")
    def _check(self) -> Manifest:
        network = self.network
        stride = self.graph.graph_stride
        if not isinstance(network, TrainedNetwork):
            if stride > 1:
                raise ValueError("only a trained model takes a graph_stride")
        elif self.format_version > 1 and len(network.graph_layers) != network.layers:
            raise ValueError("graph_layers must describe each of the layers")
        elif network.layers and network.unet and network.unet.place == "before" and stride % network.unet.scale:
            raise ValueError(f"graph_stride must be a multiple of the U-Net's scale, {network.unet.scale}")
        return self

    @property
    def trained(self) -> TrainedNetwork:
        assert isinstance(self.network, TrainedNetwork)
        return self.network

    def with_float_unet(self, precision: str) -> Manifest:
        assert self.trained.unet is not None
        unet = self.trained.unet.model_copy(update={"precision": precision, "byte_input": None})
        return self.model_copy(update={"network": self.trained.model_copy(update={"unet": unet})})

    @property
    def unit_px(self) -> int:
        """A window of the image gives what the whole image would only if it starts on a multiple of this."""
        return math.lcm(self.trained.unet.stride_px if self.trained.unet else 1, self.graph.graph_stride)

    def halo_px(self, with_points: bool) -> int | None:
        """How far a pixel's label looks, in whole units; None if there is no limit."""
        network = self.trained
        cell = self.graph.graph_stride
        reach = self.graph.in_cells.reach_px
        halo = network.unet.halo_px + network.unet.scale if network.unet else 0
        if with_points:
            if reach is None:
                return None
            # A hop for each layer, one for what decides the edges, and a cell for enlarging.
            graph = ((network.layers + 1) * max(1, int(reach)) + 1) * cell
            relief = 2 * -(-network.relief_px // cell) * cell
            halo = graph + (halo + relief if network.unet and network.unet.place == "after" else max(halo, relief))
        return -(-halo // self.unit_px) * self.unit_px
