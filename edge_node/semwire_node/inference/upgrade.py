"""Reading a graph network of bundle format 1, whose blocks each held attention and per-node work together."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.utils import Extractor

from semwire_node.inference.manifest import GraphLayer
from semwire_node.inference.written_blocks import attention_block, linear_block


def upgraded(network: dict[str, Any], files: dict[str, bytes]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The manifest's network and the blocks, as the present format has them."""
    layers = []
    blocks = {}
    for index in range(network["layers"]):
        model = onnx.load_from_string(files[f"layer{index}_pixels"])
        constants = _constants(model)
        heads, width = constants["head_of"].shape
        slope = next(node for node in model.graph.node if node.output[0] == "bent").attribute[0].f
        layers.append(GraphLayer(heads=heads, channels=width // heads, slope=slope))
        blocks[f"layer{index}_attention"] = attention_block(layers[-1], constants["per_length"])
        blocks[f"layer{index}_nodes"] = _after_pooling(model, width)
        if not index:
            pixels, points = (_constants(onnx.load_from_string(files[name])) for name in ("pixels_in", "points_in"))
            pixels["projection"] = constants["raw_projection"].reshape(-1, heads, width).sum(axis=1)
            blocks["pixels_in"] = linear_block([(_side_by_side(pixels), np.zeros(1))])
            blocks["points_in"] = linear_block([(_side_by_side(points), np.zeros(1))])
    kept = {name: content for name, content in files.items() if not name.startswith("layer")}
    return network | {"graph_layers": layers}, kept | {name: each.SerializeToString() for name, each in blocks.items()}


def _constants(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    return {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}


def _side_by_side(constants: dict[str, np.ndarray]) -> np.ndarray:
    return np.hstack([constants["projection"], constants["scorer"]])


def _after_pooling(model: onnx.ModelProto, width: int) -> onnx.ModelProto:
    graph = model.graph
    graph.value_info.append(helper.make_tensor_value_info("pool", TensorProto.FLOAT, ("n", width)))
    if graph.output[-1].name != "logits":
        weights = _side_by_side(_constants(model))
        graph.initializer.append(numpy_helper.from_array(weights, "weights"))
        graph.node.append(helper.make_node("MatMul", ["output", "weights"], ["given"]))
        graph.output.append(helper.make_tensor_value_info("given", TensorProto.FLOAT, ("n", weights.shape[1])))
    return Extractor(model).extract_model(["pool"], [graph.output[-1].name])
