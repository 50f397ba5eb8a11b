"""How far the map disagrees with a full EDS map, from points drawn uniformly and judged before they count.

Each audit tests the map as it was then, which was worse than it is now. So audits calibrate the map's
own estimate of its error: the errors seen, over the errors it expected, scale what it expects now.
"""

from collections import Counter, deque
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from semwire.wire.messages import Estimate

_FEWEST = 20
# Audits from before the field had this share of its present points met a map of another kind.
_EARLIEST = 0.25
# Adaptive points seek out real errors, so those fall faster than the map expects, as a power of the number
# of points. On the training maps that power is about 0.15 where the map has as many errors as it expects, which
# are then mostly noise, and 0.55 where it has a fifth as many. The interval allows for doubt in it.
_SEEN_SHARES = (0.2, 0.9)
_TRENDS = (0.55, 0.15)
_TREND_DOUBT = 0.28


class _Row(NamedTuple):
    said: int
    own: int
    expected_error: float
    points: int


class Audit:
    def __init__(self) -> None:
        self._asked: dict[int, _Row] = {}
        self._rows: deque[_Row] = deque()
        self._ratios = np.zeros(3)
        self.pairs: tuple[tuple[int, int, int], ...] = ()
        """What the map said, what the spectrum said, and how often."""
        self.has_started_over = False

    def start_over(self) -> None:
        """Earlier audits compared the map with spectra from other places."""
        self._asked.clear()
        self._rows.clear()
        self.pairs = ()
        self.has_started_over = True

    def ask(self, pixel: int, label: int, expected_error: float, points: int) -> None:
        """Note what the map says of a pixel that is about to be measured, and how likely it thinks that is wrong."""
        self._asked[pixel] = _Row(label, label, expected_error, points)

    def forget(self, pixel: int) -> None:
        self._asked.pop(pixel, None)

    def awaits(self, pixel: int) -> bool:
        return pixel in self._asked

    def judge(self, own_labels: dict[int, int], points: int, shown_as: np.ndarray | None) -> None:
        """Take what these pixels' own spectra say; `shown_as` maps labels through the user's merges."""
        self._rows.extend(self._asked.pop(pixel)._replace(own=label) for pixel, label in own_labels.items())
        while len(self._rows) > _FEWEST and self._rows[0].points < _EARLIEST * points:
            self._rows.popleft()
        said, own, expected, then = (np.array(column) for column in zip(*self._rows, strict=True))
        self.pairs = tuple(
            (*pair, count) for pair, count in Counter(zip(said.tolist(), own.tolist(), strict=True)).items()
        )
        wrong = said != own if shown_as is None else shown_as[said] != shown_as[own]
        # Jeffreys' 95% interval for the share of audits that failed.
        low, middle, high = betaincinv(wrong.sum() + 0.5, (~wrong).sum() + 0.5, [0.025, 0.5, 0.975])
        # It narrows as far as confidence foretold which would fail.
        unforeseen = (np.mean((wrong - expected * wrong.mean() / expected.mean()) ** 2) + 0.05) / (wrong.var() + 0.05)
        age = np.log(points / then)
        below, above = np.hypot(np.log([middle / low, high / middle]) * unforeseen**0.5, _TREND_DOUBT * age.mean())
        trend = np.interp(middle / expected.mean(), _SEEN_SHARES, _TRENDS)
        self._ratios = middle * np.exp([0, -below, above]) / np.mean(expected * np.exp(trend * age))

    def estimate(self, expected_error: float) -> Estimate | None:
        if len(self._rows) < _FEWEST:
            return None
        error, low, high = np.minimum(self._ratios * expected_error, 1).tolist()
        return Estimate(error, low, high, len(self._rows))
