"""How long to look at a place, and which measured places are worth another look.

A look of n counts tells two phases apart with a chance of about 1 - exp(-n c), where c is their contrast. Each visit
also costs the settling time, so the best dwell is the one that settles most doubt in a second.
"""

from typing import NamedTuple

import numpy as np

from semwire.wire.messages import Timing
from semwire_node.arrays import evenly
from semwire_node.graph.joint import JointGraph
from semwire_node.inference.witness import Appraisal

# These were set on the training maps and on simulated rock.
# Discovery works from about ten counts a point, and half of all looks get fewer than they were meant to.
_LEAST_COUNTS = 16.0
# A second gains more at the best place than it will later on, so looks are longer than the quickest.
_LINGER = 2.0
# Phases that are more alike cannot be told apart by one look.
_LEAST_CONTRAST = 0.02
# With time to spare, looks get longer before they get denser than this share of the pixels.
_MOST_DENSITY = 0.3
# As shares of the longest dwell: a look before the count rate is known, and the least that is worth a return.
_OPENING_SHARE = 0.25
_LEAST_RETURN = 0.02
# What may be a new phase gets this many counts at once, and more while it fits nothing, up to the second number.
_IDENTIFYING_COUNTS = 120.0
_FOUNDING_COUNTS = 400.0
_SUSPECT_SIGMAS = 2.5
# In pixels put right: the worth of a look at such a point, or at a phase with too few counts for a name.
_URGENT_GAIN = 6.0
# Of a point's doubt times its area. One that is still in doubt after many counts is a blend, and stays so.
_RETURN_GAIN = 0.5
_BLEND_DECAY = 0.3
_LEAST_DOUBT = 0.05
_RATE_POINTS = 2000


class Looks(NamedTuple):
    """These are some pixels, with the dwell for each and what a second of it is expected to gain."""

    pixels: np.ndarray
    gains: np.ndarray
    dwells_s: np.ndarray


class DwellRule:
    def __init__(self, timing: Timing, appraisal: Appraisal | None, spent_s: np.ndarray, pixels: int) -> None:
        """`spent_s` is each point's dwell so far, in a field with that many `pixels` of specimen."""
        self._timing = timing
        self._appraisal = appraisal
        self._spent_s = spent_s
        self._rate = 0.0
        if appraisal and spent_s.any():
            # Resin gives few counts, but it is the minerals that must be told apart.
            rates = evenly(appraisal.doses[spent_s > 0] / spent_s[spent_s > 0], _RATE_POINTS)
            self._rate = float(np.median(rates[rates >= np.quantile(rates, 0.95) / 3]))
        self._least_s = (timing.beam_s or 0) / (_MOST_DENSITY * max(pixels, 1)) - timing.settle_s

    def first_looks(
        self, pixels: np.ndarray, gains: np.ndarray, stands_out: np.ndarray, labels: np.ndarray, graph: JointGraph
    ) -> Looks:
        """`gains` are those of a look that settles all doubt. What stands out in the image may be a new phase."""
        timing = self._timing
        if not (self._appraisal and self._rate):
            is_opening = self._appraisal is not None or not len(graph.yx)
            dwells_s = np.full(len(pixels), timing.max_dwell_s * (_OPENING_SHARE if is_opening else 1))
            return Looks(pixels, gains / (dwells_s + timing.settle_s), dwells_s)
        contrasts = self._contrasts(pixels, labels, graph)
        dwells_s = self._best_dwells(contrasts)
        gains = gains * -np.expm1(-self._rate * dwells_s * contrasts) / (dwells_s + timing.settle_s)
        dwells_s[stands_out] = np.clip(dwells_s[stands_out], _IDENTIFYING_COUNTS / self._rate, timing.max_dwell_s)
        return Looks(pixels, gains, dwells_s)

    def second_looks(self, graph: JointGraph, labels: np.ndarray, doubts: np.ndarray, weights: np.ndarray) -> Looks:
        """From the map's label, doubt and weight at each point's pixel."""
        timing = self._timing
        spent_s = self._spent_s
        left_s = np.where(spent_s > 0, timing.max_dwell_s - spent_s, 0)
        if not (self._appraisal and self._rate):
            return Looks(np.zeros(0, np.int32), np.zeros(0), np.zeros(0))
        classes, doses, misfits, _, _, lacking = self._appraisal
        is_suspect = (misfits > _SUSPECT_SIGMAS) & (doses < _FOUNDING_COUNTS)
        is_wanted = (doubts > _LEAST_DOUBT) | is_suspect | (lacking[classes] > 0)
        points = np.flatnonzero(is_wanted & (left_s > _LEAST_RETURN * timing.max_dwell_s) & (doses > 0))
        yx = graph.yx[points]
        pixels = (yx[:, 0] * graph.shape[1] + yx[:, 1]).astype(np.int32)
        doses = doses[points]
        left_s = left_s[points]
        contrasts = self._contrasts(pixels, labels[points], graph)
        # A point speaks for the pixels that are nearer to it than to others.
        area = 1 + ((graph.yx[graph.nearest.points[pixels, min(3, graph.settings.k - 1)]] - yx) ** 2).sum(axis=1)
        dwells_s = np.minimum(np.maximum(self._best_dwells(contrasts), spent_s[points]), left_s)
        gains = _RETURN_GAIN * doubts[points] * area * np.exp(-_BLEND_DECAY * doses * contrasts)
        gains *= -np.expm1(-self._rate * dwells_s * contrasts) / (dwells_s + timing.settle_s)
        long_s = np.minimum(np.maximum(3 * spent_s[points], _IDENTIFYING_COUNTS / self._rate), left_s)
        urgency = is_suspect[points] * np.minimum(misfits[points] / _SUSPECT_SIGMAS - 0.8, 1)
        urgency = np.maximum(urgency, lacking[classes[points]] * (1 - doubts[points]))
        urgency = _URGENT_GAIN * urgency / (long_s + timing.settle_s)
        dwells_s = np.where(urgency > gains, long_s, dwells_s)
        return Looks(pixels, np.maximum(gains, urgency) * weights[points], dwells_s)

    def _contrasts(self, pixels: np.ndarray, labels: np.ndarray, graph: JointGraph) -> np.ndarray:
        """Between each pixel's phase and its rivals: the most alike of those around it, and those of its grey."""
        assert self._appraisal is not None
        classes = self._appraisal.classes
        table = np.maximum(self._appraisal.contrasts, _LEAST_CONTRAST)
        np.fill_diagonal(table, np.inf)
        rivals = (self._appraisal.rivals + 1e-4) * np.isfinite(table)
        by_grey = ((rivals / table).sum(axis=1) / rivals.sum(axis=1))[labels]
        around = table[labels[:, None], classes[graph.nearest.points[pixels]]].min(axis=1)
        return 1 / np.where(np.isfinite(around), (1 / around + by_grey) / 2, by_grey)

    def _best_dwells(self, contrasts: np.ndarray) -> np.ndarray:
        """The best number of e-foldings x has exp(x) - 1 - x equal to those that settling wastes."""
        wasted = self._timing.settle_s * self._rate * contrasts
        counts = np.maximum(_LINGER * np.log1p(wasted + np.sqrt(2 * wasted)) / contrasts, _LEAST_COUNTS)
        return np.minimum(np.maximum(counts / self._rate, self._least_s), self._timing.max_dwell_s)
