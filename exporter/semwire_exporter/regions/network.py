"""Karam et al.'s multi-view GNN: an edge-conditioned convolution for each view, fused in the middle or at the end."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from semwire_node.stages.region_graph import VIEWS

_BASES = 8
_COLUMNS = {"distance": slice(0, 2), "angle": slice(2, 5), "vertical": slice(5, 6), "horizontal": slice(6, 7)}


class EdgeConditioned(nn.Module):
    """A two-layer network turns an edge's attributes into the matrix by which its source is multiplied.

    That matrix is never formed: the sources are pooled by the hidden layer's units, and the second layer applied after.
    """

    def __init__(self, attributes: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.bases = nn.Linear(attributes, _BASES)
        self.pooled = nn.Linear(_BASES * inputs, outputs, bias=False)
        self.own = nn.Linear(inputs, outputs)

    def forward(self, features: Tensor, sources: Tensor, weights: Tensor, attributes: Tensor) -> Tensor:
        bases = self.bases(attributes).relu() * (4 * weights[..., None])
        return (self.own(features) + self.pooled((bases.transpose(1, 2) @ sources).flatten(1))).relu()


class MultiView(nn.Module):
    def __init__(self, inputs: int, classes: int, width: int, views: Sequence[str] = tuple(VIEWS)) -> None:
        super().__init__()
        self.views = tuple(views)
        self.apart, self.together = (
            nn.ModuleList(EdgeConditioned(VIEWS[view], inputs, width) for view in views) for _ in range(2)
        )
        self.heads = nn.ModuleList(nn.Linear(width, classes) for _ in views)
        self.joint = nn.Sequential(nn.Linear(len(views) * width, 2 * width), nn.ReLU(), nn.Linear(2 * width, classes))
        self.projections = nn.ModuleList(nn.Linear(classes, width) for _ in views)
        self.relevance = nn.Linear(width, 1)

    def forward(
        self, features: Tensor, others: Tensor, weights: Tensor, attributes: Tensor, touching: Tensor, shares: Tensor
    ) -> Tensor:
        """(views + 6, n, classes) probabilities: each view's own, then those of `FUSIONS`, in that order."""
        sources = features[others]
        edges = [
            (features[touching], shares, shares[..., None])
            if view == "boundary"
            else (sources, weights, attributes[..., _COLUMNS[view]])
            for view in self.views
        ]
        apart, together = (
            [convolution(features, *each) for convolution, each in zip(group, edges, strict=True)]
            for group in (self.apart, self.together)
        )
        views = torch.stack([head(each) for head, each in zip(self.heads, apart, strict=True)]).softmax(dim=2)
        concatenated = self.joint(torch.cat(together, dim=1)).softmax(dim=1)
        return torch.cat([views, torch.stack([concatenated, *self._late(views.detach())])])

    def _late(self, views: Tensor) -> list[Tensor]:
        """Each view learns alone; only the attention learns from the consensus."""
        count = len(self.views)
        mean = views.mean(dim=0)
        projected = torch.stack([projection(each) for projection, each in zip(self.projections, views, strict=True)])
        attention = (self.relevance(projected.tanh()).softmax(dim=0) * views).sum(dim=0)
        ordered = list(views)
        for step in range(count):  # sorting by neighbour swaps, which export as plain minima and maxima
            for i in range(step % 2, count - 1, 2):
                ordered[i : i + 2] = torch.minimum(*ordered[i : i + 2]), torch.maximum(*ordered[i : i + 2])
        median = ordered[count // 2] + ordered[(count - 1) // 2] + 1e-6 * mean
        votes = (views == views.amax(dim=2, keepdim=True)).sum(dim=0) + 0.1 * mean  # the mean breaks ties
        median, majority = (each / each.sum(dim=1, keepdim=True) for each in (median, votes))
        return [attention, mean, median, majority, (_rv_weights(views)[:, None, None] * views).sum(dim=0)]


def _rv_weights(views: Tensor) -> Tensor:
    """The leading eigenvector of the views' RV coefficients, scaled to sum to 1: one that stands apart counts less."""
    count, _, classes = views.shape
    side_by_side = views.transpose(0, 1).flatten(1)
    alike = (side_by_side.T @ side_by_side).square().reshape(count, classes, count, classes).sum(dim=(1, 3))
    norms = (alike * torch.eye(count, device=views.device)).sum(dim=1).sqrt()
    coefficients = alike / norms / norms[:, None]
    weights = torch.ones_like(norms)
    for _ in range(8):
        weights = (coefficients * weights).sum(dim=1)
    return weights / weights.sum()


def multi_view_loss(probabilities: Tensor, answers: Tensor, views: int) -> Tensor:
    """`answers` is (n, classes), and may carry weights. The views, their concatenation and the attention all learn."""
    return -((probabilities[: views + 2] + 1e-7).log() * answers).sum()
