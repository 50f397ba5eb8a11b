"""The class-free network. `inference/classfree/evidence.py` in the node describes its inputs."""

import numpy as np
import torch
from torch import Tensor, nn

from semwire_node.inference.classfree.evidence import CANDIDATE_INPUTS, CONTEXT_INPUTS, EDGE_INPUTS
from semwire_node.inference.greyscale import PATCH

FEATURES = 8
_HEADS = 3


class ImageFeatures(nn.Sequential):
    """Messages from the pixels around a pixel, as a few learned features of it."""

    def __init__(self) -> None:
        super().__init__(nn.Linear(PATCH, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, FEATURES))


class Vote(nn.Module):
    """Attention over a pixel's points backs each candidate; one small network then scores them all."""

    def __init__(self) -> None:
        super().__init__()
        self.edge = nn.Sequential(nn.Linear(EDGE_INPUTS + FEATURES, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU())
        self.attention = nn.Linear(16, _HEADS, bias=False)
        self.context = nn.Sequential(nn.Linear(CONTEXT_INPUTS + FEATURES, 16), nn.ReLU(), nn.Linear(16, 32))
        self.candidate = nn.Linear(CANDIDATE_INPUTS, 32, bias=False)
        self.backing = nn.Linear(2 * _HEADS, 32, bias=False)
        self.rivals = nn.Linear(32, 16)
        self.hidden = nn.Linear(32, 16, bias=False)
        self.score = nn.Linear(16, 1, bias=False)
        self.other = nn.Linear(16, 1)

    def forward(
        self, edges: Tensor, backing: Tensor, candidates: Tensor, context: Tensor, here: Tensor, there: Tensor
    ) -> Tensor:
        """(candidates + 1, n) log odds; the last row is for a phase that is not among the candidates.

        `here` (n, FEATURES) and `there` (k, n, FEATURES) are the image features at both ends of the edges.
        Products stand in for joins, means and slices, because ONNX Runtime is slow on short rows.
        """
        k = edges.shape[0]
        seats = candidates.shape[0]
        first = self.edge.get_submodule("0")
        weight = first.get_parameter("weight")
        unlike = (there - here).abs().flatten(0, 1)
        hidden = nn.functional.linear(edges.flatten(0, 1), weight[:, :EDGE_INPUTS], first.get_parameter("bias"))
        hidden = self.edge[1:](torch.addmm(hidden, unlike, weight[:, EDGE_INPUTS:].T))
        strength = (self.attention.weight @ hidden.T).clamp(-20, 12).exp().reshape(_HEADS, 1, k, -1)
        mass = (strength * backing).sum(dim=2)
        share = mass / (mass.sum(dim=1, keepdim=True) + 1e-6)
        votes = torch.cat([(mass + 1e-3).log() / 4, 2 * share]).flatten(1)
        own = self.candidate(candidates.flatten(0, 1)) + votes.T @ self.backing.weight.T
        own = (own.reshape(seats, -1, 32) + self.context(torch.cat([context, here], dim=1))).relu()
        rivals = self.rivals((own.new_full((1, seats), 1 / seats) @ own.flatten(1)).reshape(-1, 32))
        hidden = (self.hidden(own.flatten(0, 1)).reshape(seats, -1, 16) + rivals).relu()
        scores = (self.score.weight @ hidden.flatten(0, 1).T).reshape(seats, -1)
        seated = (torch.eye(1, CANDIDATE_INPUTS).to(own) @ candidates.flatten(0, 1).T).reshape(seats, -1)
        return torch.cat([scores + 60 * (seated - 1), self.other(rivals.relu()).T - 3])


class Chances(nn.Module):
    """`Vote` as probabilities, which is what the node asks for."""

    def __init__(self, vote: Vote) -> None:
        super().__init__()
        self.vote = vote

    def forward(
        self, edges: Tensor, backing: Tensor, candidates: Tensor, context: Tensor, here: Tensor, there: Tensor
    ) -> Tensor:
        logits = self.vote(edges, backing, candidates, context, here, there)
        odds = (logits - logits.amax(dim=0, keepdim=True)).clamp(min=-40).exp()
        return odds / odds.sum(dim=0, keepdim=True)


def as_tensors(module: nn.Module, *arrays: np.ndarray) -> list[Tensor]:
    device = next(module.parameters()).device
    return [torch.as_tensor(array, device=device) for array in arrays]
