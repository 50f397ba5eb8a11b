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
    def of(cls, labels: np.ndarray, confidence: np.ndarray) -> RunLengths:
        return cls(*_encode(labels, confidence))


NO_RUNS = RunLengths(np.zeros(0, np.uint16), np.zeros(0, np.int16), np.zeros(0, np.uint8))


@kernel
def _encode(labels: np.ndarray, confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    height, width = labels.shape
    lengths = np.empty(labels.size, np.uint16)
    found = np.empty(labels.size, labels.dtype)
    levels = np.empty(labels.size, np.uint8)
    count = 0
    # Whether a run ends is marked for many pixels at once, and then eight marks are looked at together.
    ends = np.zeros(-(-width // 8) * 8, np.uint8)
    ends[width - 1] = 1
    words = ends.view(np.uint64)
    for y in range(height):
        label = labels[y]
        level = confidence[y]
        start = 0
        for x in range(width - 1):
            ends[x] = (label[x] != label[x + 1]) | (level[x] != level[x + 1])
        for word in range(len(words)):
            if words[word]:
                for x in range(8 * word, 8 * word + 8):
                    if ends[x]:
                        lengths[count] = x + 1 - start
                        found[count] = label[x]
                        levels[count] = level[x]
                        count += 1
                        start = x + 1
    return lengths[:count].copy(), found[:count].copy(), levels[:count].copy()
