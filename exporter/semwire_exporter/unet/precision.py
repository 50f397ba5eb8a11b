"""A U-Net in 8-bit integers or half precision, with what that gains and costs on this machine."""

import logging
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from semwire_exporter.onnx_files import open_block
from semwire_node.inference.manifest import ByteInput


@dataclass(frozen=True)
class Trade:
    precision: str
    speed: float
    """Against float32."""
    changed: float
    """The share of pixels that get another label."""
    overlap: float
    """The IoU with float32's result, of the pixels that are not of the first class."""

    @property
    def is_worth_it(self) -> bool:
        return self.speed > 1.1

    def __str__(self) -> str:
        return (
            f"{self.precision} runs {self.speed:.2f} times as fast as float32 here, and changes {self.changed:.3%} of "
            f"labels (IoU {self.overlap:.3f} with float32)" + ("" if self.is_worth_it else "; float32 is kept")
        )


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, name: str, samples: np.ndarray) -> None:
        self._feeds = ({name: sample[None]} for sample in samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def narrow(model: onnx.ModelProto, precision: str, samples: np.ndarray) -> tuple[onnx.ModelProto, Trade]:
    """Half of the (n, channels, h, w) `samples` set the integers' ranges, and the rest measure the cost."""
    narrowed = _as_integers(model, samples[::2]) if precision == "int8" else as_halves(model)
    seconds = []
    labels = []
    for block in map(open_block, (model, narrowed)):
        labels.append(np.concatenate([block(sample[None])[0].argmax(axis=1) for sample in samples[1::2]]))
        image = np.tile(samples[:1], (2, 2))
        timings = []
        for _ in range(5):
            start = time.perf_counter()
            block(image)
            timings.append(time.perf_counter() - start)
        seconds.append(min(timings))
    same = labels[0] == labels[1]
    either = (labels[0] > 0) | (labels[1] > 0)
    overlap = float(same[either].mean()) if either.any() else 1.0
    return narrowed, Trade(precision, seconds[0] / seconds[1], float(1 - same.mean()), overlap)


def take_bytes(model: onnx.ModelProto) -> ByteInput | None:
    """Make an 8-bit network whose first convolution steps several pixels take their bytes side by side, if it is one.

    That spares two passes over the image, and ONNX Runtime is far faster on a dozen channels than on three.
    """
    graph = model.graph
    held = {each.name: each for each in graph.initializer}
    chain = [graph.input[0].name]
    nodes = []
    for kind in ("QuantizeLinear", "DequantizeLinear", "Conv"):
        users = [node for node in graph.node if chain[-1] in node.input]
        if [node.op_type for node in users] != [kind]:
            return None
        nodes += users
        chain.append(users[0].output[0])
    quantise, _, conv = nodes
    given = {each.name: onnx.helper.get_attribute_value(each) for each in nodes[2].attribute}
    stored = held[next(node for node in graph.node if node.output[0] == conv.input[1]).input[0]]
    weights = onnx.numpy_helper.to_array(stored)
    down, group = given.get("strides", (1, 1))
    pads = given.get("pads")
    outputs, channels, rows, columns = weights.shape
    plain = given.get("group", 1) == 1 and max(given.get("dilations", (1,))) == 1
    if not (plain and pads and group > 1 and columns <= 2 * group and pads[1] <= group):
        return None
    weights = np.pad(weights, [(0, 0)] * 3 + [(0, 2 * group - columns)]).reshape(outputs, channels, rows, 2, group)
    weights = weights.transpose(0, 4, 1, 2, 3).reshape(outputs, group * channels, rows, 2)
    stored.CopyFrom(onnx.numpy_helper.from_array(weights, stored.name))
    conv.CopyFrom(
        onnx.helper.make_node("Conv", conv.input, conv.output, strides=(down, 1), pads=(pads[0], 0, pads[2], 0))
    )
    step, zero = (onnx.numpy_helper.to_array(held[name]).item() for name in quantise.input[1:])
    quantise.CopyFrom(onnx.helper.make_node("Transpose", chain[:1], chain[1:2], perm=(0, 3, 1, 2)))
    graph.input[0].CopyFrom(
        onnx.helper.make_tensor_value_info(chain[0], onnx.TensorProto.UINT8, (1, "h", "w", group * channels))
    )
    del graph.value_info[:]
    return ByteInput(step=step, zero=zero, group=group, left=pads[1])


def as_halves(model: onnx.ModelProto) -> onnx.ModelProto:
    return convert_float_to_float16(onnx.load_from_string(model.SerializeToString()), keep_io_types=True)


def _as_integers(model: onnx.ModelProto, samples: np.ndarray) -> onnx.ModelProto:
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "float.onnx")
            out = Path(folder, "int.onnx")
            onnx.save(model, source)
            quantization.quantize_static(
                source,
                out,
                _Samples(model.graph.input[0].name, samples),
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,  # processors without VNNI overflow on weights of a full 8 bits
            )
            return onnx.load(out)
    finally:
        logging.disable(logging.NOTSET)
