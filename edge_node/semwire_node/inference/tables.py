"""One layer's cached node states, and the gathers that lay them out for an ONNX block.

The layout is chosen for ONNX Runtime. Scores are (heads, slots, n), so that the softmax is a few
operations on long rows; values are (n, slots, features), so that pooling is one small matrix product.
"""

from typing import NamedTuple

import numpy as np

from semwire_node.arrays import grown, kernel

CHUNK = 16
"""A point has any number of edges; they are pooled this many at a time, and the pools merged."""
ABSENT = np.float32(-1e30)


class States(NamedTuple):
    """Rows are nodes: the pixels, then the points. A score row is each head's source, then target, score.

    Pixels may be narrower than points in the first layer; they count as padded with zeros.
    """

    pixel_values: np.ndarray
    point_values: np.ndarray
    scores: np.ndarray

    @classmethod
    def empty(cls, pixels: int, pixel_width: int, point_width: int, scores: int) -> "States":
        shapes = (pixels, pixel_width), (0, point_width), (pixels + pixels // 8, scores)
        return cls(*(np.zeros(shape, np.float32) for shape in shapes))

    def with_room(self, points: int) -> "States":
        if points <= len(self.point_values):
            return self
        point_values = grown(self.point_values, points)
        return States(self.pixel_values, point_values, grown(self.scores, len(self.pixel_values) + len(point_values)))


@kernel
def store(states: States, are_points: bool, rows: np.ndarray, values: np.ndarray, scores: np.ndarray) -> None:
    table = states.point_values if are_points else states.pixel_values
    score_table = states.scores[len(states.pixel_values) :] if are_points else states.scores
    for n in range(len(rows)):
        row = np.uint64(rows[n])
        for feature in range(values.shape[1]):
            table[row, feature] = values[n, feature]
        for score in range(scores.shape[1]):
            score_table[row, score] = scores[n, score]


@kernel
def gather(
    states: States, targets: np.ndarray, sources: np.ndarray, lengths: np.ndarray, scratch: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A block's inputs for a (slots, n) table of sources; the values live in `scratch` until the next call."""
    pixel_values, point_values, scores = states
    (slots, count), heads = sources.shape, scores.shape[1] // 2
    pixels, narrow, width = len(pixel_values), pixel_values.shape[1], point_values.shape[1]
    values = scratch[: count * slots * width].reshape(count, slots, width)
    if narrow < width:
        values[:] = 0
    for n in range(count):
        for slot in range(slots):
            source = sources[slot, n]
            if source >= pixels:
                for feature in range(width):
                    values[n, slot, feature] = point_values[np.uint64(source - pixels), feature]
            elif source >= 0:
                for feature in range(narrow):
                    values[n, slot, feature] = pixel_values[np.uint64(source), feature]
            else:
                values[n, slot] = 0
    from_scores = np.empty((heads, slots, count), np.float32)
    to_scores = np.empty((heads, 1, count), np.float32)
    mask = np.empty((slots, count), np.float32)
    for head in range(heads):
        for n in range(count):
            to_scores[head, 0, n] = scores[np.uint64(targets[n]), heads + head]
        for slot in range(slots):
            for n in range(count):
                from_scores[head, slot, n] = scores[np.uint64(max(sources[slot, n], 0)), head]
    for slot in range(slots):
        for n in range(count):
            mask[slot, n] = ABSENT if sources[slot, n] < 0 else 0
    return values, from_scores, to_scores, lengths, mask


@kernel
def chunked(
    starts: np.ndarray, sources: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Cut rows of edges into chunks: (each row's first chunk, targets, (CHUNK, m) sources and lengths)."""
    first = np.zeros(len(starts), np.int64)
    for row in range(len(starts) - 1):
        first[row + 1] = first[row] + (starts[row + 1] - starts[row] + CHUNK - 1) // CHUNK
    targets = np.empty(first[-1], np.int32)
    table, spans = np.full((CHUNK, first[-1]), -1, np.int32), np.zeros((CHUNK, first[-1]), np.float32)
    for row in range(len(starts) - 1):
        targets[first[row] : first[row + 1]] = sources[starts[row]]
        for edge in range(starts[row + 1] - starts[row]):
            place = edge % CHUNK, first[row] + edge // CHUNK
            table[place], spans[place] = sources[starts[row] + edge], lengths[starts[row] + edge]
    return first, targets, table, spans


@kernel
def padded(
    first: np.ndarray, rows: np.ndarray, pools: np.ndarray, masses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The chunk pools (m, heads, f) and log masses (heads, 1, m) of some rows, padded to the longest."""
    longest = (first[rows + 1] - first[rows]).max()
    _, heads, width = pools.shape
    row_pools = np.zeros((len(rows), heads, longest, width), np.float32)
    row_masses = np.full((len(rows), heads, 1, longest), ABSENT, np.float32)
    for n, row in enumerate(rows):
        for chunk in range(first[row], first[row + 1]):
            for head in range(heads):
                row_masses[n, head, 0, chunk - first[row]] = masses[head, 0, chunk]
                for feature in range(width):
                    row_pools[n, head, chunk - first[row], feature] = pools[chunk, head, feature]
    return row_pools, row_masses
