"""A silicon drift detector behind a thin polymer window: what it lets through, and where it records it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from semwire_node.chemistry.atoms import NUMBER, SILICON, XrayTable

_WINDOW_G_CM2 = {"C": 3.2e-5, "O": 1.0e-5, "Al": 4.0e-6, "Si": 0.8e-5}
_CRYSTAL_G_CM2 = 0.105
_SILICON_KEV = 1.740
_SILICON_EDGE_KEV = 1.839
_REACH_SIGMAS = 4.5
# Charge that is not all collected gives each peak a foot on its low side. That happens to photons that stop just
# under the crystal's face, as those of phosphorus and sulfur do.
_FOOT_G_CM2 = 4.8e-5
_MOST_FOOT = 0.032
_FOOT_SHIFT_SIGMAS = 2.0
_FOOT_WIDTH_SIGMAS = 1.9


@dataclass(frozen=True)
class Detector:
    resolution_kev: float = 0.130
    """Peak width at half height, at Mn Kα."""
    window: float = 1.0
    """Window and contamination thickness, relative to a typical one."""
    takeoff_deg: float = 35.0
    offset_kev: float = 0.0
    gain: float = 1.0
    """A photon appears at `offset_kev + gain * energy`."""

    def sigma_kev(self, energy_kev: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(self.resolution_kev**2 + 2.45e-3 * (energy_kev - 5.899), 0.035**2)) / 2.355

    def efficiency(self, energy_kev: np.ndarray, table: XrayTable) -> np.ndarray:
        lost = sum(mass * table.absorption(NUMBER[symbol], energy_kev) for symbol, mass in _WINDOW_G_CM2.items())
        return np.exp(-self.window * lost) * -np.expm1(-_CRYSTAL_G_CM2 * table.absorption(SILICON, energy_kev))

    def response(self, energy_kev: np.ndarray, edges_kev: np.ndarray, table: XrayTable) -> sparse.csr_array:
        """(energies, channels): where such photons are recorded, escape peaks included."""
        escaping = _escaping(energy_kev, table)
        feet = np.minimum(_FOOT_G_CM2 * table.absorption(SILICON, energy_kev), _MOST_FOOT)[:, None]
        peaks = self._peaks(energy_kev, 1 - escaping, feet, edges_kev)
        return peaks + self._peaks(energy_kev - _SILICON_KEV, escaping, feet, edges_kev)

    def _peaks(
        self, energy_kev: np.ndarray, areas: np.ndarray, feet: np.ndarray, edges_kev: np.ndarray
    ) -> sparse.csr_array:
        channels = len(edges_kev) - 1
        centres = (self.offset_kev + self.gain * energy_kev)[:, None]
        sigma = self.sigma_kev(energy_kev)[:, None]
        first = np.searchsorted(edges_kev, centres - (_REACH_SIGMAS + _FOOT_SHIFT_SIGMAS) * sigma) - 1
        last = np.searchsorted(edges_kev, centres + _REACH_SIGMAS * sigma)
        edges = np.clip(first + np.arange((last - first).max() + 1), 0, channels)
        away = (edges_kev[edges] - centres) / sigma
        below = (1 - feet) * ndtr(away) + feet * ndtr((away + _FOOT_SHIFT_SIGMAS) / _FOOT_WIDTH_SIGMAS)
        shares = np.diff(below) * areas[:, None]
        kept = shares > 1e-8
        starts = np.append(0, np.cumsum(kept.sum(axis=1)))
        return sparse.csr_array((shares[kept], edges[:, :-1][kept], starts), (len(energy_kev), channels))


def _escaping(energy_kev: np.ndarray, table: XrayTable) -> np.ndarray:
    """The share of photons whose silicon fluorescence leaves the crystal, by Reed and Ware (1972)."""
    depth = table.absorption(SILICON, np.array([_SILICON_KEV])) / table.absorption(SILICON, energy_kev)
    return np.where(energy_kev > _SILICON_EDGE_KEV, 0.0202 * (1 - depth * np.log1p(1 / depth)), 0)
