"""How far the map disagrees with a full EDS map, by points that were drawn uniformly.

Each audit is judged by the present map with that point left out. The errors seen, over the errors that the map
expected there, scale what it expects of all its pixels. Nothing is remembered: the audits follow from the input.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaincinv

from semwire.maps.audit_order import audit_order
from semwire.maps.mirror import BlockMap
from semwire.wire.messages import Check, Estimate, OpenField
from semwire_node.inference.footing import Footing
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.model import Segmenter
from semwire_node.inference.witness import HeldOut
from semwire_node.phases.pooling import evenly

_FEWEST = 20
MOST_AUDITS = 4000
_CHECKED_POINTS = 4000
_GLIMPSE_PIXELS = 40_000
# A point counts as an audit with this share of the dwell that audits have.
FULL_DWELL = 0.9
# As a share: what leaving one point out does to the map's error, beyond what its confidence shows.
_BIAS = 0.08


@dataclass(frozen=True)
class AuditFacts:
    estimate: Estimate | None = None
    pairs: tuple[tuple[int, int, int], ...] = ()
    """What the map said, what the spectrum said, and how often."""
    pixels: int = 0
    checks: tuple[Check, ...] = ()


def doubt_of(confidence: np.ndarray | float) -> np.ndarray:
    """From 256 steps of confidence. It is never quite 0, since the top step holds some errors too."""
    return 1.002 - np.asarray(confidence, np.float32) / 255


class Auditor:
    def __init__(self, opening: OpenField, inputs: FieldInputs, shown: BlockMap) -> None:
        self._opening = opening
        self._inputs = inputs
        self._shown = shown

    @cached_property
    def order(self) -> np.ndarray:
        return audit_order(self._opening)

    def judge(self, segmenter: Segmenter, shown_as: np.ndarray | None, is_final: bool) -> AuditFacts:
        """Of a map that shows all of the segmenter's work. `shown_as` maps labels through the user's merges."""
        footing = segmenter.footing
        graph = segmenter.graph
        if len(graph.yx) < _FEWEST:
            return AuditFacts()
        checks: tuple[Check, ...] = ()
        if is_final and self._inputs.screening:
            everyone = np.argsort(graph.yx @ (graph.shape[1], 1)).astype(np.int32)
            everyone = everyone[self._shown.labels[tuple(graph.yx[everyone].T)] >= 0]
            checks = _as_checks(self._held_out(segmenter, evenly(everyone, _CHECKED_POINTS)))
        nodes = self._audits(footing, len(graph.yx))
        if len(nodes) < _FEWEST:
            return AuditFacts(checks=checks)
        held_out = self._held_out(segmenter, nodes)
        said, doubts, own = held_out
        is_wrong = said != own if shown_as is None else shown_as[said] != shown_as[own]
        pixels, expected = self._expected_error()
        pairs = tuple((first, second, int(count)) for first, second, count, _ in _as_checks(held_out))
        return AuditFacts(_estimate(is_wrong, doubts + 0.002, expected), pairs, pixels, checks)

    def _audits(self, footing: Footing, nodes: int) -> np.ndarray:
        """The nodes at the start of the order, for as long as it was followed. A few may have been skipped."""
        inputs = self._inputs
        density = len(inputs.yx) / inputs.scanned.size
        if inputs.mask is not None:
            density = len(inputs.yx) / max(np.count_nonzero(inputs.mask), 1)
        beam = np.stack(np.divmod(self.order, inputs.shape[1]), axis=1)
        yx = footing.registration.place(beam, inputs.measurements)
        is_inside = ((yx >= 0) & (yx < inputs.shape)).all(axis=1)
        beam = tuple(beam[is_inside].T)
        at = tuple(yx[is_inside].T)
        is_wanted = self._shown.labels[at] >= 0
        if inputs.mask is not None:
            is_wanted &= inputs.mask[at] & inputs.mask[beam]
        points = inputs.point_at[beam][is_wanted][:MOST_AUDITS]
        is_done = (points >= 0) & (points < (nodes if footing.nodes is None else len(footing.nodes)))
        if inputs.has_dwells and is_done.any():
            dwells_s = inputs.dwells_s[points]
            is_done &= dwells_s >= FULL_DWELL * np.quantile(dwells_s[is_done][:_FEWEST], 0.75)
        scores = np.cumsum(np.append(0, is_done - min((1 + density) / 2, 0.9)))
        end = int(scores.argmax())
        points = points[:end][is_done[:end]]
        found = points if footing.nodes is None else footing.nodes[points]
        return found[found >= 0]

    def _held_out(self, segmenter: Segmenter, nodes: np.ndarray) -> HeldOut:
        if witness := segmenter.witness:
            return witness.held_out(nodes)
        # Such a model cannot forget a point, so the pixel halfway to the next one stands in. That errs high.
        graph = segmenter.graph
        yx = graph.yx[nodes]
        beside = graph.yx[graph.nearest.points[yx @ (graph.shape[1], 1), 1]]
        there = tuple(((yx + beside) // 2).T)
        shown = self._shown
        return HeldOut(shown.labels[there], doubt_of(shown.confidence[there]), shown.labels[tuple(yx.T)])

    def _expected_error(self) -> tuple[int, float]:
        """How many pixels the audits stand for, and the map's own estimate of its error there."""
        height, width = self._inputs.shape
        step = max(1, int((height * width / _GLIMPSE_PIXELS) ** 0.5)) | 1
        glimpse = np.s_[:height:step, :width:step]
        is_counted = self._shown.labels[glimpse] >= 0
        if self._inputs.mask is not None:
            is_counted &= self._inputs.mask[glimpse]
        confidence = self._shown.confidence[glimpse][is_counted]
        return round(is_counted.mean() * height * width), float(doubt_of(confidence.mean() if len(confidence) else 0))


def _as_checks(held_out: HeldOut) -> tuple[Check, ...]:
    counts = Counter[tuple[int, int]]()
    doubts = Counter[tuple[int, int]]()
    for said, doubt, own in zip(*(column.tolist() for column in held_out), strict=True):
        if said >= 0 and own >= 0:
            counts[said, own] += 1
            doubts[said, own] += doubt
    return tuple((*pair, float(count), float(doubts[pair])) for pair, count in counts.items())


def _estimate(is_wrong: np.ndarray, doubts: np.ndarray, expected_error: float) -> Estimate:
    # Jeffreys' 95% interval for the share of audits that failed.
    low, middle, high = betaincinv(is_wrong.sum() + 0.5, (~is_wrong).sum() + 0.5, [0.025, 0.5, 0.975])
    # It narrows as far as confidence foretold which would fail.
    residuals = is_wrong - doubts * is_wrong.mean() / doubts.mean()
    few = 2 / len(is_wrong)
    unforeseen = (np.mean(residuals**2) + few) / (is_wrong.var() + few)
    below, above = np.hypot(np.log([middle / low, high / middle]) * unforeseen**0.5, 2 * _BIAS)
    error, low, high = np.minimum(middle * np.exp([0, -below, above]) * expected_error / doubts.mean(), 1).tolist()
    return Estimate(error, low, high, len(is_wrong))
