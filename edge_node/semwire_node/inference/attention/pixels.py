"""Attention into pixels: gather, softmax and sum in one kernel. `weights.py` gives the formula.

The softmax runs on an octet's eight pixels at once, and the sum on eight channels of one pixel.
"""

from typing import NamedTuple

import numpy as np

from semwire_node.arrays import borrowing, inlined, kernel
from semwire_node.inference.attention.octets import Grid, Octets, count_pixels, first_pixel
from semwire_node.inference.attention.states import Table, copy, score_of
from semwire_node.inference.attention.weights import (
    ABSENT,
    MEAN_LOOP,
    NO_LOOP,
    STEP,
    Weights,
    gap_terms,
    leaky,
    weighted_gap,
)
from semwire_node.vectors import (
    LANES,
    Vector,
    exp,
    from_bits,
    if_greater,
    larger,
    lefts,
    load,
    read,
    rights,
    root,
    spread,
    store,
    sums,
    wide,
    write,
)

# A pixel's edges come from the 3 × 3 around it, row by row, and then from its points.
_AROUND = 9
_LOOP = 4
# An octet's neighbours lie in three rows of this many pixels.
_SPAN = LANES + 2


class Joins(NamedTuple):
    """This tells which points each pixel is joined to."""

    nearest: np.ndarray
    yx: np.ndarray
    lift: float


class _Edges(NamedTuple):
    """This is room for the edges into one octet. The last axis is its pixels, unless it says otherwise."""

    around: np.ndarray
    """(3, 10): where the rows of the pixels around it start."""
    joined: np.ndarray
    """(k, 8): the same for its points."""
    lengths: np.ndarray
    present: np.ndarray
    logits: np.ndarray
    """(heads, edges, 8)"""
    gaps: np.ndarray
    """(heads, edges, 8, 8): the second term of each logit, as a vector that is still to be summed."""


@kernel
def pool_pixels(
    octets: Octets, grid: Grid, joins: Joins, slots: np.ndarray, pixels: Table, points: Table, weights: Weights
) -> tuple[np.ndarray, np.ndarray]:
    """What these pixels pool, and what they carry. Their states and their neighbours' must be in `pixels`."""
    heads = len(weights.per_length)
    k = joins.nearest.shape[1]
    edges = _Edges(
        np.zeros((3, _SPAN), np.int64),
        np.zeros((k, LANES), np.int64),
        np.zeros((_AROUND + k, LANES), np.float32),
        np.zeros((_AROUND + k, LANES), np.float32),
        np.zeros((heads, _AROUND + k, LANES), np.float32),
        np.zeros((heads, _AROUND + k, LANES, LANES), np.float32),
    )
    for edge in range(_AROUND):
        length = weights.loop_length if edge == _LOOP else 1.0 if edge % 2 else np.sqrt(2)
        store(edges.lengths, edge * LANES, spread(length))
    count = count_pixels(octets.bits)
    pooled = np.empty(count * weights.values + STEP, np.float32)
    carried = np.empty((count, weights.carried), np.float32)
    _pool(octets, grid, joins, slots, pixels, points, weights, edges, pooled, carried)
    return pooled[: count * weights.values].reshape(count, weights.values), carried


@borrowing
def _pool(
    octets: Octets,
    grid: Grid,
    joins: Joins,
    slots: np.ndarray,
    pixels: Table,
    points: Table,
    weights: Weights,
    edges: _Edges,
    pooled: np.ndarray,
    carried: np.ndarray,
) -> None:
    heads = len(weights.per_length)
    width = pixels.rows.shape[2]
    carries = weights.carried
    row = 0
    for n in range(len(octets.numbers)):
        octet = wide(read(octets.numbers, n))
        bits = wide(read(octets.bits, n))
        own = wide(read(slots, octet))
        for dy in range(3):
            _find_pixels(octet + (dy - 1) * grid.stride, dy, grid, slots, pixels, edges)
        _find_points(octet, bits, grid, joins, points, edges)
        if weights.loop == NO_LOOP:
            store(edges.present, _LOOP * LANES, spread(0))
        elif weights.loop == MEAN_LOOP:
            _set_mean_loop(edges)
        for lane in range(LANES if len(weights.gap_weights) else 0):
            if bits >> lane & 1:
                _measure_gaps(lane, (own * LANES + lane) * width + weights.values, pixels, points, weights, edges)
        for head in range(heads):
            _softmax(head, load(pixels.scores, ((2 * own + 1) * heads + head) * LANES), weights, edges)
        for lane in range(LANES):
            if bits >> lane & 1:
                _sum(lane, pixels, points, weights, edges, pooled, row * weights.values)
                copy(carried, row * carries, pixels.rows, (own * LANES + lane + 1) * width - carries, carries)
                row += 1


@inlined
def _find_pixels(middle: int, dy: int, grid: Grid, slots: np.ndarray, pixels: Table, edges: _Edges) -> None:
    """The three edges from one row of neighbours. The logits start as the sources' scores."""
    heads, count, _ = edges.logits.shape
    width = pixels.rows.shape[2]
    left = wide(read(slots, middle - 1))
    centre = wide(read(slots, middle))
    right = wide(read(slots, middle + 1))
    write(edges.around, dy * _SPAN, (left * LANES + LANES - 1) * width)
    for lane in range(LANES):
        write(edges.around, dy * _SPAN + 1 + lane, centre * LANES * width + lane * width)
    write(edges.around, dy * _SPAN + _SPAN - 1, right * LANES * width)
    scanned = grid.scanned
    bits = read(scanned, middle - 1) >> 7 | read(scanned, middle) << 1 | (read(scanned, middle + 1) & 1) << 9
    for dx in range(3):
        store(edges.present, (3 * dy + dx) * LANES, from_bits(bits >> dx))
    for head in range(heads):
        at = (head * count + 3 * dy) * LANES
        centres = load(pixels.scores, (2 * centre * heads + head) * LANES)
        store(edges.logits, at, lefts(load(pixels.scores, (2 * left * heads + head) * LANES), centres))
        store(edges.logits, at + LANES, centres)
        store(edges.logits, at + 2 * LANES, rights(centres, load(pixels.scores, (2 * right * heads + head) * LANES)))


@inlined
def _find_points(octet: int, bits: int, grid: Grid, joins: Joins, points: Table, edges: _Edges) -> None:
    heads, count, _ = edges.logits.shape
    k = count - _AROUND
    y, x, pixel = first_pixel(octet, grid.stride, grid.width)
    for slot in range(k):
        at = (_AROUND + slot) * LANES
        present = 0
        for lane in range(LANES):
            point = wide(read(joins.nearest, (pixel + lane) * k + slot)) if bits >> lane & 1 else -1
            present |= (point >= 0) << lane
            point = max(point, 0)
            write(edges.joined, slot * LANES + lane, point * points.rows.shape[2])
            square = (read(joins.yx, 2 * point) - y) ** 2 + (read(joins.yx, 2 * point + 1) - x - lane) ** 2
            write(edges.lengths, at + lane, square)
            for head in range(heads):
                write(edges.logits, head * count * LANES + at + lane, score_of(points, point, head))
        store(edges.present, at, from_bits(present))
        store(edges.lengths, at, root(load(edges.lengths, at) + spread(joins.lift * joins.lift)))


@inlined
def _set_mean_loop(edges: _Edges) -> None:
    length = spread(0)
    others = spread(-1)
    store(edges.lengths, _LOOP * LANES, spread(0))
    for at in range(0, edges.lengths.size, LANES):
        length += load(edges.lengths, at) * load(edges.present, at)
        others += load(edges.present, at)
    store(edges.lengths, _LOOP * LANES, length / larger(others, spread(1)))


@inlined
def _source(edges: _Edges, edge: int, lane: int) -> int:
    """Where the row of a pixel's neighbour starts."""
    return read(edges.around, edge // 3 * _SPAN + edge % 3 + lane)


@inlined
def _measure_gaps(lane: int, targets: int, pixels: Table, points: Table, weights: Weights, edges: _Edges) -> None:
    heads, steps = weights.columns.shape
    count = len(edges.lengths)
    for head in range(heads):
        first = (head * count * LANES + lane) * LANES
        for step in range(head * steps, (head + 1) * steps):
            column = read(weights.columns, step)
            terms = gap_terms(weights, step, pixels.rows, targets + column)
            kept = spread(step > head * steps)
            for edge in range(_AROUND):
                length = read(edges.lengths, edge * LANES + lane)
                gap = weighted_gap(pixels.rows, _source(edges, edge, lane) + column, length, terms)
                store(edges.gaps, first + edge * LANES**2, load(edges.gaps, first + edge * LANES**2) * kept + gap)
            for edge in range(_AROUND, count):
                length = read(edges.lengths, edge * LANES + lane)
                source = read(edges.joined, (edge - _AROUND) * LANES + lane)
                gap = weighted_gap(points.rows, source + column, length, terms)
                store(edges.gaps, first + edge * LANES**2, load(edges.gaps, first + edge * LANES**2) * kept + gap)


@inlined
def _softmax(head: int, target: Vector, weights: Weights, edges: _Edges) -> None:
    """In place, from the sources' scores to their shares."""
    logits = edges.logits
    size = edges.lengths.size
    first = head * size
    per_length = spread(read(weights.per_length, head))
    peak = spread(ABSENT)
    for at in range(0, size, LANES):
        logit = leaky(load(logits, first + at) + target + load(edges.lengths, at) * per_length, weights.slope)
        if len(weights.gap_weights):
            logit += sums(edges.gaps, (first + at) * LANES)
        logit = if_greater(load(edges.present, at), spread(0), logit, spread(ABSENT))
        store(logits, first + at, logit)
        peak = larger(peak, logit)
    mass = spread(0)
    for at in range(0, size, LANES):
        share = exp(load(logits, first + at) - peak) * load(edges.present, at)
        store(logits, first + at, share)
        mass += share
    # The largest share is 1, unless a pixel has no edge at all.
    scale = spread(1) / larger(mass, spread(0.5))
    for at in range(first, first + size, LANES):
        store(logits, at, load(logits, at) * scale)


@inlined
def _sum(
    lane: int, pixels: Table, points: Table, weights: Weights, edges: _Edges, pooled: np.ndarray, start: int
) -> None:
    heads, steps = weights.columns.shape
    count = len(edges.lengths)
    for head in range(heads):
        first = head * count * LANES + lane
        for step in range(head * steps, (head + 1) * steps):
            column = read(weights.columns, step)
            low = load(weights.bias, step * STEP)
            high = load(weights.bias, step * STEP + LANES)
            for edge in range(_AROUND):
                share = spread(read(edges.logits, first + edge * LANES))
                source = _source(edges, edge, lane) + column
                low += load(pixels.rows, source) * share
                high += load(pixels.rows, source + LANES) * share
            for edge in range(_AROUND, count):
                share = spread(read(edges.logits, first + edge * LANES))
                source = read(edges.joined, (edge - _AROUND) * LANES + lane) + column
                low += load(points.rows, source) * share
                high += load(points.rows, source + LANES) * share
            store(pooled, start + column, low)
            store(pooled, start + column + LANES, high)
