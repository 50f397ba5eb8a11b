"""The default trained network, in which the image guides each pixel to the points of its own grain.

A plain GAT ranks points alike for every pixel, so it cannot ask which of them has this pixel's grey. GATv2 can.
Each point is classified by itself. Its probabilities then travel by distance and by steps in grey alone, so what is
learned of grains holds for every class, and a mix of two classes never passes for a third.
"""

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv, GATv2Conv

from semwire_exporter.gat.network import SpectrumEmbedding

# In nats: for each pixel of distance, for each standard deviation of grey, and for being of the wanted kind of node.
_LOOK_NATS_A_PX = (-8.0, -2.0)
_LOOK_NATS_OF_PIXELS = 30.0
# Training starts from these. Each further head minds grey a third as much.
_NATS_A_PX = -0.3
_NATS_A_GREY = -6.0
_NATS_OF_POINTS = 20.0
# Pixels agree among themselves. No learned liking for distance may outweigh this, however far their points are.
_NATS_AGAINST_POINTS = -1e5
_LEAST_CHANCE = 1e-3


class MarkedEmbedding(nn.Module):
    """This embedding ends in a 1, by which the network tells points from pixels."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.spectra = SpectrumEmbedding(channels, size - 1)

    def forward(self, spectra: Tensor) -> Tensor:
        return nn.functional.pad(self.spectra(spectra), (0, 1), value=1.0)


class GuidedNetwork(nn.Module):
    """It takes the image's channels, and then an embedding whose last value is 1."""

    def __init__(self, image: int, embedding: int, classes: int, layers: int, channels: int, heads: int) -> None:
        super().__init__()
        self.image = image
        self.look = _look(image)
        greys = len(_LOOK_NATS_A_PX) * image
        self.classify = _perceptron(greys + embedding, 2 * channels, classes)
        self.vote = _Bilateral(greys, classes, channels, heads, _NATS_OF_POINTS)
        self.agree = nn.ModuleList(
            _Bilateral(greys, classes, channels, 1, _NATS_AGAINST_POINTS) for _ in range(layers - 2)
        )

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        is_point = x[:, -1:]
        seen = self.look(torch.cat([x[:, : self.image], is_point], dim=1), edge_index, edge_attr)
        greys = torch.cat([head[:, : self.image] for head in seen.chunk(len(_LOOK_NATS_A_PX), dim=1)], dim=1)
        chances = self.classify(torch.cat([greys, x[:, self.image :]], dim=1)).softmax(dim=1)
        for layer in (self.vote, *self.agree):
            chances = layer(greys, is_point, chances, edge_index, edge_attr)
        return torch.log(chances + _LEAST_CHANCE)


class _Bilateral(nn.Module):
    """Each head pools the chances of near nodes of one kind and of like grey.

    A node then mixes the heads with its own chances, by how unlike its grey each head's was.
    """

    def __init__(self, greys: int, classes: int, channels: int, heads: int, nats_of_points: float) -> None:
        super().__init__()
        self.heads = heads
        # A head's channels: the step in grey, up and down; whether the source is a point; the distance; the chances.
        self.guides = 2 * greys + 2
        width = self.guides + classes
        self.conv = conv = GATv2Conv(
            greys + 1 + classes, width, heads, negative_slope=0.0, edge_dim=1, fill_value=0.0, bias=False
        )
        self.mix = _perceptron(heads * greys, channels, heads + 1)
        channel = torch.arange(width)
        steps = torch.cat([torch.eye(greys), -torch.eye(greys)])
        sources = torch.block_diag(steps, torch.eye(2, 1), torch.eye(classes))
        nats = torch.zeros(heads, width)
        nats[:, : 2 * greys] = _NATS_A_GREY / greys / 3 ** torch.arange(heads)[:, None]
        nats[:, 2 * greys : self.guides] = torch.tensor([nats_of_points, _NATS_A_PX])
        with torch.no_grad():
            conv.lin_l.weight.copy_(sources.repeat(heads, 1))
            conv.lin_r.weight.copy_(-(sources * (channel < 2 * greys)[:, None]).repeat(heads, 1))
            conv.lin_edge.weight.copy_((channel == self.guides - 1).repeat(heads)[:, None])
            conv.att.copy_(nats)
        conv.requires_grad_(False)
        conv.att.requires_grad_(True)
        conv.att.register_hook(lambda gradient: gradient * (channel < width - classes).to(gradient.device))

    def forward(self, greys: Tensor, is_point: Tensor, own: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        pooled = self.conv(torch.cat([greys, is_point, own], dim=1), edge_index, edge_attr).chunk(self.heads, dim=1)
        steps = torch.cat([(head[:, : greys.shape[1]] - greys).abs() for head in pooled], dim=1)
        shares = self.mix(steps).softmax(dim=1)
        mixed = own * shares[:, -1:]
        for number, head in enumerate(pooled):
            mixed = mixed + head[:, self.guides :] * shares[:, number : number + 1]
        return mixed


def _look(image: int) -> GATConv:
    """Each node's grey, sharp and smoothed. A point takes that of the pixels under it. This layer does not learn."""
    heads = len(_LOOK_NATS_A_PX)
    conv = GATConv(image + 1, image + 1, heads, negative_slope=1.0, edge_dim=1, fill_value=0.0, bias=False)
    with torch.no_grad():
        conv.lin.weight.copy_(torch.eye(image + 1).repeat(heads, 1))
        conv.att_src.copy_(-_LOOK_NATS_OF_PIXELS * (torch.arange(image + 1) == image))
        conv.att_dst.zero_()
        conv.lin_edge.weight.copy_(torch.eye(image + 1, 1).repeat(heads, 1))
        conv.att_edge.copy_(torch.tensor(_LOOK_NATS_A_PX)[:, None] * torch.eye(1, image + 1))
    return conv.requires_grad_(False)


def _perceptron(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))
