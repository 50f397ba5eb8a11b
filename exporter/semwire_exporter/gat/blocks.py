"""A network's ONNX blocks: one export of all its per-node work, cut where the layers pool.

Stage 0 runs from a node's input to the first layer, and stage n from the n-th pooling to the next or to the logits.
A tensor that a later stage needs, as a skip does, is carried past the layers between.
"""

import math
from typing import NamedTuple

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper

from semwire.errors import InputError
from semwire_exporter.gat.following import Network, Opened
from semwire_exporter.onnx_files import export_module, open_block, refusing_by_cause
from semwire_node.inference.manifest import GraphLayer
from semwire_node.inference.written_blocks import attention_block, linear_block


class GraphBlocks(NamedTuple):
    layers: list[GraphLayer]
    blocks: dict[str, onnx.ModelProto]
    """Every block but the embedding, by name."""
    outputs: int


def graph_blocks(network: Network, image_channels: int, embedded: int) -> GraphBlocks:
    opened = Opened(network, image_channels + embedded)
    widths = [image_channels + embedded, *(each.layer.values for each in opened.layers)]
    with refusing_by_cause("the network does not export"):
        whole = _Stages(export_module(opened, *(torch.ones(5, width) for width in widths), dynamic=[0] * len(widths)))
    first, *stages = whole.cut()
    blocks = {
        "pixels_in": _simplified(_padded(first, image_channels, 0, embedded)),
        "points_in": _padded(first, embedded, image_channels, 0),
    }
    layers = []
    for index, (parted, stage) in enumerate(zip(opened.layers, stages, strict=True)):
        carried = _sides(stage.graph.input[1])[1] if len(stage.graph.input) > 1 else 0
        layers.append(parted.layer.model_copy(update={"carried": carried}))
        blocks[f"layer{index}_attention"] = attention_block(parted.layer, parted.per_length, **parted.by_channel)
        blocks[f"layer{index}_nodes"] = stage
    return GraphBlocks(layers, blocks, opened.outputs)


class _Stages:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        graph = model.graph
        self._infos = {each.name: each for each in (*graph.value_info, *graph.input, *graph.output)}
        self._stages = {each.name: stage for stage, each in enumerate(graph.input)}
        """Constants and the number of rows belong to no stage: each works them out for itself."""
        for node in graph.node:
            stages = [self._stages[name] for name in node.input if name in self._stages]
            if stages and not _counts_rows(node):
                self._stages |= dict.fromkeys(node.output, max(stages))

    def cut(self) -> list[onnx.ModelProto]:
        """From the last stage back, for what one needs of earlier ones is what they must carry."""
        models = []
        carried: list[str] = []
        for stage in reversed(range(len(self.model.graph.output))):
            pooled = self.model.graph.input[stage]
            results = [self.model.graph.output[stage]]
            nodes, earlier = self._nodes_for([results[0].name, *carried], stage)
            inputs = [pooled]
            if earlier:
                inputs.append(self._columns("carried_in", earlier))
                nodes = self._unpacking(earlier) + nodes
            if carried:
                results.append(self._columns("carried_out", carried))
                nodes += self._packing(carried)
            used = {name for node in nodes for name in node.input}
            constants = [each for each in self.model.graph.initializer if each.name in used]
            graph = helper.make_graph(nodes, "block", inputs, results, constants)
            models.append(
                helper.make_model(graph, ir_version=self.model.ir_version, opset_imports=self.model.opset_import)
            )
            carried = earlier
        return models[::-1]

    def _nodes_for(self, outputs: list[str], stage: int) -> tuple[list[onnx.NodeProto], list[str]]:
        """The nodes that make these in a stage, and the tensors of earlier stages that they need."""
        needed = set(outputs)
        nodes = []
        for node in reversed(self.model.graph.node):
            if needed.intersection(node.output) and self._stages.get(node.output[0], stage) == stage:
                if _counts_rows(node):
                    node = helper.make_node("Shape", [self.model.graph.input[stage].name], node.output, end=1)
                nodes.append(node)
                needed.update(node.input)
        return nodes[::-1], sorted(name for name in needed if self._stages.get(name, stage) < stage)

    def _width(self, name: str) -> int:
        rows, *sides = _sides(self._infos[name]) or [1]
        if rows or not all(sides):
            raise InputError("unsupported_layer", f"{name} is used past a graph layer, but has no row for each node")
        return math.prod(sides)

    def _columns(self, name: str, tensors: list[str]) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ("n", sum(map(self._width, tensors))))

    def _packing(self, tensors: list[str]) -> list[onnx.NodeProto]:
        """ONNX Runtime drops the steps that change nothing."""
        nodes = []
        for name in tensors:
            nodes.append(helper.make_node("Cast", [name], [f"{name}_float"], to=TensorProto.FLOAT))
            nodes += _reshaping(f"{name}_float", f"{name}_out", [self._width(name)], _sides(self._infos[name])[1:])
        return [*nodes, helper.make_node("Concat", [f"{name}_out" for name in tensors], ["carried_out"], axis=1)]

    def _unpacking(self, tensors: list[str]) -> list[onnx.NodeProto]:
        nodes = [
            helper.make_node("Constant", [], ["widths"], value_ints=list(map(self._width, tensors))),
            helper.make_node("Split", ["carried_in", "widths"], [f"{name}_in" for name in tensors], axis=1),
        ]
        if len(tensors) == 1:
            nodes = [helper.make_node("Identity", ["carried_in"], [f"{tensors[0]}_in"])]
        for name in tensors:
            info = self._infos[name]
            nodes += _reshaping(f"{name}_in", f"{name}_shaped", _sides(info)[1:], [self._width(name)])
            nodes.append(helper.make_node("Cast", [f"{name}_shaped"], [name], to=info.type.tensor_type.elem_type))
        return nodes


def _counts_rows(node: onnx.NodeProto) -> bool:
    return node.op_type == "Shape" and {each.name: each.i for each in node.attribute}.get("end") == 1


def _sides(info: onnx.ValueInfoProto) -> list[int]:
    """A free side is 0."""
    return [side.dim_value for side in info.type.tensor_type.shape.dim]


def _reshaping(source: str, target: str, sides: list[int], present: list[int]) -> list[onnx.NodeProto]:
    if sides == present:
        return [helper.make_node("Identity", [source], [target])]
    return [
        helper.make_node("Constant", [], [f"{target}_sides"], value_ints=[-1, *sides]),
        helper.make_node("Reshape", [source, f"{target}_sides"], [target]),
    ]


def _padded(stage: onnx.ModelProto, width: int, before: int, after: int) -> onnx.ModelProto:
    """The first stage for one kind of node, which has zeros in the other kind's columns."""
    model = onnx.load_from_string(stage.SerializeToString())
    graph = model.graph
    graph.node.insert(0, helper.make_node("Constant", [], ["padding"], value_ints=[0, before, 0, after]))
    graph.node.insert(1, helper.make_node("Pad", ["own", "padding"], [graph.input[0].name]))
    graph.input[0].CopyFrom(helper.make_tensor_value_info("own", TensorProto.FLOAT, ("n", width)))
    return model


def _simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    """A first stage that is linear need not multiply all those zeros."""
    channels = _sides(model.graph.input[0])[1]
    probes = np.random.default_rng(0).normal(size=(64, channels)) * np.logspace(-2, 3, 64)[:, None]
    outputs = open_block(model)(np.vstack([np.zeros(channels), np.eye(channels), probes]).astype(np.float32))
    lines = []
    for output in outputs:
        bias = output[0]
        weights = output[1 : 1 + channels] - bias.astype(float)
        slack = 1e-5 * (1 + np.abs(probes).sum(axis=1, keepdims=True)) * (1 + np.abs(output[: 1 + channels]).max())
        if (np.abs(probes @ weights + bias - output[1 + channels :]) > slack).any():
            return model
        lines.append((weights, bias))
    return linear_block(lines)
