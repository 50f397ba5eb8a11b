"""A map's connected regions as nodes, and five views of how they lie to each other.

Each region looks at a fixed number of others, so the graph grows with the regions and not with their square: the
largest of the map, its nearest, and those with which it shares the most boundary.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from semwire.mineralogy.regions import Regions
from semwire_node.arrays import kernel

VIEWS = {"distance": 2, "angle": 3, "boundary": 1, "vertical": 1, "horizontal": 1}
"""With the number of attributes on their edges."""
_LARGEST = 10
_NEAREST = 6
_TOUCHING = 6
SIZES = 2
"""How many features of a region follow its class probabilities."""


class RegionGraph(NamedTuple):
    """The inputs of block `regions`. An empty slot has weight 0."""

    features: np.ndarray
    others: np.ndarray
    """(n, slots) regions, for every view but the boundary's."""
    weights: np.ndarray
    attributes: np.ndarray
    """(n, slots, 7): distance, angle, vertical, horizontal."""
    touching: np.ndarray
    shares: np.ndarray
    """(n, slots): the part of a region's boundary that it has with each of `touching`."""


def region_graph(regions: Regions, classes: np.ndarray, count: int, confidence: np.ndarray) -> RegionGraph:
    """`classes` has each region's index among `count` classes, or -1. `confidence` is (h, w), from 0 to 1."""
    area = regions.area
    total = len(regions.area)
    sure = np.bincount(regions.numbers.ravel(), confidence.ravel()) / area
    probabilities = np.where(
        classes[:, None] == np.arange(count), sure[:, None], (1 - sure[:, None]) / max(count - 1, 1)
    )
    largest_alike = np.zeros(count + 1)
    np.maximum.at(largest_alike, classes, area)
    features = np.c_[
        probabilities * (classes >= 0)[:, None], np.log(area) / 4 - 1, np.sqrt(area / largest_alike[classes])
    ]
    centres = np.stack([regions.sum_y, regions.sum_x], axis=1) / area[:, None]
    largest = np.argsort(-area, kind="stable")[:_LARGEST]
    nearest = KDTree(centres).query(centres, np.arange(2, _NEAREST + 2))[1]
    nearest[np.isin(nearest, largest)] = total
    others = np.c_[np.tile(np.pad(largest, (0, _LARGEST - len(largest)), constant_values=total), (total, 1)), nearest]
    empty = (others == total) | (others == np.arange(total)[:, None])
    others[empty] = 0
    weights = ~empty * np.log1p(area)[others]
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
    attributes = _attributes(centres, _boxes(regions.numbers, total), others)
    return RegionGraph(features.astype(np.float32), others, weights.astype(np.float32), attributes, *_touching(regions))


def _touching(regions: Regions) -> tuple[np.ndarray, np.ndarray]:
    total = len(regions.area)
    first = regions.first.astype(np.int64)
    second = regions.second.astype(np.int64)
    pairs, sides = np.unique(np.concatenate([first * total + second, second * total + first]), return_counts=True)
    order = np.lexsort((-sides, pairs // total))
    own, other = np.divmod(pairs[order], total)
    sides = sides[order]
    rank = np.arange(len(own)) - np.searchsorted(own, own)
    touching = np.zeros((total, _TOUCHING), np.int64)
    shares = np.zeros((total, _TOUCHING), np.float32)
    kept = rank < _TOUCHING
    touching[own[kept], rank[kept]] = other[kept]
    shares[own[kept], rank[kept]] = (sides / np.bincount(own, sides)[own])[kept]
    return touching, shares


@kernel
def _boxes(numbers: np.ndarray, count: int) -> np.ndarray:
    """(n, 2, 2): each region's first and last row and column."""
    boxes = np.zeros((count, 2, 2), np.int32)
    boxes[:, 0] = max(numbers.shape)
    for y in range(numbers.shape[0]):
        for x in range(numbers.shape[1]):
            n = numbers[y, x]
            boxes[n, 0, 0], boxes[n, 0, 1] = min(boxes[n, 0, 0], y), min(boxes[n, 0, 1], x)
            boxes[n, 1, 0], boxes[n, 1, 1] = y, max(boxes[n, 1, 1], x)
    return boxes


@kernel
def _attributes(centres: np.ndarray, boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    attributes = np.empty((*others.shape, 7), np.float32)
    for n in range(len(others)):
        for slot, other in enumerate(others[n]):
            least = most = 0.0
            for axis in range(2):
                before = boxes[n, 0, axis] - boxes[other, 1, axis]
                after = boxes[other, 0, axis] - boxes[n, 1, axis]
                least = least + max(before, after, 0) ** 2
                most = most + min(before, after) ** 2
            dy = centres[other, 0] - centres[n, 0]
            dx = centres[other, 1] - centres[n, 1]
            away = max(np.sqrt(dy * dy + dx * dx), 1e-9)
            # Fourth roots keep both a speck's neighbourhood and a whole field in range.
            attributes[n, slot] = (
                np.sqrt(np.sqrt(least)) / 4 - 1, np.sqrt(np.sqrt(most)) / 4 - 2,
                dy / away, dx / away, np.sqrt(away) / 4 - 2,
                np.sign(dy), np.sign(dx),
            )  # fmt: skip
    return attributes
