"""Rows of a map as runs of equal pixels, which is how they are stored and sent."""

from typing import NamedTuple

import numpy as np

from semwire_node.arrays import kernel


class RunLengths(NamedTuple):
    """In row-major order; no run goes past the end of its row."""

    lengths: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, confidence: np.ndarray) -> "RunLengths":
        return cls(*_encode(labels, confidence))


NO_RUNS = RunLengths(np.zeros(0, np.uint16), np.zeros(0, np.int16), np.zeros(0, np.uint8))


@kernel
def _encode(labels: np.ndarray, confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    height, width = labels.shape
    lengths, found, levels = (
        np.empty(labels.size, np.uint16),
        np.empty(labels.size, labels.dtype),
        np.empty(labels.size, np.uint8),
    )
    # Whether a run ends is marked for many pixels at once, and then eight marks are looked at together.
    ends, count = np.zeros(-(-width // 8) * 8, np.uint8), 0
    words, ends[width - 1] = ends.view(np.uint64), 1
    for y in range(height):
        label, level, start = labels[y], confidence[y], 0
        for x in range(width - 1):
            ends[x] = (label[x] != label[x + 1]) | (level[x] != level[x + 1])
        for word in range(len(words)):
            if words[word]:
                for x in range(8 * word, 8 * word + 8):
                    if ends[x]:
                        lengths[count], found[count], levels[count] = x + 1 - start, label[x], level[x]
                        count, start = count + 1, x + 1
    return lengths[:count].copy(), found[:count].copy(), levels[:count].copy()
