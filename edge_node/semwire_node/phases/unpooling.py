"""Parting materials that share their pools, as small grains of one grey do.

One weak spectrum says little, but neighbours are mostly of one material. Two materials are fitted so that each point
leans on those around it, and are believed if they predict the counts of points that had no part in the fit.
"""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from semwire_node.arrays import evenly
from semwire_node.phases.clustering import halve
from semwire_node.phases.counting import Mixture, distance, shares, tempered
from semwire_node.phases.pooling import Pools

_LARGE_POOL = 6
_MOST_POINTS = 2000
_NEAREST_OTHERS = 6
_NEIGHBOURS = 7
_ODD_SHARE = 0.04
_TELLING_BINS = 8
_FEW_COUNTS = 20
_TURNS = 5
_STEPS = 8
_LEAST_NATS = 3.0
# In nats a count. Single points cannot show less.
_LEAST_APART = 0.08
# The weight of a material's share of all points, beside its share of a point's neighbours.
_FROM_AFAR = 0.1
_LOCAL_POWER = 1.5
# Two materials differ in a few bins. A difference of fewer standard deviations than this is taken for noise.
_BIN_SIGMAS = 1.5


class _Sample(NamedTuple):
    counts: np.ndarray
    company: sparse.csr_array
    """Each row averages over a point's neighbours among these."""
    others: np.ndarray
    """The shares of other phases. They come in at the pools' edges, and must not pass for a second material."""


class _Fit(NamedTuple):
    materials: Mixture
    heard_nats: float
    tested_nats: float
    """The log likelihood of the points that were left out."""


def part_by_points(pools: Pools, own: np.ndarray, others: Mixture) -> Generator[int, None, Mixture | None]:
    """The two materials in the pools `own`, the larger first, if there are two."""
    if len(own) < 2 or pools.sizes[own].mean() < _LARGE_POOL:
        return None
    sample = _sample_of(pools, own, others)
    points = len(sample.counts)
    gain = 0.0
    for turn in range(_TURNS):
        is_tested = np.arange(points) % _TURNS == turn
        two = yield from _fit_two(sample, is_tested)
        gain += two.tested_nats - _fit(sample, np.ones((points, 1), np.float32), is_tested).tested_nats
        yield 6 * _STEPS * points
        if gain < -_LEAST_NATS:
            return None
    halves = (yield from _fit_two(sample, np.zeros(points, bool))).materials
    apart = distance(halves.sums[0], shares(halves.sums[1]), halves.sums[1].sum())[0]
    if gain < _LEAST_NATS or apart < _LEAST_APART or halves.sizes.min() < _LARGE_POOL:
        return None
    return halves.take(np.argsort(-halves.sizes, kind="stable"))


def _sample_of(pools: Pools, own: np.ndarray, others: Mixture) -> _Sample:
    """Whole pools are taken, so that points keep their neighbours."""
    members = pools.members(evenly(own, int(_MOST_POINTS / pools.sizes[own].mean())))[0]
    counts = tempered(pools.points.read(members))
    places = np.full(len(pools.of_point), -1)
    places[members] = np.arange(len(members))
    beside = places[pools.points.around[members, 1:]]
    is_linked = (beside >= 0) & (beside != places[members, None])
    rows = np.nonzero(is_linked)[0]
    weights = 1 / is_linked.sum(axis=1, dtype=np.float32)[rows]
    company = sparse.csr_array((weights, (rows, beside[is_linked])), (len(members), len(members)))
    nearness = np.sqrt(shares(others.sums)) @ np.sqrt(shares(counts.sum(axis=0)))
    return _Sample(counts, company, shares(others.sums[np.argsort(-nearness, kind="stable")[:_NEAREST_OTHERS]]))


def _fit_two(sample: _Sample, is_tested: np.ndarray) -> Generator[int, None, _Fit]:
    """The better from two starts: an even split of the neighbourhoods, and the oddest of them against the rest."""
    heard = _in_telling_bins(sample.counts * ~is_tested[:, None], sample.company)
    around = heard + _NEIGHBOURS * (sample.company @ heard)
    halves, _ = yield from halve(around, np.ones((len(around), 1), np.float32))
    oddness = distance(around, shares(heard.sum(axis=0)), np.inf)[1]
    is_odd = oddness >= np.quantile(oddness, 1 - _ODD_SHARE)
    starts = halves.posterior(around)[0], np.stack([is_odd, ~is_odd], axis=1).astype(np.float32)
    return max((_fit(sample, start, is_tested) for start in starts), key=lambda fit: fit.heard_nats)


def _in_telling_bins(counts: np.ndarray, company: sparse.csr_array) -> np.ndarray:
    """The bins in which neighbours most stray together, and then the sum of all others."""
    totals = counts.sum(axis=1)
    residuals = counts - totals[:, None] * shares(counts.sum(axis=0)).astype(np.float32)
    agreement = (residuals * (company @ residuals)).sum(axis=0) / (counts.sum(axis=0) + _FEW_COUNTS)
    telling = counts[:, np.argsort(-agreement, kind="stable")[:_TELLING_BINS]]
    return np.column_stack([telling, np.maximum(totals - telling.sum(axis=1), 0)])


def _fit(sample: _Sample, start: np.ndarray, is_tested: np.ndarray) -> _Fit:
    """From each point's first chances of the materials."""
    counts, company, others = sample
    free = start.shape[1]
    is_heard = ~is_tested[:, None]
    chances = np.hstack([start, np.full((len(counts), len(others)), 0.02, np.float32)])
    for _ in range(_STEPS):
        materials = Mixture.of(counts, chances[:, :free] * is_heard)
        scores = counts @ np.log(np.vstack([_without_noise(materials.sums), others])).T.astype(np.float32)
        best = scores.max(axis=1, keepdims=True)
        likelihoods = np.exp(np.maximum(scores - best, -60))
        priors = (company @ chances + _FROM_AFAR * chances.mean(axis=0) + 1e-4) ** _LOCAL_POWER
        priors /= priors.sum(axis=1, keepdims=True)
        chances = np.where(is_heard, priors * likelihoods, priors)
        chances /= chances.sum(axis=1, keepdims=True)
    nats = np.log((priors * likelihoods).sum(axis=1)) + best[:, 0]
    return _Fit(materials, float(nats[~is_tested].sum(dtype=float)), float(nats[is_tested].sum(dtype=float)))


def _without_noise(sums: np.ndarray) -> np.ndarray:
    """The shares of each row, drawn towards those of all rows in the bins where they hardly differ."""
    whole = shares(sums.sum(axis=0))
    totals = sums.sum(axis=1, keepdims=True) + 1e-6
    steps = sums / totals - whole
    variances = whole / totals * (1 - totals / totals.sum())
    kept = np.maximum(1 - _BIN_SIGMAS**2 * variances / (steps**2 + 1e-12), 0) * (len(sums) > 1)
    models = np.maximum(whole + kept * steps, whole / 20)
    return models / models.sum(axis=1, keepdims=True)
