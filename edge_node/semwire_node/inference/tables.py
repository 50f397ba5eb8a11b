"""One layer's cached node states, and the gathers that lay them out for an ONNX block.

Scores are laid out (heads, slots, n), so that the softmax is a few operations on long rows. An empty
slot holds any finite value, and the mask takes its weight away.
"""

from typing import NamedTuple

import numpy as np

from semwire_node.arrays import grown, kernel

CHUNK = 16
"""A point has any number of edges; they are pooled this many at a time, and the pools merged."""
ABSENT = np.float32(-1e30)


class States(NamedTuple):
    """Rows are nodes: the pixels, then the points. A score row is each head's source, then target, score.

    Values are projected for the layer, except that the first layer's pixels are the image's channels.
    """

    pixel_values: np.ndarray
    point_values: np.ndarray
    scores: np.ndarray

    @classmethod
    def empty(cls, pixels: int, pixel_width: int, point_width: int, scores: int) -> States:
        shapes = (pixels, pixel_width), (1, point_width), (pixels + 1 + pixels // 8, scores)
        return cls(*(np.zeros(shape, np.float32) for shape in shapes))

    def with_room(self, points: int) -> States:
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
def gather_pixels(
    states: States, targets: np.ndarray, sources: np.ndarray, lengths: np.ndarray, scratch: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The inputs of a `pixels` block; the values live in `scratch` until the next call."""
    pixel_values = _rows(states.pixel_values, sources[:9], 0, scratch)
    point_values = _rows(states.point_values, sources[9:], len(states.pixel_values), scratch[pixel_values.size :])
    from_scores, to_scores, mask = _scores(states.scores, targets, sources)
    return pixel_values, point_values, from_scores, to_scores, lengths, mask


@kernel
def gather_chunks(
    states: States, targets: np.ndarray, sources: np.ndarray, lengths: np.ndarray, width: int
) -> tuple[np.ndarray, ...]:
    """The inputs of a `chunks` block. In rows of `width`, pixels stand to the left and points to the right."""
    pixel_values, point_values, scores = states
    values = np.zeros((sources.shape[1], len(sources), width), np.float32)
    for n in range(len(values)):
        for slot in range(len(sources)):
            point = sources[slot, n] - len(pixel_values)
            if point >= 0:
                for feature in range(point_values.shape[1]):
                    column = np.uint64(width - point_values.shape[1] + feature)
                    values[n, slot, column] = point_values[np.uint64(point), feature]
            elif sources[slot, n] >= 0:
                for feature in range(pixel_values.shape[1]):
                    values[n, slot, feature] = pixel_values[np.uint64(sources[slot, n]), feature]
    from_scores, to_scores, mask = _scores(scores, targets, sources)
    return values, from_scores, to_scores, lengths, mask


@kernel
def _rows(table: np.ndarray, nodes: np.ndarray, first: int, scratch: np.ndarray) -> np.ndarray:
    width = table.shape[1]
    source = table.reshape(-1)
    nodes_flat = nodes.reshape(-1)
    if width == 1:
        for n in range(len(nodes_flat)):
            scratch[n] = source[np.uint64(max(nodes_flat[n] - first, 0))]
    else:
        for n in range(len(nodes_flat)):
            start = np.uint64(max(nodes_flat[n] - first, 0) * width)
            to = np.uint64(n * width)
            for feature in range(np.uint64(width)):
                scratch[to + feature] = source[start + feature]
    return scratch[: nodes.size * width].reshape(*nodes.shape, width)


@kernel
def _scores(scores: np.ndarray, targets: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, ...]:
    slots, count = sources.shape
    heads = scores.shape[1] // 2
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
            mask[slot, n] = ABSENT if sources[slot, n] < 0 else np.float32(0)
    return from_scores, to_scores, mask


@kernel
def chunked(
    starts: np.ndarray, sources: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Cut rows of edges into chunks: (each row's first chunk, targets, (CHUNK, m) sources and lengths)."""
    first = np.zeros(len(starts), np.int64)
    for row in range(len(starts) - 1):
        first[row + 1] = first[row] + (starts[row + 1] - starts[row] + CHUNK - 1) // CHUNK
    targets = np.empty(first[-1], np.int32)
    table = np.full((CHUNK, first[-1]), -1, np.int32)
    spans = np.zeros((CHUNK, first[-1]), np.float32)
    for row in range(len(starts) - 1):
        targets[first[row] : first[row + 1]] = sources[starts[row]]
        for edge in range(starts[row + 1] - starts[row]):
            place = edge % CHUNK, first[row] + edge // CHUNK
            table[place] = sources[starts[row] + edge]
            spans[place] = lengths[starts[row] + edge]
    return first, targets, table, spans


@kernel
def padded(first: np.ndarray, rows: np.ndarray, pools: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chunk pools (m, heads, f) and log masses (heads, 1, m) of some rows, padded to the longest."""
    longest = (first[rows + 1] - first[rows]).max()
    _, heads, width = pools.shape
    row_pools = np.zeros((len(rows), heads, longest, width), np.float32)
    row_masses = np.full((len(rows), heads, 1, longest), ABSENT, np.float32)
    for n, row in enumerate(rows):
        for place, chunk in enumerate(range(first[row], first[row + 1])):
            for head in range(heads):
                row_masses[n, head, 0, place] = masses[head, 0, chunk]
                for feature in range(width):
                    row_pools[n, head, np.uint64(place), feature] = pools[np.uint64(chunk), head, feature]
    return row_pools, row_masses
