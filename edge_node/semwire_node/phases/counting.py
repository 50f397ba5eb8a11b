"""Counting statistics of spectra: how well a point fits a phase, and how far two spectra differ.

Counts are multinomial, so dose drops out. A real phase also varies from point to point, so no
spectrum is trusted beyond about `_TRUSTED` counts, however long the beam dwelt.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

_TRUSTED = 2000.0
_PRIOR_COUNTS = 0.2
_TELLING_COUNTS = 400.0
_PLACES = np.arange(-6, 15) / 8
SAME = 0.012
"""Spectra within this many nats a count are one material. Albite and oligoclase lie about 0.03 apart."""
SIGMAS = 4.5
"""A difference of fewer standard deviations may be noise."""


def tempered(counts: np.ndarray) -> np.ndarray:
    return counts / (1 + counts.sum(axis=-1, keepdims=True) / np.float32(_TRUSTED))


def shares(sums: np.ndarray) -> np.ndarray:
    smoothed = sums + _PRIOR_COUNTS
    return smoothed / smoothed.sum(axis=-1, keepdims=True)


class Mixture(NamedTuple):
    """Phases as the sums of their points' tempered counts, and the numbers of those points."""

    sums: np.ndarray
    sizes: np.ndarray

    @classmethod
    def empty(cls, bins: int) -> Mixture:
        return cls(np.zeros((0, bins)), np.zeros(0))

    @classmethod
    def of(cls, counts: np.ndarray, posterior: np.ndarray) -> Mixture:
        """From rows of counts, and each row's weight in each phase."""
        return cls((posterior.T @ counts).astype(float), posterior.sum(axis=0, dtype=float))

    def grouped(self, groups: np.ndarray, count: int) -> Mixture:
        sums = np.zeros((count, self.sums.shape[1]))
        np.add.at(sums, groups, self.sums)
        return Mixture(sums, np.bincount(groups, self.sizes, count))

    def take(self, rows: np.ndarray | list[int] | slice) -> Mixture:
        return Mixture(self.sums[rows], self.sizes[rows])

    def join(self, other: Mixture) -> Mixture:
        return Mixture(np.concatenate([self.sums, other.sums]), np.concatenate([self.sizes, other.sizes]))

    def posterior(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's probability of each phase, and its log likelihood."""
        return self.classifier().posterior(counts)

    def classifier(self) -> Classifier:
        prior = np.log((self.sizes + 1e-3) / self.sizes.sum())
        return Classifier(np.log(shares(self.sums)).T.astype(np.float32), prior.astype(np.float32))


class Classifier(NamedTuple):
    """A mixture's logarithms, for those who judge a few points at a time."""

    log_shares: np.ndarray
    log_priors: np.ndarray

    def posterior(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = counts @ self.log_shares + self.log_priors
        best = scores.max(axis=1, keepdims=True)
        odds = np.exp(np.maximum(scores - best, -60))
        total = odds.sum(axis=1, keepdims=True)
        return odds / total, (best + np.log(total))[:, 0]


def freedom(expected: np.ndarray) -> np.ndarray:
    """The mean of `distance`'s statistic under noise alone: nearly empty bins count for little."""
    return (expected / (expected + 0.5)).sum(axis=-1)


def gain_by_chance(halves: Mixture) -> float:
    """By how many nats two clusters that were fitted to one material may explain its spectra better than one."""
    minor = halves.sums[halves.sizes.argmin()]
    return float(1.1 * freedom(shares(halves.sums.sum(axis=0)) * minor.sum()) + 5)


def distance(counts: np.ndarray, model: np.ndarray, model_counts: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """How far counts lie from the shares `model`, which were estimated from `model_counts` counts.

    Gives the divergence in nats a count, less what noise explains; and that excess in standard deviations.
    """
    total = counts.sum(axis=-1)
    expected = model * total[..., None]
    statistic = 4 * ((np.sqrt(counts + 0.375) - np.sqrt(expected + 0.375)) ** 2).sum(axis=-1)
    free = freedom(expected) + 1e-6
    inflation = 1 + total / (model_counts + 1e-6)
    excess = statistic - free * inflation
    return excess / (2 * total + 1e-6), excess / (np.sqrt(2 * free + 4) * inflation)


def places_along(counts: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where spectra lie on the line from one set of shares, at 0, to another, at 1; and the variance of each place."""
    contrast = np.log(second / first)
    span = (second - first) @ contrast
    totals = counts.sum(axis=1) + 1e-9
    return (counts @ contrast / totals - first @ contrast) / span, 1 / (totals * span)


def density_between(counts: np.ndarray, first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> float:
    """How many of these spectra lie halfway between two sets of shares, against how many lie at the thinner end.

    Counting noise is taken out first, for it would fill any gap.
    """
    places, variances = places_along(counts, first, second)
    variances += (_PLACES[1] - _PLACES[0]) ** 2 / 3
    likelihoods = np.exp(-((places[:, None] - _PLACES) ** 2) / (2 * variances[:, None])) + 1e-6
    # Weak spectra fit anywhere, and many of them would hold the density flat.
    strengths = np.minimum(counts.sum(axis=1) / _TELLING_COUNTS, 1) ** 2
    weights = weights * strengths * strengths.sum() / (weights @ strengths + 1e-9)
    density = np.ones(len(_PLACES))
    for _ in range(15):
        density *= (weights / (likelihoods @ density)) @ likelihoods
    at_first, between, at_second = (density[np.abs(_PLACES - place) < 0.2].sum() for place in (0, 0.5, 1))
    return float((between - 1) / (min(at_first, at_second) + 1e-9))


def blend(counts: np.ndarray, parents: np.ndarray, most: int) -> np.ndarray:
    """Weights, summing to 1, with which at most `most` of the `parents` shares best make up `counts`."""
    target = shares(counts)
    scale = 1 / np.sqrt(target + 0.1 / len(target))
    basis = parents * scale
    goal = target * scale
    weights = np.zeros(len(parents))
    if most > 2:
        chosen = np.argsort(-nnls(basis.T, goal, maxiter=50 * len(parents))[0], kind="stable")[:most]
        weights[chosen] = nnls(basis[chosen].T, goal)[0]
        return (weights + 1e-12) / (weights + 1e-12).sum()
    gram = (basis - goal) @ (basis - goal).T
    own = np.diag(gram)
    apart = own[:, None] + own - 2 * gram + 1e-12
    share = np.clip((own - gram) / apart, 0, 1)
    first, second = np.unravel_index((own - 2 * share * (own - gram) + share**2 * apart).argmin(), gram.shape)
    weights[first] += share[first, second]
    weights[second] += 1 - share[first, second]
    return weights
