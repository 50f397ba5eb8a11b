"""Following the detector's energy scale through a field, in the order of measurement.

Counts are read on the run's own scale, which is the one that its first spectra had.
"""

from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from semwire.wire.messages import EnergyAxis
from semwire_node.screening.peaks import Peaks, Scale, find_peaks, fit_scale

_COARSEST_KEV = 0.045
_MOST_SPANS = 16
# The counts that are summed in a span of time: at least, usually, and at least where a jump is being sought.
_ENOUGH_COUNTS = 12_000
_PLENTY_OF_COUNTS = 40_000
_FEWEST_COUNTS = 2_500
# Smaller errors change no phase, and overlapping lines could feign them.
_STEADY_KEV = 0.005
_PASSING_KEV = 0.009
_JUMP_KEV = 0.010

SumSpectra = Callable[[np.ndarray], np.ndarray]
"""Gives the sum, as it was recorded, of the measurements at these times."""


class EnergyTrack(NamedTuple):
    """The scale at some times, between which it changes evenly. With no times, it is the run's own throughout."""

    times: np.ndarray
    scales: np.ndarray
    """(n, 2), as in `Scale`."""
    peaks: Peaks
    """All that the run has shown, on its own scale."""
    worst_kev: float = 0.0
    """The largest error at a peak."""

    @classmethod
    def steady(cls, scale: Scale | None = None, peaks: Peaks | None = None) -> EnergyTrack:
        scales = np.array([scale] if scale and any(scale) else []).reshape(-1, 2)
        return cls(np.zeros(len(scales)), scales, peaks or Peaks.none())

    @property
    def latest(self) -> Scale:
        return Scale(*self.scales[-1].tolist()) if len(self.times) else Scale()

    def in_channels(self, axis: EnergyAxis) -> np.ndarray:
        """(3, n): times, and by how many channels a count must move at channel 0 and for each channel above."""
        offsets_kev, gains = self.scales.T
        return np.array([self.times, -(offsets_kev + gains * axis.offset_kev) / axis.step_kev, -gains])


class _Span(NamedTuple):
    rows: np.ndarray
    peaks: Peaks
    scale: Scale


def track_energy(
    times: np.ndarray, dose: float, sum_spectra: SumSpectra, axis: EnergyAxis, before: EnergyTrack
) -> Generator[int, None, EnergyTrack]:
    """From the measurements at these rising `times`, which hold about `dose` counts each. `before` is steady."""
    if axis.step_kev > _COARSEST_KEV or len(times) * dose < _FEWEST_COUNTS:
        return before
    known = before.peaks

    def measured(rows: np.ndarray, presumed: Scale) -> _Span:
        peaks = find_peaks(sum_spectra(rows[:: 1 + int(len(rows) * dose / _PLENTY_OF_COUNTS)]), axis)
        return _Span(rows, peaks, fit_scale(peaks, known, presumed))

    spans: list[_Span] = []
    count = int(np.clip(len(times) * dose / _ENOUGH_COUNTS, 1, min(_MOST_SPANS, len(times))))
    for rows in np.array_split(times, count):
        spans.append(measured(rows, spans[-1].scale if spans else before.latest))
        known = known.joined(spans[-1].scale.corrected(spans[-1].peaks))
        yield 5000
    for scale in (Scale(), before.latest):
        errors = [_apart_kev(span, scale) for span in spans]
        if np.median(errors) < _STEADY_KEV and max(errors) < _PASSING_KEV:
            worst_kev = max(_apart_kev(span._replace(scale=scale), Scale(), np.max) for span in spans)
            return EnergyTrack.steady(scale, known)._replace(worst_kev=worst_kev)
    while jumps := _beside_jumps(spans, dose):
        for place in reversed(jumps):
            presumed = spans[place].scale
            spans[place : place + 1] = [measured(half, presumed) for half in np.array_split(spans[place].rows, 2)]
            yield 10_000
    middles = np.array([span.rows.mean() for span in spans])
    worst_kev = max(_apart_kev(span, Scale(), np.max) for span in spans)
    return EnergyTrack(middles, np.array([span.scale for span in spans]), known, worst_kev)


def on_run_scale(counts: np.ndarray, axis: EnergyAxis, track: EnergyTrack) -> np.ndarray:
    """A spectrum that was recorded at some time in the run."""
    if axis.step_kev > _COARSEST_KEV:
        return counts
    peaks = find_peaks(counts, axis)
    span = _Span(np.zeros(0), peaks, fit_scale(peaks, track.peaks, track.latest))
    if _apart_kev(span, Scale()) < _STEADY_KEV:
        return counts
    return np.interp(axis.centres_kev + span.scale.error_kev(axis.centres_kev), axis.centres_kev, counts)


def _apart_kev(span: _Span, other: Scale, summary: Callable[[np.ndarray], float] = np.median) -> float:
    """At the span's peaks."""
    kev = span.peaks.kev
    return float(summary(np.abs(span.scale.error_kev(kev) - other.error_kev(kev)))) if len(kev) else 0.0


def _beside_jumps(spans: list[_Span], dose: float) -> list[int]:
    """The spans that can be halved, and whose scale is far from a neighbour's."""
    if len(spans) > 6 * _MOST_SPANS:
        return []
    return [
        place
        for place, span in enumerate(spans)
        if len(span.rows) // 2 * dose >= _FEWEST_COUNTS
        and any(_apart_kev(span, other.scale) > _JUMP_KEV for other in spans[max(0, place - 1) : place + 2])
    ]
