"""The class-free network as a bundle that has been checked against it."""

from pathlib import Path

import numpy as np
import torch

from semwire_exporter.classfree.episodes import ClassFreeNetwork, make_episode
from semwire_exporter.classfree.network import Chances
from semwire_exporter.classfree.scenes import simulated_scene
from semwire_exporter.onnx_files import check_difference, export_module, write_bundle
from semwire_node.graph.joint import GraphSettings
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.manifest import Manifest, PlainNetwork


@torch.no_grad()
def convert_class_free(network: ClassFreeNetwork, out: Path, name: str, graph: GraphSettings, trained_on: str) -> float:
    rng = np.random.default_rng(0)
    chances = Chances(network.vote)
    episode = make_episode(simulated_scene(64, rng), graph, rng)

    def inputs(count: int) -> dict[str, tuple[torch.nn.Module, list[torch.Tensor]]]:
        pixels = np.arange(count, dtype=np.int32)
        return {
            "image": (network.image, [torch.from_numpy(episode.planes.prepare(pixels))]),
            "vote": (chances, [tensor.clone() for tensor in network.inputs(episode, pixels, False)[1]]),
        }

    def verify(bundle: Bundle) -> float:
        return max(
            check_difference(bundle[block](*(tensor.numpy() for tensor in tensors))[0], module(*tensors).numpy())
            for count in (1, 4096)
            for block, (module, tensors) in inputs(count).items()
        )

    traced = 101
    blocks = {
        block: export_module(module, *tensors, dynamic=[tensor.shape.index(traced) for tensor in tensors])
        for block, (module, tensors) in inputs(traced).items()
    }
    return write_bundle(
        out,
        Manifest(name=name, trained_on=trained_on, graph=graph, network=PlainNetwork(type="class-free")),
        blocks,
        verify,
    )
