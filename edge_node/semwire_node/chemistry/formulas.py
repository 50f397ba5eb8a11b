"""Chemical formulas as people type them.

`(Mg,Fe)` is a site that the first element dominates: the others may take up to half of it. So a formula stands for
a range of compositions, given by its corners.
"""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from semwire.errors import InputError
from semwire_node.chemistry.atoms import NUMBER, OXYGEN, as_composition, xray_table

Atoms = Counter[str]

_AMOUNT = r"\d+(?:\.\d+)?"
_TOKEN = re.compile(rf"(?P<symbol>REE|[A-Z][a-z]?|□)|(?P<amount>{_AMOUNT})|(?P<mark>[(),])")
_CHARGE = re.compile(r"[⁰¹²³⁴-⁹]*[⁺⁻]|\^\d?[+-]|(?<=[A-Za-z])\d\+|\+{1,3}")
# A full stop before water is no decimal point: CaSO4.2H2O, CaSO4.0.5H2O, CaSO4.H2O.
_STOP_BEFORE_WATER = re.compile(r"\.(?=(?:\d+(?:\.\d+)?|n)?(?:H2O|\(H2O\))$)")
_UNCLEAR_STOP = re.compile(r"[A-Za-z)]\.\d+|O\d+\.\d+(?=[A-Z][^·(]*O)")
_DOTS = re.compile(r"[·•∙⋅*]|\.(?=[A-Z])")
_BRACKETS = str.maketrans("[]{}", "()()")
_USUAL_RARE_EARTHS = {"Ce": 0.5, "La": 0.25, "Nd": 0.2, "Pr": 0.05}
_MOST_CORNERS = 512
_LONGEST = 300
_LEAST_TOTAL = 25
_MOST_TOTAL = 110


@lru_cache(4096)
def corners(formula: str) -> np.ndarray:
    """(corners, elements) mass fractions. The formula allows every blend of them."""
    try:
        masses = xray_table().masses
        rows = [{symbol: count * masses[NUMBER[symbol]] for symbol, count in atoms.items()} for atoms in _read(formula)]
        if not all(0 < sum(row.values()) < np.inf for row in rows):
            raise ValueError("it holds no atoms")
    except ValueError as error:
        raise InputError(
            "bad_formula",
            f"cannot read the formula {formula!r:.80}: {error}; write it like K(Mg,Fe)3AlSi3O10(OH)2 or CaSO4·2H2O",
        ) from None
    return np.array(sorted({tuple(as_composition(row).tolist()) for row in rows}))


def composition_of(formula: str) -> np.ndarray:
    """The middle of its range."""
    return corners(formula).mean(axis=0)


def composition_of_analysis(wt_pct: Mapping[str, float]) -> np.ndarray:
    """From wt% by element or oxide. What they lack of 100 counts as oxygen, for it is mostly that or water."""
    total = sum(wt_pct.values())
    if not (all(amount >= 0 for amount in wt_pct.values()) and _LEAST_TOTAL <= total <= _MOST_TOTAL):
        raise InputError(
            "bad_value",
            f"the analysis totals {total:g}; give wt%, none negative, that total {_LEAST_TOTAL} to {_MOST_TOTAL}",
        )
    composition = np.array(list(wt_pct.values())) @ [composition_of(formula) for formula in wt_pct]
    composition[OXYGEN] += max(100 - total, 0)
    return composition / composition.sum()


def _read(formula: str) -> list[Atoms]:
    if len(formula) > _LONGEST:
        raise ValueError(f"it has over {_LONGEST} characters")
    # This turns subscripts into digits, and would do the same to charges.
    plain = unicodedata.normalize("NFKC", _CHARGE.sub("", formula)).translate(_BRACKETS)
    plain = "".join(plain.split())
    if not _DOTS.search(plain):
        plain = _STOP_BEFORE_WATER.sub("·", plain, count=1)
    if unclear := _UNCLEAR_STOP.search(plain):
        raise ValueError(f"the stop in {unclear[0]} may be a decimal point or part two compounds; write 0.5, or ·")
    parts = []
    for part in _DOTS.split(plain):
        times = re.match(rf"{_AMOUNT}|n(?=\(?H2O)|", part)
        assert times is not None
        tokens = _tokens(part[times.end() :])
        options = _sequence(tokens)
        if tokens:
            raise ValueError("a comma or a closing bracket stands outside brackets")
        parts.append(_times(options, 1.0 if times[0] in ("", "n") else float(times[0])))
    return _combined(parts)


def _tokens(text: str) -> list[re.Match[str]]:
    """Last first, so that they can be popped."""
    if rest := _TOKEN.sub("", text):
        raise ValueError(f"{rest[0]!r} is no part of an element's symbol, a number or a bracket")
    return list(_TOKEN.finditer(text))[::-1]


def _sequence(tokens: list[re.Match[str]]) -> list[Atoms]:
    """Up to the next comma or closing bracket."""
    parts = []
    while tokens and tokens[-1][0] not in ",)":
        token = tokens.pop()
        if token["amount"]:
            raise ValueError(f"the number {token[0]} follows no element")
        options = [_element(token[0])] if token["symbol"] else _site(tokens)
        amount = tokens.pop()[0] if tokens and tokens[-1]["amount"] else "1"
        if re.match(r"0\d", amount):
            raise ValueError(f"{amount} starts with a zero, which may stand for the letter O")
        parts.append(_times(options, float(amount)))
    if not parts:
        raise ValueError("a part of it is empty")
    return _combined(parts)


def _site(tokens: list[re.Match[str]]) -> list[Atoms]:
    """After an opening bracket."""
    dominant = _sequence(tokens)
    options = list(dominant)
    while tokens and tokens[-1][0] == ",":
        tokens.pop()
        options += _combined([_times(dominant, 0.5), _times(_sequence(tokens), 0.5)])
    if not tokens:
        raise ValueError("a bracket is not closed")
    tokens.pop()
    return options


def _element(symbol: str) -> Atoms:
    if symbol == "□":
        return Counter()
    if symbol == "REE":
        return Counter(_USUAL_RARE_EARTHS)
    if symbol not in NUMBER:
        raise ValueError(f"{symbol} is no element from H to U")
    return Counter({symbol: 1})


def _times(options: list[Atoms], amount: float) -> list[Atoms]:
    return [Counter({symbol: count * amount for symbol, count in atoms.items()}) for atoms in options]


def _combined(parts: list[list[Atoms]]) -> list[Atoms]:
    if np.prod([float(len(options)) for options in parts]) > _MOST_CORNERS:
        raise ValueError("it has too many alternatives")
    return [sum(choice, Counter()) for choice in itertools.product(*parts)]
