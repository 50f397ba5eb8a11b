"""Parts of a spectrum that are no element's lines, as terms for a fit."""

import numpy as np
from scipy import fft, ndimage

_KNOTS_KEV = (0.1, 0.2, 0.3, 0.39, 0.47, 0.65, 1.0, 1.6, 2.4, 3.6, 5.5, 8.0, 11.0, 15.0, 20.0)
_NOISE_KEV = 0.22
_SOFT_KEV = 0.85
_LOWERED_KEV = 0.05
_SMEAR_KEV = 0.25
_TAIL_KEV = 0.15


def continuum_terms(continuum: np.ndarray, centres_kev: np.ndarray) -> np.ndarray:
    """Overlapping pieces that add up to the continuum, so that a fit can bend it."""
    return continuum * np.array([np.interp(centres_kev, _KNOTS_KEV, row) for row in np.eye(len(_KNOTS_KEV))])


def sum_peaks(counts: np.ndarray, edges_kev: np.ndarray) -> np.ndarray:
    """Where two photons of this spectrum appear if they are taken for one, as shares. The channels are even.

    The rows are for two soft photons, one of each, and two hard ones, for the electronics miss soft ones more often.
    """
    step_kev = edges_kev[1] - edges_kev[0]
    centres_kev = edges_kev[:-1] + step_kev / 2
    shares = counts * (centres_kev > _NOISE_KEV) / (counts[centres_kev > _NOISE_KEV].sum() + 1e-9)
    size = fft.next_fast_len(2 * len(counts))
    soft, hard = fft.rfft([shares * (centres_kev < _SOFT_KEV), shares * (centres_kev >= _SOFT_KEV)], size)
    pairs = np.maximum(fft.irfft([soft**2, 2 * soft * hard, hard**2], size), 0)
    places = np.arange(size) + centres_kev[0] / step_kev
    return np.array([np.interp(np.arange(len(counts)), places, row, left=0) for row in pairs])


def misshapen(peaks: np.ndarray, centres_kev: np.ndarray) -> np.ndarray:
    """Sum peaks moved a little down, and spread far down, as by pulses that partly overlap; and made narrower."""
    moved = np.interp(centres_kev + _LOWERED_KEV, centres_kev, peaks)
    narrowing = np.gradient(np.gradient(peaks, centres_kev), centres_kev) * _LOWERED_KEV**2 / 4
    return np.array([moved, _decaying(peaks[::-1], centres_kev, _SMEAR_KEV)[::-1], narrowing])


def tails(peaks: np.ndarray, centres_kev: np.ndarray) -> np.ndarray:
    """Each row spread upwards, as by noise that piles on; then each spread downwards, as by lost charge."""
    upwards = _decaying(peaks, centres_kev, _TAIL_KEV)
    return np.vstack([upwards, _decaying(peaks[:, ::-1], centres_kev, _TAIL_KEV)[:, ::-1]])


def _decaying(peaks: np.ndarray, centres_kev: np.ndarray, length_kev: float) -> np.ndarray:
    step_kev = centres_kev[1] - centres_kev[0]
    shape = np.exp(-np.arange(0, 4 * length_kev, step_kev) / length_kev)
    return ndimage.convolve1d(peaks, shape / shape.sum(), mode="constant", origin=-(len(shape) // 2))


def zero_peak_tails(centres_kev: np.ndarray) -> np.ndarray:
    """The electronics' own noise reaches into the first channels, where it would pass for boron."""
    return np.exp(-(centres_kev - centres_kev[0]) / np.array([[0.008], [0.018], [0.035]]))
