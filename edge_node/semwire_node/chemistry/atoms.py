"""The elements and their X-ray data. A composition is an array of mass fractions, indexed by atomic number."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

_PERIODS = """
H He
Li Be B C N O F Ne
Na Mg Al Si P S Cl Ar
K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr
Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe
Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn
Fr Ra Ac Th Pa U
"""
SYMBOLS = ("", *_PERIODS.split())
NUMBER = {symbol: number for number, symbol in enumerate(SYMBOLS) if symbol}
NUMBERS = np.arange(len(SYMBOLS))
BORON = 5
CARBON = 6
NITROGEN = 7
OXYGEN = 8
FLUORINE = 9
SILICON = 14
# No solid specimen holds a measurable amount of these.
_NEVER_MET = ("Ne", "Ar", "Kr", "Xe", "Tc", "Pm", "Po", "At", "Rn", "Fr", "Ra", "Ac", "Pa")
DETECTABLE = tuple(symbol for symbol in SYMBOLS[BORON:] if symbol not in _NEVER_MET)
CONTINUUM_STEP_KEV = 0.02
CONTINUUM_KEV = np.arange(0.11, 40, CONTINUUM_STEP_KEV)
TABLE_FILE = Path(__file__).with_name("xray.npz")
K_SHELL, L_SHELL, M_SHELL, N_SHELL = range(4)


@dataclass(frozen=True, eq=False)
class XrayTable:
    """This table holds what `semwire-export calibrate` took from xraydb and fitted to measured standards."""

    masses: np.ndarray
    """By atomic number, as are the rows of the next two."""
    absorption_log_kev: np.ndarray
    absorption_log_cm2_g: np.ndarray
    line_numbers: np.ndarray
    """The atomic number of each line, in rising order."""
    line_shells: np.ndarray
    line_kev: np.ndarray
    edge_kev: np.ndarray
    line_weights: np.ndarray
    """Counts for each nA s, for each unit of ionisation that `matrix` gives."""
    continuum_weights: np.ndarray
    """The same at each of `CONTINUUM_KEV`."""

    def absorption(self, number: int, energy_kev: np.ndarray) -> np.ndarray:
        """In cm²/g."""
        known = self.absorption_log_kev[number], self.absorption_log_cm2_g[number]
        return np.exp(np.interp(np.log(energy_kev), *known))

    @cached_property
    def line_absorption(self) -> np.ndarray:
        """(elements, lines)"""
        return np.array([self.absorption(number, self.line_kev) for number in range(len(SYMBOLS))])

    @cached_property
    def continuum_absorption(self) -> np.ndarray:
        return np.array([self.absorption(number, CONTINUUM_KEV) for number in range(len(SYMBOLS))])


@cache
def xray_table() -> XrayTable:
    with np.load(TABLE_FILE) as arrays:
        return XrayTable(**arrays)


def as_composition(amounts: Mapping[str, float]) -> np.ndarray:
    """From masses by symbol, on any scale."""
    composition = np.zeros(len(SYMBOLS))
    composition[[NUMBER[symbol] for symbol in amounts]] = list(amounts.values())
    return composition / composition.sum()


def backscatter(composition: np.ndarray) -> np.ndarray:
    """The share of the beam that comes back, by Reuter's fit; BSE grey is linear in it."""
    return composition @ np.maximum(np.polyval([8.3e-7, -1.86e-4, 0.016, -0.0254], NUMBERS), 0)
