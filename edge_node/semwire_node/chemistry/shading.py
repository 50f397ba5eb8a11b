"""Allowing for a grain that is not flat.

Where it hides the beam's spot from the detector, soft X-rays are lost. The continuum is lost with the lines, and so
shows how much. The ratio of peak to background (Statham and Pawley, 1978) would put all of that back, but a particle
also changes the continuum in other ways. So half is put back, and the other half is the error.
"""

import numpy as np

# The continuum is compared with the model's in bands around these energies, of which the last is the reference.
_BANDS_KEV = np.array([1.2, 1.8, 2.7, 4.0, 6.5])
_BAND_SPREAD = 0.15
# On polished specimens no band lies further below the reference than this, as a logarithm.
_USUAL_LOSS = 0.2
_SIGMAS = 3.0
_LEAST_COUNTS = 30.0
_SHARE_PUT_BACK = 0.5


def shading_logs(
    line_kev: np.ndarray, centres_kev: np.ndarray, found: np.ndarray, modelled: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """By how much to raise the logarithm of each line, given the continuum that was found in bins of these weights."""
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
