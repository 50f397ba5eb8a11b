"""The evidence of an image's other channels, such as cathodoluminescence, which multiplies the network's chances."""

from collections.abc import Sequence

import numpy as np

from semwire_node.inference.classfree.greys import CANDIDATES, densities

# A channel that repeats part of what the grey says counts for less.
_POWERS = (0.3, 0.6, 1.0)
_FEWEST_POINTS = 60
_LEAST_NATS = 0.005
_SIGMAS = 3.0
# No channel makes a phase less likely than another by more than this, for edges and cracks fit none.
_LEAST_ODDS = 0.01

SideOdds = list[tuple[np.ndarray, np.ndarray]]
"""For each channel that helps: every pixel's bin, and the (BINS, phases) odds."""


def side_odds(
    grey_bins: np.ndarray, sides: Sequence[np.ndarray], pixels: np.ndarray, labels: np.ndarray, phases: int
) -> SideOdds:
    """A channel counts if, learned on half of the points at `pixels`, it predicts the others better than grey alone."""
    if len(labels) < _FEWEST_POINTS or not sides:
        return []
    chances = _held_out_odds(grey_bins[pixels], labels, phases) * (np.bincount(labels, minlength=phases) + 0.05)
    helpful = []
    for bins in sides:
        odds = _held_out_odds(bins[pixels], labels, phases)
        gains = [_fit(chances * odds**power, labels) - _fit(chances, labels) for power in _POWERS]
        best = int(np.argmax([each.mean() for each in gains]))
        if gains[best].mean() > max(_LEAST_NATS, _SIGMAS * gains[best].std() / len(labels) ** 0.5):
            chances *= odds ** _POWERS[best]
            table = _odds(bins[pixels], labels, phases) ** _POWERS[best]
            helpful.append((np.ascontiguousarray(bins[:, 1]), table.astype(np.float32)))
    return helpful


def weigh(chances: np.ndarray, phases: np.ndarray, pixels: np.ndarray, sides: SideOdds) -> None:
    """Change the chances of the pixels' (CANDIDATES, n) phases, and keep that of none of them."""
    if not sides:
        return
    weighed = chances[:CANDIDATES] * (phases >= 0)
    total = weighed.sum(axis=0)
    for bins, table in sides:
        weighed *= table[bins[pixels], phases]
    chances[:CANDIDATES] = weighed * total / (weighed.sum(axis=0) + 1e-30)


def _odds(bins: np.ndarray, labels: np.ndarray, phases: int) -> np.ndarray:
    density = densities(bins, labels, np.ones(len(labels)), phases)[1]
    return density / density.max(axis=1, keepdims=True) + _LEAST_ODDS


def _held_out_odds(bins: np.ndarray, labels: np.ndarray, phases: int) -> np.ndarray:
    odds = np.empty((len(labels), phases))
    for half in range(2):
        odds[half::2] = _odds(bins[1 - half :: 2].copy(), labels[1 - half :: 2].copy(), phases)[bins[half::2, 1]]
    return odds


def _fit(chances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.log(chances[np.arange(len(labels)), labels] / chances.sum(axis=1))
