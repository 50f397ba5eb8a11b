"""One graph layer of a field, and how much memory the layers may take."""

from collections.abc import Sequence

import numpy as np

from semwire_node.inference.attention import states
from semwire_node.inference.attention.octets import Octets
from semwire_node.inference.attention.states import Cache, Table
from semwire_node.inference.attention.weights import Weights
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.manifest import GraphLayer
from semwire_node.vectors import LANES

SLICE_OCTETS = 1536
# A cache must hold the neighbours of a slice, however scattered it is.
_FEWEST_OCTETS = 9 * SLICE_OCTETS + 1
# The caches of a field share this with its points, whose spectra take about this much each. Where points are dense an
# update is small, so little is lost by computing its pixels again.
_FIELD_BYTES = 650e6
_SPECTRUM_BYTES = 1200
_NONE = np.zeros((0, 0), np.float32)


class Layer:
    def __init__(self, bundle: Bundle, index: int) -> None:
        self._described = described = bundle.manifest.trained.graph_layers[index]
        self._block = bundle[f"layer{index}_nodes"]
        self.weights = Weights.of(described, bundle[f"layer{index}_attention"])
        self.points = Table.empty(1, described.width, described.heads)
        self.pixels = self.points
        self.cache = Cache.empty(0, 0)
        self._slots = 0

    def make_room(self, octets: int, slots: int, points: int) -> None:
        if slots != self._slots:
            self._slots = slots
            self.cache = Cache.empty(octets, slots)
            self.pixels = Table.empty(slots, self._described.width, self._described.heads)
        self.points = self.points.with_room(points)

    def finish(self, pooled: np.ndarray, carried: np.ndarray) -> list[np.ndarray]:
        """All that each node does by itself, up to the next layer or the logits."""
        return self._block(pooled, carried) if self._described.carried else self._block(pooled)

    def store_points(self, points: np.ndarray, outputs: list[np.ndarray]) -> None:
        """`outputs` are those of the block before this layer."""
        states.store_nodes(self.points, points, outputs[0], outputs[1] if self._described.carried else _NONE)

    def store_pixels(self, pixels: Octets, outputs: list[np.ndarray]) -> None:
        carried = outputs[1] if self._described.carried else _NONE
        states.store_pixels(self.pixels, self.cache.slots, pixels, outputs[0], carried)


def cached_octets(layers: Sequence[GraphLayer], octets: int, points: int) -> list[int]:
    """How many octets each layer keeps. The last is needed for the most pixels, so it is the first to keep them all."""
    room = _FIELD_BYTES - points * (_SPECTRUM_BYTES + sum(layer.node_bytes for layer in layers))
    sizes = []
    for layer in reversed(layers):
        room -= octets * LANES * layer.node_bytes
        sizes.append(octets if room >= 0 else min(octets, _FEWEST_OCTETS))
    return sizes[::-1]


def bytes_needed(layers: Sequence[GraphLayer], pixels: int, points: int) -> int:
    """The most that the layers take of a field on its way to this many points."""
    sizes = cached_octets(layers, pixels // LANES, 0)
    return sum((size * LANES + 2 * points) * layer.node_bytes for size, layer in zip(sizes, layers, strict=True))
