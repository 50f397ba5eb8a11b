"""Oxygen by stoichiometry, and compositions as oxides."""

from functools import cache

import numpy as np

from semwire_node.chemistry.atoms import NUMBER, OXYGEN, SYMBOLS, xray_table

# The valence in which analysts report each element. The rest count as 3.
_BY_VALENCE = {
    -1: "F Cl Br I",
    0: "He N O Ne Ar Kr Xe",
    1: "H Li Na K Rb Cs Ag Tl",
    2: "Be Mg Ca Mn Fe Co Ni Cu Zn Sr Pd Cd Ba Hg Pb",
    4: "C Si Ti Ge Se Zr Ru Sn Te Hf Os Ir Pt Th U",
    5: "P As Nb Ta",
    6: "S Mo W",
}
_VALENCES = np.full(len(SYMBOLS), 3)
for _valence, _symbols in _BY_VALENCE.items():
    _VALENCES[[NUMBER[symbol] for symbol in _symbols.split()]] = _valence
OF_SEVERAL_VALENCES = ("Fe", "Mn", "Cu", "U")
OXIDE_RATIOS = (0.55, 1.7)
"""Windows and coats differ so much that an oxide's measured oxygen may be this many times what it needs."""


@cache
def _oxygen_per_gram() -> np.ndarray:
    masses = xray_table().masses
    return _VALENCES / 2 * masses[OXYGEN] / masses


def oxygen_needed(composition: np.ndarray) -> float:
    """The mass of oxygen that would balance the other elements."""
    return max(float(composition @ _oxygen_per_gram()), 0.0)


def as_oxides(wt_pct: dict[str, float]) -> dict[str, float]:
    """Halogens stay elements."""
    oxides = {}
    for symbol, amount in wt_pct.items():
        valence = int(_VALENCES[NUMBER[symbol]])
        if valence > 0:
            oxides[_oxide_name(symbol, valence)] = round(amount * (1 + _oxygen_per_gram()[NUMBER[symbol]].item()), 2)
        elif symbol != "O":
            oxides[symbol] = amount
    return oxides


def _oxide_name(symbol: str, valence: int) -> str:
    cations, anions = (2, valence) if valence % 2 else (1, valence // 2)
    return f"{symbol}{cations if cations > 1 else ''}O{anions if anions > 1 else ''}"
