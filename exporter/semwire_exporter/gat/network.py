"""The trained model: a spectrum embedding, then graph attention over the joint graph."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv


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


def gat_layers(inputs: int, classes: int, layers: int = 3, channels: int = 16, heads: int = 2) -> list[nn.Module]:
    """Hidden layers concatenate `heads` of `channels` each; the last averages its heads."""
    stack: list[nn.Module] = []
    for _ in range(layers - 1):
        stack += [GATConv(inputs, channels, heads, edge_dim=1, fill_value=0.0), nn.ReLU()]
        inputs = channels * heads
    return [*stack, GATConv(inputs, classes, heads, concat=False, edge_dim=1, fill_value=0.0)]


def run_layers(layers: Sequence[nn.Module] | nn.ModuleList, nodes: Tensor, edges: Tensor, lengths: Tensor) -> Tensor:
    for layer in layers:
        if isinstance(layer, GATConv):
            nodes = layer(nodes, edges, lengths[:, None] if layer.edge_dim else None)
        else:
            nodes = layer(nodes)
    return nodes


def joint_features(pixels: Tensor, points: Tensor) -> Tensor:
    """One row a node, pixels first; each kind has zeros in the other's columns."""
    return torch.block_diag(pixels, points)
