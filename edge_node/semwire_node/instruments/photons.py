"""Simulated EDS: Poisson spectra of the minerals under the beam."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from semwire.wire.messages import EnergyAxis
from semwire_node.arrays import kernel
from semwire_node.chemistry.detector import Detector
from semwire_node.chemistry.emission import Spectrometer
from semwire_node.chemistry.formulas import composition_of
from semwire_node.instruments.specimen import Measure

_GUIDE = 4096


@dataclass(frozen=True)
class EdsSettings:
    axis: EnergyAxis = EnergyAxis(0.0, 0.01, 3000)  # noqa: RUF009
    beam_kv: float = 25.0
    counts: float = 1000.0
    """The mean number of photons in a spectrum."""
    spill: float = 0.2
    """The share of photons that come from the four neighbouring pixels."""
    detector: Detector = Detector()  # noqa: RUF009
    miscalibration_kev: float = 0.0
    """Every peak appears this much too high."""


def simulated_eds(phases: np.ndarray, formulas: Sequence[str], eds: EdsSettings) -> Measure:
    """A detector over `phases`, an (h, w) map of indices into `formulas`."""
    spectrometer = Spectrometer(eds.axis.edges_kev - eds.miscalibration_kev, eds.beam_kv, eds.detector)
    spectra = np.array([spectrometer.shares(composition_of(formula)) for formula in formulas])
    return drawn_from(phases, spectra, eds.counts, eds.spill)


def drawn_from(phases: np.ndarray, spectra: np.ndarray, dose: float, spill: float) -> Measure:
    """A detector over `phases`, an (h, w) map of indices into `spectra`, which may be measured ones."""
    cumulative = np.cumsum(spectra / spectra.sum(axis=1, keepdims=True), axis=1)
    cumulative[:, -1] = 1
    guide = np.array([row.searchsorted(np.arange(_GUIDE) / _GUIDE) for row in cumulative], np.int32)

    def measure(yx: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        sources, shares = spill_sources(phases, yx, spill)
        photons = rng.poisson(dose * shares, (len(yx), len(shares)))
        counts = np.zeros((len(yx), spectra.shape[1]), np.uint16 if dose < 50_000 else np.uint32)
        _detect(sources.astype(np.int64), photons, cumulative, guide, rng, counts)
        return counts

    return measure


def spill_sources(phases: np.ndarray, yx: np.ndarray, spill: float) -> tuple[np.ndarray, np.ndarray]:
    """The (n, 5) phases at and beside each position, and the share of photons from each of the five."""
    around = np.clip(yx[:, None] + np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]), 0, np.array(phases.shape) - 1)
    return phases[around[..., 0], around[..., 1]], np.array([1 - spill] + [spill / 4] * 4)


@kernel
def _detect(
    phases: np.ndarray,
    photons: np.ndarray,
    cumulative: np.ndarray,
    guide: np.ndarray,
    rng: np.random.Generator,
    counts: np.ndarray,
) -> None:
    """Draw each photon's channel; at a TIMA's dose that is several times cheaper than each channel's count."""
    for n in range(len(phases)):
        for source in range(phases.shape[1]):
            phase = phases[n, source]
            for _ in range(photons[n, source]):
                draw = rng.random()
                channel = guide[phase, int(draw * _GUIDE)]
                while cumulative[phase, channel] <= draw:
                    channel += 1
                counts[n, channel] += 1
