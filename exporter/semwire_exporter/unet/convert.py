"""From a U-Net, alone or with a graph, to a bundle that has been checked against it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from semwire.errors import InputError
from semwire_exporter.gat.blocks import graph_blocks
from semwire_exporter.gat.following import Network
from semwire_exporter.onnx_files import (
    check_difference,
    class_entries,
    export_module,
    open_block,
    read_onnx,
    refusing_by_cause,
    write_bundle,
)
from semwire_exporter.unet.arrangement import Arrangement, CellGraph
from semwire_exporter.unet.heads import with_logits
from semwire_exporter.unet.precision import Trade, as_halves, narrow, take_bytes
from semwire_exporter.unet.tiling import find_tiling
from semwire_node.channels import ChannelMap
from semwire_node.inference.bundle import FLOAT_FORMS, Bundle
from semwire_node.inference.cells import Cells
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.manifest import GraphLayer, Manifest
from semwire_node.inference.windowed import WindowedNetwork

_WAVE_PX = 12

Reference = Callable[[Tensor, CellGraph | None], Tensor]
"""From a scaled image and its graph to logits, at any scale."""


@dataclass(frozen=True)
class Converted:
    difference: float
    """The largest difference of the float32 bundle's outputs from the source's."""
    trade: Trade | None = None


def convert_unet(
    unet: nn.Module | str | PathLike[str],
    out: str | PathLike[str],
    *,
    classes: Sequence[str],
    image_offset: Sequence[float] = (0.0,),
    image_scale: Sequence[float] = (1.0,),
    name: str | None = None,
    precision: str = "float32",
    samples: np.ndarray | None = None,
    trained_on: str = "",
) -> Converted:
    """Write a torch module or an ONNX file, from (1, channels, h, w) scaled pixels to logits or chances, as a bundle.

    Another `precision` needs `samples`: (n, channels, h, w) of typical input.
    """
    channels = len(image_scale)
    module = copy.deepcopy(unet).cpu().eval() if isinstance(unet, nn.Module) else None
    given = export_unet(module, channels) if module else read_onnx(Path(str(unet)))
    find_tiling(given, channels)  # refuses by name what would not even run
    block = with_logits(given, channels, len(classes))
    if module and block is not given:
        # The module gives no logits to compare with, so its own outputs are compared here.
        image = torch.randn(1, channels, 256, 256, generator=torch.Generator().manual_seed(0))
        check_difference(open_block(given)(image.numpy())[0], module(image).detach().numpy(), 1e-4)
        module = None

    def reference(image: Tensor, graph: CellGraph | None) -> Tensor:
        return module(image) if module else torch.from_numpy(open_block(block)(image.numpy())[0])

    network = {"classes": class_entries(classes), "image_offset": image_offset, "image_scale": image_scale, "layers": 0}
    described = {"name": name or Path(out).name, "trained_on": trained_on, "network": network}
    return _write(Path(out), described, {"unet": block}, "before", channels, reference, precision, samples)


def convert_arrangement(
    model: Arrangement,
    out: Path,
    described: Mapping[str, Any],
    precision: str = "float32",
    samples: np.ndarray | None = None,
) -> Converted:
    """`described` is the manifest, but for what is read off the model."""
    model = model.cpu().eval()
    channels = len(described["network"]["image_scale"])
    blocks: dict[str, onnx.ModelProto] = {}
    layers: list[GraphLayer] = []
    after = model.place == "after"
    if model.place != "alone":
        example = torch.ones(3, model.embedding.channels)
        taken = channels if after else model.given
        layers, blocks, _ = graph_blocks(Network(model.layers), taken, model.embedding(example).shape[1])
        blocks["embedding"] = export_module(model.embedding, example)
    channels += model.given if after else 0
    blocks["unet"] = export_unet(model.unet, channels)
    if after and precision != "float32":
        raise InputError("bad_value", "a U-Net after the graph is converted in float32 only")

    def reference(image: Tensor, graph: CellGraph | None) -> Tensor:
        return model.logits(image, [graph])

    described = {**described, "network": described["network"] | {"layers": len(layers), "graph_layers": layers}}
    return _write(out, described, blocks, "after" if after else "before", channels, reference, precision, samples)


def export_unet(unet: nn.Module, channels: int) -> onnx.ModelProto:
    with refusing_by_cause(f"the U-Net does not export for {channels} image channels"):
        return export_module(unet, torch.zeros(1, channels, 256, 384), dynamic=[(2, 3)])


def _write(
    out: Path,
    described: Mapping[str, Any],
    blocks: dict[str, onnx.ModelProto],
    place: str,
    channels: int,
    reference: Reference,
    precision: str,
    samples: np.ndarray | None,
) -> Converted:
    unet = find_tiling(blocks["unet"], channels) | {"place": place}
    trade = None
    narrowed = None
    outputs = open_block(blocks["unet"])(np.zeros((1, channels, 256, 256), np.float32))[0].shape[1]
    if outputs != (classes := len(described["network"]["classes"])) or classes < 2:
        raise InputError(
            "bad_shape",
            f"the U-Net gives {outputs} outputs for {classes} classes; it needs one each, or none for the first",
        )
    if precision != "float32":
        if precision not in ("int8", "float16") or samples is None or len(samples) < 2:
            raise InputError("bad_value", "precision is float32 or, given two or more samples, int8 or float16")
        narrowed, trade = narrow(blocks["unet"], precision, np.asarray(samples, np.float32))

    def manifest(**precision: Any) -> Manifest:
        network = described["network"] | {"type": "unet", "unet": unet | precision}
        return Manifest.parse({**described, "network": network}, "convert")

    # A worker with a GPU tries both float forms.
    forms = {"float32": blocks["unet"], "float16": as_halves(blocks["unet"])}
    final = None
    if narrowed and trade and trade.is_worth_it:
        others = {FLOAT_FORMS[form]: block for form, block in forms.items() if form != precision}
        final = manifest(precision=precision, byte_input=take_bytes(narrowed)), blocks | others | {"unet": narrowed}
    else:
        blocks = blocks | {FLOAT_FORMS["float16"]: forms["float16"]}
    return Converted(write_bundle(out, manifest(), blocks, lambda bundle: _difference(bundle, reference), final), trade)


@torch.no_grad()
def _difference(bundle: Bundle, reference: Reference) -> float:
    """Stream an image in tiles, and its points in batches, through the node's own code."""
    manifest = bundle.manifest
    network = bundle.manifest.trained
    rng = np.random.default_rng(0)
    assert network.unet is not None
    unit = manifest.unit_px
    count = len(network.channels)
    shape = height, width = 4 * unit, (5 * network.unet.halo_px // unit + 4) * unit
    image = rng.random((*shape, len(network.image_scale)), np.float32)
    streamed, whole = (FieldInputs(shape, network.kind, count) for _ in range(2))
    windowed = WindowedNetwork(bundle, shape, unit)
    channels = ChannelMap.identity(count)
    windowed.take_points(streamed, channels)
    for left, points in ((0, 2), (width // 2, height * width // 10)):
        streamed.add_tile((0, left), image[:, left : left + width // 2])
        yx = rng.integers(0, shape, (points, 2), np.int32)
        data = (
            rng.poisson(9, (points, count)).astype(np.uint16) if network.kind == "counts" else _heights(yx, count, rng)
        )
        for inputs in (streamed, whole) if network.layers else ():
            inputs.add_points(yx, data)
        sum(windowed.update(streamed.image, streamed.take_batch()))
    stride = manifest.graph.graph_stride
    graph = None
    if network.layers:
        cells = Cells(whole, channels, (height // stride, width // stride), stride, network.relief_px)
        graph = CellGraph.of(whole, cells, manifest.graph)
    pixels = ((streamed.image - network.image_offset) * network.image_scale).astype(np.float32)
    expected = interpolate(reference(torch.from_numpy(pixels).permute(2, 0, 1)[None], graph), shape, mode="bilinear")
    return check_difference(windowed.logits(), expected[0].numpy(), 1e-4)


def _heights(yx: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Waves, for a relief model ignores points that have no relief in common with their neighbours."""
    return np.sin(yx @ rng.uniform(0.5, 1, (2, count)) / _WAVE_PX) + rng.normal(0, 0.01, (len(yx), count))
