"""Suggestions: audits, then the best of a field's gains, and a ranked reserve.

It only reads the gains, so it answers at once, even while newer points are being worked in. Until an update has
seen a measurement, that is treated like one that is outstanding. Positions are in the image's frame, unless called
beam ones.
"""

from itertools import islice
from typing import NamedTuple

import numpy as np

from semwire.maps.audit_order import FULL_DWELL
from semwire.wire.messages import Suggest, Timing
from semwire_node.inference.inputs import FieldInputs
from semwire_node.sampling.audit import MOST_AUDITS
from semwire_node.sampling.dwells import Looks
from semwire_node.sampling.features import CELL
from semwire_node.sampling.gains import GainMap
from semwire_node.sampling.selection import choose

_SHOWN_OUTSTANDING = 1000
_PART_GROWTH = 3
_LEAST_PART = 150


class Visits(NamedTuple):
    beam: np.ndarray
    dwells_s: np.ndarray

    def join(self, other: Visits) -> Visits:
        return Visits(np.concatenate([self.beam, other.beam]), np.concatenate([self.dwells_s, other.dwells_s]))


class Sampler:
    def __init__(self, inputs: FieldInputs, gain_map: GainMap, audit_order: np.ndarray) -> None:
        self.gain_map = gain_map
        self._inputs = inputs
        self._audit_order = audit_order
        self._outstanding: dict[int, float] = {}
        """The time at which each suggested beam pixel may be suggested again."""
        self._visits_settled = 0
        self._audits_owed = 0.0
        self._rng = np.random.default_rng(audit_order[:4])

    def outstanding(self) -> np.ndarray:
        """The image pixels of the latest suggestions that have not been measured."""
        self._settle()
        beam = np.fromiter(islice(reversed(self._outstanding), _SHOWN_OUTSTANDING), np.int32)
        return np.stack(np.divmod(self.gain_map.aim.pixels(beam), self._inputs.shape[1]), axis=1).astype(np.int32)

    def suggest(self, query: Suggest, now_s: float) -> tuple[Visits, Visits]:
        """Up to `query.count` visits, fewer only if the field has no more; and the reserve."""
        self._settle()
        self._outstanding = {beam: end_s for beam, end_s in self._outstanding.items() if end_s > now_s}
        unseen = self._beam_of(self._inputs.visits[self.gain_map.visits_seen :])
        busy = np.union1d(np.fromiter(self._outstanding, int), unseen)
        wanted = query.count + (query.reserve or 0)
        best = self._best(query.count, busy, query.timing)
        # The reserve is ranked in growing parts, so that it is well spread however little of it is used.
        while (size := min(wanted - len(best.beam), _PART_GROWTH * max(len(best.beam), _LEAST_PART))) and query.reserve:
            part = self._best(size, np.append(busy, best.beam), query.timing)
            best = best.join(part)
            if len(part.beam) < size:
                break
        owed = self._audits_owed + _audits_among(best, query)
        audits = self._audits(int(owed[-1]), busy, query.timing)
        best = Visits(*(column[~np.isin(best.beam, audits.beam)] for column in best))
        # Audits are spread through the list, so that cutting it short keeps their share.
        places = np.searchsorted(owed, np.arange(len(audits.beam)) + 1).clip(max=len(best.beam))
        if query.audit_share == 1:
            places[:] = 0
        ranked = Visits(*(np.insert(column, places, more) for column, more in zip(best, audits, strict=True)))
        chosen = Visits(*(column[: query.count] for column in ranked))
        reserve = Visits(*(column[query.count : wanted] for column in ranked))
        taken = int(np.isin(audits.beam, chosen.beam).sum())
        self._audits_owed = float(owed[min(query.count - taken, len(owed) - 1)] - taken) % 1
        chosen = chosen.join(
            self._at_random(query.count - len(chosen.beam), np.append(busy, chosen.beam), query.timing)
        )
        self._outstanding |= dict.fromkeys(chosen.beam.tolist(), now_s + query.expire_s)
        return chosen, reserve

    def _settle(self) -> None:
        """A suggestion that has been measured is not outstanding."""
        for beam in self._beam_of(self._inputs.visits[self._visits_settled :]).tolist():
            self._outstanding.pop(beam, None)
        self._visits_settled = self._inputs.measurements

    def _beam_of(self, points: np.ndarray) -> np.ndarray:
        return self._inputs.yx[points] @ (self._inputs.shape[1], 1)

    def _left_s(self, beam: np.ndarray, timing: Timing | None) -> np.ndarray:
        """The dwell that each may still get. With no timing it is 1 for a free pixel; one measured so has none."""
        points = self._inputs.point_at.ravel()[beam]
        most_s = timing.max_dwell_s if timing else 1.0
        left_s = np.where(points < 0, most_s, 0.0)
        if timing:
            spent_s = self._inputs.dwells_s[points[points >= 0]]
            left_s[points >= 0] = np.where(spent_s > 0, most_s - spent_s, 0)
        return np.where(beam >= 0, left_s, 0)

    def _audits(self, count: int, busy: np.ndarray, timing: Timing | None) -> Visits:
        """The next in the order that lack their full dwell."""
        order = self._audit_order[: 0 if count == 0 else None]
        order = order[self.gain_map.allows(order)][:MOST_AUDITS]
        left_s = self._left_s(order, timing)
        is_due = (left_s > (1 - FULL_DWELL) * (timing.max_dwell_s if timing else 1)) & ~np.isin(order, busy)
        return Visits(order[is_due][:count], left_s[is_due][:count])

    def _best(self, count: int, busy: np.ndarray, timing: Timing | None) -> Visits:
        gain_map = self.gain_map
        aim = gain_map.aim
        taken = aim.pixels(busy).astype(np.int32)
        points = gain_map.nodes_seen + len(taken) + count + 1
        radius_px = float(np.clip((gain_map.allowed_pixels / points) ** 0.5, 3, 400))
        # Only so many cells can be pushed down by the points of this batch and those outstanding.
        enough = int(200 + (count + len(taken)) * (2 + 3 * (radius_px / CELL) ** 2))
        first = _top(gain_map.first_looks, enough)
        first = Looks(*(column[self._inputs.point_at.ravel()[aim.beam(first.pixels)] < 0] for column in first))
        second = _top(gain_map.second_looks, enough)
        pixels, gains, dwells_s = map(np.concatenate, zip(first, second, strict=True))
        beam = aim.beam(pixels)
        left_s = self._left_s(beam, timing)
        is_first = np.zeros(len(pixels), np.bool_)
        is_first[np.unique(beam, return_index=True)[1]] = True
        # Some may be from before the mask or the registration last changed.
        rows = np.flatnonzero(is_first & (left_s > 0) & gain_map.planes.allowed.ravel()[pixels] & ~np.isin(beam, busy))
        rows = rows[choose(pixels[rows], gains[rows].astype(np.float32), taken, count, gain_map.planes.grey, radius_px)]
        return Visits(beam[rows], np.minimum(dwells_s[rows], left_s[rows]))

    def _at_random(self, count: int, busy: np.ndarray, timing: Timing | None) -> Visits:
        """Up to `count` pixels that have dwell left, drawn uniformly."""
        allowed = self.gain_map.allowed
        least_s = (1 - FULL_DWELL) * timing.max_dwell_s if timing else 0
        beam = allowed[:0]
        draws = 4 * count
        while len(beam) < count:
            beam = self.gain_map.aim.beam(self._rng.choice(allowed, min(draws, len(allowed)), replace=False))
            beam = beam[np.sort(np.unique(beam, return_index=True)[1])]
            beam = beam[(self._left_s(beam, timing) > least_s) & ~np.isin(beam, busy)]
            if draws >= len(allowed):
                break
            draws *= 8
        return Visits(beam[:count], np.minimum(self._left_s(beam[:count], timing), self.gain_map.usual_dwell_s))


def _top(looks: Looks, count: int) -> Looks:
    floor = np.partition(looks.gains, -count)[-count] if count < len(looks.gains) else 0
    rows = np.flatnonzero((looks.gains >= floor) & (looks.gains > 0))
    return Looks(*(column[rows] for column in looks))


def _audits_among(visits: Visits, query: Suggest) -> np.ndarray:
    """How many audits go with the first 0, 1, 2, ... of these visits, to give audits their share of beam time."""
    costs = np.ones(max(len(visits.beam), query.count))
    if timing := query.timing:
        costs[: len(visits.beam)] = (visits.dwells_s + timing.settle_s) / (timing.max_dwell_s + timing.settle_s)
    odds = query.audit_share / max(1 - query.audit_share, 1 / (len(costs) + 1))
    return np.append(0, np.cumsum(costs) * odds)
