"""From a torch graph network to a bundle that has been checked against it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from semwire.errors import InputError
from semwire.wire.messages import EnergyAxis
from semwire_exporter.gat.blocks import graph_blocks
from semwire_exporter.gat.following import Graph, Network
from semwire_exporter.gat.network import joint_features
from semwire_exporter.onnx_files import check_difference, class_entries, export_module, read_onnx, write_bundle
from semwire_node.channels import ChannelMap
from semwire_node.graph.joint import GraphSettings
from semwire_node.inference.attention.segmenter import GatSegmenter
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.manifest import Manifest


def convert_gat(
    layers: nn.Module | Sequence[nn.Module],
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
    graph: GraphSettings | Mapping[str, Any] | None = None,
    trained_on: str = "",
    stages: Sequence[dict[str, Any]] = (),
) -> float:
    """Write a module, or a list of layers, as a bundle; returns its largest difference from the module's own logits.

    `embedding`, a torch module or an ONNX file, takes (n, channels) raw counts or values. The module's `x` has
    the image's channels, scaled, followed by the embedding's, and its `edge_attr` is (edges, 1) lengths.
    """
    out = Path(out)
    module = Network(layers)
    if isinstance(embedding, nn.Module):
        embedding = copy.deepcopy(embedding).cpu().eval()
        embedding_block = export_module(embedding, torch.ones(3, len(channels)))
    else:
        embedding_block = _read_embedding(Path(embedding))
    taken, given = (
        side[0].type.tensor_type.shape.dim[-1].dim_value
        for side in (embedding_block.graph.input, embedding_block.graph.output)
    )
    if taken != len(channels):
        raise InputError("bad_shape", f"the embedding takes {taken} values but channels describes {len(channels)}")
    graph_layers, blocks, outputs = graph_blocks(module, len(image_scale), given)
    if outputs != len(classes):
        raise InputError("bad_shape", f"the network gives {outputs} values but classes lists {len(classes)}")
    network = {
        "type": "gat",
        "layers": len(graph_layers),
        "graph_layers": graph_layers,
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

    def verify(bundle: Bundle) -> float:
        def embed(data: np.ndarray) -> torch.Tensor:
            if isinstance(embedding, nn.Module):
                return embedding(torch.from_numpy(data))
            return torch.from_numpy(bundle["embedding"](data)[0])

        return _difference_from_pyg(bundle, module, embed)

    return write_bundle(out, manifest, {"embedding": embedding_block, **blocks}, verify)


def _read_embedding(path: Path) -> onnx.ModelProto:
    model = read_onnx(path)
    if len(model.graph.input) != 1 or len(model.graph.output) != 1:
        raise InputError("bad_file", f"{path} must have one input, (n, channels), and one output, (n, values)")
    return model


@torch.no_grad()
def _difference_from_pyg(bundle: Bundle, module: Network, embed: Callable[[np.ndarray], torch.Tensor]) -> float:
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
    in_double = copy.deepcopy(module).double()
    worst = 0.0
    for count in (2, 60, 1):
        data = rng.poisson(1000 * rng.dirichlet(np.full(len(channels), 0.3), count)).astype(np.uint16)
        yx = rng.integers(0, shape, (count, 2), np.int32)
        inputs.add_points(yx, data if kind == "counts" else rng.standard_normal(data.shape))
        sum(segmenter.update(inputs.take_batch(), False))
        points = embed(inputs.data.read(np.arange(len(inputs.yx), dtype=np.int32), same))
        edges, lengths = map(torch.from_numpy, segmenter.graph.edges())
        nodes = joint_features(torch.from_numpy(pixels), points.double())
        single = double = module(nodes.float(), Graph(edges, lengths[:, None]))[: len(pixels)].numpy()
        with suppress(RuntimeError):  # a `forward` may insist on float32
            double = in_double(nodes, Graph(edges, lengths[:, None].double()))[: len(pixels)].numpy()
        ours = segmenter.logits(np.arange(len(pixels)))
        worst = max(worst, check_difference(ours, double, np.abs(single - double).max()))
    return worst
