"""Parting materials that share their pools, as small grains of one grey do. Only single points can show them."""

from collections.abc import Generator

import numpy as np

from semwire_node.arrays import evenly
from semwire_node.phases.clustering import halve
from semwire_node.phases.counting import Mixture, distance, shares, tempered
from semwire_node.phases.pooling import Pools

_LARGE_POOL = 6
_MOST_POINTS = 2000
_MOST_POOLS = 400
_NEAREST_OTHERS = 6
_TURNS = 5
_STEPS = 8
_LEAST_NATS = 3.0
# In nats a count. Single points cannot show less.
_LEAST_APART = 0.08


def part_by_points(pools: Pools, own: np.ndarray, others: Mixture) -> Generator[int, None, Mixture | None]:
    """The two materials in the pools `own`, the larger first, if points that had no part in the fit bear them out."""
    if len(own) < 2 or pools.sizes[own].mean() < _LARGE_POOL:
        return None
    # The pools hold more or less of each, which gives a start.
    pooled = pools.read(evenly(own, _MOST_POOLS))
    halves, _ = yield from halve(pooled, np.ones((len(pooled), 1), np.float32))
    whole = halves.grouped(np.zeros(2, int), 1)
    # Other phases come in at the pools' edges, and must not pass for a second material.
    nearness = np.sqrt(shares(others.sums)) @ np.sqrt(shares(whole.sums[0]))
    others = others.take(np.argsort(-nearness, kind="stable")[:_NEAREST_OTHERS])
    counts = tempered(pools.points.read(evenly(pools.members(own)[0], _MOST_POINTS)))
    gain = 0.0
    for turn in range(_TURNS):
        is_tested = np.arange(len(counts)) % _TURNS == turn
        two, one = (_refined(counts[~is_tested], start, others) for start in (halves, whole))
        gain += (two.posterior(counts[is_tested])[1] - one.posterior(counts[is_tested])[1]).sum()
        yield 4 * _STEPS * len(counts)
        if gain < -_LEAST_NATS:
            return None
    halves = _refined(counts, halves, others).take(np.s_[:2])
    apart = distance(halves.sums[0], shares(halves.sums[1]), halves.sums[1].sum())[0]
    if gain < _LEAST_NATS or apart < _LEAST_APART or halves.sizes.min() < _LARGE_POOL:
        return None
    return halves.take(np.argsort(-halves.sizes, kind="stable"))


def _refined(counts: np.ndarray, start: Mixture, others: Mixture) -> Mixture:
    """`start` fitted to these points, followed by the `others`, of which only the sizes are."""
    free = len(start.sizes)
    mixture = Mixture(start.sums, np.ones(free)).join(Mixture(others.sums, np.full(len(others.sizes), 0.1)))
    for _ in range(_STEPS):
        fitted = Mixture.of(counts, mixture.posterior(counts)[0])
        mixture = Mixture(np.vstack([fitted.sums[:free], others.sums]), fitted.sizes)
    return mixture
