"""ONNX blocks that are written by hand. A layer's attention block defines what the kernels in `attention/` compute.

The exporter writes them, and so does a worker that reads a bundle of format 1. No other worker imports this.
"""

from collections.abc import Sequence

import numpy as np
import onnx

from semwire_node.inference.manifest import GraphLayer

OPSET = 18
_ATTEND = """
    per_length = Identity(held_per_length)
    bias = Identity(held_bias)
    gap_weights = Identity(held_gap_weights)
    gap_per_length = Identity(held_gap_per_length)
    pairs = Add(from_scores, to_scores)
    by_length = Mul(lengths, per_length)
    raw = Add(pairs, by_length)
    bent = LeakyRelu <alpha = {slope:.9f}> (raw)
    tall_lengths = Unsqueeze(lengths, last)
    shifts = Mul(tall_lengths, gap_per_length)
    signed = Sum(values, targets, shifts)
    gaps = Abs(signed)
    weighted_gaps = Mul(gaps, gap_weights)
    by_gaps = ReduceSum <keepdims = 0> (weighted_gaps, last)
    logits = Add(bent, by_gaps)
    shares = Softmax <axis = 0> (logits)
    tall_shares = Unsqueeze(shares, last)
    weighted = Mul(tall_shares, values)
    mean = ReduceSum <keepdims = 0> (weighted, first)
    pooled = Add(mean, bias)
"""


def attention_block(
    layer: GraphLayer,
    per_length: np.ndarray,
    bias: np.ndarray | float = 0.0,
    gap_weights: np.ndarray | float = 0.0,
    gap_per_length: np.ndarray | float = 0.0,
) -> onnx.ModelProto:
    """It takes the node's edges, its self loop included, and gives its constants after what the node pools."""
    heads = layer.heads
    size = f"{heads}, {layer.channels}"
    by_channel = {"bias": bias, "gap_weights": gap_weights, "gap_per_length": gap_per_length}
    constants = {f"held_{name}": np.broadcast_to(value, (heads, layer.channels)) for name, value in by_channel.items()}
    return _block(
        f"(float[edges, {size}] values, float[edges, {heads}] from_scores, float[edges, 1] lengths, "
        f"float[{size}] targets, float[{heads}] to_scores) => (float[{size}] pooled, float[{heads}] per_length, "
        f"float[{size}] bias, float[{size}] gap_weights, float[{size}] gap_per_length)",
        _ATTEND.format(slope=layer.slope),
        constants | {"held_per_length": per_length.ravel(), "first": np.array([0]), "last": np.array([2])},
    )


def linear_block(outputs: Sequence[tuple[np.ndarray, np.ndarray]]) -> onnx.ModelProto:
    """Each output is given by its (inputs, outputs) weights and its bias."""
    constants: dict[str, np.ndarray] = {}
    steps = []
    for number, (weights, bias) in enumerate(outputs):
        terms = {f"weights{number}": weights} | ({f"bias{number}": bias} if bias.any() else {})
        steps.append(f"out{number} = Gemm(rows, {', '.join(terms)})")
        constants |= terms
    results = ", ".join(f"float[n, {weights.shape[1]}] out{number}" for number, (weights, _) in enumerate(outputs))
    return _block(f"(float[n, {len(outputs[0][0])}] rows) => ({results})", " ".join(steps), constants)


def _block(signature: str, body: str, constants: dict[str, np.ndarray]) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {OPSET}]> block {signature} {{ {body} }}')
    for name, value in constants.items():
        narrowed = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
        model.graph.initializer.append(onnx.numpy_helper.from_array(narrowed, name))
    return model
