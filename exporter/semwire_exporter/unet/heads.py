"""Making a U-Net give a logit for each class, however its author ended it."""

import numpy as np
import onnx

from semwire.errors import InputError
from semwire_exporter.onnx_files import open_block

_PROBE_PX = 256
# Keeps the logarithm of a probability finite.
_LEAST_CHANCE = 1e-30
# These leave probabilities as probabilities.
_PASSING = ("Identity", "Cast", "Clip", "Resize")


def with_logits(model: onnx.ModelProto, channels: int, classes: int) -> onnx.ModelProto:
    """The same model if it gives logits already. With one output too few, the first class has the logit 0."""
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    graph = changed.graph
    if not _drop_sigmoid(graph) and _gives_shares(model, channels):
        _append(graph, "Max", np.array(_LEAST_CHANCE, np.float32))
        _append(graph, "Log")
    elif (outputs := _outputs(model, channels).shape[1]) == classes - 1:
        _append(graph, "Conv", np.eye(classes, outputs, -1, np.float32)[..., None, None])
    return model if changed == model else changed


def _outputs(model: onnx.ModelProto, channels: int) -> np.ndarray:
    image = np.random.default_rng(0).standard_normal((1, channels, _PROBE_PX, _PROBE_PX), np.float32)
    return open_block(model)(image)[0]


def _gives_shares(model: onnx.ModelProto, channels: int) -> bool:
    """A softmax may be written in many ways, so it is known by its values."""
    outputs = _outputs(model, channels)
    return outputs.shape[1] > 1 and outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=1e-4)


def _drop_sigmoid(graph: onnx.GraphProto) -> bool:
    makers = {name: node for node in graph.node for name in node.output}
    node = makers[graph.output[0].name]
    after = []
    while node.op_type in _PASSING and node.input[0] in makers:
        after.append(node.op_type)
        node = makers[node.input[0]]
    if node.op_type != "Sigmoid":
        return False
    if in_the_way := [kind for kind in after if kind != "Identity"]:
        raise InputError(
            "unsupported_layer", f"the U-Net has a {in_the_way[-1]} after its last Sigmoid; end it with the Sigmoid"
        )
    node.op_type = "Identity"
    return True


def _append(graph: onnx.GraphProto, kind: str, *constants: np.ndarray) -> None:
    last = graph.output[0].name
    name = f"{last}/{kind}"
    tensors = [onnx.numpy_helper.from_array(value, f"{name}/{index}") for index, value in enumerate(constants)]
    graph.initializer.extend(tensors)
    graph.node.append(onnx.helper.make_node(kind, [last, *(tensor.name for tensor in tensors)], [name]))
    graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * 4))
