"""Following a module's own `forward`, with its graph convolutions opened up.

The module is run with each convolution replaced by its per-node parts. What is left must treat every node by itself,
which is tried before it is trusted.
"""

import copy
import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from semwire.errors import InputError
from semwire_exporter.gat.convs import EdgeLine, NotExportableError, Parted, part
from semwire_exporter.gat.network import Stack

_NODES = 37
_SOME_NODES = [30, 2, 11, 36, 5, 17, 8]
_LEAST_CHANCE = 1e-20
_NOT_EDGES = ("batch", "size", "ptr", "edge_weight")


class Graph(NamedTuple):
    edge_index: Tensor
    edge_attr: Tensor
    """(edges, 1) lengths."""


class Network(nn.Module):
    """This calls a user's module, or list of layers, in one way whatever its signature, and gives logits."""

    def __init__(self, given: nn.Module | Sequence[nn.Module]) -> None:
        super().__init__()
        if isinstance(given, MessagePassing):
            given = [given]
        if not isinstance(given, nn.Module) or type(given) in (nn.ModuleList, nn.Sequential):
            given = Stack(given)  # type: ignore[arg-type]
        self.module = copy.deepcopy(given).cpu().float().eval()
        self.ends_in_softmax = False
        parameters = list(inspect.signature(self.module.forward).parameters.values())
        if len(parameters) < 2:
            raise InputError(
                "unsupported_layer",
                f"{type(given).__name__}.forward must take (x, edge_index) or (x, edge_index, edge_attr)",
            )
        further = [each.name for each in parameters[2:] if each.kind is each.POSITIONAL_OR_KEYWORD]
        self._takes_lengths_as = next((name for name in further[:1] if name not in _NOT_EDGES), None)
        if "edge_attr" in further:
            self._takes_lengths_as = "edge_attr"

    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        lengths = {self._takes_lengths_as: graph.edge_attr} if self._takes_lengths_as else {}
        output = self.module(x, graph.edge_index, **lengths)
        return output.clamp(min=_LEAST_CHANCE).log() if self.ends_in_softmax else output


class Opened(nn.Module):
    """This is a network without its pooling: it is given what each layer pools, and gives what each layer reads."""

    def __init__(self, network: Network, inputs: int) -> None:
        super().__init__()
        self.network = copy.deepcopy(network)
        self.layers: list[Parted] = []
        self._graph = _random_graph(_NODES)
        self._pooled: Sequence[Tensor] = ()
        self._read: list[Tensor] = []
        for name, module in self.network.module.named_modules():
            if isinstance(module, MessagePassing):
                module.forward = partial(self._convolve, name, module)
        with torch.no_grad():
            x = torch.randn(_NODES, inputs, generator=torch.Generator().manual_seed(0))
            output = self._first_run(x)
            self._check_each_node_is_alone(x)
        self.outputs = output.shape[1]
        is_softmax = bool(output.min() >= 0) and torch.allclose(output.sum(dim=1), torch.ones(1), atol=1e-4)
        self.network.ends_in_softmax = network.ends_in_softmax = is_softmax

    def forward(self, x: Tensor, *pooled: Tensor) -> tuple[Tensor, ...]:
        """What each layer reads in turn, and then (classes, n) logits."""
        self._pooled = pooled
        self._read = []
        logits = self.network(x, self._graph)
        read, self._read = self._read, []
        self._pooled = ()
        return *read, logits.T

    def _first_run(self, x: Tensor) -> Tensor:
        try:
            output = self.network(x, self._graph)
        except (RuntimeError, TypeError, AssertionError) as error:
            raise InputError(
                "bad_shape",
                f"the network fails on {x.shape[1]} values a node, which the image and the embedding give, and one "
                f"length an edge: {error}",
            ) from None
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != len(x):
            raise InputError("unsupported_layer", "the network must return one tensor, with a row for each node")
        if not self.layers:
            raise InputError("unsupported_layer", "the network calls no GATConv, GATv2Conv or SAGEConv")
        return output

    def _convolve(
        self, name: str, conv: MessagePassing, x: Any, edge_index: Any, edge_attr: Any = None, *more: Any, **named: Any
    ) -> Tensor:
        index = len(self._read)
        if index == len(self.layers):
            try:
                if not isinstance(x, Tensor) or any(each is not None for each in (*more, *named.values())):
                    raise NotExportableError("it must be called with x, edge_index and edge_attr alone")
                if not (isinstance(edge_index, Tensor) and torch.equal(edge_index, self._graph.edge_index)):
                    raise NotExportableError("it is given other edges than the network was")
                self.layers.append(part(conv, _edge_line(edge_attr, self._graph.edge_attr)))
            except NotExportableError as reason:
                raise _refusal(name, conv, str(reason)) from None
        layer = self.layers[index]
        self._read.append(layer.before(x))
        return layer.after(x, self._pooled[index] if self._pooled else self._read[-1][:, : layer.layer.values])

    def _check_each_node_is_alone(self, x: Tensor) -> None:
        """A few of the nodes, in another order and on another graph, must give what they gave among all."""
        calls = self._calls(x, self._graph)
        for (name, module, given, gave), (_, _, some_given, some_gave) in zip(
            calls, self._calls(x[_SOME_NODES], _random_graph(len(_SOME_NODES))), strict=False
        ):
            reason = "what it gives a node is random, or depends on other nodes or on the edges"
            if not _agree(given, some_given):
                raise _refusal("", self.network.module, f"{reason}, before {name or 'its end'}")
            if not _agree(gave, some_gave):
                raise _refusal(name, module, reason)

    def _calls(self, x: Tensor, graph: Graph) -> list[tuple[str, nn.Module, Any, Any]]:
        """Each module's first input and its output, in the order in which they return."""
        calls = []

        def record(name: str, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
            calls.append((name, module, _copied(inputs[0] if inputs else None), _copied(output)))

        modules = self.network.module.named_modules()
        hooks = [module.register_forward_hook(partial(record, name)) for name, module in modules]
        self._read = []
        self.network(x.clone(), graph)
        for hook in hooks:
            hook.remove()
        return calls


def _copied(value: Any) -> Tensor | None:
    """A later step may change it in place."""
    return value.clone() if isinstance(value, Tensor) else None


def _agree(of_all: Tensor | None, of_some: Tensor | None) -> bool:
    """Tensors that have no row for each node are not judged; whatever is made of them is."""
    if of_all is None or of_some is None or of_all.shape[:1] != (_NODES,):
        return True
    expected = of_all[_SOME_NODES]
    return expected.shape == of_some.shape and torch.allclose(expected.float(), of_some.float(), 1e-3, 1e-4)


def _refusal(name: str, module: nn.Module, reason: str) -> InputError:
    what = f"layer {name}, {type(module).__name__}," if name else f"{type(module).__name__}.forward"
    return InputError("unsupported_layer", f"{what} cannot be exported, for {reason}")


def _random_graph(nodes: int) -> Graph:
    generator = torch.Generator().manual_seed(nodes)
    sources = torch.randint(nodes, (3 * nodes,), generator=generator)
    targets = (sources + torch.randint(1, nodes, sources.shape, generator=generator)) % nodes
    return Graph(torch.stack([sources, targets]), torch.logspace(0, 3, len(sources))[:, None])


def _edge_line(edge_attr: Tensor | None, lengths: Tensor) -> EdgeLine | None:
    if edge_attr is None:
        return None
    given = edge_attr.detach().double().reshape(len(edge_attr), -1).numpy()
    terms = np.hstack([lengths.double().numpy(), np.ones(lengths.shape)])
    if len(given) == len(terms):
        # Float32 rounds long edges most, so they weigh least.
        line = np.linalg.lstsq(terms / terms[:, :1], given / terms[:, :1])[0]
        if np.allclose(terms @ line, given, rtol=1e-5, atol=1e-5 * np.abs(line).max()):
            return EdgeLine(*line)
    raise NotExportableError("its edge attributes are not a linear function of the edges' lengths")
