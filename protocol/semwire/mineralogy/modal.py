"""Modal shares: the map's, corrected by the audit points where they show a bias.

A map that gives each pixel its likeliest phase overstates the common ones. Audit points are uniform, so
the mean of (what the spectrum said - what the map said) measures that bias without being swayed by
where the adaptive points went.
"""

from collections import defaultdict

import numpy as np

from semwire.maps.mirror import Result


class Corrections:
    def __init__(self) -> None:
        self.audits = 0
        self._pixels: dict[int, float] = defaultdict(float)
        self._variance: dict[int, float] = defaultdict(float)
        self._unaudited_doubt: dict[int, float] = defaultdict(float)
        self._audited_pixels = 0.0

    def add(self, result: Result, counted: np.ndarray) -> None:
        """`counted` is the field's labels, with -1 where another field counts instead."""
        pairs = [pair for pair in result.audits if pair[0] in result.classes and pair[1] in result.classes]
        if not (total := sum(count for _, _, count in pairs)):
            doubts = np.bincount(counted.ravel() + 1, 1 - result.confidence.ravel())[1:]
            for key in np.flatnonzero(doubts).tolist():
                self._unaudited_doubt[key] += doubts[key]
            return
        pixels = min(result.audited_pixels, int((counted >= 0).sum()))
        self.audits = self.audits + total
        self._audited_pixels = self._audited_pixels + pixels
        for said, own, count in pairs:
            for key, sign in ((said, -1), (own, 1)) if said != own else ():
                self._pixels[key] += sign * count * pixels / total
                self._variance[key] += count * (pixels / total) ** 2

    def of(self, keys: list[int], mapped: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The best estimate of each class's pixels, and the ends of its 95% interval."""
        shift, variance, doubt = (
            np.array([held[key] for key in keys]) for held in (self._pixels, self._variance, self._unaudited_doubt)
        )
        # A class on which no audit failed still has the uncertainty of one that nearly did.
        variance = variance + (self._audited_pixels / max(self.audits, 1)) ** 2
        # A correction no larger than its own noise would only add noise.
        best = np.maximum(mapped + shift * np.clip(1 - variance / (shift**2 + 1e-9), 0, 1), 0)
        margin = 1.96 * np.sqrt(variance) + doubt
        return best, np.clip(mapped + shift - margin, 0, best), np.maximum(mapped + shift + margin, best)
