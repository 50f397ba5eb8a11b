"""The spectrum and backscatter yield of a polished, thick sample, from its formula.

Line energies, yields and absorption come from xraydb. Ionisation follows Green and Cosslett, the
continuum Kramers, and absorption in the sample Philibert. This is good enough to tell minerals
apart, and not for quantitative analysis: it has no fluorescence, escape peaks or pile-up.
"""

import warnings
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType

import numpy as np
from scipy.special import ndtr

from semwire.errors import InputError
from semwire.wire.messages import EnergyAxis

# Electrons in each shell, scaled so that K, L and M lines stand as they do in measured spectra.
_SHELL_WEIGHT = {"K": 2.0, "L1": 0.7, "L2": 1.8, "L3": 4.4, "M3": 1.0, "M4": 2.6, "M5": 4.2}
_CONTINUUM = 4.0e-6


@dataclass(frozen=True)
class Detector:
    """A silicon drift detector behind a thin polymer window."""

    resolution_kev: float = 0.130
    """Peak width at half height, at Mn Kα."""
    window: float = 1.0
    """Window and contamination thickness, relative to a typical one."""
    takeoff_deg: float = 35.0

    def sigma_kev(self, energy_kev: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(self.resolution_kev**2 + 2.45e-3 * (energy_kev - 5.899), 0.04**2)) / 2.355

    def efficiency(self, energy_kev: np.ndarray) -> np.ndarray:
        layers_g_cm2 = {"C": 3.2e-5, "O": 1.0e-5, "Al": 4.0e-6, "Si": 0.8e-5}
        lost = sum(self.window * mass * _absorption(name, energy_kev) for name, mass in layers_g_cm2.items())
        return np.exp(-lost) * -np.expm1(-0.105 * _absorption("Si", energy_kev))


@dataclass(frozen=True)
class Element:
    number: int
    mass: float
    lines: np.ndarray
    """Rows of line energy (keV), edge energy (keV) and strength."""


@cache
def _xraydb() -> ModuleType:
    """Imported late, for it is slow to load; and fenced, for it rewrites the warning filters."""
    with warnings.catch_warnings():
        return import_module("xraydb")


@cache
def element(symbol: str) -> Element:
    xraydb = _xraydb()
    edges = xraydb.xray_edges(symbol)
    lines = [
        (line.energy / 1000, edge.energy / 1000, line.intensity * edge.fyield * _SHELL_WEIGHT[shell])
        for line in xraydb.xray_lines(symbol).values()
        if (shell := line.initial_level.split(",")[0]) in _SHELL_WEIGHT
        and (edge := edges.get(shell))
        and line.energy > 150
    ]
    return Element(xraydb.atomic_number(symbol), xraydb.atomic_mass(symbol), np.reshape(lines, (-1, 3)))


@cache
def _log_absorption(symbol: str) -> tuple[np.ndarray, np.ndarray]:
    """Between edges absorption is nearly a power law, so a few energies and both sides of each edge do."""
    edges_ev = np.array([edge.energy for edge in _xraydb().xray_edges(symbol).values() if 150 < edge.energy < 6e4])
    grid_ev = np.sort(np.concatenate([np.geomspace(101, 6e4, 24), edges_ev * 0.995, edges_ev * 1.005]))
    with warnings.catch_warnings(action="ignore"):  # the tables are rough under 0.5 keV, and say so
        return np.log(grid_ev / 1000), np.log(_xraydb().mu_elam(symbol, grid_ev))


def _absorption(symbol: str, energy_kev: np.ndarray) -> np.ndarray:
    """In cm²/g."""
    return np.exp(np.interp(np.log(energy_kev), *_log_absorption(symbol)))


@cache
def mass_fractions(formula: str) -> dict[str, float]:
    try:
        masses = {symbol: atoms * element(symbol).mass for symbol, atoms in _xraydb().chemparse(formula).items()}
        per_mass = 1 / sum(masses.values())
        return {symbol: mass * per_mass for symbol, mass in masses.items()}
    except (ValueError, IndexError, ZeroDivisionError):
        raise InputError(
            "bad_formula", f"cannot read the formula {formula!r}; write it like KMg1.5Fe1.5AlSi3O10(OH)2"
        ) from None


def backscatter(formula: str) -> float:
    """The share of the beam that comes back, by Reuter's fit; BSE grey is linear in it."""
    fit = np.polynomial.Polynomial([-0.0254, 0.016, -1.86e-4, 8.3e-7])
    return float(sum(share * max(fit(element(s).number), 0) for s, share in mass_fractions(formula).items()))


def spectrum(formula: str, axis: EnergyAxis, beam_kv: float, detector: Detector | None = None) -> np.ndarray:
    """The probability that a detected photon falls in each channel."""
    counts = sum(components(mass_fractions(formula), axis, beam_kv, detector or Detector()).values())
    return counts / np.sum(counts)


def components(shares: dict[str, float], axis: EnergyAxis, beam_kv: float, detector: Detector) -> dict[str, np.ndarray]:
    """Each element's lines, and the `continuum`, on one scale, for a sample of these mass fractions."""
    mean_number = sum(share * element(s).number for s, share in shares.items())
    h = 1.2 * sum(share * element(s).mass for s, share in shares.items()) / mean_number**2

    def detected(energy_kev: np.ndarray, edge_kev: np.ndarray) -> np.ndarray:
        chi = sum(share * _absorption(s, energy_kev) for s, share in shares.items())
        depth = chi / np.sin(np.radians(detector.takeoff_deg)) * (beam_kv**1.65 - edge_kev**1.65) / 4.5e5
        return detector.efficiency(energy_kev) / ((1 + depth) * (1 + h / (1 + h) * depth))

    parts = {}
    for symbol, share in shares.items():
        lines = element(symbol).lines
        energy, edge, strength = lines[lines[:, 1] < beam_kv].T
        if element(symbol).number > 20:  # the tabulated yields of soft L and M lines are too high
            strength = strength * np.clip(edge / 1.6, 0, 1)
        overvoltage = beam_kv / edge
        made = share / element(symbol).mass * strength * (overvoltage * (np.log(overvoltage) - 1) + 1)
        stopping = np.log(1166 * (beam_kv + edge) / 2 / (11.5 * mean_number))
        peaks = np.diff(ndtr((axis.edges_kev - energy[:, None]) / detector.sigma_kev(energy)[:, None]))
        parts[symbol] = (made / stopping * detected(energy, edge)) @ peaks
    energy = np.clip(axis.centres_kev, 0.1, beam_kv)
    kramers = _CONTINUUM * mean_number * (beam_kv - energy) / energy * axis.step_kev
    parts["continuum"] = kramers * detected(energy, energy) * (axis.centres_kev > 0.1)
    return parts
