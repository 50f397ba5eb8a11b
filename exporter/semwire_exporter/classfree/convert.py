"""The class-free network as a bundle that has been checked against it."""

from pathlib import Path

import numpy as np
import torch

from semwire_exporter.classfree.counts import made_up_shares
from semwire_exporter.classfree.examples import ClassFreeNetwork, Rows, rows_of
from semwire_exporter.classfree.network import Chances
from semwire_exporter.classfree.plays import play
from semwire_exporter.classfree.scenes import simulated_scene
from semwire_exporter.onnx_files import check_difference, export_module, write_bundle
from semwire_node.graph.joint import GraphSettings
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.manifest import Manifest, PlainNetwork


@torch.no_grad()
def convert_class_free(network: ClassFreeNetwork, out: Path, name: str, graph: GraphSettings, trained_on: str) -> float:
    rng = np.random.default_rng(0)
    chances = Chances(network.vote)
    scene = simulated_scene(64, rng)
    moments = play(Bundle("class-free", "cpu"), scene, made_up_shares, rng)
    rows = Rows.joined(part for witness in moments for part in rows_of(witness, scene[1], graph, rng))

    def inputs(count: int) -> dict[str, tuple[torch.nn.Module, list[torch.Tensor]]]:
        some = rows.take(slice(count))
        return {
            "image": (network.image, [some.patches[:, 0].clone()]),
            "vote": (chances, [tensor.clone() for tensor in network.vote_inputs(some)]),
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
