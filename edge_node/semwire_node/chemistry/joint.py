"""Judging all phases of a map of element windows together.

One phase says little while the windows' sensitivities are unknown. But all phases share those sensitivities, and
their greys must rise with their backscatter. A few short Gibbs chains alternate between drawing a composition for
each phase and drawing the instrument that explains them all.
"""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from semwire_node.chemistry.windows import Draws, Signals, WindowModel

_COOLING = (3.0, 2.5, 2.0, 1.7, 1.4, 1.2, 1.0, 1.0, 1.0)
_KEPT_SWEEPS = 6
# Standard deviations between a phase and its true composition: of each window's root share, of backscatter, and of
# the log of its count rate.
_SHARE_ERROR = 0.016
_BACKSCATTER_ERROR = 0.012
_RATE_ERROR = 0.09
_TAIL = 5.0
# Standard deviations of the logs of the continuum's level: in each window, and in all together.
_CONTINUUM_SPREADS = (0.35, 1.2)
# Windows say less than spectra, so how common a mineral is counts for more.
_COMMONNESS_WEIGHT = 1.15
# An unlisted material is as likely as a rock-forming mineral that is off by this much in each window.
_UNKNOWN_DEVIATION = 2.8
_UNKNOWN_LOG_PRIOR = 5.5
# A scarce or thin phase is often a blend, which may look like some rare mineral.
_DOUBT_OF_BLENDS = 4.0
_CHAIN_TEMPERATURE = 2.0


class _Spreads(NamedTuple):
    """Standard deviations of the logs of sensitivities: each window's own, and two ways to vary with energy."""

    own: float
    trend: float
    slope: float


# EDS is near the model. Crystal spectrometers and X-ray tubes are not. With more freedom for each window,
# a rock of unusual minerals could be read as one of common ones.
_CHAINS = (_Spreads(0.22, 0.4, 0.2),) * 3 + (_Spreads(0.25, 0.7, 1.2),) * 3
_STANDARDISED = _Spreads(0.6, 0.6, 0.8)


class Observed(NamedTuple):
    """A row for each phase."""

    counts: np.ndarray
    greys: np.ndarray
    """NaN where unknown, as are the rates."""
    rates: np.ndarray
    """Counts for each point, where all points had the same dose."""
    weights: np.ndarray
    """From 0 to 1: how surely the counts are of one material."""


class Instrument(NamedTuple):
    sensitivities: np.ndarray
    continuum_levels: np.ndarray

    @classmethod
    def of(cls, logs: np.ndarray) -> Instrument:
        return cls(*np.exp(logs).reshape(2, -1))

    def expect(self, signals: Signals) -> np.ndarray:
        return self.sensitivities * (signals.lines + self.continuum_levels * signals.continuum)


class Judgement(NamedTuple):
    chances: np.ndarray
    """(phases, draws). What a row lacks of 1 is the chance of an unlisted material."""
    instrument: Instrument


class Standards(NamedTuple):
    counts: np.ndarray
    signals: Signals

    @property
    def errors(self) -> np.ndarray:
        return np.hypot(_SHARE_ERROR / 3, 0.5 / np.sqrt(self.counts.sum(axis=1) + 1))


def judge(
    model: WindowModel, draws: Draws, observed: Observed, standards: Standards | None
) -> Generator[int, None, Judgement]:
    outcomes = []
    for seed, spreads in enumerate([_STANDARDISED] * 2 if standards else _CHAINS):
        precision = _prior_precision(model, spreads)
        start = _fit_logs(standards, precision) if standards else np.zeros(len(precision))
        chain = _Chain(draws, observed, standards, precision, np.random.default_rng(seed))
        outcomes.append((yield from chain.run(start, is_scattered=seed > 0 and not standards)))
    scores = np.array([score for score, _, _ in outcomes])
    odds = np.exp((scores - scores.max()) / _CHAIN_TEMPERATURE)
    chances = np.average([each for _, each, _ in outcomes], axis=0, weights=odds)
    return Judgement(chances, Instrument.of(outcomes[scores.argmax()][2]))


def fit_to_standards(model: WindowModel, standards: Standards) -> Instrument:
    return Instrument.of(_fit_logs(standards, _prior_precision(model, _STANDARDISED)))


def _fit_logs(standards: Standards, precision: np.ndarray) -> np.ndarray:
    logs = np.zeros(len(precision))
    for _ in range(20):
        logs = _improve(logs, _roots(standards.counts), standards.signals, standards.errors, precision)[0]
    return logs


def _prior_precision(model: WindowModel, spreads: _Spreads) -> np.ndarray:
    count = len(model.numbers)
    log_kev = np.log(model.line_kev) - np.log(model.line_kev).mean()
    covariance = np.zeros((2 * count, 2 * count))
    covariance[:count, :count] = spreads.own**2 * np.eye(count) + spreads.slope**2 * np.outer(log_kev, log_kev)
    covariance[:count, :count] += spreads.trend**2 * np.exp(-((log_kev - log_kev[:, None]) ** 2))
    covariance[count:, count:] = _CONTINUUM_SPREADS[0] ** 2 * np.eye(count) + _CONTINUUM_SPREADS[1] ** 2
    return np.linalg.inv(covariance)


def _roots(counts: np.ndarray) -> np.ndarray:
    return np.sqrt((counts + 1e-12) / (counts + 1e-12).sum(axis=1, keepdims=True))


def _improve(
    logs: np.ndarray, roots: np.ndarray, signals: Signals, errors: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One Gauss-Newton step of the instrument's logs towards these root shares, and the precision there."""
    instrument = Instrument.of(logs)
    expected = instrument.expect(signals)
    own = _roots(expected)
    by_sensitivity = own[:, :, None] / 2 * (np.eye(own.shape[1]) - own[:, None, :] ** 2)
    from_continuum = 1 - instrument.sensitivities * signals.lines / expected
    slopes = np.concatenate([by_sensitivity, by_sensitivity * from_continuum[:, None, :]], axis=2)
    deviations = (roots - own) / errors[:, None]
    trust = np.sqrt((_TAIL + own.shape[1]) / (_TAIL + (deviations**2).sum(axis=1)))
    slopes = (slopes * (trust / errors)[:, None, None]).reshape(-1, len(logs))
    curvature = slopes.T @ slopes + precision
    step = np.linalg.solve(curvature, slopes.T @ (deviations * trust[:, None]).ravel() - precision @ logs)
    return logs + step / max(1, np.abs(step).max() / 0.7), curvature


def _heavy_tailed(squares: np.ndarray, dimensions: int) -> np.ndarray:
    """The log likelihood of these sums of squared deviations."""
    return np.log1p(squares / _TAIL) * (-(_TAIL + dimensions) / 2)


class _Chain:
    def __init__(
        self,
        draws: Draws,
        observed: Observed,
        standards: Standards | None,
        precision: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._draws = draws
        self._observed = observed
        self._standards = standards
        self._precision = precision
        self._rng = rng
        self._roots = _roots(observed.counts)
        self._log_priors = (_COMMONNESS_WEIGHT * draws.log_priors + draws.log_shares).astype(np.float32)
        noise = 0.5 / np.sqrt(observed.counts.sum(axis=1) + 1)
        self._errors = np.hypot(_SHARE_ERROR / np.sqrt(np.maximum(observed.weights, 0.3)), noise)
        # What each phase's grey and rate point to, once some compositions have been drawn.
        self._backscatter = np.full(len(noise), np.nan)
        self._log_totals = np.full(len(noise), np.nan)

    def run(self, logs: np.ndarray, is_scattered: bool) -> Generator[int, None, tuple[float, np.ndarray, np.ndarray]]:
        """The mean log evidence, the mean chances and the last logs."""
        if is_scattered:
            logs = logs + np.linalg.solve(np.linalg.cholesky(self._precision).T, self._rng.standard_normal(len(logs)))
        kept = []
        for heat in (*_COOLING, *[1.0] * _KEPT_SWEEPS):
            chances, evidence = self._chances(logs, heat)
            evidence -= logs @ self._precision @ logs / 2
            logs, curvature = self._draw_instrument(logs, chances, heat)
            # A wide prior pays for the room that the data do not need.
            evidence += (np.linalg.slogdet(self._precision)[1] - np.linalg.slogdet(curvature)[1]) / 2
            kept.append((evidence, chances))
            yield chances.size // 8 + 4000
        scores, all_chances = zip(*kept[-_KEPT_SWEEPS:], strict=True)
        return float(np.mean(scores)), np.mean(all_chances, axis=0), logs

    def _chances(self, logs: np.ndarray, heat: float) -> tuple[np.ndarray, float]:
        signals = self._draws.signals
        expected = Instrument.of(logs).expect(signals)
        windows = expected.shape[1]
        apart = np.maximum(2 - 2 * self._roots @ _roots(expected).T, 0) / (heat * self._errors[:, None]) ** 2
        scores = _heavy_tailed(apart.astype(np.float32), windows) + self._log_priors
        unknown = np.full(
            len(scores), _UNKNOWN_LOG_PRIOR + _heavy_tailed(np.array(_UNKNOWN_DEVIATION**2 * windows), windows)
        )
        unknown += _DOUBT_OF_BLENDS * (1 - self._observed.weights)
        for pointed, own, error in (
            (self._backscatter, signals.backscatter, _BACKSCATTER_ERROR),
            (self._log_totals, np.log(expected.sum(axis=1)), _RATE_ERROR),
        ):
            rows = np.flatnonzero(np.isfinite(pointed))
            scale = np.float32(1 / (heat * error))
            deviations = (pointed[rows, None].astype(np.float32) - own.astype(np.float32)) * scale
            scores[rows] += _heavy_tailed(deviations**2, 1)
            unknown[rows] += _heavy_tailed(np.array(_UNKNOWN_DEVIATION**2), 1)
        best = np.maximum(scores.max(axis=1), unknown)
        odds = np.exp(scores - best[:, None].astype(np.float32))
        totals = odds.sum(axis=1) + np.exp(unknown - best)
        return odds / totals[:, None].astype(np.float32), float(self._observed.weights @ (best + np.log(totals)))

    def _draw_instrument(self, logs: np.ndarray, chances: np.ndarray, heat: float) -> tuple[np.ndarray, np.ndarray]:
        """With the precision that the drawn compositions give it."""
        drawn = (np.cumsum(chances, axis=1) < self._rng.random((len(chances), 1))).sum(axis=1)
        rows = np.flatnonzero(drawn < chances.shape[1])
        signals = Signals(*(part[drawn[rows]] for part in self._draws.signals))
        weights = self._observed.weights[rows]
        roots = self._roots[rows]
        errors = heat * self._errors[rows] / np.sqrt(weights)
        fitted = signals
        if self._standards:
            roots = np.vstack([roots, _roots(self._standards.counts)])
            errors = np.append(errors, self._standards.errors)
            fitted = Signals(*map(np.concatenate, zip(signals, self._standards.signals, strict=True)))
        for _ in range(2):
            logs, curvature = _improve(logs, roots, fitted, errors, self._precision)
        logs = logs + np.linalg.solve(np.linalg.cholesky(curvature).T, self._rng.standard_normal(len(logs)))
        log_totals = np.log(Instrument.of(logs).expect(signals).sum(axis=1))
        self._backscatter = _along_a_rising_line(self._observed.greys, rows, signals.backscatter, weights)
        self._log_totals = _after_a_shift(np.log(self._observed.rates), rows, log_totals)
        return logs, curvature


def _along_a_rising_line(
    greys: np.ndarray, rows: np.ndarray, backscatter: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The backscatter at each grey. Where the image is inverted, or says nothing, that is unknown."""
    is_known = np.isfinite(greys[rows])
    known = greys[rows][is_known]
    if len(np.unique(known)) < 3:
        return np.full(len(greys), np.nan)
    trust = weights[is_known]
    for _ in range(3):
        terms = np.stack([known - known.mean(), np.ones(len(known))], axis=1) * np.sqrt(trust)[:, None]
        slope, level = np.linalg.lstsq(terms, backscatter[is_known] * np.sqrt(trust))[0]
        line = level + slope * (greys - known.mean())
        trust = weights[is_known] / (1 + ((line[rows] - backscatter)[is_known] / _BACKSCATTER_ERROR) ** 2 / _TAIL)
    return line if slope > 0 else np.full(len(greys), np.nan)


def _after_a_shift(log_rates: np.ndarray, rows: np.ndarray, log_totals: np.ndarray) -> np.ndarray:
    shifts = log_totals - log_rates[rows]
    shifts = shifts[np.isfinite(shifts)]
    return log_rates + (np.median(shifts) if len(shifts) >= 3 else np.nan)
