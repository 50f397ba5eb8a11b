"""A graph convolution, parted into what each node does by itself and the pooling between nodes, which the node runs.

PyG's own export scatters over an edge list, which is slow in ONNX Runtime and, on several threads, wrong.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.nn import GATConv, GATv2Conv, MessagePassing, SAGEConv

from semwire_node.inference.manifest import GraphLayer


class NotExportableError(Exception):
    """Its text completes "it cannot be exported, for"."""


class EdgeLine(NamedTuple):
    """An edge's attributes are `per_length * length + offset`."""

    per_length: np.ndarray
    offset: np.ndarray


@dataclass(frozen=True)
class Parted:
    layer: GraphLayer
    before: Callable[[Tensor], Tensor]
    """From the convolution's input to rows of values, targets if the layer has them, and scores."""
    after: Callable[[Tensor, Tensor], Tensor]
    """From its input and what was pooled to its output."""
    per_length: np.ndarray
    by_channel: dict[str, np.ndarray] = field(default_factory=dict)
    """The other constants of its attention block."""


def part(conv: MessagePassing, edges: EdgeLine | None) -> Parted:
    if type(conv) not in _PARTS:
        raise NotExportableError(f"only {', '.join(kind.__name__ for kind in _PARTS)} may pass messages")
    if conv.flow != "source_to_target":
        raise NotExportableError(f"it has flow={conv.flow!r}")
    if conv.aggr not in (("mean",) if type(conv) is SAGEConv else ("add", "sum")):
        raise NotExportableError(f"it has aggr={conv.aggr!r}")
    return _PARTS[type(conv)](conv, edges)


def _gat(conv: GATConv, edges: EdgeLine | None) -> Parted:
    source, target = (conv.lin_src, conv.lin_dst) if conv.lin is None else (conv.lin, conv.lin)
    per_length, offset = _edge_terms(conv, edges)
    edge_weights = _numbers(conv.att_edge)[0] if conv.edge_dim else 0
    target_scores = _scored(_affine(target), conv.att_dst)
    target_scores[-1] += (offset * edge_weights).sum(axis=1)
    return Parted(
        _layer(conv, edges, slope=conv.negative_slope),
        _linear(_affine(source), _scored(_affine(source), conv.att_src), target_scores),
        _ending(conv),
        (per_length * edge_weights).sum(axis=1),
        _bias(conv),
    )


def _gatv2(conv: GATv2Conv, edges: EdgeLine | None) -> Parted:
    """A leaky ReLU is a line plus a magnitude. The target's part of the line is the same on all edges, and cancels."""
    of_line = (1 + conv.negative_slope) / 2
    weights = _numbers(conv.att)[0]
    per_length, offset = _edge_terms(conv, edges)
    scores = of_line * _scored(_affine(conv.lin_l), conv.att)
    targets = _affine(conv.lin_r)
    targets[-1] += offset.ravel()
    return Parted(
        _layer(conv, edges, has_targets=True),
        _linear(_affine(conv.lin_l), targets, scores, np.zeros_like(scores)),
        _ending(conv),
        of_line * (per_length * weights).sum(axis=1),
        _bias(conv) | {"gap_weights": (1 - of_line) * weights, "gap_per_length": per_length},
    )


def _sage(conv: SAGEConv, edges: EdgeLine | None) -> Parted:
    """A mean is attention with equal logits, and may come after the projection."""
    values = _affine(conv.lin_l)
    bias = values[-1].copy()
    values[-1] = 0
    project = _linear(values, np.zeros((len(values), 2)))

    def before(x: Tensor) -> Tensor:
        return project(conv.lin(x).relu() if conv.project else x)

    def after(x: Tensor, pooled: Tensor) -> Tensor:
        output = pooled + conv.lin_r(x) if conv.root_weight else pooled
        return functional.normalize(output, dim=-1) if conv.normalize else output

    layer = GraphLayer(heads=1, channels=conv.out_channels, loop_length=None)
    return Parted(layer, before, after, np.zeros(1), {"bias": bias})


_PARTS: dict[type, Callable[[Any, EdgeLine | None], Parted]] = {GATConv: _gat, GATv2Conv: _gatv2, SAGEConv: _sage}


def _numbers(tensor: Tensor) -> np.ndarray:
    return tensor.detach().double().numpy()


def _affine(linear: Any) -> np.ndarray:
    """(inputs + 1, outputs): its weights, and its bias as the last row."""
    weights = _numbers(linear.weight).T
    return np.vstack([weights, np.zeros(weights.shape[1]) if linear.bias is None else _numbers(linear.bias)])


def _scored(affine: np.ndarray, attention: Tensor) -> np.ndarray:
    """Each head's score, straight from the input."""
    weights = _numbers(attention)[0]
    return np.einsum("ihc,hc->ih", affine.reshape(-1, *weights.shape), weights)


def _linear(*affines: np.ndarray) -> Callable[[Tensor], Tensor]:
    """All of them side by side, in one product."""
    joined = torch.from_numpy(np.hstack(affines)).float()
    weights = joined[:-1].T.contiguous()
    bias = joined[-1].clone() if joined[-1].any() else None
    return lambda x: functional.linear(x, weights, bias)


def _edge_terms(conv: GATConv | GATv2Conv, edges: EdgeLine | None) -> np.ndarray:
    """What an edge adds to each head's channels: for each pixel of length, and in any case."""
    shape = 2, conv.heads, conv.out_channels
    if edges is None or not conv.edge_dim:
        return np.zeros(shape)
    if conv.edge_dim != len(edges.offset):
        raise NotExportableError(f"it has edge_dim={conv.edge_dim}, and its edges have {len(edges.offset)} value")
    return (np.array(edges) @ _numbers(conv.lin_edge.weight).T).reshape(shape)


def _layer(conv: GATConv | GATv2Conv, edges: EdgeLine | None, **described: Any) -> GraphLayer:
    loop_length: Any = 0.0
    if not conv.add_self_loops:
        loop_length = None
    elif edges is not None and conv.edge_dim:
        loop_length = "mean" if conv.fill_value in ("mean",) else _length_of_fill(conv.fill_value, edges)
    return GraphLayer(heads=conv.heads, channels=conv.out_channels, loop_length=loop_length, **described)


def _length_of_fill(fill: Any, edges: EdgeLine) -> float:
    if fill is None or isinstance(fill, str):
        raise NotExportableError(f"it has fill_value={fill!r}; use 'mean' or a number")
    wanted = np.asarray(fill, float) - edges.offset
    length = float(np.linalg.lstsq(edges.per_length[:, None], wanted)[0][0])
    if not np.allclose(length * edges.per_length, wanted, atol=1e-6):
        raise NotExportableError(f"no edge of any length has the attributes fill_value={fill!r}; use 'mean'")
    return length


def _bias(conv: GATConv | GATv2Conv) -> dict[str, np.ndarray]:
    """Each head gets all of it if they are to be averaged."""
    return {} if conv.bias is None else {"bias": _numbers(conv.bias).reshape(-1, conv.out_channels)}


def _ending(conv: GATConv | GATv2Conv) -> Callable[[Tensor, Tensor], Tensor]:
    mean = np.tile(np.eye(conv.out_channels), (conv.heads, 1)) / conv.heads
    average = _linear(np.pad(mean, [(0, 1), (0, 0)]))

    def after(x: Tensor, pooled: Tensor) -> Tensor:
        output = pooled if conv.concat or conv.heads == 1 else average(pooled)
        return output if conv.res is None else output + conv.res(x)

    return after
