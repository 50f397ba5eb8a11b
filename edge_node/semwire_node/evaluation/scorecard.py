"""What a mineralogist reads off a map, each against the reference labels. All are shares, and lower is better."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from skimage.measure import label

_FEWEST_PIXELS = 50
_RARE_SHARE = 0.0005
SMALL_PX = (4, 36)
_SIZED_SHARE = 0.005
_LEEWAY = 0.1
_LEEWAY_POINTS = 0.002


class Scorecard(NamedTuple):
    pixels: float
    rare_phases: float
    modal: float
    small_grains: float
    size: float
    contacts: float

    @classmethod
    def best_of(cls, cards: Iterable[Scorecard]) -> Scorecard:
        return cls(*np.min(list(cards), axis=0).tolist())

    @classmethod
    def median_of(cls, cards: Iterable[Scorecard]) -> Scorecard:
        return cls(*np.median(list(cards), axis=0).tolist())

    def misses(self, goal: Scorecard) -> list[str]:
        """The measures that are neither within a tenth of the goal's nor within 0.2 points."""
        return [
            name
            for name, ours, theirs in zip(self._fields, self, goal, strict=True)
            if ours > theirs + max(_LEEWAY * theirs, _LEEWAY_POINTS)
        ]


class Reference:
    """Maps are given in its classes. Any other value, such as -1, counts as one more class that is always wrong."""

    def __init__(self, truth: np.ndarray, classes: int) -> None:
        self._truth = truth
        self._classes = classes + 1
        self._is_scored = truth >= 0
        self._sizes = np.bincount(truth[self._is_scored], minlength=self._classes)
        self._grains = _grains(truth)
        self._areas = np.bincount(self._grains.ravel())
        self._diameters = self._median_diameters(truth, self._grains)
        self._contacts = self.contacts(truth)

    def score(self, labels: np.ndarray, contacts: np.ndarray | None = None) -> Scorecard:
        """`contacts` are lengths by two classes, if they are not to be counted in the map."""
        labels = self._scored(labels)
        sizes = self._sizes
        total = sizes.sum()
        is_right = (labels == self._truth) & self._is_scored
        hits = np.bincount(labels[is_right], minlength=self._classes)
        called = np.bincount(labels[self._is_scored], minlength=self._classes)
        is_counted = sizes >= min(max(_FEWEST_PIXELS, _RARE_SHARE * float(total)), float(sizes.max()))
        is_small = (self._areas >= SMALL_PX[0]) & (self._areas <= SMALL_PX[1])
        is_small[0] = False
        is_lost = np.bincount(self._grains.ravel(), is_right.ravel())[is_small] < self._areas[is_small] / 2
        is_sized = sizes >= _SIZED_SHARE * total
        diameters = self._median_diameters(labels, _grains(labels))
        contacts = self.contacts(labels) if contacts is None else contacts
        return Scorecard(
            pixels=float(1 - hits.sum() / total),
            rare_phases=float(1 - np.mean(2 * hits[is_counted] / (sizes + called)[is_counted])),
            modal=float(np.abs(called - sizes).sum() / (2 * total)),
            small_grains=float(is_lost.sum() / max(len(is_lost), 1)),
            size=float(np.mean(np.abs(diameters[is_sized] / self._diameters[is_sized] - 1))),
            contacts=float(np.abs(_boundary_shares(contacts) - _boundary_shares(self._contacts)).sum() / 2),
        )

    def contacts(self, labels: np.ndarray) -> np.ndarray:
        labels = self._scored(labels)
        sides = np.zeros(self._classes**2)
        for one, other in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
            meets = (one != other) & (one >= 0) & (other >= 0)
            sides += np.bincount(one[meets] * self._classes + other[meets], minlength=len(sides))
        return sides.reshape(self._classes, -1)

    def _scored(self, labels: np.ndarray) -> np.ndarray:
        return np.where(self._is_scored, np.where(labels < 0, self._classes - 1, labels), -1).astype(np.int64)

    def _median_diameters(self, labels: np.ndarray, grains: np.ndarray) -> np.ndarray:
        """By class, weighted by area: half of its pixels lie in grains that are no wider."""
        areas = np.bincount(grains.ravel())[grains]
        medians = [np.median(areas[labels == each]) if (labels == each).any() else 0 for each in range(self._classes)]
        return np.sqrt(medians)


def _grains(labels: np.ndarray) -> np.ndarray:
    """Numbered from 1. Pixels that share a side are one grain, as in the tables."""
    return label(labels, background=-1, connectivity=1)


def _boundary_shares(sides: np.ndarray) -> np.ndarray:
    pairs = np.triu(sides + sides.T, 1)
    return pairs / max(pairs.sum(), 1)
