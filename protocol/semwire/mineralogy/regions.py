"""The grains of one map: connected pixels of one class, joined by their sides."""

from dataclasses import dataclass

import numpy as np


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For nodes joined in these pairs, each one's component, numbered in order of their lowest nodes."""
    root = np.arange(count, dtype=np.int32)
    while len(first):
        root[np.maximum(first, second)] = np.minimum(first, second)
        while ((further := root[root]) != root).any():
            root = further
        first = root[first]
        second = root[second]
        apart = first != second
        first = first[apart]
        second = second[apart]
    return (np.cumsum(root == np.arange(count), dtype=np.int32) - 1)[root]


@dataclass(frozen=True)
class Regions:
    """Arrays with a row for each region, and `numbers`, the (h, w) map of those rows."""

    numbers: np.ndarray
    label: np.ndarray
    area: np.ndarray
    sum_y: np.ndarray
    sum_x: np.ndarray
    first: np.ndarray
    second: np.ndarray
    """With `first`: the two regions at every pixel side that parts two."""

    @classmethod
    def of(cls, labels: np.ndarray) -> Regions:
        # Work on runs of equal pixels along the rows, which are far fewer than pixels.
        begins = np.ones(labels.shape, bool)
        begins[:, 1:] = labels[:, 1:] != labels[:, :-1]
        starts = np.flatnonzero(begins)
        run = np.cumsum(begins, dtype=np.int32).reshape(labels.shape) - 1
        same_below = labels[1:] == labels[:-1]
        joins = same_below & (begins[1:] | begins[:-1])
        region = components(len(starts), run[:-1][joins], run[1:][joins])
        numbers = region[run]
        lengths = np.diff(starts, append=labels.size)
        y, x = np.divmod(starts, labels.shape[1])
        label = np.zeros(region.max() + 1, labels.dtype)
        label[region] = labels.ravel()[starts]
        sums = (np.bincount(region, values) for values in (lengths, lengths * y, lengths * (x + (lengths - 1) / 2)))
        area, sum_y, sum_x = sums
        beside = begins[:, 1:]
        below = ~same_below
        first = np.concatenate([numbers[:, :-1][beside], numbers[:-1][below]])
        second = np.concatenate([numbers[:, 1:][beside], numbers[1:][below]])
        return cls(numbers, label, area, sum_y, sum_x, first, second)
