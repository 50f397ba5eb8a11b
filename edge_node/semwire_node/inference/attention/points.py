"""Attention into points. `weights.py` gives the formula.

A point may have millions of edges, so they are pooled a few at a time, into sums that keep their own scale.
"""

from typing import NamedTuple

import numpy as np

from semwire_node.arrays import borrowing, inlined, kernel
from semwire_node.graph.joint import EdgeRows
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
    exp,
    from_bits,
    if_greater,
    larger,
    largest,
    load,
    read,
    spread,
    store,
    sums,
    total,
    wide,
    write,
)

_BLOCK = 128


class Pools(NamedTuple):
    """For each point and head: the largest logit so far, and the sums of shares and values in units of its odds."""

    peaks: np.ndarray
    masses: np.ndarray
    sums: np.ndarray


@kernel
def start_pools(edges: EdgeRows, weights: Weights) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Empty `Pools`. It also gives the self loops their length."""
    count = len(edges.targets)
    for n in range(count):
        loop = edges.starts[n]
        length = 0.0 if weights.loop == MEAN_LOOP else weights.loop_length
        if weights.loop == MEAN_LOOP:
            for edge in range(loop + 1, edges.starts[n + 1]):
                length += edges.lengths[edge]
            length /= max(edges.starts[n + 1] - loop - 1, 1)
        edges.lengths[loop] = length
    heads, steps = weights.columns.shape
    return np.full((count, heads), ABSENT), np.zeros((count, heads)), np.zeros((count, heads, steps * STEP))


class _Block(NamedTuple):
    """This is room for some edges into one point, whose sources are all points or all pixels."""

    nodes: np.ndarray
    lengths: np.ndarray
    logits: np.ndarray
    gaps: np.ndarray
    pooled: np.ndarray


@kernel
def pool_points(
    pools: Pools,
    edges: EdgeRows,
    places: np.ndarray,
    first_edge: int,
    slots: np.ndarray,
    pixels: Table,
    points: Table,
    weights: Weights,
) -> None:
    """Add the edges from `first_edge` on, whose sources are at `places`. Those pixels' states must be in `pixels`."""
    block = _Block(
        np.zeros(_BLOCK, np.int64),
        np.zeros(_BLOCK, np.float32),
        np.zeros(_BLOCK, np.float32),
        np.zeros((_BLOCK, LANES), np.float32),
        np.zeros(STEP, np.float32),
    )
    row = wide(np.searchsorted(edges.starts, first_edge, "right")) - 1
    _pool(pools, edges, places, first_edge, row, slots, pixels, points, weights, block)


@borrowing
def _pool(
    pools: Pools,
    edges: EdgeRows,
    places: np.ndarray,
    first_edge: int,
    row: int,
    slots: np.ndarray,
    pixels: Table,
    points: Table,
    weights: Weights,
    block: _Block,
) -> None:
    last_edge = first_edge + len(places)
    edge = first_edge
    while edge < last_edge:
        row += edge == edges.starts[row + 1]
        if weights.loop == NO_LOOP and edge == edges.starts[row]:
            edge += 1
            continue
        are_points = read(places, edge - first_edge) < 0
        most = min(_BLOCK, edges.starts[row + 1] - edge, last_edge - edge)
        count = 0
        while count < most:
            place = read(places, edge - first_edge + count)
            if (place < 0) != are_points:
                break
            write(block.nodes, count, -1 - place if are_points else read(slots, place >> 3) * LANES + (place & 7))
            write(block.lengths, count, read(edges.lengths, edge + count))
            count += 1
        edge += count
        sources = points if are_points else pixels
        for head in range(len(weights.per_length)):
            peak = _find_logits(edges.targets[row], head, count, sources, points, weights, block)
            _absorb(row, head, count, peak, sources, weights, block, pools)


@inlined
def _find_logits(
    point: int, head: int, count: int, sources: Table, points: Table, weights: Weights, block: _Block
) -> float:
    """Returns the largest."""
    heads, steps = weights.columns.shape
    width = points.rows.shape[2]
    for at in range(count):
        write(block.logits, at, score_of(sources, read(block.nodes, at), head))
    for step in range(head * steps, (head + 1) * steps if len(weights.gap_weights) else 0):
        column = read(weights.columns, step)
        terms = gap_terms(weights, step, points.rows, point * width + weights.values + column)
        kept = spread(step > head * steps)
        for at in range(count):
            gap = weighted_gap(sources.rows, read(block.nodes, at) * width + column, read(block.lengths, at), terms)
            store(block.gaps, at * LANES, load(block.gaps, at * LANES) * kept + gap)
    target = spread(score_of(points, point, heads + head))
    per_length = spread(read(weights.per_length, head))
    peak = spread(ABSENT)
    for at in range(0, count, LANES):
        logit = leaky(load(block.logits, at) + target + load(block.lengths, at) * per_length, weights.slope)
        if len(weights.gap_weights):
            logit += sums(block.gaps, at * LANES)
        logit = if_greater(from_bits((1 << min(count - at, LANES)) - 1), spread(0), logit, spread(ABSENT))
        store(block.logits, at, logit)
        peak = larger(peak, logit)
    return largest(peak)


@inlined
def _absorb(
    row: int, head: int, count: int, largest_logit: float, sources: Table, weights: Weights, block: _Block, pools: Pools
) -> None:
    heads, steps = weights.columns.shape
    peak = max(largest_logit, pools.peaks[row, head])
    kept = np.exp(pools.peaks[row, head] - peak) if pools.masses[row, head] else 0.0
    mass = spread(0)
    for at in range(0, count, LANES):
        share = exp(load(block.logits, at) - spread(peak))
        store(block.logits, at, share)
        mass += share
    pools.peaks[row, head] = peak
    pools.masses[row, head] = pools.masses[row, head] * kept + total(mass)
    for step in range(head * steps, (head + 1) * steps):
        column = read(weights.columns, step)
        low = high = spread(0)
        for at in range(count):
            source = read(block.nodes, at) * sources.rows.shape[2] + column
            low += load(sources.rows, source) * spread(read(block.logits, at))
            high += load(sources.rows, source + LANES) * spread(read(block.logits, at))
        store(block.pooled, 0, low)
        store(block.pooled, LANES, high)
        start = (row * heads * steps + step) * STEP
        for channel in range(STEP):
            write(pools.sums, start + channel, read(pools.sums, start + channel) * kept + read(block.pooled, channel))


@kernel
def finish_pools(pools: Pools, targets: np.ndarray, points: Table, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """What the points pool, and what they carry."""
    _, masses, pool_sums = pools
    count, heads, padded = pool_sums.shape
    channels = weights.values // heads
    bias = weights.bias
    rows = points.rows
    carries = weights.carried
    pooled = np.empty((count, weights.values), np.float32)
    carried = np.empty((count, carries), np.float32)
    for n in range(count):
        for head in range(heads):
            scale = 1 / max(masses[n, head], 0.5)
            for channel in range(channels):
                mean = pool_sums[n, head, channel] * scale
                pooled[n, head * channels + channel] = read(bias, head * padded + channel) + mean
        copy(carried, n * carries, rows, (targets[n] + 1) * rows.shape[2] - carries, carries)
    return pooled, carried
