"""How far the map disagrees with a full EDS map, from points drawn uniformly and judged before they count.

Each audit tests the map as it was then, which was worse than it is now. So audits calibrate the map's
own estimate of its error: the errors seen, over the errors it expected, scale what it expects now.
"""

import numpy as np
from scipy.special import betaincinv

from semwire.messages import Estimate

_FEWEST = 20
# Audits from before the field had this share of its present points met a map of another kind.
_EARLIEST = 0.1


class Audit:
    def __init__(self) -> None:
        self._asked: dict[int, tuple[int, float, int]] = {}
        self._rows: list[tuple[bool, float, int]] = []
        self._calibration: tuple[int, np.ndarray] | None = None

    def ask(self, pixel: int, label: int, expected_error: float, points: int) -> None:
        """Note what the map says of a pixel that is about to be measured."""
        self._asked[pixel] = label, expected_error, points

    def forget(self, pixel: int) -> None:
        self._asked.pop(pixel, None)

    def awaits(self, pixel: int) -> bool:
        return pixel in self._asked

    def judge(self, pixel: int, label: int, shown_as: np.ndarray | None) -> None:
        """`label` is what the pixel's own spectrum says; `shown_as` maps labels through the user's merges."""
        said, expected_error, points = self._asked.pop(pixel)
        wrong = said != label if shown_as is None else shown_as[said] != shown_as[label]
        self._rows.append((bool(wrong), expected_error, points))
        rows = np.array(self._rows)
        errors, expected, _ = rows[rows[:, 2] >= _EARLIEST * points].T
        # Jeffreys' 95% interval for the share of audits that failed.
        low, high = betaincinv(errors.sum() + 0.5, len(errors) - errors.sum() + 0.5, [0.025, 0.975])
        self._calibration = len(errors), np.array([errors.mean(), low, high]) / expected.mean()

    def estimate(self, expected_error: float) -> Estimate | None:
        if self._calibration is None or self._calibration[0] < _FEWEST:
            return None
        audits, ratios = self._calibration
        error, low, high = np.minimum(ratios * expected_error, 1).tolist()
        return Estimate(error, low, high, audits)
