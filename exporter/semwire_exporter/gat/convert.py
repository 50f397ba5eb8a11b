"""From torch layers to a bundle that has been checked against them."""

import copy
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from semwire.errors import InputError
from semwire.wire.messages import EnergyAxis
from semwire_exporter.gat.blocks import gat_blocks, read_layers
from semwire_exporter.gat.network import joint_features, run_layers
from semwire_exporter.onnx_files import check_difference, class_entries, export_module, read_onnx, write_bundle
from semwire_node.channels import ChannelMap
from semwire_node.graph.joint import GraphSettings
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.gat import GatSegmenter
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.manifest import Manifest


def convert_gat(
    layers: Sequence[nn.Module],
    embedding: nn.Module | str | PathLike[str],
    out: str | PathLike[str],
    *,
    channels: EnergyAxis | Sequence[str],
    classes: Sequence[str],
    name: str | None = None,
    kind: str = "counts",
    beam_kv: float | None = None,
    image_offset: Sequence[float] = (0.0,),
    image_scale: Sequence[float] = (1.0,),
    graph: GraphSettings | None = None,
    trained_on: str = "",
    stages: Sequence[dict[str, Any]] = (),
) -> float:
    """Write `GATConv` layers and their activations as a bundle; returns its largest difference from PyG.

    `embedding`, a torch module or an ONNX file, takes (n, channels) raw counts or values. The first layer
    takes the image's channels, scaled, followed by the embedding's.
    """
    out = Path(out)
    read = read_layers(layers)
    network = {
        "type": "gat",
        "layers": len(read),
        "classes": class_entries(classes),
        "channels": channels if isinstance(channels, EnergyAxis) else tuple(channels),
        "kind": kind,
        "beam_kv": beam_kv,
        "image_offset": image_offset,
        "image_scale": image_scale,
    }
    described = {
        "name": name or out.name,
        "trained_on": trained_on,
        "graph": graph or GraphSettings(),
        "stages": stages,
    }
    manifest = Manifest.parse(described | {"network": network}, "convert_gat")
    if isinstance(embedding, nn.Module):
        embedding = copy.deepcopy(embedding).cpu().eval()
        embedding_block = export_module(embedding, torch.ones(3, len(channels)))
    else:
        embedding_block = _read_embedding(Path(embedding))
    taken, given = (
        side[0].type.tensor_type.shape.dim[-1].dim_value
        for side in (embedding_block.graph.input, embedding_block.graph.output)
    )
    for what, have, source, want in (
        ("the embedding takes", taken, "channels describes", len(channels)),
        (
            "the first layer takes",
            len(read[0].projection),
            "image and embedding give",
            len(image_scale) + given,
        ),
        ("the last layer gives", len(read[-1].bias), "classes lists", len(classes)),
    ):
        if have != want:
            raise InputError("bad_shape", f"{what} {have} values but {source} {want}")

    def verify(bundle: Bundle) -> float:
        def embed(data: np.ndarray) -> torch.Tensor:
            if isinstance(embedding, nn.Module):
                return embedding(torch.from_numpy(data))
            return torch.from_numpy(bundle["embedding"](data)[0])

        return _difference_from_pyg(bundle, copy.deepcopy(nn.ModuleList(layers)).cpu().eval(), embed)

    return write_bundle(
        out,
        manifest,
        {"embedding": embedding_block, **gat_blocks(read, len(image_scale), manifest.graph.k)},
        verify,
    )


def _read_embedding(path: Path) -> onnx.ModelProto:
    model = read_onnx(path)
    if len(model.graph.input) != 1 or len(model.graph.output) != 1:
        raise InputError("bad_file", f"{path} must have one input, (n, channels), and one output, (n, values)")
    return model


@torch.no_grad()
def _difference_from_pyg(bundle: Bundle, layers: nn.ModuleList, embed: Callable[[np.ndarray], torch.Tensor]) -> float:
    """Stream a random field through the node's own code, and compare the logits after each batch."""
    rng = np.random.default_rng(0)
    shape = (40, 48)
    network = bundle.manifest.trained
    channels = network.channels
    kind = network.kind
    image_channels = len(network.image_scale)
    same = ChannelMap.identity(len(channels))
    inputs = FieldInputs(shape, kind, len(channels))
    segmenter = GatSegmenter(bundle, same, inputs, [])
    inputs.add_tile((0, 0), rng.random((*shape, image_channels), np.float32))
    pixels = (inputs.image.reshape(-1, image_channels) - network.image_offset) * network.image_scale
    worst = 0.0
    for count in (2, 60, 1):
        data = rng.poisson(1000 * rng.dirichlet(np.full(len(channels), 0.3), count)).astype(np.uint16)
        yx = rng.integers(0, shape, (count, 2), np.int32)
        inputs.add_points(yx, data if kind == "counts" else rng.standard_normal(data.shape))
        sum(segmenter.update(inputs.take_batch(), False))
        points = embed(inputs.data.read(np.arange(len(inputs.yx), dtype=np.int32), same))
        edges, lengths = map(torch.from_numpy, segmenter.graph.edges())
        nodes = joint_features(torch.from_numpy(pixels), points.double())
        single, double = (
            run_layers(copy.deepcopy(layers).to(kind), nodes.to(kind), edges, lengths.to(kind))[: len(pixels)].numpy()
            for kind in (torch.float32, torch.float64)
        )
        ours = segmenter.logits(np.arange(len(pixels)))
        worst = max(worst, check_difference(ours, double, np.abs(single - double).max()))
    return worst
