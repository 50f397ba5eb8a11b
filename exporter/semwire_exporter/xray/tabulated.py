"""Energies, absorption and first guesses of line strengths, from xraydb (Elam, Ravel and Sieber; Chantler)."""

import warnings
from typing import NamedTuple

import numpy as np
import xraydb

from semwire_node.chemistry.atoms import CONTINUUM_KEV, DETECTABLE, NUMBER, SYMBOLS, XrayTable
from semwire_node.chemistry.detector import Detector

# Electrons in each shell, scaled so that the lines stand roughly as they do in measured spectra.
_SHELL_WEIGHT = {"K": 2.0, "L1": 0.7, "L2": 1.8, "L3": 4.4, "M3": 0.5, "M4": 2.0, "M5": 3.2}
# Lines that the tables lack or underrate: their two levels, and a strength beside that of the M5 shell's lines.
_WEAK_LINES = (
    ("M5", "N3", 0.05), ("M2", "N4", 0.01), ("M3", "N1", 0.01), ("M3", "O5", 0.005), ("M1", "N3", 0.003),
    ("M2", "N1", 0.003), ("N4", "N6", 0.003), ("N5", "N6", 0.003), ("N3", "O5", 0.0003),
)  # fmt: skip
# The tables begin these a few elements after they appear.
_LATE_L_LINES = (("Lg1", "L2", "N4", 0.04), ("Lb2,15", "L3", "N5", 0.04))
# A level that is barely bound has no edge in the tables.
_VALENCE_EV = 3.0
_LEAST_M_YIELD = 3e-4
_LOWEST_KEV = 0.15
_HIGHEST_EDGE_KEV = 38.0
_GRID_POINTS = 80
# Under this, Elam's absorption is off fourfold for some elements, and Chantler's is used.
_SOFT_EV = 1000


class Line(NamedTuple):
    number: int
    name: str
    level: str
    energy_kev: float
    edge_kev: float
    weight: float


def tabulated() -> tuple[XrayTable, list[str]]:
    """The table before calibration, and the name of each of its lines."""
    lines = [line for symbol in DETECTABLE for line in _lines(symbol)]
    grids = np.array([_absorption(symbol or "H") for symbol in SYMBOLS])
    table = XrayTable(
        masses=np.array([xraydb.atomic_mass(symbol or "H") for symbol in SYMBOLS]),
        absorption_log_kev=grids[:, 0],
        absorption_log_cm2_g=grids[:, 1],
        line_numbers=np.array([line.number for line in lines]),
        line_shells=np.array(["KLMN".index(line.level[0]) for line in lines]),
        line_kev=np.array([line.energy_kev for line in lines]),
        edge_kev=np.array([line.edge_kev for line in lines]),
        line_weights=np.array([line.weight for line in lines]),
        continuum_weights=np.ones(len(CONTINUUM_KEV)),
    )
    return table, [line.name for line in lines]


def _lines(symbol: str) -> list[Line]:
    edges = xraydb.xray_edges(symbol)
    found = []

    def add(name: str, level: str, energy_ev: float, weight: float) -> None:
        found.append(Line(NUMBER[symbol], name, level, energy_ev / 1000, edges[level].energy / 1000, weight))

    for name, line in xraydb.xray_lines(symbol).items():
        level = line.initial_level
        if level in _SHELL_WEIGHT and level in edges and line.intensity > 0.004:
            add(name, level, line.energy, line.intensity * max(edges[level].fyield, 1e-4) * _SHELL_WEIGHT[level])
    for name, level, outer, share in _LATE_L_LINES:
        if not any(line.name == name for line in found) and NUMBER[symbol] >= NUMBER["Zr"]:
            outer_ev = edges[outer].energy if outer in edges else _VALENCE_EV
            add(name, level, edges[level].energy - outer_ev, share * edges[level].fyield * _SHELL_WEIGHT[level])
    if "M5" in edges:
        m_weight = max(edges["M5"].fyield, _LEAST_M_YIELD) * _SHELL_WEIGHT["M5"]
        for level, outer, share in _WEAK_LINES:
            if level in edges and outer in edges:
                add(f"{level}-{outer}", level, edges[level].energy - edges[outer].energy, share * m_weight)
    return _merged([line for line in found if line.energy_kev > _LOWEST_KEV and line.edge_kev < _HIGHEST_EDGE_KEV])


def _merged(lines: list[Line]) -> list[Line]:
    """Lines that no detector tells apart become one, under the strongest one's name."""
    kept: list[Line] = []
    for line in sorted(lines, key=lambda line: -line.weight):
        for index, other in enumerate(kept):
            reach_kev = Detector().sigma_kev(np.array(line.energy_kev)) * (1.3 if other.level == line.level else 0.6)
            if other.level[0] == line.level[0] and abs(other.energy_kev - line.energy_kev) < reach_kev:
                weight = other.weight + line.weight
                energy_kev = (other.energy_kev * other.weight + line.energy_kev * line.weight) / weight
                # A line that moved over its own edge would be absorbed far too much.
                kept[index] = other._replace(energy_kev=min(energy_kev, other.edge_kev * 0.997), weight=weight)
                break
        else:
            kept.append(line._replace(energy_kev=min(line.energy_kev, line.edge_kev * 0.997)))
    return kept


def _absorption(symbol: str) -> tuple[np.ndarray, np.ndarray]:
    """Between edges absorption is nearly a power law, so a few energies and both sides of each edge do."""
    edges_ev = np.array([edge.energy for edge in xraydb.xray_edges(symbol).values() if 120 < edge.energy < 4e4])
    between_ev = np.geomspace(101, 4.1e4, _GRID_POINTS - 2 * len(edges_ev))
    # The two tables put soft edges a little apart.
    margins = np.where(edges_ev < _SOFT_EV, 0.012, 0.002)
    grid_ev = np.sort(np.concatenate([between_ev, edges_ev * (1 - margins), edges_ev * (1 + margins)]))
    is_soft = grid_ev < _SOFT_EV
    with warnings.catch_warnings(action="ignore"):  # the tables are rough under 0.5 keV, and say so
        absorption = xraydb.mu_elam(symbol, grid_ev)
    absorption[is_soft] = xraydb.mu_chantler(symbol, grid_ev[is_soft])
    return np.log(grid_ev / 1000), np.log(absorption)
