"""What a summed spectrum says of its elements, in a form that compares across detectors.

Families of lines are added to a smooth continuum one by one, for as long as each is significant. The
fitted lines, blurred, are the spectrum's signature: it has no dose, channel width or continuum in it.
"""

from collections.abc import Generator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from semwire.wire.messages import Channels, EnergyAxis
from semwire_node.channels import rebin
from semwire_node.chemistry import xray

AXIS = EnergyAxis(0.2, 0.03, 430)
_COMMON = ["C", "O", "F", "Na", "Mg", "Al", "Si", "P", "S", "Cl", "K", "Ca", "Ti", "Cr", "Mn", "Fe", "Ni", "Cu", "Zn"]
_RARE = [
    "V",
    "Co",
    "As",
    "Se",
    "Sr",
    "Y",
    "Zr",
    "Nb",
    "Mo",
    "Pd",
    "Ag",
    "Cd",
    "Sn",
    "Sb",
    "Te",
    "Ba",
    "La",
    "Ce",
    "Pr",
    "Nd",
    "Sm",
    "Gd",
    "Ta",
    "W",
    "Pt",
    "Au",
    "Hg",
    "Pb",
    "Bi",
    "Th",
    "U",
]
SYMBOLS = _COMMON + _RARE
_KNOTS_KEV = (0.2, 0.5, 0.9, 1.5, 2.2, 3.5, 6.0, 9.0, 13.1)
_SHIFTS_KEV = (0.0, -0.015, 0.015, -0.03, 0.03, -0.045, 0.045, -0.06, 0.06)
# Peak shapes are not known well enough to use more counts than this.
_MOST_COUNTS = 30_000
_MAIN_SHARE = 0.025


class Composition(NamedTuple):
    main: tuple[str, ...]
    """The main elements, strongest lines first."""
    signature: np.ndarray
    """Intensities that sum to 1: on `AXIS` for a spectrum, or of each element window."""
    carbon: float
    """Carbon's share of all lines."""
    misfit: float = 0.0


@dataclass(frozen=True)
class _Families:
    symbols: list[str]
    peaks: np.ndarray
    blurred: np.ndarray
    energy_kev: np.ndarray
    needs: np.ndarray
    """The family that shows the element is there: its own index, or that of its element's main family."""
    continuum: np.ndarray


def _family_lines(symbol: str) -> list[np.ndarray]:
    """The (energy, edge, strength) rows of each of the element's K, L and M families that lies on `AXIS`."""
    lines = xray.element(symbol).lines
    lines = lines[np.argsort(lines[:, 1])]
    families = np.split(lines, 1 + np.flatnonzero(lines[1:, 1] > 2 * lines[:-1, 1]))
    return [family for family in families if 0.25 < family[family[:, 2].argmax(), 0] < 12]


def main_line_kev(symbol: str) -> float | None:
    """The line by which an element is usually known and mapped; None for a name that is no element of ours."""
    if symbol not in SYMBOLS:
        return None
    energies = [family[family[:, 2].argmax(), 0] for family in _family_lines(symbol)]
    return max(energy for energy in energies if energy < 8.7)


@cache
def families() -> _Families:
    detector, centres = xray.Detector(), AXIS.centres_kev
    symbols: list[str] = []
    peaks, blurred = list[np.ndarray](), list[np.ndarray]()
    energies, needs = [], []
    for symbol in SYMBOLS:
        own = _family_lines(symbol)
        strongest = [family[family[:, 2].argmax(), 0] for family in own]
        main = len(symbols) + strongest.index(main_line_kev(symbol))
        for family, energy in zip(own, strongest, strict=True):
            line_kev, strength = family[:, :1], family[:, 2] * detector.efficiency(family[:, 0])
            sigma = np.hypot(detector.sigma_kev(line_kev), AXIS.step_kev / 3)
            for shapes, width in ((peaks, sigma), (blurred, np.hypot(sigma, 0.03))):
                shape = strength @ (np.exp(-(((centres - line_kev) / width) ** 2) / 2) / width)
                shapes.append(shape / shape.sum())
            symbols.append(symbol)
            energies.append(energy)
            needs.append(main)
    hats = np.array([np.interp(centres, _KNOTS_KEV, row) for row in np.eye(len(_KNOTS_KEV))])
    return _Families(symbols, np.array(peaks), np.array(blurred), np.array(energies), np.array(needs), hats)


def read_composition(counts: np.ndarray, channels: Channels, shift_kev: float = 0.0) -> Composition:
    """`shift_kev` is how much too high the peaks appear."""
    if not isinstance(channels, EnergyAxis):
        signature = (counts + 1e-9) / (counts + 1e-9).sum()
        above = np.argsort(-signature, kind="stable")[: max(1, (signature > 0.35 / max(len(counts), 5) + 0.02).sum())]
        carbon = sum(share for name, share in zip(channels, signature, strict=True) if name.strip().upper() == "C")
        return Composition(tuple(channels[i] for i in above[:6]), signature, carbon)
    table, edges = families(), channels.edges_kev - shift_kev
    covered = (AXIS.edges_kev[:-1] >= edges[0]) & (AXIS.edges_kev[1:] <= edges[-1])
    data = rebin(edges, AXIS.edges_kev).apply(counts[None].astype(float))[0].astype(float)
    data *= min(1, _MOST_COUNTS / (data.sum() + 1e-9))
    amounts, misfit = _fit(data, covered)
    # Coatings, tape and resin put carbon everywhere, and soft lines depend most on the detector.
    weight = np.interp(AXIS.centres_kev, [0.38, 0.42, 0.8, 0.9], [0, 0.12, 0.12, 1])
    signature = amounts @ table.blurred * weight + 1e-9
    shares = amounts / (amounts.sum() + 1e-9)
    strong = [i for i in np.argsort(-shares, kind="stable") if table.needs[i] == i and shares[i] > _MAIN_SHARE]
    main = [table.symbols[i] for i in strong if table.symbols[i] != "C" or shares[i] > 0.1]
    main.sort(key=lambda symbol: symbol in ("C", "O"))
    return Composition(tuple(main[:6]), signature / signature.sum(), float(shares[0]), misfit)


def estimate_shift(counts: np.ndarray, channels: Channels) -> Generator[int, None, float]:
    """The error of the energy calibration, up to 60 eV."""
    misfits = {}
    for shift in _SHIFTS_KEV if isinstance(channels, EnergyAxis) else (0.0,):
        misfits[shift] = read_composition(counts, channels, shift).misfit
        yield 20_000
    return min(misfits, key=misfits.__getitem__)


def _fit(data: np.ndarray, covered: np.ndarray) -> tuple[np.ndarray, float]:
    """Each family's counts, and the chi-square with a charge for each family used."""
    table = families()
    level = np.convolve(data, np.ones(5) / 5, "same") + 0.2 + 0.2 * data.mean()
    weights = covered / np.sqrt(level + (0.04 * level) ** 2)
    peaks, goal = table.peaks * weights, data * weights
    rare = np.array([symbol in _RARE for symbol in table.symbols])
    chosen: list[int] = []
    basis = table.continuum * weights + 1e-12
    solution, norm = nnls(basis.T, goal)
    for _ in range(16):
        frame = np.linalg.qr(basis[solution > 0].T)[0]
        unexplained = (peaks**2).sum(axis=1) - ((peaks @ frame) ** 2).sum(axis=1)
        gains = np.maximum(peaks @ (goal - solution @ basis), 0) ** 2 / (unexplained + 1e-9)
        # A family that overlaps a chosen one, or is rare, is more often a flaw of the fit than an element.
        overlaps = (np.abs(table.energy_kev[:, None] - table.energy_kev[chosen]) < 0.11).any(axis=1)
        is_main = table.needs == np.arange(len(gains))
        needed = np.where(is_main, 11 + 14 * rare + norm**2 * np.where(overlaps, 0.25, 0.02 + 0.04 * rare), 5)
        gains[~(is_main | np.isin(table.needs, chosen)) | (gains < needed)] = 0
        gains[chosen] = 0
        if not gains.any():
            break
        chosen.append(int((gains * np.where(rare & is_main, 0.8, 1)).argmax()))
        basis = np.vstack([basis, peaks[chosen[-1]]])
        solution, norm = nnls(basis.T, goal)
    amounts = np.zeros(len(peaks))
    amounts[chosen] = solution[len(table.continuum) :]
    return amounts, norm**2 + 10 * len(chosen) + 30 * rare[chosen].sum()
