"""From an analysis to figures that can be reported, with their uncertainties and their limits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from semwire_node.chemistry.analysis import Analysis
from semwire_node.chemistry.atoms import BORON, CARBON, FLUORINE, NITROGEN, NUMBER, NUMBERS, OXYGEN, SYMBOLS
from semwire_node.chemistry.matching import UNSEEN, Match
from semwire_node.chemistry.oxides import OF_SEVERAL_VALENCES, OXIDE_RATIOS, as_oxides, oxygen_needed

Members = Sequence[tuple[Match, float]]
"""The minerals that a phase may be, with their chances."""

# The least mass fraction that is reported. Less may be the detector's own silicon, a film of oxide, or a flaw of the
# fit under a large peak; and the lines of the lightest elements are weak.
_LEAST = np.full(len(SYMBOLS), 0.006)
_LEAST[[NUMBER[symbol] for symbol in ("Na", "Mg", "Al", "P", "S", "Cl", "K", "Ca", "Ti", "Cr", "Mn", "Fe")]] = 0.003
_LEAST[[BORON, CARBON, NITROGEN, OXYGEN, FLUORINE]] = 0.06, 0.25, 0.1, 0.06, 0.02
_LEAST[NUMBER["Rb"] :] = 0.012
# A heavy matrix has a high continuum, and scatters electrons onto the chamber's steel.
_LEAST_A_NUMBER = 0.00018
_LEAST_SIGMAS = 4.0
# An error of this many times that of counting all photons comes from a line that another element nearly shares, as
# Mg does with As. Telling them apart rests on the peaks' shapes.
_OVERLAPPED = 4.0
_LEAST_SIGMAS_IF_OVERLAPPED = 8.0
_EXPECTED = 0.01
_FLUORIDE = 0.15
# Relative standard deviations of the method, as found on glasses and minerals.
_METHOD_ERRORS = np.interp(NUMBERS, [9, 11, 30, 38, 72], [0.12, 0.045, 0.045, 0.06, 0.07])
_BY_STOICHIOMETRY_ERROR = 0.025
_OF_NO_NAME_ERROR = 0.03


class Assay(NamedTuple):
    elements: tuple[str, ...]
    """Those that are there, the most plentiful first, but carbon and oxygen last."""
    wt_pct: dict[str, float]
    wt_pct_sd: dict[str, float]
    oxide_wt_pct: dict[str, float] | None
    caveats: tuple[str, ...]


def assay(analysis: Analysis, members: Members) -> Assay:
    """The `members` say what EDS cannot. What is only assumed counts in the total, but is not listed."""
    ideal = sum((chance * match.composition for match, chance in members), np.zeros(len(NUMBERS)))
    found = _really_there(analysis, members, ideal)
    errors = np.hypot(np.where(found > 0, analysis.errors, 0) / (analysis.fractions + 1e-9), _METHOD_ERRORS)
    amounts = found.copy()
    if members:
        is_oxide = bool(ideal[OXYGEN] > _EXPECTED)
        is_calculated = UNSEEN | (NUMBERS == OXYGEN) & is_oxide | (NUMBERS == FLUORINE) & (ideal > _FLUORIDE)
        is_basis = ~is_calculated & (ideal > 0)
        amounts[is_calculated] = ideal[is_calculated] * found[is_basis].sum() / max(ideal[is_basis].sum(), 1e-9)
        amounts[OXYGEN] += is_oxide * oxygen_needed(found * (~is_calculated & ~is_basis))
        spread = np.sqrt(sum(chance * (match.composition - ideal) ** 2 for match, chance in members)) / (ideal + 1e-9)
        errors[is_calculated] = np.hypot(_BY_STOICHIOMETRY_ERROR, spread[is_calculated])
    else:
        needed = oxygen_needed(found * ~UNSEEN)
        is_oxide = OXIDE_RATIOS[0] * needed < found[OXYGEN] < OXIDE_RATIOS[1] * needed
        is_calculated = (NUMBERS == OXYGEN) & is_oxide
        if is_oxide:
            found[CARBON] = amounts[CARBON] = 0
            amounts[OXYGEN] = needed + oxygen_needed(found * UNSEEN)
            errors[OXYGEN] = np.hypot(_BY_STOICHIOMETRY_ERROR, _OF_NO_NAME_ERROR)
    amounts *= 100 / max(amounts.sum(), 1e-9)

    listed = np.flatnonzero((amounts > 0) & (~UNSEEN | (found > 0)))
    ranked = sorted(listed, key=lambda number: (number in (CARBON, OXYGEN), -amounts[number]))
    wt_pct = {SYMBOLS[number]: round(amounts[number].item(), 2) for number in ranked}
    wt_pct_sd = {SYMBOLS[number]: round((amounts * errors)[number].item() + 0.005, 2) for number in ranked}
    caveats = _caveats(wt_pct, is_calculated & (amounts > 0.1), bool(members), is_oxide)
    if analysis.is_shaded:
        caveats += ("soft X-rays were lost, as on a rough or tilted surface, so the amounts are less sure",)
    return Assay(tuple(wt_pct), wt_pct, wt_pct_sd, as_oxides(wt_pct) if is_oxide else None, caveats)


def _really_there(analysis: Analysis, members: Members, ideal: np.ndarray) -> np.ndarray:
    """The mass fractions, less what came from the grains around and what is too faint to trust."""
    from_hosts = sum((chance * match.from_hosts for match, chance in members), np.zeros(len(NUMBERS)))
    found = np.maximum(analysis.fractions - from_hosts, 0)
    least = np.maximum(np.maximum(_LEAST, 0.5 * from_hosts), _LEAST_A_NUMBER * (found @ (NUMBERS * ~UNSEEN)))
    is_overlapped = (analysis.errors * np.sqrt(analysis.counts) > _OVERLAPPED) & (NUMBERS != OXYGEN)
    sigmas = np.where(is_overlapped, _LEAST_SIGMAS_IF_OVERLAPPED, _LEAST_SIGMAS)
    is_plain = (found > least) & (analysis.fractions > sigmas * analysis.errors)
    if members:
        is_plain &= ~UNSEEN
    return found * (is_plain | (ideal > _EXPECTED))


def _caveats(wt_pct: dict[str, float], is_calculated: np.ndarray, is_named: bool, is_oxide: bool) -> tuple[str, ...]:
    caveats = []
    if unseen := [SYMBOLS[number] for number in np.flatnonzero(is_calculated & UNSEEN)]:
        caveats.append(f"{', '.join(unseen)} cannot be measured, and the name is taken for it")
    elif not is_named:
        caveats.append("H, Li and Be cannot be seen, and the total is set to 100%")
    if anions := [SYMBOLS[number] for number in np.flatnonzero(is_calculated & ~UNSEEN)]:
        caveats.append(f"{' and '.join(anions)} is calculated from the other elements")
    if is_oxide and (varying := [symbol for symbol in OF_SEVERAL_VALENCES if wt_pct.get(symbol, 0) > 1]):
        caveats.append(f"the valence of {' and '.join(varying)} is not known")
    return tuple(caveats)
