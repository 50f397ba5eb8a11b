"""Names and compositions from full spectra."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from semwire.wire.messages import EnergyAxis
from semwire_node.chemistry.analysis import Analyser, Analysis
from semwire_node.chemistry.assay import assay
from semwire_node.chemistry.atoms import CARBON, NUMBER, NUMBERS, OXYGEN
from semwire_node.chemistry.detector import Detector
from semwire_node.chemistry.detector_fit import fit_detector, guess_beam_kv
from semwire_node.chemistry.emission import Spectrometer
from semwire_node.chemistry.matching import UNSEEN, Candidates, Match, Tolerance, Verdict, chances_of, most_exact
from semwire_node.chemistry.minerals import nameable
from semwire_node.chemistry.oxides import OXIDE_RATIOS, oxygen_needed
from semwire_node.phases.library import Entry, Library
from semwire_node.phases.naming.descriptions import Description, Reading, background, described, with_assay
from semwire_node.phases.naming.entries import Listed, MeasuredEntries, analysis_of, as_ranges

_FOR_RANGES = Tolerance(relative=0.045, of_soft_lines=0.05, floor=0.005, foreign=0.008)
# One formula stands for a mineral that varies.
_FOR_ENTRIES = Tolerance(relative=0.09, of_soft_lines=0.1, floor=0.01, foreign=0.012)
_UNKNOWN_COST = 17.0
_ENTRY_COST = 16.0
# An entry is passed over if a shipped mineral of another group fits this much better.
_OUTDONE_BY = 6.0
_MOSTLY_CARBON = 0.6
_ONLY_ORGANIC = 0.93
_FEWEST_FOR_AMOUNTS = 2000
_REFIT_GROWTH = 20
_ENOUGH_FOR_THE_DETECTOR = 200_000
_STANDARD_ERROR = 0.02
_SENSITIVITY_SPREAD = 0.2
# Measured oxygen against what the cations need: standard deviations of the log of that ratio, from instrument to
# instrument and from oxide to oxide.
_OXYGEN_SPREAD = 0.2
_OXIDE_SPREAD = 0.07
# Beside heavy elements, oxygen's line depends on their soft lines and on absorption that is poorly known.
_OXYGEN_ERROR_IN_METALS = 0.13
# What a window that takes more of oxygen's line takes of the lines from nitrogen to silicon.
_LOSS_BESIDE_OXYGEN = np.interp(NUMBERS, [6, 7, 8, 9, 11, 12, 14, 16], [0, 1, 1, 0.52, 0.16, 0.1, 0.04, 0])
_IS_SOFT = NUMBERS < 10
_NO_VERDICT = Verdict(None, (), False, (), ())


class _Calibration(NamedTuple):
    detector: Detector
    beam_kv: float | None
    counts: float
    """Those from which it was found."""


@cache
def _shipped() -> Candidates:
    return Candidates(nameable(), _FOR_RANGES)


class SpectrumNamer:
    def __init__(self, axis: EnergyAxis, beam_kv: float | None, library: Library) -> None:
        self._axis = axis
        self._beam_kv = beam_kv
        self._library = library
        self._measured = MeasuredEntries(library.entries, axis, beam_kv)
        self._settled = _Calibration(Detector(), beam_kv, 0.0)
        self._calibration = self._settled
        self._analyser: Analyser | None = None
        self._analyses: dict[int, tuple[Reading, Analysis]] = {}
        self._listed: Candidates | None = None
        self._listed_shares: tuple[_Calibration, np.ndarray] | None = None

    def state(self) -> Any:
        return self._settled

    def restore(self, state: Any) -> None:
        detector, beam_kv, counts = state
        self._settled = self._calibration = _Calibration(Detector(**detector), beam_kv, counts)

    def settle(self) -> None:
        self._settled = self._calibration

    def listed_shares(self) -> Generator[int, None, np.ndarray]:
        if self._listed_shares is None or self._listed_shares[0] is not self._settled:
            rows = list(self._measured.counts)
            spectrometer = Spectrometer(self._axis.edges_kev, self._settled.beam_kv, self._settled.detector)
            for each in (yield from as_ranges(self._library.entries)):
                if each.is_own and each.entry not in self._measured.entries:
                    rows.append(1e7 * spectrometer.shares(each.corners.mean(axis=0)))
                    yield 10_000
            self._listed_shares = self._settled, np.reshape(rows, (-1, len(self._axis)))
        return self._listed_shares[1]

    def describe(
        self, readings: Mapping[int, Reading], changed: Sequence[int], lessons: Sequence[Entry], is_final: bool
    ) -> Generator[int, None, dict[int, Description]]:
        analyser = yield from self._calibrated(np.sum([each.counts for each in readings.values()], axis=0), is_final)
        if not analyser.is_usable:
            return {key: self._by_counts_alone(readings[key]) for key in changed}
        factors = yield from _factors([*self._library.entries, *lessons])
        analyses = {}
        for key, reading in readings.items():
            if key not in self._analyses or self._analyses[key][0] is not reading:
                self._analyses[key] = reading, (yield from analyser.analyse(reading.counts))[0]
            analyses[key] = _corrected(self._analyses[key][1], factors)
        oxygen_factors, oxygen_error = _oxygen_response(list(analyses.values()))
        listed = yield from self._entries()
        descriptions = {}
        for key in changed:
            own = _corrected(analyses[key], oxygen_factors)
            soft_error = np.hypot(oxygen_error, _OXYGEN_ERROR_IN_METALS * own.fractions[NUMBER["Ti"] :].sum())
            own = own._replace(errors=np.hypot(own.errors, own.fractions * soft_error * _IS_SOFT))
            hosts = [analyses[host] for host in readings[key].hosts if host in analyses]
            descriptions[key] = self._describe(readings[key], own, hosts, listed)
            yield 15_000
        return descriptions

    def _entries(self) -> Generator[int, None, Candidates]:
        if self._listed is None:
            self._listed = Candidates((yield from as_ranges(self._library.entries)), _FOR_ENTRIES)
        return self._listed

    def _calibrated(self, total: np.ndarray, is_final: bool) -> Generator[int, None, Analyser]:
        calibration = self._settled if is_final else self._calibration
        if calibration.counts < min(total.sum() / _REFIT_GROWTH, _ENOUGH_FOR_THE_DETECTOR):
            beam_kv = self._beam_kv or guess_beam_kv(total, self._axis)
            calibration = _Calibration(
                (yield from fit_detector(total, self._axis, beam_kv)), beam_kv, float(total.sum())
            )
        if self._analyser is None or calibration != self._calibration:
            self._calibration = calibration
            self._analyser = Analyser(self._axis, calibration.beam_kv, calibration.detector)
            self._analyses = {}
        return self._analyser

    def _by_counts_alone(self, reading: Reading) -> Description:
        entry, closest = self._measured.closest(reading.counts)
        return described((), self._library, entry, _NO_VERDICT, closest)

    def _describe(self, reading: Reading, analysis: Analysis, hosts: list[Analysis], listed: Candidates) -> Description:
        entry, closest = self._measured.closest(reading.counts)
        is_carbon = analysis.carbon_share > _MOSTLY_CARBON or (
            analysis.fractions[CARBON] > 0.3 and analysis.fractions[_IS_SOFT & ~UNSEEN].sum() > _ONLY_ORGANIC
        )
        verdict = _NO_VERDICT
        if analysis.fractions.any() and not is_carbon:
            matches = _shipped().match(analysis, hosts)
            verdict = most_exact(matches, chances_of(matches, _UNKNOWN_COST))
            if not entry and listed.minerals:
                entry, closest = _fitting_entry(listed.match(analysis, hosts), matches[0], verdict)
        if not entry and not verdict.name and (is_carbon or reading.is_dark):
            return background(("C",) if is_carbon else ())
        figures = assay(analysis, verdict.members)
        description = described(figures.elements, self._library, entry, verdict, closest)
        description = description._replace(amounts=figures.wt_pct)
        if not self._beam_kv or analysis.counts < _FEWEST_FOR_AMOUNTS:
            cause = "it has too few counts" if self._beam_kv else "the run gives no beam_kv"
            caveats = (*description.phase.caveats, f"its composition is not known, for {cause}")
            return description._replace(phase=replace(description.phase, caveats=caveats))
        return with_assay(description, figures)


def _fitting_entry(matches: list[Match], best_shipped: Match, verdict: Verdict) -> tuple[Entry | None, list[str]]:
    best = matches[0]
    assert isinstance(best.mineral, Listed)
    is_outdone = verdict.name is not None and best.cost > best_shipped.cost + _OUTDONE_BY
    fits = best.cost < _ENTRY_COST and not is_outdone
    return best.mineral.entry if fits else None, [match.mineral.name for match in matches]


def _factors(entries: Sequence[Entry]) -> Generator[int, None, np.ndarray | None]:
    """By how much each element's amount must be multiplied, to judge by the lab's own standards."""
    rows = []
    logs = []
    for entry in entries:
        true = entry.true_composition if entry.counts is not None else None
        if true is not None and (analysis := (yield from analysis_of(entry))):
            numbers = np.flatnonzero((true > 0.02) & (analysis.fractions > 0) & ~UNSEEN)
            if len(numbers) > 1:
                # Totals are set to 100%, so a standard speaks only of the ratios of its elements.
                errors = np.hypot(_STANDARD_ERROR, analysis.errors[numbers] / analysis.fractions[numbers])
                ratios = (np.eye(len(numbers)) - errors**-2 / (errors**-2).sum()) / errors[:, None]
                rows.append(ratios @ np.eye(len(NUMBERS))[numbers])
                logs.append(ratios @ np.log(true[numbers] / analysis.fractions[numbers]))
    if not rows:
        return None
    terms = np.concatenate(rows)
    precision = terms.T @ terms + np.eye(len(NUMBERS)) / _SENSITIVITY_SPREAD**2
    return np.exp(np.linalg.solve(precision, terms.T @ np.concatenate(logs)))


def _oxygen_response(analyses: list[Analysis]) -> tuple[np.ndarray, float]:
    """Windows and coats weaken oxygen's line by an unknown factor, which the run's oxides show. With its error."""
    ratios = np.array([each.fractions[OXYGEN] / (oxygen_needed(each.fractions * ~UNSEEN) + 1e-9) for each in analyses])
    is_sure = np.array([each.counts > _FEWEST_FOR_AMOUNTS and each.carbon_share < 0.1 for each in analyses])
    logs = np.log(ratios[is_sure & (ratios > OXIDE_RATIOS[0]) & (ratios < OXIDE_RATIOS[1])])
    variance = 1 / (_OXYGEN_SPREAD**-2 + max(len(logs) - 1, 0) / _OXIDE_SPREAD**2)
    factors = np.ones(len(NUMBERS))
    if len(logs):
        # Water and carbonate only add oxygen, so the lower ratios count for more.
        factors = np.exp(-np.quantile(logs, 0.35) * (1 - variance / _OXYGEN_SPREAD**2) * _LOSS_BESIDE_OXYGEN)
    return factors, float(np.sqrt(variance))


def _corrected(analysis: Analysis, factors: np.ndarray | None) -> Analysis:
    if factors is None:
        return analysis
    fractions = analysis.fractions * factors
    return analysis._replace(fractions=fractions / max(fractions.sum() - fractions[CARBON], 1e-9))
