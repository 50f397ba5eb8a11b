"""Whether an ONNX network can be run in tiles, and with what halo.

A window that starts on a multiple of the coarsest step gives exact outputs, but for a rim where the padding
of its convolutions stood in for real pixels. This follows the width of that rim through the graph.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from semwire.errors import InputError
from semwire_exporter.onnx_files import open_block
from semwire_node.inference.blocks import Block

# Each output pixel of these depends on the same pixel of their inputs.
_POINTWISE = frozenset((
    "Abs", "Add", "BatchNormalization", "Cast", "Celu", "Clip", "DequantizeLinear", "Div", "Dropout", "Elu", "Erf",
    "Exp", "Gelu", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Log", "Max", "Min", "Mish", "Mul", "Neg",
    "Pad", "Pow", "PRelu", "QuantizeLinear", "Reciprocal", "Relu", "Selu", "Sigmoid", "Softplus", "Sqrt", "Sub", "Sum",
    "Tanh",
))  # fmt: skip
_ACROSS_CHANNELS = {"Concat": 0, "Split": 0, "Softmax": -1, "LogSoftmax": -1}
_PROBE = (256, 384)


@dataclass(frozen=True)
class _Plane:
    scale: int
    rim: tuple[int, ...] = (0, 0, 0, 0)
    """How many of its pixels are wrong at a window's top, left, bottom and right."""


def find_tiling(model: onnx.ModelProto, channels: int) -> dict[str, int]:
    """The `halo_px`, `stride_px` and `scale` of a network from (1, channels, h, w) to (1, classes, h, w) / scale."""
    graph = model.graph
    (source,) = _one([i for i in graph.input if i.name not in {t.name for t in graph.initializer}])
    (result,) = _one(graph.output)
    sides = source.type.tensor_type.shape.dim
    if len(sides) != 4 or any(side.dim_value for side in sides[2:]):
        raise _refusal("its input must be (1, channels, h, w), with h and w free; export it with dynamic axes")
    tensors = _probe(model, channels)
    planes = {source.name: _Plane(1)}
    for node in graph.node:
        if (inputs := [planes[name] for name in node.input if name in planes]) and node.op_type != "Shape":
            planes |= dict.fromkeys(node.output, _follow(node, inputs, tensors, planes))
    if result.name not in planes:
        raise _refusal("its output does not depend on the image")
    last = planes[result.name]
    tiling = {
        "halo_px": max(last.rim) * last.scale,
        "stride_px": max(p.scale for p in planes.values()),
        "scale": last.scale,
    }
    _try_window(open_block(model), channels, **tiling)
    return tiling


def _one(ends: Sequence[onnx.ValueInfoProto]) -> Sequence[onnx.ValueInfoProto]:
    if len(ends) != 1:
        raise _refusal("it must have one input and one output")
    return ends


def _refusal(reason: str) -> InputError:
    return InputError("unsupported_layer", f"the U-Net cannot be tiled exactly: {reason}")


def _probe(model: onnx.ModelProto, channels: int) -> dict[str, np.ndarray]:
    """Every tensor of the graph, for one blank image."""
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    names = [name for node in model.graph.node for name in node.output if name]
    del opened.graph.output[:]
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    image = np.zeros((1, channels, *_PROBE), np.float32)
    try:
        values = open_block(opened)(image)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise _refusal(f"it does not run on a float32 image of {image.shape}: {error}") from None
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    return constants | {model.graph.input[0].name: image} | dict(zip(names, values, strict=True))


def _follow(
    node: onnx.NodeProto, inputs: list[_Plane], tensors: dict[str, np.ndarray], planes: dict[str, _Plane]
) -> _Plane:
    kind = node.op_type
    first = inputs[0]
    shape = tensors[node.output[0]].shape
    given: dict[str, Any] = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    windowed = kind in ("Conv", "MaxPool", "AveragePool", "ConvTranspose")
    if not (
        windowed or kind in _POINTWISE or kind in _ACROSS_CHANNELS or kind in ("Resize", "DepthToSpace", "SpaceToDepth")
    ):
        raise _refusal(
            f"its {kind} may let any pixel sway any other, as global pooling, instance or group norm and attention do; "
            "use convolutions, pooling, batch norm and resizing"
        )
    scale = _PROBE[0] // shape[2] if len(shape) == 4 else 0
    if not scale or tuple(scale * side for side in shape[2:]) != _PROBE:
        raise _refusal(
            f"its {kind} turns an image of {_PROBE} into {shape}; every layer must keep the size or divide it, "
            "so pad inside the convolutions"
        )
    if windowed:
        size = given.get("kernel_shape") or tensors[node.input[1]].shape[2:]
        spans = [(k - 1) * d + 1 for k, d in zip(size, given.get("dilations", (1, 1)), strict=True)]
        steps = given.get("strides", (1, 1))
        rim = []
        # With auto_pad, either side may get the larger half.
        automatic = given.get("auto_pad", b"NOTSET").startswith(b"SAME")
        for side, wrong in enumerate(first.rim):
            step = steps[side % 2]
            overhang = spans[side % 2] - steps[side % 2]
            before = given.get("pads", (0, 0))[side % 2]
            pad = overhang if automatic else before if (side < 2) != (kind == "ConvTranspose") else overhang - before
            rim.append(
                wrong * step + max(pad, 0) if kind == "ConvTranspose" else math.ceil((wrong + max(pad, 0)) / step)
            )
        return _Plane(scale, tuple(rim))
    if kind in ("Resize", "DepthToSpace", "SpaceToDepth"):
        if given.get("coordinate_transformation_mode") == b"align_corners":
            raise _refusal("its Resize has align_corners, which ties every pixel to the image's size; turn that off")
        reach = {b"nearest": 0, b"linear": 1, b"cubic": 2}[given.get("mode", b"nearest")] if kind == "Resize" else 0
        return _Plane(scale, tuple(math.ceil((wrong + reach) * first.scale / scale) for wrong in first.rim))
    if kind in _ACROSS_CHANNELS and given.get("axis", _ACROSS_CHANNELS[kind]) % 4 != 1:
        raise _refusal(f"its {kind} runs along another axis than the channels")
    for name in node.input:
        if name and name not in planes and tensors[name].ndim > 2 and max(tensors[name].shape[-2:]) > 1:
            raise _refusal(f"its {kind} mixes in values that depend on a pixel's position")
    return replace(first, rim=tuple(map(max, zip(*(plane.rim for plane in inputs), strict=True))))


def _try_window(block: Block, channels: int, halo_px: int, stride_px: int, scale: int) -> None:
    """What the graph's structure does not show, such as a dependence on the image's size, shows in a trial."""
    halo = -(-halo_px // stride_px) * stride_px
    side = 2 * halo + 2 * stride_px
    image = np.random.default_rng(0).standard_normal(
        (1, channels, side + 2 * stride_px, side + 3 * stride_px), np.float32
    )
    window = np.s_[stride_px : stride_px + side]
    try:
        whole, part = (block(np.ascontiguousarray(each))[0] for each in (image, image[..., window, window]))
    except Exception as error:
        raise _refusal(f"it does not run on every multiple of {stride_px} pixels: {error}") from None
    kept, moved = (np.s_[(halo + shift) // scale : (side - halo + shift) // scale] for shift in (0, stride_px))
    if not np.allclose(part[..., kept, kept], whole[..., moved, moved], atol=1e-4 * max(1, np.abs(whole).max())):
        raise _refusal("in a trial, a tile's output differed from the whole image's")
