"""How far the map disagrees with a full EDS map, by points that were drawn uniformly.

Each audit is judged by the present map with that point left out. The errors seen, over the errors that the map
expected there, scale what it expects of all its pixels. Nothing is remembered: the audits follow from the input.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from semwire.maps.audit_order import audit_order
from semwire.maps.inside import surrounding_labels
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
# The logarithm of a map's true error over the one that it expects, on the training maps and simulated rock, is about
# a Student's t with this centre, scale and freedom. Leaving a point out moves it by about the bias.
_CENTRE, _SCALE, _FREEDOM = -0.1, 0.5, 4
_BIAS = 0.06
_LOG_RATIOS = np.linspace(-5, 6, 551)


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
        checks = self._checks(segmenter) if is_final and segmenter.witness else ()
        nodes = self._audits(footing, len(graph.yx))
        if len(nodes) < _FEWEST:
            return AuditFacts(checks=checks)
        said, doubts, own = self._held_out(segmenter, nodes)
        is_wrong = said != own if shown_as is None else shown_as[said] != shown_as[own]
        pixels, expected = self._expected_error()
        pairs = tuple((*pair, count) for pair, count in Counter(zip(said.tolist(), own.tolist(), strict=True)).items())
        return AuditFacts(_estimate(is_wrong, doubts + 0.002, expected), pairs, pixels, checks)

    def _checks(self, segmenter: Segmenter) -> tuple[Check, ...]:
        """Any point shows how the map errs where it has that much doubt, whether or not it is an audit."""
        graph = segmenter.graph
        labels = self._shown.labels[: graph.shape[0], : graph.shape[1]]
        nodes = np.argsort(graph.yx @ (graph.shape[1], 1)).astype(np.int32)
        nodes = evenly(nodes[labels[tuple(graph.yx[nodes].T)] >= 0], _CHECKED_POINTS)
        if not len(nodes):
            return ()
        said, doubts, _ = self._held_out(segmenter, nodes)
        at = tuple(graph.yx[nodes].T)
        kinds, which = np.unique(
            [said, labels[at], surrounding_labels(labels)[at] == said], axis=1, return_inverse=True
        )
        columns = *kinds[:2], kinds[2] > 0, np.bincount(which.ravel()), np.bincount(which.ravel(), doubts)
        return tuple(check for check in zip(*(each.tolist() for each in columns), strict=True) if check[0] >= 0)

    def _audits(self, footing: Footing, nodes: int) -> np.ndarray:
        """The nodes at the start of the order, for as long as it was followed. A few may have been skipped."""
        inputs = self._inputs
        density = len(inputs.yx) / inputs.scanned.size
        if inputs.mask is not None:
            density = len(inputs.yx) / max(int(inputs.mask.sum()), 1)
        beam = np.stack(np.divmod(self.order, inputs.shape[1]), axis=1)
        yx = footing.registration.place(beam, inputs.measurements)
        is_inside = ((yx >= 0) & (yx < inputs.shape)).all(axis=1)
        aimed = tuple(beam[is_inside].T)
        at = tuple(yx[is_inside].T)
        is_wanted = self._shown.labels[at] >= 0
        if inputs.mask is not None:
            is_wanted &= inputs.mask[at] & inputs.mask[aimed]
        points = inputs.point_at[aimed][is_wanted][:MOST_AUDITS]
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
        # Such a model cannot forget a point, so the pixel halfway to the nearest other stands in.
        graph = segmenter.graph
        yx = graph.yx[nodes]
        beside = graph.yx[KDTree(graph.yx, balanced_tree=False).query(yx, [2])[1][:, 0]]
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


def _estimate(is_wrong: np.ndarray, doubts: np.ndarray, expected_error: float) -> Estimate:
    """The posterior of the error. With few audits it stays near what the map expects."""
    wrong = is_wrong.sum()
    # Failures scatter less than a Poisson count as far as the doubts foretold which they would be.
    residuals = is_wrong - doubts * wrong / doubts.sum()
    scatter = (residuals @ residuals + 2) / (wrong + 2) + _BIAS**2 * wrong
    nats = (wrong * _LOG_RATIOS - np.exp(_LOG_RATIOS) * doubts.sum()) / scatter
    nats -= (_FREEDOM + 1) / 2 * np.log1p(((_LOG_RATIOS - _CENTRE) / _SCALE) ** 2 / _FREEDOM)
    chances = np.exp(nats - nats.max())
    ratios = np.exp(np.interp([0.5, 0.025, 0.975], (np.cumsum(chances) - chances / 2) / chances.sum(), _LOG_RATIOS))
    error, low, high = np.minimum(ratios * expected_error, 1).tolist()
    return Estimate(error, low, high, len(is_wrong))
