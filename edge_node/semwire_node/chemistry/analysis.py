"""The elements in a summed spectrum, and how much there is of each.

Each element is one term, with all its lines in the ratios that the matrix gives. What the model may have wrong (the
continuum's shape, pile-up, and each strong line's height, place and width) has terms too, held near zero by priors.
So a flaw beside a large peak is not taken for an element, and the errors allow for overlaps. The fit is repeated in
the matrix that it finds.
"""

from collections.abc import Generator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, ndimage, sparse

from semwire.wire.messages import EnergyAxis
from semwire_node.chemistry.atoms import BORON, CARBON, DETECTABLE, NUMBER, NUMBERS, OXYGEN, SYMBOLS, as_composition
from semwire_node.chemistry.detector import Detector
from semwire_node.chemistry.emission import Spectrometer, emission_of
from semwire_node.chemistry.nuisances import continuum_terms, misshapen, sum_peaks, tails, zero_peak_tails
from semwire_node.chemistry.oxides import oxygen_needed
from semwire_node.chemistry.shading import Continuum, unshaded
from semwire_node.chemistry.stepwise import Solution, choose_terms

_BIN_KEV = 0.02
# Below lies the detector's zero peak; above, no line that is used.
_LOWEST_KEV = 0.135
_HIGHEST_KEV = 21.0
_FEWEST_BINS = 30
_FIRST_MATRIX = {"O": 35, "Al": 8, "Si": 20, "S": 5, "Ca": 10, "Fe": 20}
# The chi-square that an element must take off the fit. Rarer ones need more, for there are more ways to be wrong.
_CHARGES = np.full(len(SYMBOLS), 36.0)
for _charge, _symbols in (
    (24, "B N F V Co As Sr Y Zr Nb Mo Sn Sb Ba La Ce Nd Ta W Au Pb Bi Th U"),
    (16, "P S Cl Cr Mn Ni Cu Zn"),
    (11, "C O Na Mg Al Si K Ca Ti Fe"),
):
    _CHARGES[[NUMBER[symbol] for symbol in _symbols.split()]] = _charge
_MOST_PASSES = 4
_PASS_COST = 15_000
# Standard deviations of what the model may have wrong. Lines under `_SOFT_KEV` depend on bonding and on the window.
_SOFT_KEV = 1.0
_FIRST_PASS_ERROR = 0.08
_BIN_ERROR = 0.01
_CONTINUUM_ERROR = 0.5
_PILE_UP_ERROR = 0.04
_FAMILY_ERRORS = (0.15, 0.4)
_LINE_ERRORS = (0.12, 0.3)
_SHIFT_ERRORS_KEV = (0.004, 0.008)
_WIDTH_ERRORS = (0.04, 0.08)
_SKEW_ERROR = 0.03
_TAIL_ERROR = 0.012
# Against the usual one.
_THICKEST_COAT = 2.0
_AROUND_BORON_KEV = (0.14, 0.18, 0.228)
_LAST_SOFT_ELEMENT = 10
_FIRST_HEAVY_ELEMENT = 55
_MOST_HEAVY = 0.2


class Analysis(NamedTuple):
    """The arrays are by atomic number."""

    fractions: np.ndarray
    """Of the mass, as measured. They sum to 1 without carbon, which coats, tape and resin put everywhere."""
    errors: np.ndarray
    """From counting and overlaps. Infinite for an element that this spectrum could not show."""
    carbon_share: float
    """Of all counts in lines."""
    counts: float
    misfit: float
    """The chi-square for each bin."""
    is_shaded: bool = False
    """Soft X-rays were lost, as behind a rough grain. The amounts and their errors allow for that."""


class LineFit(NamedTuple):
    solution: Solution
    lines: np.ndarray
    """The counts that the chosen elements put into each bin."""
    expected: np.ndarray
    weights: np.ndarray
    chi_square: float


class Analyser:
    """An analyser reads spectra from one detector under one beam."""

    def __init__(self, axis: EnergyAxis, beam_kv: float | None, detector: Detector) -> None:
        self.emission = emission_of(beam_kv, detector)
        self._group = max(1, round(_BIN_KEV / axis.step_kev))
        highest_kev = min(_HIGHEST_KEV, 0.97 * self.emission.beam_kv)
        first, last = np.searchsorted(axis.edges_kev[:-1], [_LOWEST_KEV, highest_kev])
        self._channels = slice(first, last - (last - first) % self._group)
        edges_kev = axis.edges_kev[first : self._channels.stop + 1 : self._group]
        self.is_usable = len(edges_kev) > _FEWEST_BINS
        self.spectrometer = Spectrometer(edges_kev, beam_kv, detector)
        self._numbers = np.array([n for n in map(NUMBER.get, DETECTABLE) if self.emission.main_lines[n] >= 0])

    def binned(self, counts: np.ndarray) -> np.ndarray:
        return counts[self._channels].reshape(-1, self._group).sum(axis=1, dtype=float)

    def analyse(self, counts: np.ndarray) -> Generator[int, None, tuple[Analysis, LineFit]]:
        data = self.binned(counts)
        fit = self.first_fit(data)
        matrix = as_composition(_FIRST_MATRIX)
        yields = self._first_terms[0]
        intensities = self._main_intensities(fit.solution.amounts, yields)
        yield _PASS_COST
        for _ in range(_MOST_PASSES):
            before = fit
            matrix_before = matrix
            matrix = self._matrix(intensities, matrix)
            yields = self.emission.line_yields(matrix)
            amounts = (intensities / yields[self.emission.main_lines])[self._numbers]
            fit = self._refit(data, matrix, yields, amounts, before)
            intensities = self._main_intensities(fit.solution.amounts, yields)
            yield _PASS_COST
            is_same = np.array_equal(fit.solution.chosen, before.solution.chosen)
            if is_same and np.abs(matrix - matrix_before).sum() < 0.15:
                break
        return self._result(data, fit, yields, self._matrix(intensities, matrix)), fit

    def first_fit(self, data: np.ndarray) -> LineFit:
        """In an average matrix, and trusting no bin far."""
        _, shapes, continuum = self._first_terms
        level = ndimage.uniform_filter1d(data, 5) + 0.5 + 0.1 * data.mean()
        error = np.where(self.spectrometer.centres_kev < _SOFT_KEV, 3, 1) * _FIRST_PASS_ERROR
        continuum = continuum * np.median((level + 1e-9) / (continuum + 1e-30))
        others = self._background_terms(data, data, continuum, 4 * _CONTINUUM_ERROR)
        return self._solve(data, 1 / (level + (error * level) ** 2), continuum, others, shapes, np.zeros(0, int))

    @cached_property
    def _first_terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        matrix = as_composition(_FIRST_MATRIX)
        yields = self.emission.line_yields(matrix)
        return yields, self._element_shapes(yields), self.spectrometer.continuum(matrix)

    def _element_shapes(self, yields: np.ndarray) -> np.ndarray:
        starts = np.append(np.searchsorted(self.emission.numbers, self._numbers), len(yields))
        by_element = sparse.csr_array((yields, np.arange(len(yields)), starts), (len(self._numbers), len(yields)))
        return (by_element @ self.spectrometer.line_response).toarray()

    def _background_terms(
        self, data: np.ndarray, singles: np.ndarray, continuum: np.ndarray, error: float
    ) -> np.ndarray:
        """`singles` is the spectrum without pile-up, as far as it is known."""
        centres_kev = self.spectrometer.centres_kev
        pile_up = sum_peaks(singles, self.spectrometer.edges_kev) * singles.sum() * _PILE_UP_ERROR
        terms = [pile_up, misshapen(pile_up.sum(axis=0), centres_kev)]
        if self._has_boron_peak(data):
            return np.vstack([*terms, continuum_terms(continuum, centres_kev) * error])
        # Under oxygen's line, the continuum differs severalfold between detectors.
        error_by_bin = error * np.interp(centres_kev, [0.2, 0.42, 0.5], [8, 4, 1])
        terms += [continuum_terms(continuum, centres_kev) * error_by_bin, zero_peak_tails(centres_kev) * data[0]]
        return np.vstack(terms)

    def _refit(
        self, data: np.ndarray, matrix: np.ndarray, yields: np.ndarray, amounts: np.ndarray, before: LineFit
    ) -> LineFit:
        level = np.maximum(before.expected, 0.7 * ndimage.uniform_filter1d(data, 3)) + 0.3
        error = _BIN_ERROR * np.interp(self.spectrometer.centres_kev, [0.2, 0.45, _SOFT_KEV], [25, 4, 1])
        weights = 1 / (level + (error * level) ** 2)
        continuum = self.spectrometer.continuum(matrix)
        continuum *= np.maximum(before.expected - before.lines, 0).sum() / (continuum.sum() + 1e-30)
        by_number = np.zeros(len(NUMBERS))
        by_number[self._numbers] = amounts
        flaws = self._flaw_terms(yields * by_number[self.emission.numbers], weights)
        others = np.vstack([self._background_terms(data, before.lines + continuum, continuum, _CONTINUUM_ERROR), flaws])
        return self._solve(data, weights, continuum, others, self._element_shapes(yields), before.solution.chosen)

    def _flaw_terms(self, line_counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What one standard deviation of each flaw would add to the spectrum, for those that would show."""
        emission = self.emission
        lines = np.flatnonzero(line_counts > 10)
        peaks = self.spectrometer.line_response[lines].toarray() * line_counts[lines, None]
        energy_kev = emission.line_kev[lines]
        softness = (energy_kev < _SOFT_KEV).astype(int)
        main_lines = emission.main_lines[emission.numbers[lines]]
        centres_kev = self.spectrometer.centres_kev
        step_kev = centres_kev[1] - centres_kev[0]
        slopes = np.gradient(peaks, step_kev, axis=1)
        sigma_kev = self.spectrometer.detector.sigma_kev(energy_kev)
        bends = np.gradient(slopes, step_kev, axis=1) * sigma_kev[:, None] ** 2
        families = emission.numbers[lines] * 4 + emission.shells[lines]
        other_families = np.unique(families[emission.shells[lines] != emission.shells[main_lines]])
        terms = np.vstack(
            [
                (other_families[:, None] == families) * np.take(_FAMILY_ERRORS, softness) @ peaks,
                peaks * (np.take(_LINE_ERRORS, softness) * (lines != main_lines))[:, None],
                slopes * np.take(_SHIFT_ERRORS_KEV, softness)[:, None],
                bends * np.take(_WIDTH_ERRORS, softness)[:, None],
                tails(peaks[lines == main_lines], centres_kev) * _TAIL_ERROR,
                np.gradient(bends, step_kev, axis=1) * (sigma_kev * _SKEW_ERROR)[:, None],
            ]
        )
        return terms[terms**2 @ weights > 0.25]

    def _solve(
        self,
        data: np.ndarray,
        weights: np.ndarray,
        continuum: np.ndarray,
        others: np.ndarray,
        shapes: np.ndarray,
        start: np.ndarray,
    ) -> LineFit:
        """The amounts of `others` have a standard normal prior, and are integrated out."""
        terms = np.vstack([others, shapes, data - continuum]) * np.sqrt(weights)
        products = terms @ terms.T
        count = len(others)
        factor = linalg.cho_factor(products[:count, :count] + np.eye(count), check_finite=False)
        taken_up = linalg.cho_solve(factor, products[:count, count:], check_finite=False)
        left = products[count:, count:] - products[count:, :count] @ taken_up
        charges = np.where((NUMBERS == BORON) & (not self._has_boron_peak(data)), np.inf, _CHARGES)
        solution = choose_terms(left[:-1, :-1], left[:-1, -1], charges[self._numbers], start)
        lines = solution.amounts @ shapes
        expected = continuum + lines + (taken_up[:, -1] - taken_up[:, :-1] @ solution.amounts) @ others
        return LineFit(solution, lines, expected, weights, float(left[-1, -1] + solution.cost))

    def _has_boron_peak(self, data: np.ndarray) -> bool:
        below, at, above = np.interp(_AROUND_BORON_KEV, self.spectrometer.centres_kev, data)
        return bool(at > 1.15 * (below + above) / 2 + 3 * np.sqrt(at + 1))

    def _main_intensities(self, amounts: np.ndarray, yields: np.ndarray) -> np.ndarray:
        intensities = np.zeros(len(NUMBERS))
        intensities[self._numbers] = amounts * yields[self.emission.main_lines[self._numbers]]
        return intensities

    def _matrix(self, intensities: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """The composition that would give these main lines."""
        present = np.flatnonzero(intensities)
        if not len(present):
            return matrix
        for _ in range(4):
            amounts = np.zeros(len(NUMBERS))
            amounts[present] = intensities[present] / self.emission.line_yields(
                matrix, self.emission.main_lines[present]
            )
            carbon = amounts[CARBON]
            amounts[CARBON] = 0
            # Carbon is part of the matrix only where oxygen points to a carbonate, a carbide or a polymer.
            if carbon and not 0.3 * oxygen_needed(amounts) < amounts[OXYGEN] < 1.7 * oxygen_needed(amounts):
                amounts[CARBON] = self._beyond_the_coat(carbon, intensities[CARBON], amounts.sum(), matrix)
            matrix = amounts / amounts.sum() if amounts.any() else matrix
        return matrix

    def _beyond_the_coat(self, carbon: float, carbon_counts: float, dose: float, matrix: np.ndarray) -> float:
        return carbon * max(1 - _THICKEST_COAT * self.emission.coat_counts(matrix) * dose / (carbon_counts + 1e-30), 0)

    def _result(self, data: np.ndarray, fit: LineFit, yields: np.ndarray, matrix: np.ndarray) -> Analysis:
        main_lines = self.emission.main_lines[self._numbers]
        correction = yields[main_lines] / self.emission.line_yields(matrix, main_lines)
        misfit = float(np.mean(fit.weights * (data - fit.expected) ** 2))
        amounts = np.zeros(len(NUMBERS))
        errors = np.full(len(NUMBERS), np.inf)
        amounts[self._numbers] = fit.solution.amounts * correction
        errors[self._numbers] = fit.solution.errors * correction * np.sqrt(max(misfit, 1))
        carbon_counts = self._main_intensities(fit.solution.amounts, yields)[CARBON]
        dose = amounts.sum() - amounts[CARBON]
        amounts[CARBON] = self._beyond_the_coat(amounts[CARBON], carbon_counts, dose, matrix)
        centres_kev = self.spectrometer.centres_kev
        continuum = Continuum(centres_kev, fit.expected - fit.lines, self.spectrometer.continuum(matrix), fit.weights)
        is_shaded = False
        # The continuum among the many L and M lines of heavy elements is modelled too poorly to go by.
        if dose > 0 and matrix[_FIRST_HEAVY_ELEMENT:].sum() < _MOST_HEAVY:
            numbers = self._numbers
            amounts[numbers], errors[numbers], is_shaded = unshaded(
                amounts[numbers], errors[numbers], self.emission.line_kev[main_lines], continuum, self.emission.beam_kv
            )
            dose = amounts.sum() - amounts[CARBON]
        dose = max(dose, 1e-3 * amounts[CARBON], 1e-30)
        errors = np.where(errors < dose, errors / dose, np.inf)
        if self._is_blind_to_soft_lines(data, continuum.modelled):
            errors[: _LAST_SOFT_ELEMENT + 1] = np.inf
        carbon_share = min(float(carbon_counts / (fit.lines.sum() + 1e-30)), 1.0)
        return Analysis(amounts / dose, errors, carbon_share, float(data.sum()), misfit, is_shaded)

    def _is_blind_to_soft_lines(self, data: np.ndarray, continuum: np.ndarray) -> bool:
        """As behind a beryllium window, or with a raised threshold: even the continuum is missing."""
        is_soft = np.abs(self.spectrometer.centres_kev - 0.53) < 0.1
        is_hard = self.spectrometer.centres_kev > 1
        if not is_hard.any():
            return False
        scale = np.median(ndimage.uniform_filter1d(data, 25)[is_hard] / (continuum[is_hard] + 1e-30))
        return data[is_soft].sum() + 5 < 0.2 * scale * continuum[is_soft].sum()
