"""What a thick, flat specimen does to the X-rays that are made in it.

The depth distribution is XPP: Pouchou and Pichoir, in Heinrich and Newbury (eds.), Electron Probe Quantitation, 1991.
Fluorescence of K lines by K lines follows Reed (1965).
"""

from typing import NamedTuple

import numpy as np

from semwire_node.chemistry.atoms import K_SHELL, L_SHELL, NUMBERS, XrayTable

_LOG_POTENTIAL_KEV = np.log(1e-3 * np.maximum(NUMBERS, 1) * (10.04 + 8.25 * np.exp(-NUMBERS / 11.22)))
# Lighter elements than potassium give and take under 1% by fluorescence.
_LIGHTEST_FLUORESCENT = 19


class DepthCurves(NamedTuple):
    """Each curve is φ(ρz) = fast e^(-fast_rate ρz) + (slope ρz + surface - fast) e^(-rate ρz)."""

    cross_section: np.ndarray
    area: np.ndarray
    surface: np.ndarray
    fast: np.ndarray
    fast_rate: np.ndarray
    slope: np.ndarray
    rate: np.ndarray

    def emerging(self, chi: np.ndarray) -> np.ndarray:
        """The area under the curve after absorption. `chi` is in cm²/g of depth."""
        slow = self.rate + chi
        return self.fast / (self.fast_rate + chi) + (self.surface - self.fast) / slow + self.slope / slow**2


def cross_section_exponents(shells: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    of_k = 0.86 + 0.12 * np.exp(-((numbers / 5) ** 2))
    return np.where(shells == K_SHELL, of_k, np.where(shells == L_SHELL, 0.82, 0.78))


def depth_curves(
    composition: np.ndarray, masses: np.ndarray, beam_kv: float, edge_kev: np.ndarray, exponents: np.ndarray | float
) -> DepthCurves:
    """For shells that the beam can ionise."""
    overvoltage = np.maximum(beam_kv / edge_kev, 1.02)
    log_overvoltage = np.log(overvoltage)
    mean_number = float(composition @ np.sqrt(NUMBERS)) ** 2
    returning = 1.75e-3 * mean_number + 0.37 * (1 - np.exp(-0.015 * mean_number**1.3))
    cross_section = log_overvoltage / (overvoltage**exponents * edge_kev**2)
    made = _path_integral(composition, masses, beam_kv, overvoltage, exponents)
    area = made * _share_not_lost(returning, overvoltage) / cross_section
    surface = 1 + 3.3 * (1 - overvoltage ** (2.3 * returning - 2)) * returning**1.2

    bend = 0.2 + mean_number / 200
    height = 1 + (1 + 1.3 * np.log(mean_number)) * np.log1p(bend * (1 - overvoltage**-0.42)) / np.log1p(bend)
    depth = area / np.maximum(height, surface * 1.0001)
    rate = np.sqrt(2) * (1 + np.sqrt(1 - depth * surface / area)) / depth
    steepness = 0.22 * np.log(4 * mean_number) * (1 - 2 * np.exp(-mean_number * (overvoltage - 1) / 15))
    steepness *= (1 - 10 * (1 - 1 / (1 + overvoltage / 10)) / mean_number**2) ** 4
    rise = np.minimum(steepness, 0.9 * rate * depth**2 * (rate - 2 * surface / area)) * area / depth**2

    fast_rate = (rise + rate * (2 * surface - rate * area)) / (rate * area * (2 - rate * depth) - surface)
    excess = fast_rate / rate - 1
    excess[np.abs(excess) < 1e-4] = 1e-4
    slope = (rate**2 * area * (1 + excess) - rise - surface * rate * (2 + excess)) / excess
    fast = (slope / rate + surface - rate * area) * (1 + excess) / excess
    return DepthCurves(cross_section, area, surface, fast, rate * (1 + excess), slope, rate)


def _path_integral(
    composition: np.ndarray, masses: np.ndarray, beam_kv: float, overvoltage: np.ndarray, exponents: np.ndarray | float
) -> np.ndarray:
    """The cross-section, integrated over the path on which an electron slows down."""
    electrons = composition * NUMBERS / masses
    potential_kev = np.exp(electrons @ _LOG_POTENTIAL_KEV / electrons.sum())
    edge_over_potential = beam_kv / potential_kev / overvoltage
    terms = (
        (6.6e-6, 0.78),
        (1.12e-5 * (1.35 - 0.45 * potential_kev**2), 0.1),
        (2.2e-6 / potential_kev, 0.25 * potential_kev - 0.5),
    )
    total = np.zeros_like(overvoltage)
    for factor, power in terms:
        order = 1 + power - exponents
        rise = overvoltage**order
        total += factor * edge_over_potential**power * (order * rise * np.log(overvoltage) - rise + 1) / order**2
    return total / (edge_over_potential * electrons.sum())


def _share_not_lost(returning: float, overvoltage: np.ndarray) -> np.ndarray:
    """Electrons that are scattered back out take some of their ionising power along."""
    energy_kept = 0.595 + returning / 3.7 + returning**4.55
    shape = (2 * energy_kept - 1) / (1 - energy_kept)
    spent = overvoltage - 1 - (1 - overvoltage ** -(1 + shape)) / (1 + shape)
    spent /= (2 + shape) * (1 + overvoltage * (np.log(overvoltage) - 1))
    return 1 - returning * energy_kept * (1 - spent)


def fluorescence(
    composition: np.ndarray, table: XrayTable, k_alphas: np.ndarray, beam_kv: float, cosecant: float
) -> np.ndarray:
    """The factor by which each element's K lines are raised. `k_alphas` gives its excited Kα line, or -1."""
    factors = np.ones(len(NUMBERS))
    present = np.flatnonzero((composition > 0) & (k_alphas >= 0) & (NUMBERS >= _LIGHTEST_FLUORESCENT))
    if len(present) < 2:
        return factors
    lines = k_alphas[present]
    edge_kev = table.edge_kev[lines]
    # Rows are the elements that fluoresce, and columns those whose lines excite them.
    absorption = composition @ table.line_absorption[:, lines]
    taken = table.line_absorption[np.ix_(present, lines)] / absorption * (table.line_kev[lines] > edge_kev[:, None])
    yields = present**4.0 / (1e6 + present**4.0)
    made = composition[present] * yields / table.masses[present] * (beam_kv / edge_kev - 1) ** 1.67
    own = (beam_kv / edge_kev - 1) ** 1.67 / table.masses[present]
    outwards = cosecant * absorption[:, None] / absorption
    inwards = 4.5e5 / (beam_kv**1.65 - edge_kev**1.65) / absorption
    escaping = np.log1p(outwards) / outwards + np.log1p(inwards) / inwards
    # Half of the lines go inwards, and the K shell takes 0.88 of what its atom absorbs.
    factors[present] += 0.5 * 0.88 * (taken * escaping) @ made / own
    return factors
