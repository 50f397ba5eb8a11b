"""The constants of a layer's attention, laid out for the kernels that run in place of its block.

For each head, the edge from node j to node i gets the logit

    leaky(j's score as a source + i's as a target + per_length * length, slope)
    + sum over the head's channels of gap_weights * |j's values + i's targets + gap_per_length * length|

and i gets `bias` plus the mean of its sources' values, weighted by the softmax of those logits. GAT has only the first
term. GATv2 has both, with a slope of 1. A plain mean has neither.
"""

from typing import NamedTuple

import numpy as np

from semwire_node.arrays import inlined
from semwire_node.inference.blocks import Block
from semwire_node.inference.manifest import GraphLayer
from semwire_node.vectors import LANES, Vector, if_greater, load, magnitude, spread

NO_LOOP, FIXED_LOOP, MEAN_LOOP = range(3)
STEP = 2 * LANES
"""Kernels take this many channels at a time, for an edge's share is then loaded half as often."""
ABSENT = -1e30


class Weights(NamedTuple):
    """A head's channels are cut into steps. Its last may reach into the next head's, which is written later."""

    per_length: np.ndarray
    columns: np.ndarray
    """(heads, steps): where each starts among a node's values."""
    bias: np.ndarray
    gap_weights: np.ndarray
    gap_per_length: np.ndarray
    """These three are (heads, steps, 16). The last two are empty if the layer has no targets."""
    values: int
    carried: int
    slope: float
    loop: int
    loop_length: float

    @classmethod
    def of(cls, layer: GraphLayer, block: Block) -> Weights:
        """The block gives its own constants beside its result."""
        _, per_length, *by_channel = block(*block.example(1))
        steps = -(-layer.channels // STEP)
        padded = (np.pad(each, [(0, 0), (0, steps * STEP - layer.channels)]) for each in by_channel)
        bias, gap_weights, gap_per_length = (each.reshape(layer.heads, steps, STEP) for each in padded)
        if not layer.has_targets:
            gap_weights = gap_per_length = gap_weights[:0]
        columns = np.arange(layer.heads)[:, None] * layer.channels + np.arange(steps) * STEP
        if layer.loop_length == "mean":
            loop = MEAN_LOOP, 0.0
        else:
            loop = (NO_LOOP, 0.0) if layer.loop_length is None else (FIXED_LOOP, layer.loop_length)
        return cls(
            per_length, columns, bias, gap_weights, gap_per_length, layer.values, layer.carried, layer.slope, *loop
        )


@inlined
def leaky(raw: Vector, slope: float) -> Vector:
    return if_greater(raw, spread(0), raw, raw * spread(slope))


@inlined
def gap_terms(weights: Weights, step: int, rows: np.ndarray, targets: int) -> tuple[tuple[Vector, ...], ...]:
    """What `weighted_gap` needs for all of a node's edges: for each of a step's two vectors."""
    low = step * STEP
    high = low + LANES
    return (
        (load(rows, targets), load(weights.gap_per_length, low), load(weights.gap_weights, low)),
        (load(rows, targets + LANES), load(weights.gap_per_length, high), load(weights.gap_weights, high)),
    )


@inlined
def weighted_gap(rows: np.ndarray, source: int, length: float, terms: tuple[tuple[Vector, ...], ...]) -> Vector:
    """One step of the second term of an edge's logit, as a vector that is still to be summed."""
    (low_target, low_per_length, low_weight), (high_target, high_per_length, high_weight) = terms
    low = magnitude(load(rows, source) + low_target + low_per_length * spread(length))
    high = magnitude(load(rows, source + LANES) + high_target + high_per_length * spread(length))
    return low * low_weight + high * high_weight
