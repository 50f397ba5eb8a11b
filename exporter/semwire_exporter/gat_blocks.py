"""A stack of `GATConv` layers as ONNX blocks over neighbour tables.

The plain export of `GATConv` scatters over an edge list, which is slow in ONNX Runtime and, on several
threads, wrong. These blocks take tables that the node has gathered. Attention is linear in the
values, so a layer pools its raw inputs and projects afterwards, once a node instead of once an edge;
each block also gives the attention scores that the next layer will need.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from torch import nn
from torch_geometric.nn import GATConv

from semwire.errors import InputError
from semwire_exporter.onnx_files import OPSET

_ACTIVATIONS = {
    nn.ReLU: "Relu",
    nn.ELU: "Elu <alpha = {0.alpha:f}>",
    nn.LeakyReLU: "LeakyRelu <alpha = {0.negative_slope:f}>",
    nn.Tanh: "Tanh",
    nn.Sigmoid: "Sigmoid",
}


@dataclass(frozen=True)
class Layer:
    weight: np.ndarray
    """(heads, inputs, outputs): what each head's pooled input adds to the output."""
    bias: np.ndarray
    scorer: np.ndarray
    """(inputs, 2 * heads): each head's score for a node as a source, then as a target."""
    per_length: np.ndarray
    slope: float
    activations: tuple[str, ...] = ()


def read_layers(modules: Sequence[nn.Module]) -> list[Layer]:
    layers: list[Layer] = []
    for index, module in enumerate(modules):
        if type(module) is GATConv:
            layers.append(_read_conv(index, module))
            if len(layers) > 1 and layers[-1].weight.shape[1] != layers[-2].weight.shape[2]:
                raise _unsupported(index, module, "its input is not as wide as the output of the layer before")
        elif type(module) in _ACTIVATIONS and layers:
            activation = _ACTIVATIONS[type(module)].format(module)
            layers[-1] = replace(layers[-1], activations=(*layers[-1].activations, activation))
        elif type(module) not in (nn.Dropout, nn.Identity):
            allowed = ", ".join(kind.__name__ for kind in _ACTIVATIONS)
            raise _unsupported(index, module, f"use GATConv, each followed by any of {allowed} or Dropout")
    if not layers:
        raise InputError("unsupported_layer", "the stack has no GATConv")
    return layers


def _unsupported(index: int, module: nn.Module, reason: str) -> InputError:
    return InputError("unsupported_layer", f"layer {index}, {type(module).__name__}, is not supported: {reason}")


def _read_conv(index: int, conv: GATConv) -> Layer:
    for broken, reason in (
        (conv.lin is None, "it has separate source and target weights"),
        (conv.res is not None, "it has residual=True"),
        (not conv.add_self_loops, "it has add_self_loops=False, and the joint graph has self loops"),
        (conv.edge_dim not in (None, 1), f"it has edge_dim={conv.edge_dim}, and edges carry only their length"),
        (conv.edge_dim and conv.fill_value != 0, f"it has fill_value={conv.fill_value!r}, and self loops carry 0"),
        (conv.aggr not in ("add", "sum"), f"it has aggr={conv.aggr!r}"),
    ):
        if broken:
            raise _unsupported(index, conv, reason)
    held = {name: value.detach().cpu().double().numpy() for name, value in conv.state_dict().items()}
    heads, channels = conv.heads, conv.out_channels
    projection = held["lin.weight"].reshape(heads, channels, -1)
    scorer = np.hstack([np.einsum("hci,hc->ih", projection, held[name][0]) for name in ("att_src", "att_dst")])
    per_length = np.zeros(heads)
    if conv.edge_dim:
        per_length = (held["lin_edge.weight"].reshape(heads, channels) * held["att_edge"][0]).sum(axis=1)
    if conv.concat:
        weight = np.einsum("hci,hg->higc", projection, np.eye(heads)).reshape(heads, -1, heads * channels)
    else:
        weight = projection.transpose(0, 2, 1) / heads
    return Layer(weight, held.get("bias", np.zeros(weight.shape[2])), scorer, per_length, conv.negative_slope)


def gat_blocks(layers: list[Layer], image_channels: int) -> dict[str, onnx.ModelProto]:
    """Every block but the embedding, by name."""
    first = layers[0]
    heads, inputs, _ = first.weight.shape
    # A point's embedding is only ever seen through the first layer, so it shrinks to what that can see.
    seen = np.hstack(list(first.weight[:, image_channels:]))
    basis = np.linalg.svd(seen, full_matrices=False)[0][:, : np.linalg.matrix_rank(seen)]
    narrow = np.concatenate([first.weight[:, :image_channels], basis.T @ first.weight[:, image_channels:]], axis=1)
    blocks = {
        "pixels_in": _block(
            f"(float[n, {image_channels}] pixels) => (float[n, {2 * heads}] scores)",
            "scores = MatMul(pixels, scorer)",
            scorer=first.scorer[:image_channels],
        ),
        "points_in": _block(
            f"(float[n, {inputs - image_channels}] points) => (float[n, {narrow.shape[1]}] values, "
            f"float[n, {2 * heads}] scores)",
            "values = MatMul(points, basis) scores = MatMul(points, scorer)",
            basis=np.pad(basis, ((0, 0), (image_channels, 0))),
            scorer=first.scorer[image_channels:],
        ),
    }
    layers = [replace(first, weight=narrow), *layers[1:]]
    for index, layer in enumerate(layers):
        following = layers[index + 1] if index + 1 < len(layers) else None
        blocks |= {f"layer{index}_{role}": block for role, block in _layer_blocks(layer, following).items()}
    return blocks


_ATTEND = """
    pair = Add(from_scores, to_scores)
    by_length = Mul(lengths, per_length)
    raw = Add(pair, by_length)
    bent = LeakyRelu <alpha = {slope:f}> (raw)
    masked = Add(bent, mask)
    peak = ReduceMax(masked, slot_axis)
    lowered = Sub(masked, peak)
    floored = Clip(lowered, floor)
    raised = Exp(floored)
    total = ReduceSum(raised, slot_axis)
    attention = Div(raised, total)
    by_node = Transpose <perm = [2, 0, 1]> (attention)
    pooled = MatMul(by_node, values)
"""
# Lower exponents would give subnormal numbers, on which processors crawl.
_FLOOR = -40.0


def _layer_blocks(layer: Layer, following: Layer | None) -> dict[str, onnx.ModelProto]:
    heads, width, outputs = layer.weight.shape
    tables = (
        f"(float[n, slots, {width}] values, float[{heads}, slots, n] from_scores, float[{heads}, 1, n] to_scores, "
        "float[slots, n] lengths, float[slots, n] mask)"
    )
    attend = _ATTEND.format(slope=layer.slope)
    attend_constants = {
        "per_length": layer.per_length.reshape(heads, 1, 1),
        "slot_axis": np.array([1]),
        "floor": np.array(_FLOOR),
    }
    weight = layer.weight.reshape(heads * width, outputs)
    # Classes go on the first axis, so that reductions over them run along long rows.
    product = "Gemm(flat, weight, bias)" if following else "Gemm <transA = 1, transB = 1> (weight, flat, bias)"
    finish = f"flat = Flatten <axis = 1> (pooled) step0 = {product}\n"
    for step, activation in enumerate(layer.activations):
        finish += f"step{step + 1} = {activation} (step{step})\n"
    finish += f"output = Identity(step{len(layer.activations)})\n"
    if following is None:
        finish += """
            labels = ArgMax <axis = 0, keepdims = 0> (output)
            best = ReduceMax(output, class_axis)
            behind = Sub(output, best)
            near = Clip(behind, floor)
            odds = Exp(near)
            all_odds = ReduceSum <keepdims = 0> (odds, class_axis)
            confidence = Reciprocal(all_odds)
        """
        results = f"(int64[n] labels, float[n] confidence, float[{outputs}, n] output)"
        constants = {"weight": weight, "bias": layer.bias[:, None], "class_axis": np.array([0])}
        return {"pixels": _block(f"{tables} => {results}", attend + finish, **attend_constants, **constants)}
    finish += "scores = MatMul(output, scorer)"
    results = f"(float[n, {outputs}] output, float[n, {following.scorer.shape[1]}] scores)"
    constants = {"weight": weight, "bias": layer.bias, "scorer": following.scorer}
    return {
        "pixels": _block(f"{tables} => {results}", attend + finish, **attend_constants, **constants),
        "chunks": _block(
            f"{tables} => (float[n, {heads}, {width}] pooled, float[{heads}, 1, n] mass)",
            attend + "logged = Log(total) mass = Add(logged, peak)",
            **attend_constants,
        ),
        "merge": _block(
            f"(float[n, {heads}, chunks, {width}] pools, float[n, {heads}, 1, chunks] masses) => {results}",
            "shares = Softmax <axis = 3> (masses) pooled = MatMul(shares, pools)\n" + finish,
            **constants,
        ),
    }


def _block(signature: str, body: str, **constants: np.ndarray) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {OPSET}]> block {signature} {{ {body} }}')
    for name, value in constants.items():
        value = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model
