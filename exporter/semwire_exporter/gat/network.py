"""The thesis's model: a spectrum embedding, then a stack of graph attention over the joint graph."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv, MessagePassing


class SpectrumEmbedding(nn.Module):
    """Counts to a short vector. It sees each channel's share, so the dose changes only the noise.

    Given `value_scale`, it takes signed values instead, and compresses those that are much larger.
    """

    def __init__(self, channels: int, size: int, value_scale: float | None = None) -> None:
        super().__init__()
        self.channels = channels
        self.value_scale = value_scale
        self.layers = nn.Sequential(nn.Linear(channels, 96), nn.ReLU(), nn.Linear(96, size))

    def forward(self, spectra: Tensor) -> Tensor:
        if self.value_scale:
            spectra = torch.asinh(spectra / self.value_scale)
        else:
            # The root makes counting noise the same size in every channel.
            spectra = 4 * torch.sqrt(spectra / spectra.sum(dim=1, keepdim=True).clamp(min=1))
        return self.layers(spectra)


def gat_layers(inputs: int, classes: int, layers: int = 3, channels: int = 16, heads: int = 2) -> Stack:
    """Hidden layers concatenate `heads` of `channels` each; the last averages its heads."""
    stack: list[nn.Module] = []
    for _ in range(layers - 1):
        stack += [GATConv(inputs, channels, heads, edge_dim=1, fill_value=0.0), nn.ReLU()]
        inputs = channels * heads
    return Stack([*stack, GATConv(inputs, classes, heads, concat=False, edge_dim=1, fill_value=0.0)])


class Stack(nn.ModuleList):
    """A stack runs its layers one after the other, and gives the graph to those that take one."""

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        for layer in self:
            if getattr(layer, "edge_dim", None):
                x = layer(x, edge_index, edge_attr)
            elif isinstance(layer, MessagePassing):
                x = layer(x, edge_index)
            else:
                x = layer(x)
        return x


def joint_features(pixels: Tensor, points: Tensor) -> Tensor:
    """One row a node, pixels first; each kind has zeros in the other's columns."""
    return torch.block_diag(pixels, points)
