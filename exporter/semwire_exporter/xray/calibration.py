"""Fitting the strength of every line, and of the continuum, to spectra of standards of known composition and dose."""

from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.optimize import minimize

from semwire_exporter.materials import Materials
from semwire_exporter.xray.tabulated import tabulated
from semwire_node.chemistry.atoms import (
    CARBON,
    CONTINUUM_KEV,
    NUMBER,
    OXYGEN,
    SILICON,
    XrayTable,
    as_composition,
)
from semwire_node.chemistry.detector import Detector
from semwire_node.chemistry.emission import Spectrometer
from semwire_node.chemistry.nuisances import continuum_terms, sum_peaks

# Here the film of oxide on most standards hides the continuum.
_HIDDEN_KEV = (0.4, 0.72)
# A line this near that of the coat or the oxide cannot be measured, and takes after its neighbours'.
_HIDING_KEV = 0.045
_TREND_LINES = {"Ka1": 11, "La1": 33, "Ma": 72}
_MOST_OFF_TREND = 0.1
_LOWEST_KEV = 0.12
_LAST_TRUSTED_KEV = 12.0
_ROUNDS = 4
_LEAST_SHARE = 0.1
# Relative standard deviations: of a line's first guess, and of one standard from the trend across the elements.
_GUESS_SPREAD = 1.0
_STANDARD_SPREAD = 0.05
_SHIFT_SPREAD_KEV = 0.012
_MOST_SHIFT_KEV = 0.02
_TREND_WIDTH = 2.5


@dataclass(frozen=True, eq=False)
class Standard:
    composition: np.ndarray
    counts: np.ndarray
    edges_kev: np.ndarray
    beam_kv: float
    dose_na_s: float


@dataclass(frozen=True, eq=False)
class _Fit:
    """Each line's strength and shift against the table's, with their standard errors."""

    lines: np.ndarray
    ratios: np.ndarray
    ratio_errors: np.ndarray
    shifts_kev: np.ndarray
    shift_errors_kev: np.ndarray
    continuum_ratio: np.ndarray
    """At each of `CONTINUUM_KEV`; NaN under peaks."""
    misfit: float


def read_standards(path: Path) -> list[Standard]:
    standards = []
    for each in Materials(path).standards:
        if each.wt_pct and each.wt_pct.keys() <= NUMBER.keys():
            edges = each.axis.edges_kev
            first, last = np.searchsorted(edges, [_LOWEST_KEV, each.beam_kv - 0.5])
            measured = each.counts[first:last], edges[first : last + 1], each.beam_kv, each.dose_na_s
            standards.append(Standard(as_composition(each.wt_pct), *measured))
    return standards


def write_table(table: XrayTable, path: Path) -> None:
    np.savez_compressed(path, **{each.name: getattr(table, each.name) for each in fields(table)})


def calibrate(standards: list[Standard]) -> XrayTable:
    first_guess, names = tabulated()
    table = _roughly_scaled(first_guess, standards)
    detector = Detector()
    for _ in range(_ROUNDS):
        detector = _fit_detector(table, standards[:: len(standards) // 12 + 1], detector)
        fits = [_fit(standard, table, detector) for standard in standards]
        table = replace(_with_lines(table, np.array(names), fits), continuum_weights=_continuum(table, fits))
        shifts_kev = np.clip(table.line_kev - first_guess.line_kev, -_MOST_SHIFT_KEV, _MOST_SHIFT_KEV)
        table = replace(table, line_kev=first_guess.line_kev + shifts_kev)
    return _without_strays(table, first_guess, np.array(names))


def _without_strays(table: XrayTable, first_guess: XrayTable, names: np.ndarray) -> XrayTable:
    """Sensitivity changes slowly from element to element, so one that stands out had a poor standard."""
    weights = table.line_weights.copy()
    for name, lightest in _TREND_LINES.items():
        series = np.flatnonzero((names == name) & (table.line_numbers >= lightest))
        logs = np.log(table.line_weights[series] / first_guess.line_weights[series])
        for line, excess in zip(series, logs - ndimage.median_filter(logs, 5, mode="mirror"), strict=True):
            if abs(excess) > _MOST_OFF_TREND:
                is_family = (table.line_numbers == table.line_numbers[line]) & (
                    table.line_shells == table.line_shells[line]
                )
                weights[is_family] *= np.exp(-excess)
    return replace(table, line_weights=weights)


def _roughly_scaled(table: XrayTable, standards: list[Standard]) -> XrayTable:
    line_ratios = []
    continuum_ratios = []
    for standard in standards:
        spectrometer = Spectrometer(standard.edges_kev, standard.beam_kv, Detector(), table)
        lines = spectrometer.emission.line_counts(standard.composition) @ spectrometer.line_response
        counts = standard.counts / standard.dose_na_s
        line_ratios.append(counts.max() / lines.max())
        continuum_ratios.append(np.median(counts / spectrometer.continuum(standard.composition)))
    return replace(
        table,
        line_weights=table.line_weights * np.median(line_ratios),
        continuum_weights=table.continuum_weights * np.median(continuum_ratios),
    )


def _fit_detector(table: XrayTable, standards: list[Standard], start: Detector) -> Detector:
    def detector_of(values: np.ndarray) -> Detector:
        return Detector(values[0] / 1000, offset_kev=values[1] / 1000, gain=1 + values[2] / 5000)

    def misfit(values: np.ndarray) -> float:
        return sum(np.log(_fit(each, table, detector_of(values), shifts=False).misfit) for each in standards)

    values = np.array([1000 * start.resolution_kev, 1000 * start.offset_kev, 5000 * (start.gain - 1)])
    options = {"initial_simplex": np.vstack([values, values + 2 * np.eye(3)]), "maxfev": 25}
    return detector_of(minimize(misfit, values, method="Nelder-Mead", options=options).x)


def _fit(standard: Standard, table: XrayTable, detector: Detector, shifts: bool = True) -> _Fit:
    spectrometer = Spectrometer(standard.edges_kev, standard.beam_kv, detector, table)
    emission = spectrometer.emission
    composition = standard.composition
    counts = standard.counts
    own = np.flatnonzero(composition[emission.numbers] > 0)
    # The coat, a film of oxide and the detector's own fluorescence.
    foreign = [emission.main_lines[number] for number in (CARBON, OXYGEN, SILICON) if not composition[number]]
    expected = emission.line_counts(composition)[own] * standard.dose_na_s
    response = spectrometer.line_response
    peaks = response[own].toarray() * expected[:, None]
    continuum = spectrometer.continuum(composition) * standard.dose_na_s
    smooth = continuum_terms(continuum, spectrometer.centres_kev)
    others = np.vstack([response[foreign].toarray(), sum_peaks(counts, spectrometer.edges_kev)]) * counts.sum() / 100
    slopes = -np.gradient(peaks, spectrometer.centres_kev, axis=1)
    terms = np.vstack([peaks, slopes, smooth, others])
    spreads = np.concatenate(
        [
            np.full(len(own), _GUESS_SPREAD),
            np.full(len(own), _SHIFT_SPREAD_KEV if shifts else 1e-6),
            np.full(len(smooth), 0.15),
            np.ones(len(others)),
        ]
    )
    residual = counts - peaks.sum(axis=0) - continuum
    weights = 1 / (counts + 1 + (0.015 * counts) ** 2)
    covariance = np.linalg.inv((terms * weights) @ terms.T + np.diag(spreads**-2))
    changes = covariance @ (terms @ (weights * residual))
    misfit = float(np.mean(weights * (residual - changes @ terms) ** 2))
    errors = np.sqrt(np.diag(covariance) * max(misfit, 1))

    count = len(own)
    ratios = np.maximum(1 + changes[:count], 0.2)
    not_continuum = ratios @ peaks + changes[count : 2 * count] @ slopes + changes[-len(others) :] @ others
    ratio = np.where(np.abs(not_continuum) < 0.3 * continuum, (counts - not_continuum) / continuum, np.nan)
    is_measurable = composition[emission.numbers[own]] > _LEAST_SHARE
    for number in (CARBON, OXYGEN):
        is_hidden = np.abs(emission.line_kev[own] - emission.line_kev[emission.main_lines[number]]) < _HIDING_KEV
        is_measurable &= ~is_hidden | (emission.numbers[own] == number)
    return _Fit(
        emission.lines[own],
        ratios,
        np.where(is_measurable, errors[:count] / ratios, np.inf),
        changes[count : 2 * count] / ratios,
        np.where(is_measurable, errors[count : 2 * count] / ratios, np.inf),
        np.interp(CONTINUUM_KEV, spectrometer.centres_kev, ratio, np.nan, np.nan),
        misfit,
    )


def _with_lines(table: XrayTable, names: np.ndarray, fits: list[_Fit]) -> XrayTable:
    lines = np.concatenate([fit.lines for fit in fits])

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(fit, name) for fit in fits])

    ratio_weights = 1 / (joined("ratio_errors") ** 2 + _STANDARD_SPREAD**2)
    log_ratios, known = _medians(lines, np.log(joined("ratios")), ratio_weights, len(names))
    shifts, _ = _medians(lines, joined("shifts_kev"), 1 / (joined("shift_errors_kev") ** 2 + 0.003**2), len(names))
    for name in np.unique(names):
        series = np.flatnonzero(names == name)
        log_ratios[series] = _filled(table.line_numbers[series], log_ratios[series], known[series])
    return replace(
        table,
        line_weights=table.line_weights * np.exp(log_ratios),
        line_kev=np.minimum(table.line_kev + shifts, table.edge_kev * 0.997),
    )


def _medians(lines: np.ndarray, values: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each line's weighted median, for a few standards are oxidised or mislabelled; and its total weight."""
    medians = np.zeros(count)
    for line in np.unique(lines[weights > 0]):
        own = lines == line
        quantiles = np.quantile(values[own], [0.4, 0.6], weights=weights[own], method="inverted_cdf")
        medians[line] = quantiles.mean()
    return medians, np.bincount(lines, weights, count)


def _filled(numbers: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """An element that had no standard takes after its neighbours."""
    nearness = weights / (1 + ((numbers[:, None] - numbers) / _TREND_WIDTH) ** 2) ** 2
    return np.where(weights > 0, values, nearness @ values / (nearness.sum(axis=1) + 1e-9))


def _continuum(table: XrayTable, fits: list[_Fit]) -> np.ndarray:
    ratios = np.array([fit.continuum_ratio for fit in fits])
    seen = np.isfinite(ratios).sum(axis=0) >= 10
    seen &= (_HIDDEN_KEV[0] > CONTINUUM_KEV) | (_HIDDEN_KEV[1] < CONTINUUM_KEV)
    ratio = np.interp(CONTINUUM_KEV, CONTINUUM_KEV[seen], np.nanmedian(ratios[:, seen], axis=0))
    # The window's own structure lies under 2 keV; above that only a slow trend is real.
    fine, coarse = (ndimage.gaussian_filter1d(ratio, width, mode="nearest") for width in (1.5, 25))
    weights = table.continuum_weights * np.where(CONTINUUM_KEV < 2.2, fine, coarse)
    # Higher up, the standards' beams are too near their end to say anything of a stronger one's.
    return np.where(CONTINUUM_KEV < _LAST_TRUSTED_KEV, weights, np.interp(_LAST_TRUSTED_KEV, CONTINUUM_KEV, weights))
