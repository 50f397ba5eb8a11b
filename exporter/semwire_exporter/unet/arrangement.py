"""A U-Net and the graph, in the thesis's arrangements."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from semwire_exporter.checkpoint import DataFacts
from semwire_exporter.config import Config
from semwire_exporter.gat.network import SpectrumEmbedding, gat_layers, joint_features
from semwire_exporter.unet.networks import CoarseToFine, LightUNet, Vgg16UNet
from semwire_node.graph.joint import GraphSettings, JointGraph
from semwire_node.inference.cells import Cells
from semwire_node.inference.inputs import FieldInputs

# How many channels a graph hands to the U-Net after it.
_HANDED_ON = 8


@dataclass(frozen=True)
class CellGraph:
    points: np.ndarray
    edges: np.ndarray
    lengths: np.ndarray
    reached: np.ndarray
    """Which cells have a trusted point within reach. Elsewhere the graph's output counts as 0."""

    @classmethod
    def of(cls, inputs: FieldInputs, cells: Cells, settings: GraphSettings) -> CellGraph:
        batch = cells.pool(inputs.take_batch())
        graph = JointGraph(cells.shape, settings.in_cells)
        graph.scan((slice(0, cells.shape[0]), slice(0, cells.shape[1])))
        sum(graph.extend(batch.yx))
        return cls(cells.read(np.arange(len(batch.yx))), *graph.edges(), cells.trusted(graph.nearest.points[:, 0]))


@dataclass(frozen=True)
class Patches:
    images: np.ndarray
    """(n, channels, h, w), scaled."""
    graphs: list[CellGraph | None]
    answers: np.ndarray
    """(n, classes, h / scale, w / scale): each class's share of each output pixel. For edges, (n, h, w) regions."""


class Arrangement(nn.Module):
    """Before the graph, the U-Net's logits get the graph's added. After it, the U-Net sees the image and the graph."""

    def __init__(self, config: Config, data: DataFacts) -> None:
        super().__init__()
        size = config.model
        image = len(data.image_scale)
        classes = len(data.classes)
        self.place = config.unet.place
        self.graph_stride = config.graph.graph_stride
        self.frozen = False
        inputs = image + _HANDED_ON * (self.place == "after")
        self.unet: LightUNet | CoarseToFine | Vgg16UNet = (
            Vgg16UNet(inputs, classes)
            if config.unet.encoder == "vgg16"
            else (LightUNet if config.unet.encoder == "light" else CoarseToFine)(
                inputs, classes, config.unet.widths, config.unet.scale
            )
        )
        if self.place != "alone":
            taken, self.given = (classes, classes) if self.place == "before" else (image, _HANDED_ON)
            channels = len(data.channels) * (2 if size.relief_px else 1)
            self.embedding = SpectrumEmbedding(channels, size.embedding, data.value_scale)
            self.layers = gat_layers(taken + size.embedding, self.given, size.layers, size.channels, size.heads)

    def forward(self, patches: Patches) -> tuple[Tensor, Tensor]:
        device = next(self.parameters()).device
        images, answers = (torch.as_tensor(array, device=device) for array in (patches.images, patches.answers))
        return self.logits(images, patches.graphs), answers

    def logits(self, images: Tensor, graphs: list[CellGraph | None]) -> Tensor:
        if self.place == "after":
            handed_on = self._attend(avg_pool2d(images, self.graph_stride), graphs)
            images = torch.cat([images, interpolate(handed_on, scale_factor=self.graph_stride)], dim=1)
        self.unet.train(self.training and not self.frozen)
        # Half precision doubles the speed of training where the processor has it, and is slow elsewhere.
        half = self.training and (images.is_cuda or torch.cpu._is_avx512_bf16_supported())
        with torch.autocast(images.device.type, torch.bfloat16, enabled=half):
            logits = self.unet(images.contiguous(memory_format=torch.channels_last)).float()
        if self.place != "before":
            return logits
        added = self._attend(avg_pool2d(logits.softmax(dim=1), self.graph_stride // self.unet.scale), graphs)
        return logits + interpolate(added, logits.shape[2:], mode="bilinear")

    def _attend(self, cells: Tensor, graphs: list[CellGraph | None]) -> Tensor:
        outputs = cells.new_zeros(len(cells), self.given, *cells.shape[2:])
        for n, graph in enumerate(graphs):
            if graph:
                points, edges, lengths, reached = (
                    torch.as_tensor(a, device=cells.device) for a in vars(graph).values()
                )
                nodes = joint_features(cells[n].flatten(1).T, self.embedding(points))
                result = self.layers(nodes, edges, lengths[:, None])[: len(reached)] * reached[:, None]
                outputs[n] = result.T.reshape(outputs.shape[1:])
        return outputs
