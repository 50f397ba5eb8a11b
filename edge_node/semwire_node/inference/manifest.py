"""A bundle's `manifest.json`: what its ONNX blocks expect and what they give."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from semwire.checks import check_channels
from semwire.messages import Channels
from semwire_node.graph.joint import GraphSettings
from semwire_node.settings import Settings

FORMAT_VERSION = 1


class ClassEntry(Settings):
    name: str
    color: Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]


class GatNetwork(Settings):
    """A trained stack of attention layers over the joint graph."""

    type: Literal["gat"] = "gat"
    layers: Annotated[int, Field(ge=1)]
    classes: Annotated[tuple[ClassEntry, ...], Field(min_length=1, max_length=32767)]
    channels: Channels
    kind: Literal["counts", "values"] = "counts"
    beam_kv: float | None = None
    image_offset: tuple[float, ...] = (0.0,)
    image_scale: tuple[float, ...] = (1.0,)
    """Per image channel: the network sees `(pixel - offset) * scale`, with pixels from 0 to 1."""

    @model_validator(mode="after")
    def _check(self) -> "GatNetwork":
        check_channels(self.channels)
        if len(self.image_offset) != len(self.image_scale):
            raise ValueError("image_offset and image_scale need one value each for every image channel")
        return self


class ClassFreeNetwork(Settings):
    """Blocks `image` and `vote`, over phases that the node discovers."""

    type: Literal["class-free"] = "class-free"


class GainNetwork(Settings):
    """Block `gain`, which the sampler uses beside any model."""

    type: Literal["gain"] = "gain"


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    name: str
    trained_on: str = ""
    graph: GraphSettings = GraphSettings()
    network: Annotated[GatNetwork | ClassFreeNetwork | GainNetwork, Field(discriminator="type")]
    blocks: dict[Annotated[str, Field(pattern=r"^\w+$")], str] = Field(default_factory=dict)
    """The SHA-256 of each block; block `name` is the file `name.onnx`."""
