"""Finding a detector's energy scale and resolution from the spectra that it gave."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from semwire.wire.messages import EnergyAxis
from semwire_node.chemistry.analysis import Analyser, LineFit
from semwire_node.chemistry.detector import Detector
from semwire_node.chemistry.emission import ASSUMED_KV

_OFFSETS_KEV = (0.0, -0.02, 0.02, -0.04, 0.04, -0.06, 0.06)
# With a wrong scale, rare elements can stand in for common ones and fit nearly as well.
_CHARGE_A_KEV = 100.0
_USUAL_KV = (10.0, 15.0, 20.0, 25.0, 30.0)
# How far one step may move the offset (keV), the gain and the squared resolution (keV²).
_SPREADS = np.array([0.02, 0.003, 0.003])
_MOST_STEPS = 4
_SETTLED = 0.25
_STEP_COST = 40_000


def fit_detector(counts: np.ndarray, axis: EnergyAxis, beam_kv: float | None) -> Generator[int, None, Detector]:
    """`counts` is best a sum over several materials."""
    detector = Detector()
    analyser = Analyser(axis, beam_kv, detector)
    if not analyser.is_usable:
        return detector
    costs = []
    for offset_kev in _OFFSETS_KEV:
        moved = np.roll(counts, -round(offset_kev / axis.step_kev))
        costs.append(analyser.first_fit(analyser.binned(moved)).chi_square + _CHARGE_A_KEV * abs(offset_kev))
        yield _STEP_COST // 4
    detector = replace(detector, offset_kev=_OFFSETS_KEV[int(np.argmin(costs))])
    for _ in range(_MOST_STEPS):
        if detector != analyser.spectrometer.detector:
            analyser = Analyser(axis, beam_kv, detector)
        _, fit = yield from analyser.analyse(counts)
        step = _step(analyser, analyser.binned(counts), fit)
        offset_kev, gain, squared_kev = step * _SPREADS
        detector = replace(
            detector,
            offset_kev=float(detector.offset_kev + offset_kev),
            gain=float(detector.gain + gain),
            resolution_kev=float(np.sqrt(np.clip(detector.resolution_kev**2 + squared_kev, 0.115**2, 0.22**2))),
        )
        yield _STEP_COST
        if np.abs(step).max() < _SETTLED:
            break
    return detector


def guess_beam_kv(counts: np.ndarray, axis: EnergyAxis) -> float:
    """The usual voltage whose continuum falls off most like this one. It is good for names, and not for amounts."""
    energies = axis.centres_kev
    bands = np.arange(4.0, min(energies[-1], _USUAL_KV[-1]) - 1)
    if len(bands) < 8 or axis.step_kev > 0.25:
        return ASSUMED_KV
    # Lines only raise a band, and the continuum only falls.
    levels = np.array([counts[(energies >= band) & (energies < band + 1)].mean() for band in bands])
    floor = np.minimum.accumulate(levels) + 0.01
    misfits = []
    for beam_kv in _USUAL_KV:
        model = np.maximum(beam_kv / (bands + 0.5) - 1, 0) ** 1.15
        misfits.append(np.abs(np.sqrt(model / model.sum()) - np.sqrt(floor / floor.sum())).sum())
    return _USUAL_KV[int(np.argmin(misfits))]


def _step(analyser: Analyser, data: np.ndarray, fit: LineFit) -> np.ndarray:
    """A Gauss-Newton step, in units of `_SPREADS`, that moves and widens all lines together."""
    energies = analyser.spectrometer.centres_kev
    slope = np.gradient(fit.lines, energies)
    changes = np.array([-slope, -slope * energies, np.gradient(slope, energies) / (2 * 2.355**2)]) * _SPREADS[:, None]
    # The fit's own terms have taken up part of the error, so the lines are compared with the data less a smooth rest.
    rest = data - fit.lines
    pieces = np.arange(0, energies[-1] + 0.25, 0.25)
    smooth = np.maximum(1 - np.abs(energies - pieces[:, None]) / 0.25, 0) * (fit.lines + rest.mean())
    terms = np.vstack([changes, smooth, np.maximum(1 - np.abs(energies - pieces[::4, None]), 0) * rest.mean() * 5])
    weights = 1 / (1 / fit.weights + (0.03 * data) ** 2)
    return np.linalg.solve((terms * weights) @ terms.T + np.eye(len(terms)), terms @ (weights * rest))[:3]
