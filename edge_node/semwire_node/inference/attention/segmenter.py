"""A field under a graph network alone, at the image's own scale."""

import numpy as np

from semwire_node.arrays import Work, borrowing, kernel
from semwire_node.channels import ChannelMap
from semwire_node.graph.joint import JointGraph
from semwire_node.inference.attention.network import GraphNetwork
from semwire_node.inference.attention.states import copy
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.footing import Footing, as_reported
from semwire_node.inference.inputs import Batch, FieldInputs
from semwire_node.inference.model import Forgetful, Patch
from semwire_node.vectors import LANES, exp, if_greater, larger, load, read, spread, store


class GatSegmenter(Forgetful):
    def __init__(self, bundle: Bundle, channels: ChannelMap, inputs: FieldInputs, patches: list[Patch]) -> None:
        network = bundle.manifest.trained
        offset = np.array(network.image_offset, np.float32)
        scale = np.array(network.image_scale, np.float32)

        def pixels(numbers: np.ndarray) -> np.ndarray:
            return (inputs.image.reshape(-1, len(scale)).take(numbers, axis=0) - offset) * scale

        def emit(graph: JointGraph, numbers: np.ndarray, logits: np.ndarray) -> None:
            patches.append(Patch(numbers, *_labelled(numbers, logits, graph.nearest.points)))

        self._network = GraphNetwork(
            bundle, inputs.shape, pixels, lambda points: inputs.data.read(points, channels), emit
        )
        self.graph = self._network.graph
        self.logits = self._network.logits
        self._inputs = inputs
        self.class_ids = range(len(network.classes))
        self.refresh: Work | None = None

    @property
    def footing(self) -> Footing:
        return as_reported(self._inputs)

    def update(self, batch: Batch, closing: bool) -> Work:
        return self._network.update(batch)


@kernel
def _labelled(pixels: np.ndarray, logits: np.ndarray, nearest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest class of each column of (classes, n) logits, and its probability."""
    classes, count = logits.shape
    likeliest = np.empty(count + LANES, np.float32)
    confidence = np.empty(count + LANES, np.float32)
    whole = count // LANES * LANES
    rest = np.zeros((classes, LANES), np.float32)
    for each in range(classes):
        copy(rest, each * LANES, logits, each * count + whole, count - whole)
    _classify(logits, whole, likeliest, confidence)
    _classify(rest, LANES, likeliest[whole:], confidence[whole:])
    labels = np.empty(count, np.int16)
    for n, pixel in enumerate(pixels):
        # A grey level alone is no evidence of a class.
        has_point = read(nearest, pixel * nearest.shape[1]) >= 0
        labels[n] = likeliest[n] if has_point else -1
        confidence[n] *= has_point
    return labels, confidence[:count]


@borrowing
def _classify(logits: np.ndarray, count: int, labels: np.ndarray, confidence: np.ndarray) -> None:
    classes, columns = logits.shape
    for start in range(0, count, LANES):
        best = load(logits, start)
        label = spread(0)
        for each in range(1, classes):
            logit = load(logits, each * columns + start)
            label = if_greater(logit, best, spread(each), label)
            best = larger(best, logit)
        odds = spread(0)
        for each in range(classes):
            odds += exp(load(logits, each * columns + start) - best)
        store(labels, start, label)
        store(confidence, start, spread(1) / odds)
