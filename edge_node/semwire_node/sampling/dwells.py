"""How long to look at a place, and which measured places are worth another look.

A look of n counts tells two phases apart with a chance of about 1 - exp(-n c), where c is their contrast. Each visit
also costs the settling time, so the best dwell is the one that settles most doubt in a second.
"""

from typing import NamedTuple

import numpy as np

from semwire.wire.messages import Timing
from semwire_node.graph.joint import JointGraph
from semwire_node.inference.witness import Appraisal
from semwire_node.phases.pooling import evenly

# Discovery works from about ten counts a point, and half of all looks get fewer than they were meant to.
LEAST_COUNTS = 16.0
# What a second gains at the best place is more than it gains later on, so looks are longer than the quickest.
LINGER = 1.3
# Phases that are more alike cannot be told apart by one look.
LEAST_CONTRAST = 0.04
# With time to spare, looks get longer before they get denser than this share of the pixels.
MOST_DENSITY = 0.3
IDENTIFYING_COUNTS = 120.0
OPENING_SHARE = 0.25
# In pixels put right: the worth of a look at a point that fits no phase, and at a phase with too few counts.
MISFIT_GAIN = 6.0
NAMING_GAIN = 6.0
SUSPECT_SIGMAS = 2.5
FOUNDING_COUNTS = 400.0
RETURN_GAIN = 0.5
# A point that is still in doubt after many counts is a blend, and stays so.
BLEND_DECAY = 0.3
_LEAST_VISIT = 0.02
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
        self._least_s = (timing.beam_s or 0) / (MOST_DENSITY * max(pixels, 1)) - timing.settle_s

    def first_looks(
        self, pixels: np.ndarray, gains: np.ndarray, stands_out: np.ndarray, labels: np.ndarray, graph: JointGraph
    ) -> Looks:
        """`gains` are those of a look that settles all doubt. What stands out in the image may be a new phase."""
        timing = self._timing
        if not (self._appraisal and self._rate):
            is_opening = self._appraisal is not None or not len(graph.yx)
            dwells_s = np.full(len(pixels), timing.max_dwell_s * (OPENING_SHARE if is_opening else 1))
            return Looks(pixels, gains / (dwells_s + timing.settle_s), dwells_s)
        contrasts = self._contrasts(pixels, labels, graph)
        dwells_s = self._best_dwells(contrasts)
        gains = gains * -np.expm1(-self._rate * dwells_s * contrasts) / (dwells_s + timing.settle_s)
        dwells_s[stands_out] = np.clip(dwells_s[stands_out], IDENTIFYING_COUNTS / self._rate, timing.max_dwell_s)
        return Looks(pixels, gains, dwells_s)

    def second_looks(self, graph: JointGraph, labels: np.ndarray, doubts: np.ndarray, weights: np.ndarray) -> Looks:
        """From the map's label, doubt and weight at each point's pixel."""
        timing = self._timing
        spent_s = self._spent_s
        left_s = np.where(spent_s > 0, timing.max_dwell_s - spent_s, 0)
        if not (self._appraisal and self._rate):
            return Looks(np.zeros(0, np.int32), np.zeros(0), np.zeros(0))
        classes, doses, misfits, _, lacking = self._appraisal
        is_suspect = (misfits > SUSPECT_SIGMAS) & (doses < FOUNDING_COUNTS)
        is_wanted = (doubts > 0.05) | is_suspect | (lacking[classes] > 0)
        points = np.flatnonzero(is_wanted & (left_s > _LEAST_VISIT * timing.max_dwell_s) & (doses > 0))
        yx = graph.yx[points]
        pixels = (yx[:, 0] * graph.shape[1] + yx[:, 1]).astype(np.int32)
        doses = doses[points]
        left_s = left_s[points]
        contrasts = self._contrasts(pixels, labels[points], graph)
        # A point speaks for the pixels that are nearer to it than to others.
        area = 1 + ((graph.yx[graph.nearest.points[pixels, min(3, graph.settings.k - 1)]] - yx) ** 2).sum(axis=1)
        dwells_s = np.minimum(np.maximum(self._best_dwells(contrasts), spent_s[points]), left_s)
        gains = RETURN_GAIN * doubts[points] * area * np.exp(-BLEND_DECAY * doses * contrasts)
        gains *= -np.expm1(-self._rate * dwells_s * contrasts) / (dwells_s + timing.settle_s)
        long_s = np.minimum(np.maximum(3 * spent_s[points], IDENTIFYING_COUNTS / self._rate), left_s)
        urgency = MISFIT_GAIN * is_suspect[points] * np.minimum(misfits[points] / SUSPECT_SIGMAS - 0.8, 1)
        urgency = np.maximum(urgency, NAMING_GAIN * lacking[classes[points]] * (1 - doubts[points]))
        urgency /= long_s + timing.settle_s
        dwells_s = np.where(urgency > gains, long_s, dwells_s)
        return Looks(pixels, np.maximum(gains, urgency) * weights[points], dwells_s)

    def _contrasts(self, pixels: np.ndarray, labels: np.ndarray, graph: JointGraph) -> np.ndarray:
        """Between each pixel's phase and the most alike of the others around it; with none around, a typical other."""
        assert self._appraisal is not None
        classes = self._appraisal.classes
        table = np.maximum(self._appraisal.contrasts, LEAST_CONTRAST)
        np.fill_diagonal(table, np.inf)
        sizes = np.bincount(classes, minlength=len(table)) + 1e-3
        typical = (sizes.sum() - sizes) / ((1 / table) @ sizes)
        around = table[labels[:, None], classes[graph.nearest.points[pixels]]].min(axis=1)
        return np.where(np.isfinite(around), around, typical[labels])

    def _best_dwells(self, contrasts: np.ndarray) -> np.ndarray:
        """The best number of e-foldings x has exp(x) - 1 - x equal to those that settling wastes."""
        wasted = self._timing.settle_s * self._rate * contrasts
        counts = np.maximum(LINGER * np.log1p(wasted + np.sqrt(2 * wasted)) / contrasts, LEAST_COUNTS)
        return np.minimum(np.maximum(counts / self._rate, self._least_s), self._timing.max_dwell_s)
