"""How well the greys under some points foretell their groups of spectra, beyond what their neighbours do.

Adaptive points go where the grey and the neighbours disagree. By the grey alone, they would seem to fit better
anywhere but where they were aimed.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from semwire_node.arrays import kernel

_NEIGHBOURS = 6
_FROM_AFAR = 0.15
_LEVELS = 48
# Every group may have any grey this often, as on cracks and edges.
_STRAYS = 0.03
_BLUR = np.exp(-(np.subtract.outer(np.arange(_LEVELS), np.arange(_LEVELS)) ** 2) / (2 * 1.2**2))
_BLUR /= _BLUR.sum(axis=0)


class Agreement(NamedTuple):
    labels: np.ndarray
    priors: np.ndarray
    """(n, groups)"""
    levels: np.ndarray
    """For each of the image's 256 greys, its place among `_LEVELS`. Common greys are told apart more finely."""

    @classmethod
    def of(cls, grey: np.ndarray, yx: np.ndarray, labels: np.ndarray) -> Agreement:
        away, around = KDTree(yx, balanced_tree=False).query(yx, list(range(2, _NEIGHBOURS + 2)))
        shares = np.bincount(labels) / len(labels)
        priors = np.zeros((len(labels), len(shares)))
        for rank, weights in enumerate((1 / (1 + away)).T):
            priors[np.arange(len(labels)), labels[around[:, rank]]] += weights
        priors = (1 - _FROM_AFAR) * priors / priors.sum(axis=1, keepdims=True) + _FROM_AFAR * shares
        greys = grey.ravel()[:: 1 + grey.size // 20_000]
        places = np.cumsum(np.sqrt(np.bincount(greys[greys >= 0].astype(int), minlength=256) + 1e-6))
        return cls(labels, priors, places / places[-1] * (_LEVELS - 1.001))

    def nats(self, greys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each point's grey adds, and the slope of that with the grey. A negative grey adds nothing."""
        places, paces, counts = _count(greys, self.labels, self.levels, self.priors.shape[1])
        density = _BLUR @ counts
        density = density + (_STRAYS * counts.sum(axis=0) + 3) * (density.sum(axis=1, keepdims=True) + 0.1) / len(greys)
        return _nats(places, paces, self.labels, self.priors, density / density.sum(axis=0))


@kernel
def _count(greys: np.ndarray, labels: np.ndarray, levels: np.ndarray, groups: int) -> tuple[np.ndarray, ...]:
    places = np.full(len(greys), -1.0)
    paces = np.zeros(len(greys))
    counts = np.zeros((_LEVELS, groups))
    for n, grey in enumerate(greys):
        if grey >= 0:
            below = min(int(grey), len(levels) - 2)
            paces[n] = levels[below + 1] - levels[below]
            places[n] = levels[below] + paces[n] * min(grey - below, 1.0)
            level = int(places[n])
            counts[level, labels[n]] += level + 1 - places[n]
            counts[level + 1, labels[n]] += places[n] - level
    return places, paces, counts


@kernel
def _nats(
    places: np.ndarray, paces: np.ndarray, labels: np.ndarray, priors: np.ndarray, density: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    nats = np.zeros(len(places))
    slopes = np.zeros(len(places))
    for n, place in enumerate(places):
        if place < 0:
            continue
        level = int(place)
        low = high = 0.0
        for group in range(priors.shape[1]):
            low += priors[n, group] * density[level, group]
            high += priors[n, group] * density[level + 1, group]
        own_rise = density[level + 1, labels[n]] - density[level, labels[n]]
        own = density[level, labels[n]] + own_rise * (place - level)
        any_group = low + (high - low) * (place - level)
        nats[n] = np.log(own / any_group)
        slopes[n] = paces[n] * (own_rise / own - (high - low) / any_group)
    return nats, slopes
