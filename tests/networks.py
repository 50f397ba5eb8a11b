"""Graph networks as people write them."""

import torch
from torch import nn
from torch.nn import functional
from torch_geometric.nn import GATConv, GATv2Conv, SAGEConv


class SkipsAndNorms(nn.Module):
    """GATv2 of the thesis model's depth and widths."""

    def __init__(self, inputs, classes):
        super().__init__()
        self.first = GATv2Conv(inputs, 16, 2, edge_dim=1)
        self.second = GATv2Conv(32, 16, 2, edge_dim=1)
        self.last = GATv2Conv(32, classes, 2, concat=False, edge_dim=1)
        self.norms = nn.ModuleList([nn.LayerNorm(32), nn.LayerNorm(32)])

    def forward(self, x, edge_index, edge_attr):
        x = functional.gelu(self.norms[0](self.first(x, edge_index, edge_attr)))
        x = x + functional.gelu(self.norms[1](self.second(x, edge_index, edge_attr)))
        return self.last(x, edge_index, edge_attr)


class Motley(nn.Module):
    """Every kind of layer, side by side and in a row, with a head on all that they gave."""

    def __init__(self, inputs, classes):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(inputs, 12), nn.BatchNorm1d(12), nn.GELU())
        self.edges = nn.Linear(1, 3)
        self.attend = GATConv(12, 3, 4, residual=True, edge_dim=3)
        self.average = SAGEConv(12, 9, project=True, normalize=True)
        self.compare = GATv2Conv(21, 11, 3, concat=False, share_weights=True, residual=True, edge_dim=1, fill_value=2.0)
        self.others = GATv2Conv(11, 5, add_self_loops=False, negative_slope=0.1)
        self.head = nn.Linear(12 + 11 + 5, classes)

    def forward(self, x, edge_index, lengths):
        is_bright = x[:, 0] > 0
        x = self.encode(x)
        both = [self.attend(x, edge_index, self.edges(lengths)), self.average(x, edge_index)]
        compared = self.compare(functional.elu(torch.cat(both, dim=-1)), edge_index, lengths.view(-1) / 10)
        compared = functional.dropout(compared, 0.5, self.training)
        others = self.others(compared, edge_index).view(x.size(0), 5) * torch.where(is_bright, 2.0, 1.0)[:, None]
        return functional.log_softmax(self.head(torch.cat([x, compared, others], dim=1)), dim=1)
