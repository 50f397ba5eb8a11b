"""Allowing for a grain that is not flat.

Where it hides the beam's spot from the detector, soft X-rays are lost. The continuum is lost with the lines, and so
shows how much. The ratio of peak to background (Statham and Pawley, 1978) would put all of that back, but a particle
also changes the continuum in other ways. So half is put back, and the other half is the error.

Behind a thick grain only the hardest X-rays get through, and the soft ones that are seen were scattered elsewhere.
Nothing can be put back then, and absorption edges pass for elements, so every amount is doubted.
"""

from typing import NamedTuple

import numpy as np

# The continuum is compared with the model's in bands around these energies, of which the last is the reference.
_BANDS_KEV = np.array([1.2, 1.8, 2.7, 4.0, 6.5])
_BAND_SPREAD = 0.15
# On polished specimens no band lies further below the reference than this, as a logarithm.
_USUAL_LOSS = 0.2
_SIGMAS = 3.0
_LEAST_COUNTS = 30.0
_SHARE_PUT_BACK = 0.5
_PLAINLY_SHADED = 0.1
# As shares of the beam's energy. The spot is hidden if the upper span has this many times its due of the continuum,
# which is twice the most that polished standards have.
_MIDDLE_SPAN = (0.2, 0.45)
_UPPER_SPAN = (0.65, 0.9)
_HIDDEN_EXCESS = 2.5
# The errors then, as shares of an element's own amount and of the total.
_HIDDEN_ERRORS = (0.2, 0.01)


class Continuum(NamedTuple):
    """These are by bin."""

    centres_kev: np.ndarray
    found: np.ndarray
    modelled: np.ndarray
    weights: np.ndarray


class Unshaded(NamedTuple):
    amounts: np.ndarray
    errors: np.ndarray
    is_shaded: bool


def unshaded(
    amounts: np.ndarray, errors: np.ndarray, line_kev: np.ndarray, continuum: Continuum, beam_kv: float
) -> Unshaded:
    """Of elements whose main lines have these energies."""
    logs = _logs_put_back(line_kev, continuum)
    amounts = amounts * np.exp(logs)
    errors = np.hypot(errors * np.exp(logs), amounts * (logs - np.average(logs, weights=amounts)))
    is_hidden = _is_hidden(continuum, beam_kv)
    if is_hidden:
        of_own, of_total = _HIDDEN_ERRORS
        errors = np.hypot(errors, np.hypot(of_own * amounts, of_total * amounts.sum()))
    return Unshaded(amounts, errors, is_hidden or bool(logs.max() > _PLAINLY_SHADED))


def _is_hidden(continuum: Continuum, beam_kv: float) -> bool:
    """Medians are taken, for sum peaks lie on the continuum."""
    centres_kev, found, modelled, _ = continuum
    middle, upper = (
        (centres_kev > low * beam_kv) & (centres_kev < high * beam_kv) for low, high in (_MIDDLE_SPAN, _UPPER_SPAN)
    )
    if not middle.any() or found[upper].sum() < _LEAST_COUNTS:
        return False
    ratios = found / (modelled + 1e-30)
    return bool(np.median(ratios[upper]) > _HIDDEN_EXCESS * np.median(ratios[middle]))


def _logs_put_back(line_kev: np.ndarray, continuum: Continuum) -> np.ndarray:
    centres_kev, found, modelled, weights = continuum
    bands = np.exp(-(np.log(centres_kev / _BANDS_KEV[:, None]) ** 2) / (2 * _BAND_SPREAD**2)) * weights * modelled
    if (bands @ np.maximum(found, 0) <= 0).any() or centres_kev[-1] < 1.2 * _BANDS_KEV[-1]:
        return np.zeros(len(line_kev))
    ratios = bands @ np.maximum(found, 0) / (bands @ modelled)
    counts = ratios**2 * (bands @ modelled)
    if counts[-1] < _LEAST_COUNTS:
        return np.zeros(len(line_kev))
    losses = np.maximum(np.log(ratios[-1] / ratios), 0)
    beyond_doubt = losses - _USUAL_LOSS - _SIGMAS * np.sqrt(1 / counts + 1 / counts[-1])
    # The correction sets in smoothly.
    trust = np.clip(beyond_doubt.max() / _USUAL_LOSS, 0, 1)
    return _SHARE_PUT_BACK * trust * np.interp(line_kev, _BANDS_KEV, losses)
