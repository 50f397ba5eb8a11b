"""Where a spectrum's peaks lie, and the change of energy scale that takes known peaks to them."""

from functools import cache
from typing import NamedTuple

import numpy as np

from semwire.wire.messages import EnergyAxis

_FILTER_KEV = 0.045
_RANGE_KEV = (0.22, 15.0)
_LEAST_SIGMAS = 5.0
_MOST_PEAKS = 10
# A peak beside one that is this many times as high is pulled by it.
_NEAR_KEV = 0.3
_DWARFED = 4.0
_WIDTH_KEV = 0.09
# Overlaps move a peak by about this much from one material to the next.
_OVERLAP_KEV = 0.003
_SAME_PEAK_KEV = 0.1
_WIDEST_KEV = 0.2
_MOST_GAIN = 0.03
_GAIN_SPREAD = 0.002
# In peaks that must be explained: the cost of any change, of a second unknown, and of each keV of change. So a single
# peak never moves the scale, and lead's is not taken for sulfur's.
_CHANGE_COST = 1.1
_UNKNOWN_COST = 1.0
_COST_A_KEV = 5.0


class Peaks(NamedTuple):
    kev: np.ndarray
    sd_kev: np.ndarray

    @classmethod
    def none(cls) -> Peaks:
        return cls(np.zeros(0), np.zeros(0))

    def joined(self, others: Peaks) -> Peaks:
        """With those of the others that are new."""
        is_new = (np.abs(others.kev[:, None] - self.kev) > _SAME_PEAK_KEV).all(axis=1)
        return Peaks(np.append(self.kev, others.kev[is_new]), np.append(self.sd_kev, others.sd_kev[is_new]))


class Scale(NamedTuple):
    """A peak is recorded `offset_kev + gain * energy` too high."""

    offset_kev: float = 0.0
    gain: float = 0.0

    def error_kev(self, kev: np.ndarray) -> np.ndarray:
        return self.offset_kev + self.gain * kev

    def corrected(self, peaks: Peaks) -> Peaks:
        return Peaks(peaks.kev - self.error_kev(peaks.kev), peaks.sd_kev)


@cache
def _filter(step_kev: float) -> np.ndarray:
    """The curvature of a peak, which a smooth continuum does not pass."""
    reach = int(np.ceil(3.5 * _FILTER_KEV / step_kev))
    away = np.arange(-reach, reach + 1) * step_kev / _FILTER_KEV
    taps = (1 - away**2) * np.exp(-(away**2) / 2)
    return taps - taps.mean()


def find_peaks(counts: np.ndarray, axis: EnergyAxis) -> Peaks:
    taps = _filter(axis.step_kev)
    if len(counts) < len(taps) + 3:
        return Peaks.none()
    heights = np.convolve(counts, taps, "valid")
    sigmas = (heights / np.sqrt(np.convolve(counts, taps**2, "valid") + 4))[1:-1]
    before, here, after = heights[:-2], heights[1:-1], heights[2:]
    tops = np.flatnonzero((here > before) & (here >= after) & (sigmas > _LEAST_SIGMAS))
    between = (after - before)[tops] / (2 * (2 * here - before - after)[tops])
    kev = axis.offset_kev + axis.step_kev * (tops + between + 1 + len(taps) // 2)
    apart = np.abs(kev[:, None] - kev)
    ratios = here[tops] / here[tops, None]
    is_pulled = ((apart < _NEAR_KEV) & (ratios > _DWARFED)) | ((apart < _SAME_PEAK_KEV) & (ratios > 1))
    clear = np.flatnonzero(~is_pulled.any(axis=1) & (kev > _RANGE_KEV[0]) & (kev < _RANGE_KEV[1]))
    clear = clear[np.argsort(-sigmas[tops[clear]], kind="stable")[:_MOST_PEAKS]]
    return Peaks(kev[clear], np.hypot(_WIDTH_KEV / sigmas[tops[clear]], _OVERLAP_KEV))


def fit_scale(peaks: Peaks, known: Peaks, presumed: Scale) -> Scale:
    """The scale on which most of the peaks are known ones. It is `presumed` if fewer than two are on any."""
    errors = peaks.kev[:, None] - known.kev
    own, other = np.nonzero(np.abs(errors - presumed.error_kev(peaks.kev)[:, None]) < _WIDEST_KEV)
    kev = peaks.kev[own]
    changes = errors[own, other] - presumed.error_kev(kev)
    variances = peaks.sd_kev[own] ** 2 + known.sd_kev[other] ** 2
    lines, costs = _candidate_lines(kev, changes)
    fits = np.exp(-((changes - lines[:, :1] - lines[:, 1:] * kev) ** 2) / (8 * variances))
    best = int((fits.sum(axis=1) - costs).argmax())
    weights = fits[best] * (fits[best] > 0.3) / variances
    if np.count_nonzero(weights) < 2:
        return presumed
    terms = np.stack([np.ones(len(kev)), kev])
    normal = (terms * weights) @ terms.T + np.diag([0, _GAIN_SPREAD**-2])
    offset_kev, gain = lines[best] + np.linalg.solve(normal, terms @ (weights * (changes - lines[best] @ terms)))
    return Scale(presumed.offset_kev + float(offset_kev), presumed.gain + float(gain))


def _candidate_lines(kev: np.ndarray, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(n, 2) offsets and gains: no change, either alone through each pair of peaks, and both through each two."""
    first, second = np.nonzero(kev[:, None] > kev + 1)
    gains = (changes[first] - changes[second]) / (kev[first] - kev[second])
    nothing = np.zeros(len(kev))
    lines = np.column_stack(
        [
            np.concatenate([[0], changes, nothing, changes[first] - gains * kev[first]]),
            np.concatenate([[0], nothing, changes / kev, gains]),
        ]
    )
    costs = np.repeat([0, _CHANGE_COST, _CHANGE_COST + _UNKNOWN_COST], [1, 2 * len(kev), len(first)])
    costs += _COST_A_KEV * np.abs(lines @ [1, 2.0]) + 1e3 * (np.abs(lines[:, 1]) > _MOST_GAIN)
    return lines, costs
