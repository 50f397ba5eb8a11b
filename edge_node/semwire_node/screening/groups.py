"""A quick, rough grouping of spectra that uses neither the image nor the points' positions."""

from typing import NamedTuple

import numpy as np

from semwire_node.arrays import evenly
from semwire_node.phases.counting import Mixture, distance, shares

# With no more counts than this, a spectrum from a grain's edge is shared between the groups on both sides.
_TRUSTED_COUNTS = 80.0
_STARTS = 16
_ROUNDS = 7
_FITTED_POINTS = 1200
_SAME_GROUP = 0.03


class Groups(NamedTuple):
    chances: np.ndarray
    """(n, groups)"""
    variety: float
    """The nats a point that the groups gain over one spectrum for all, on points that they were not fitted to."""


def rough_groups(counts: np.ndarray) -> Groups:
    """Of two or more spectra that all have counts."""
    counts = counts / (1 + counts.sum(axis=1, keepdims=True) / np.float32(_TRUSTED_COUNTS))
    fitted = evenly(counts[::2], _FITTED_POINTS)
    starts = evenly(fitted, _STARTS) + fitted.mean(axis=0)
    groups = Mixture(starts.astype(float), np.ones(len(starts)))
    for _ in range(_ROUNDS):
        groups = Mixture.of(fitted, groups.posterior(fitted)[0])
    groups = _without_repeats(groups)
    chances, likelihoods = groups.posterior(counts)
    alike = counts[1::2] @ np.log(shares(fitted.sum(axis=0)))
    return Groups(chances, float(np.mean(likelihoods[1::2] - alike)))


def _without_repeats(groups: Mixture) -> Mixture:
    groups = groups.take(np.argsort(-groups.sizes, kind="stable")[: max(1, (groups.sizes > 1).sum())])
    apart = distance(groups.sums[:, None], shares(groups.sums)[None], groups.sums.sum(axis=1))[0]
    owners = np.arange(len(groups.sizes))
    for row in range(len(owners)):
        alike = np.flatnonzero(apart[row, :row] < _SAME_GROUP)
        owners[row] = owners[alike[0]] if len(alike) else row
    kept, numbers = np.unique(owners, return_inverse=True)
    return groups.grouped(numbers, len(kept))
