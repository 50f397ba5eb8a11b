"""How far the map disagrees with a full EDS map, by points that were drawn uniformly.

Each audit is judged by the present map with that point left out. That tells how often a pixel of each
confidence is wrong, which is then summed over the map. Nothing is remembered: the audits follow from the input.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.spatial import KDTree

from semwire.maps.audit_order import FULL_DWELL, audit_order
from semwire.maps.inside import surrounding_labels
from semwire.maps.mirror import BlockMap
from semwire.wire.messages import Check, Estimate, OpenField
from semwire_node.arrays import evenly
from semwire_node.inference.footing import Footing
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.model import Segmenter
from semwire_node.inference.witness import HeldOut

_FEWEST = 20
MOST_AUDITS = 4000
_CHECKED_POINTS = 4000
_GLIMPSE_PIXELS = 40_000
# A pixel with doubt d is wrong with the chance ratio * _PIVOT * (d / _PIVOT) ** power. In clean, coarse rock only the
# most doubtful pixels ever are, and those are what leaving a point out makes more of. The priors are from the
# training maps and simulated rock; that of the ratio's logarithm is a Student's t with this centre, scale and freedom.
_PIVOT = 0.3
_POWERS = np.array([0.6, 1, 1.5, 2, 3])
_POWER_CHANCES = np.array([0.2, 0.3, 0.2, 0.15, 0.15])
_CENTRE, _SCALE, _FREEDOM = -0.35, 0.5, 4
_LOG_RATIOS = np.linspace(-3, 5, 81)
# However many audits there are, they count as no more than this many that failed.
_MOST_FAILURES = 150
# A map with a point left out is not quite the map. On a nearly right one, that point was often a grain's only one, so
# the interval's lower end is lowered: these are errors, and the factors at them. A mottled rock can be worse than it
# seems, so the upper end is raised.
_LOWERING = (0.03, 0.08), (0.5, 1.0)
_RAISING = 1.1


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
        pixels, histogram = self._confidences()
        pairs = tuple((*pair, count) for pair, count in Counter(zip(said.tolist(), own.tolist(), strict=True)).items())
        return AuditFacts(_estimate(is_wrong, doubts, histogram), pairs, pixels, checks)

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
        if not self._may_have_audits():
            return np.zeros(0, np.int32)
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

    def _may_have_audits(self) -> bool:
        """A quick look, which spares fields that were not sampled adaptively."""
        inputs = self._inputs
        if inputs.mask is not None or inputs.excluded is not None or not inputs.scanned.all():
            return True
        return bool(np.count_nonzero(inputs.point_at.ravel()[self.order[: 10 * _FEWEST]] >= 0) >= _FEWEST)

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

    def _confidences(self) -> tuple[int, np.ndarray]:
        """How many pixels the audits stand for, and a histogram of the map's confidence there."""
        height, width = self._inputs.shape
        step = max(1, int((height * width / _GLIMPSE_PIXELS) ** 0.5)) | 1
        glimpse = np.s_[:height:step, :width:step]
        is_counted = self._shown.labels[glimpse] >= 0
        if self._inputs.mask is not None:
            is_counted &= self._inputs.mask[glimpse]
        confidence = self._shown.confidence[glimpse][is_counted]
        return round(is_counted.mean() * height * width), np.bincount(confidence, minlength=256) + 1e-9


@cache
def _chances_of_error() -> np.ndarray:
    """(powers * ratios, 256 steps of confidence)"""
    curves = _PIVOT * (doubt_of(np.arange(256)) / _PIVOT) ** _POWERS[:, None, None]
    return np.minimum(np.exp(_LOG_RATIOS)[:, None] * curves, 0.9).reshape(-1, 256).astype(np.float32)


def _estimate(is_wrong: np.ndarray, doubts: np.ndarray, histogram: np.ndarray) -> Estimate:
    """The posterior of the error of a map with this histogram of confidence."""
    chances = _chances_of_error()
    steps = np.round(255 * np.clip(1 - doubts, 0, 1)).astype(int)
    failed, passed = (np.bincount(steps[rows], minlength=256) for rows in (is_wrong, ~is_wrong))
    nats = (np.log(chances) @ failed + np.log1p(-chances) @ passed) / (1 + failed.sum() / _MOST_FAILURES)
    by_ratio = -(_FREEDOM + 1) / 2 * np.log1p(((_LOG_RATIOS - _CENTRE) / _SCALE) ** 2 / _FREEDOM)
    nats += (np.log(_POWER_CHANCES)[:, None] + by_ratio).ravel()
    errors = chances @ (histogram / histogram.sum())
    order = np.argsort(errors, kind="stable")
    weights = np.exp(nats - nats.max())[order]
    below = (np.cumsum(weights) - weights / 2) / weights.sum()
    error, low, high = np.interp([0.5, 0.025, 0.975], below, errors[order]).tolist()
    return Estimate(error, low * float(np.interp(error, *_LOWERING)), min(high * _RAISING, 1.0), len(is_wrong))
