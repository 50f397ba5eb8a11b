"""Where an adaptive loop goes next: to the worker's latest answer, else its reserve, else audits and a finer grid."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from semwire.maps.audit_order import FULL_DWELL, audit_order
from semwire.wire.messages import OpenField, Suggestions, Timing

# With no dwell to go by, a grid gets this share of the longest.
_GRID_DWELL = 0.25
_LEAST_VISIT = 1e-3


class Batch(NamedTuple):
    yx: np.ndarray
    dwell_s: np.ndarray
    """All 1 for an instrument with a fixed dwell."""

    def take(self, rows: np.ndarray | slice) -> Batch:
        return Batch(self.yx[rows], self.dwell_s[rows])

    def join(self, other: Batch) -> Batch:
        return Batch(np.concatenate([self.yx, other.yx]), np.concatenate([self.dwell_s, other.dwell_s]))


NOWHERE = Batch(np.zeros((0, 2), np.int32), np.zeros(0, np.float32))


class Itinerary:
    """No pixel gets more than its dwell, and no visit that was planned twice is made twice."""

    def __init__(
        self, opening: OpenField, allowed: np.ndarray, spent_s: np.ndarray, timing: Timing | None, audit_share: float
    ) -> None:
        """`spent_s` is each pixel's dwell so far; it is infinite where that is not known."""
        self.batches = 0
        self._most_s = timing.max_dwell_s if timing else 1.0
        self._settle_s = timing.settle_s if timing else 0.0
        self._left_s = np.where(allowed & ((spent_s == 0) | bool(timing)), self._most_s - spent_s, 0).astype(np.float32)
        self._last_batch = np.zeros(opening.shape, np.int32)
        self._grid_dwell_s = _GRID_DWELL * self._most_s if timing else 1.0
        self._grid = _finer_grids(opening.shape)
        self._audit_yx = np.stack(np.divmod(audit_order(opening), opening.shape[1]), axis=1)
        self._audit_share = audit_share
        self._audits_owed = 0.0
        self._reserve = NOWHERE
        self._reserve_batch = 0

    @property
    def reserve_size(self) -> int:
        return len(self._reserve.yx)

    def from_answer(self, answer: Suggestions, asked_after: int) -> Batch:
        """The worker had the first `asked_after` batches in mind. Its reserve replaces the last."""
        dwell_s = np.ones(len(answer.yx), np.float32) if answer.dwell_s is None else answer.dwell_s
        ranked = Batch(answer.yx, dwell_s)
        first_in_reserve = len(answer.yx) - answer.reserve
        if answer.reserve:
            self._reserve = ranked.take(np.s_[first_in_reserve:])
            self._reserve_batch = asked_after
        if first_in_reserve:
            self._grid_dwell_s = float(np.sort(dwell_s[:first_in_reserve])[first_in_reserve // 2])
        return self._still_due(ranked.take(np.s_[:first_in_reserve]), asked_after)

    def from_reserve(self, count: int) -> Batch:
        due = NOWHERE
        while self.reserve_size and (wanted := count - len(due.yx)):
            due = due.join(self._still_due(self._reserve.take(np.s_[:wanted]), self._reserve_batch))
            self._reserve = self._reserve.take(np.s_[wanted:])
        return due

    def audits(self, count: int) -> Batch:
        left_s = self._left_s[tuple(self._audit_yx.T)]
        return Batch(self._audit_yx, left_s).take(np.flatnonzero(left_s > (1 - FULL_DWELL) * self._most_s)[:count])

    def from_grid(self, count: int) -> Batch:
        """With their share of audits."""
        worth = (self._grid_dwell_s + self._settle_s) / (self._most_s + self._settle_s)
        self._audits_owed += count * self._audit_share * worth
        audits = self.audits(min(int(self._audits_owed), count)) if self._audits_owed >= 1 else NOWHERE
        self._audits_owed %= 1
        taken = set(map(tuple, audits.yx.tolist()))
        fresh = (at for at in self._grid if self._left_s[at] > FULL_DWELL * self._most_s and at not in taken)
        yx = np.array(list(islice(fresh, count - len(audits.yx))), np.int32).reshape(-1, 2)
        return audits.join(Batch(yx, np.minimum(self._left_s[tuple(yx.T)], self._grid_dwell_s)))

    def note(self, measured: Batch) -> None:
        self.batches += 1
        at = tuple(measured.yx.T)
        self._left_s[at] -= measured.dwell_s
        self._last_batch[at] = self.batches

    def _still_due(self, planned: Batch, planned_after: int) -> Batch:
        at = tuple(planned.yx.T)
        left_s = self._left_s[at]
        is_due = (self._last_batch[at] <= planned_after) & (left_s > _LEAST_VISIT * self._most_s)
        return Batch(planned.yx, np.minimum(planned.dwell_s, left_s)).take(is_due)


def short_path_order(yx: np.ndarray) -> np.ndarray:
    """An order of short beam travel: bands swept left and right in turn."""
    if len(yx) < 3:
        return np.arange(len(yx))
    height, width = np.ptp(yx, axis=0) + 1
    band = (yx[:, 0] - yx[:, 0].min()) // max(1.0, math.sqrt(3 * int(height) * int(width) / len(yx)))
    return np.lexsort((np.where(band % 2, -yx[:, 1], yx[:, 1]), band))


def _finer_grids(shape: tuple[int, int]) -> Iterator[tuple[int, int]]:
    """Every pixel once, in an order that is an even grid wherever it is cut off."""
    bits = (max(shape) - 1).bit_length()
    for start in range(0, 4**bits, 4096):
        index = np.arange(start, min(start + 4096, 4**bits))
        y = x = np.zeros_like(index)
        for bit in range(bits):
            low = index >> 2 * bit & 1
            high = index >> 2 * bit + 1 & 1
            y = y << 1 | low
            x = x << 1 | low ^ high
        yx = np.stack([y, x], axis=1)
        yield from map(tuple, yx[(yx < shape).all(axis=1)].tolist())
