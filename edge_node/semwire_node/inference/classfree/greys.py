"""The field's own relation of each phase to grey level, and to the other phases."""

from typing import NamedTuple

import numpy as np

from semwire_node.arrays import kernel
from semwire_node.inference.greyscale import BINS

CANDIDATES = 4
# These keep a few points from showing that two phases go together, or never do.
_MADE_UP_MEETINGS = 3.0


class GreyTable(NamedTuple):
    """Logarithms are scaled to lie about -1 to 1."""

    evidence: np.ndarray
    """(2, BINS, phases, 2): for raw and smooth grey, log p(phase | grey) and log p(grey | phase)."""
    likeliest: np.ndarray
    """(BINS, CANDIDATES) phases by smooth grey; -1 pads."""
    phases: np.ndarray
    """(phases, 3): log share, log number of points, and how often a point's nearest one agrees with it."""
    coherence: float
    """That agreement over all phases: low in speckled rock, high in coarse."""
    affinities: np.ndarray
    """(phases, phases): the log of how much commoner the second is beside a point of the first than elsewhere."""

    def confusion(self) -> np.ndarray:
        """(phases, phases): the chances of each phase, given only the smooth grey of a pixel of each."""
        posterior, density = self.evidence[1].transpose(2, 0, 1)
        return np.exp(4 * (density - 1.5)).T @ np.exp(3 * (posterior - 1))


def grey_table(bins: np.ndarray, labels: np.ndarray, beside: np.ndarray, areas: np.ndarray, phases: int) -> GreyTable:
    """From points' (n, 2) grey bins, their phases, the (n, k) phases of their nearest others, and their areas.

    Adaptive points seek out rare phases and odd greys, so each counts only for the area that it stands for.
    """
    sizes = np.bincount(labels, minlength=phases)
    weights = areas * len(areas) / (areas.sum() + 1e-9)
    masses = np.bincount(labels, weights, phases)
    within_phase = weights * sizes[labels] / masses[labels]
    agrees = labels == beside[:, 0]
    agreeing = np.bincount(labels, within_phase * agrees, phases)
    coherence = (weights @ agrees + 1) / (len(labels) + 2)
    shares = (masses + 0.05) / (masses + 0.05).sum()
    density = densities(bins, labels, within_phase, phases)
    joint = density * shares
    posterior = joint / joint.sum(axis=2, keepdims=True)
    evidence = np.stack([np.log(posterior + 1e-3) / 3 + 1, np.log(density + 1e-5) / 4 + 1.5], axis=3)
    likeliest = np.full((BINS, CANDIDATES), -1, np.int16)
    ranked = np.argsort(-joint[1] * (sizes > 0), axis=1, kind="stable")[:, : min(CANDIDATES, (sizes > 0).sum())]
    likeliest[:, : ranked.shape[1]] = ranked
    facts = np.stack(
        [np.log(shares) / 4 + 1, np.log1p(np.minimum(sizes, 300)) / 3 - 1, (agreeing + coherence) / (sizes + 1)], axis=1
    )
    affinities = _affinities(labels, beside, weights, shares)
    return GreyTable(evidence.astype(np.float32), likeliest, facts.astype(np.float32), float(coherence), affinities)


def _affinities(labels: np.ndarray, beside: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    count = len(shares)
    pairs = (beside.astype(int) * count + labels[:, None]).ravel()
    meetings = np.bincount(pairs, np.repeat(weights, beside.shape[1]), count**2).reshape(count, count)
    by_chance = meetings.sum(axis=1, keepdims=True) * shares
    return (np.log((meetings + _MADE_UP_MEETINGS) / (by_chance + _MADE_UP_MEETINGS)) / 2).astype(np.float32)


@kernel
def densities(bins: np.ndarray, labels: np.ndarray, weights: np.ndarray, phases: int) -> np.ndarray:
    """Kernel estimates of p(bin | phase), wider and heavier in the tails the fewer points a phase has."""
    counts = np.zeros((2, phases, BINS))
    for n, label in enumerate(labels):
        for view in range(2):
            counts[view, label, bins[n, view]] += weights[n]
    density = np.empty((2, BINS, phases))
    distance = np.arange(1.0 - BINS, BINS)
    for view in range(2):
        for phase in range(phases):
            below = np.cumsum(counts[view, phase])
            size = below[-1]
            spread = (np.searchsorted(below, 0.75 * size) - np.searchsorted(below, 0.25 * size)) / 1.35
            width = max(0.6, (size * spread + 3 * 3.5) / (size + 3) * max(size, 1.0) ** -0.25)
            bump = (1 + (distance / width) ** 2 / 3) ** -2
            total = np.full(BINS, 1e-6)
            for centre in np.flatnonzero(counts[view, phase]):
                for place in range(BINS):
                    total[place] += counts[view, phase, centre] * bump[np.uint64(BINS - 1 - centre + place)]
            density[view, :, phase] = total / total.sum()
    return density
