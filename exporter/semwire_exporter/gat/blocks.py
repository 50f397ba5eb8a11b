"""A stack of `GATConv` layers as ONNX blocks over neighbour tables.

The plain export of `GATConv` scatters over an edge list, which is slow in ONNX Runtime and, on several
threads, wrong. These blocks take tables that the node has gathered. Each block ends with the next
layer's projection and attention scores, so those are computed once a node, not once an edge. Only the
first layer's pixels stay unprojected: a grey level is far smaller to cache than its projection.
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
    projection: np.ndarray
    """(inputs, heads * channels)"""
    mix: np.ndarray
    """(heads * channels, outputs): the identity if heads are concatenated, else their mean."""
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
            if len(layers) > 1 and len(layers[-1].projection) != len(layers[-2].bias):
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
        (
            conv.edge_dim not in (None, 1),
            f"it has edge_dim={conv.edge_dim}, and edges carry only their length",
        ),
        (
            conv.edge_dim and conv.fill_value != 0,
            f"it has fill_value={conv.fill_value!r}, and self loops carry 0",
        ),
        (conv.aggr not in ("add", "sum"), f"it has aggr={conv.aggr!r}"),
    ):
        if broken:
            raise _unsupported(index, conv, reason)
    held = {name: value.detach().cpu().double().numpy() for name, value in conv.state_dict().items()}
    heads = conv.heads
    channels = conv.out_channels
    projection = held["lin.weight"].reshape(heads, channels, -1)
    scorer = np.hstack([np.einsum("hci,hc->ih", projection, held[name][0]) for name in ("att_src", "att_dst")])
    per_length = np.zeros(heads)
    if conv.edge_dim:
        per_length = (held["lin_edge.weight"].reshape(heads, channels) * held["att_edge"][0]).sum(axis=1)
    mix = np.eye(heads * channels) if conv.concat else np.tile(np.eye(channels), (heads, 1)) / heads
    bias = held.get("bias", np.zeros(mix.shape[1]))
    return Layer(held["lin.weight"].T, mix, bias, scorer, per_length, conv.negative_slope)


def gat_blocks(layers: list[Layer], image_channels: int, k: int) -> dict[str, onnx.ModelProto]:
    """Every block but the embedding, by name."""
    first = layers[0]
    inputs, width = first.projection.shape
    scores = first.scorer.shape[1]
    blocks = {
        "pixels_in": _block(
            f"(float[n, {image_channels}] pixels) => (float[n, {scores}] scores)",
            "scores = MatMul(pixels, scorer)",
            {"scorer": first.scorer[:image_channels]},
        ),
        "points_in": _block(
            f"(float[n, {inputs - image_channels}] points) => (float[n, {width}] values, float[n, {scores}] scores)",
            "values = MatMul(points, projection) scores = MatMul(points, scorer)",
            {"projection": first.projection[image_channels:], "scorer": first.scorer[image_channels:]},
        ),
    }
    for index, (layer, following) in enumerate(zip(layers, [*layers[1:], None], strict=True)):
        raw = 0 if index else image_channels
        blocks |= {f"layer{index}_{role}": block for role, block in _layer_blocks(layer, following, raw, k).items()}
    return blocks


_ATTEND = """
    pair = Add(from_scores, to_scores)
    by_length = Mul(lengths, per_length)
    raw = Add(pair, by_length)
    bent = LeakyRelu <alpha = {slope:f}> (raw)
    masked = Add(bent, mask)
    peak = ReduceMax(masked, axis1)
    lowered = Sub(masked, peak)
    floored = Clip(lowered, floor)
    raised = Exp(floored)
    total = ReduceSum(raised, axis1)
    attention = Div(raised, total)
"""
# ONNX Runtime pays about 150 ns for each product in a batched MatMul, and 10 ns for each short row it
# broadcasts over. So one large product spreads the attention over the channels, and another sums the slots.
_POOL = """
    {0}_flat = Flatten <axis = 1> ({0}_attention)
    {0}_spread = Gemm <transA = 1> ({0}_flat, head_of)
    {0}_rows = Flatten <axis = 2> ({0}_values)
    {0}_weighted = Mul({0}_spread, {0}_rows)
    {0}_slots = Reshape({0}_weighted, {0}_shape)
    {0}_sum = MatMul({0}_ones, {0}_slots)
    {0}_pool = Reshape({0}_sum, pool_shape)
"""
_POOL_RAW = """
    by_channel = Transpose <perm = [2, 0, 1]> (pixel_values)
    by_head = Unsqueeze(by_channel, axis1)
    pixel_weighted = Mul(by_head, pixel_attention)
    pixel_sum = ReduceSum <keepdims = 0> (pixel_weighted, axis2)
    pixel_flat = Flatten <axis = 2> (pixel_sum)
    pixel_pool = Gemm <transA = 1> (pixel_flat, raw_projection)
"""
_CLASSIFY = """
    labels = ArgMax <axis = 0, keepdims = 0> (logits)
    best = ReduceMax(logits, axis0)
    behind = Sub(logits, best)
    near = Clip(behind, floor)
    odds = Exp(near)
    all_odds = ReduceSum <keepdims = 0> (odds, axis0)
    confidence = Reciprocal(all_odds)
"""


def _layer_blocks(layer: Layer, following: Layer | None, raw: int, k: int) -> dict[str, onnx.ModelProto]:
    """`raw` is the number of image channels if this layer's pixels are unprojected, else 0."""
    heads = len(layer.per_length)
    width, outputs = layer.mix.shape
    head_of = np.repeat(np.eye(heads), width // heads, axis=1)
    constants = {
        **{f"axis{axis}": np.array([axis]) for axis in range(3)},
        "floor": np.array(-40.0),  # lower exponents give subnormal numbers, on which processors crawl
        "per_length": layer.per_length.reshape(heads, 1, 1),
        "head_of": head_of,
        "slot_kinds": np.array([9, k]),
        "pixel_shape": np.array([9, -1]),
        "point_shape": np.array([k, -1]),
        "pool_shape": np.array([-1, width]),
        "pixel_ones": np.ones((1, 9)),
        "point_ones": np.ones((1, k)),
        "raw_projection": (layer.projection[:raw, None] * head_of).reshape(-1, width),
        "chunk_projection": (np.vstack([layer.projection[:raw], np.eye(width)]) * head_of[:, None]).reshape(-1, width),
        "mix": layer.mix,
        "bias": layer.bias if following else layer.bias[:, None],
    }
    if following is None:  # classes go on the first axis, so that reductions over them run along long rows
        steps = ["Gemm <transA = 1, transB = 1> (mix, pool, bias)"]
    else:
        steps = ["Add(pool, bias)" if width == outputs else "Gemm(pool, mix, bias)"]
    steps += [f"{activation} (step{i})" for i, activation in enumerate(layer.activations)]
    names = [*(f"step{i}" for i in range(len(steps) - 1)), "output" if following else "logits"]
    finish = "".join(f"\n{name} = {step}" for name, step in zip(names, steps, strict=True))
    if following is None:
        finish += _CLASSIFY
        results = f"(int64[n] labels, float[n] confidence, float[{outputs}, n] logits)"
    else:
        finish += "\nprojected = MatMul(output, projection) scores = MatMul(output, scorer)"
        results = f"(float[n, {following.projection.shape[1]}] projected, float[n, {following.scorer.shape[1]}] scores)"
        constants |= {"projection": following.projection, "scorer": following.scorer}
    edges = (
        f"float[{heads}, slots, n] from_scores, float[{heads}, 1, n] to_scores, "
        "float[slots, n] lengths, float[slots, n] mask"
    )
    attend = _ATTEND.format(slope=layer.slope)
    pixels = _block(
        f"(float[9, n, {raw or width}] pixel_values, float[{k}, n, {width}] point_values, {edges}) => {results}",
        f"{attend} pixel_attention, point_attention = Split <axis = 1> (attention, slot_kinds)"
        f"{_POOL_RAW if raw else _POOL.format('pixel')} {_POOL.format('point')}"
        f"pool = Add(pixel_pool, point_pool) {finish}",
        constants,
    )
    if following is None:
        return {"pixels": pixels}
    chunks = _block(
        f"(float[n, slots, {raw + width}] values, {edges}) => "
        f"(float[n, {heads}, {raw + width}] pools, float[{heads}, 1, n] masses)",
        f"{attend} by_node = Transpose <perm = [2, 0, 1]> (attention) pools = MatMul(by_node, values)"
        "logged = Log(total) masses = Add(logged, peak)",
        constants,
    )
    merge = _block(
        f"(float[n, {heads}, chunks, {raw + width}] pools, float[n, {heads}, 1, chunks] masses) => {results}",
        "shares = Softmax <axis = 3> (masses) merged = MatMul(shares, pools) flat = Flatten <axis = 1> (merged)"
        f"pool = MatMul(flat, chunk_projection) {finish}",
        constants,
    )
    return {"pixels": pixels, "chunks": chunks, "merge": merge}


def _block(signature: str, body: str, constants: dict[str, np.ndarray]) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {OPSET}]> block {signature} {{ {body} }}')
    for name in sorted({name for node in model.graph.node for name in node.input} & constants.keys()):
        value = constants[name].astype(np.float32 if constants[name].dtype.kind == "f" else np.int64)
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model
