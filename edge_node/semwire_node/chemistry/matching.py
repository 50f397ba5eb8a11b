"""Which minerals an analysis fits, and the most exact name that the odds bear."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from semwire_node.chemistry.analysis import Analysis
from semwire_node.chemistry.atoms import BORON, CARBON, NUMBER, NUMBERS, OXYGEN
from semwire_node.chemistry.minerals import Mineral

SURE = 0.8
"""The probability that a name needs."""
# A mineral may be named though these went unseen: H, Li, Be and B give no usable line, and C is everywhere.
UNSEEN = np.isin(NUMBERS, [1, 3, 4, BORON, CARBON])
# So much boron or carbon does show.
_MOST_UNSEEN = 0.17
_CLOSEST = 12
_TAIL = 9.0
# Each corner lets a range fit more by chance.
_CHARGE_A_CORNER = 0.35
_HOST_SHARE = 0.1
# Sodium and fluorine move away from the spot that the beam dwells on.
_MOBILE_ERROR = 0.14
# Carbon beyond the coat that a mineral does not explain may be tape or resin, so it costs at most this.
_STRAY_CARBON = 5.0


class Tolerance(NamedTuple):
    """Standard deviations between a mineral's range and an analysis of it, in mass fractions."""

    relative: float
    of_soft_lines: float
    """Relative, for N, O and F."""
    floor: float
    foreign: float
    """For an element that the range lacks."""


class Match(NamedTuple):
    mineral: Mineral
    cost: float
    """Twice the negative log likelihood."""
    composition: np.ndarray
    """The best fit in its range."""
    may_be_named: bool
    from_hosts: np.ndarray | float = 0.0
    """The part of the analysis that is better explained by the phases around."""


class Verdict(NamedTuple):
    name: str | None
    groups: tuple[str, ...]
    """Those that hold the name, the widest first."""
    is_group: bool
    members: tuple[tuple[Match, float], ...]
    """The matches that the name covers, with chances that sum to 1."""
    closest: tuple[str, ...]


class Candidates:
    """These are the minerals that an analysis is compared with."""

    def __init__(self, minerals: Sequence[Mineral], tolerance: Tolerance) -> None:
        self.minerals = minerals
        self._tolerance = tolerance
        self._corners = [_as_seen(mineral.corners) for mineral in minerals]
        self._least = np.array([corners.min(axis=0) for corners in self._corners]).reshape(-1, len(NUMBERS))
        self._most = np.array([corners.max(axis=0) for corners in self._corners]).reshape(-1, len(NUMBERS))

    def match(self, analysis: Analysis, hosts: Sequence[Analysis] = ()) -> list[Match]:
        """The closest few, best first. A grain smaller than the beam's reach holds a little of its `hosts`."""
        is_seen = np.isfinite(analysis.errors) & ~UNSEEN
        found = _as_seen(analysis.fractions)
        tolerance = self._tolerance
        relative = np.where(NUMBERS < 10, tolerance.of_soft_lines, tolerance.relative)
        relative[[NUMBER["F"], NUMBER["Na"]]] = _MOBILE_ERROR
        variance = np.where(is_seen, analysis.errors, 1e3) ** 2 + (relative * found) ** 2
        spreads = np.sqrt(variance + np.where(self._most > 0, tolerance.floor, tolerance.foreign) ** 2)
        around = np.array([_as_seen(host.fractions) for host in hosts]).reshape(-1, len(NUMBERS))
        slack = 2 * _HOST_SHARE * around.max(axis=0, initial=0)
        outside = np.maximum(np.maximum(self._least * (1 - slack.sum()) - found, found - slack - self._most), 0)
        closest = np.argsort(_cost(outside / spreads), kind="stable")[:_CLOSEST]
        matches = [self._fit(index, analysis, found, spreads[index], around) for index in closest]
        return sorted(matches, key=lambda match: match.cost / 2 - match.mineral.log_prior)

    def _fit(self, index: int, analysis: Analysis, found: np.ndarray, spreads: np.ndarray, around: np.ndarray) -> Match:
        mineral = self.minerals[index]
        corners = self._corners[index]
        parts = np.vstack([corners, around])
        priors = np.eye(len(around), len(parts), len(corners)) / _HOST_SHARE
        shares = nnls(np.vstack([(parts / spreads).T, priors]), np.append(found / spreads, np.zeros(len(around))))[0]
        own = shares[: len(corners)] + 1e-12
        cost = _cost((shares @ parts - found) / spreads) + ((priors @ shares) ** 2).sum()
        cost += 2 * _CHARGE_A_CORNER * np.log2(len(corners))
        # Each corner's share of the whole mass is larger by what goes unseen in it.
        masses = own / np.maximum(mineral.corners[:, ~UNSEEN].sum(axis=1), 1e-3)
        composition = masses @ mineral.corners / masses.sum()
        cost += _light_element_cost(composition, analysis)
        return Match(
            mineral, float(cost), composition, may_be_named(mineral, analysis), shares[len(corners) :] @ around
        )


def may_be_named(mineral: Mineral, analysis: Analysis) -> bool:
    """Whether all its essential elements were found. Oxygen need not be, where it could not be."""
    is_needed = mineral.essential & (~UNSEEN | (mineral.corners.min(axis=0) > _MOST_UNSEEN))
    is_needed[OXYGEN] &= np.isfinite(analysis.errors[OXYGEN])
    return bool(analysis.fractions[is_needed].all())


def _as_seen(compositions: np.ndarray) -> np.ndarray:
    seen = compositions * ~UNSEEN
    return seen / np.maximum(seen.sum(axis=-1, keepdims=True), 1e-9)


def _cost(deviations: np.ndarray) -> np.ndarray:
    """As a chi-square, but one wild element does not rule a mineral out."""
    return (_TAIL + 1) * np.log1p(deviations**2 / _TAIL).sum(axis=-1)


def _light_element_cost(composition: np.ndarray, analysis: Analysis) -> float:
    cost = 0.0
    for number in (BORON, CARBON):
        expected = composition[number] / max(composition[~UNSEEN].sum(), 1e-3)
        found = analysis.fractions[number]
        deviation = (found - expected) / np.hypot(4 * analysis.errors[number], 0.02 + 0.25 * expected)
        cost += min(deviation**2, _STRAY_CARBON) if deviation > 0 and number == CARBON else _cost(np.array([deviation]))
    return float(cost)


def chances_of(matches: Sequence[Match], unknown_cost: float) -> np.ndarray:
    """What they lack of 1 is the chance of a material that is not listed, which costs `unknown_cost`."""
    scores = np.array([match.mineral.log_prior - match.cost / 2 for match in matches] + [-unknown_cost / 2])
    odds = np.exp(scores - scores.max())
    return odds[:-1] / odds.sum()


def most_exact(matches: Sequence[Match], chances: np.ndarray) -> Verdict:
    """The mineral, else the narrowest group, that is `SURE`."""
    ranked = sorted(zip(matches, chances.tolist(), strict=True), key=lambda pair: -pair[1])
    under: dict[tuple[str, ...], list[tuple[Match, float]]] = defaultdict(list)
    for match, chance in ranked:
        path = (*match.mineral.groups, match.mineral.name)
        for depth in range(len(path) * match.may_be_named):
            under[path[: depth + 1]].append((match, chance))
    closest = tuple(dict.fromkeys(match.mineral.name for match, _ in ranked if match.may_be_named))[:3]
    for path in sorted(under, key=len, reverse=True):
        total = sum(chance for _, chance in under[path])
        if total >= SURE:
            members = tuple((match, chance / total) for match, chance in under[path])
            is_group = len(path) <= len(members[0][0].mineral.groups)
            return Verdict(path[-1], path if is_group else path[:-1], is_group, members, closest)
    return Verdict(None, (), False, (), closest)
