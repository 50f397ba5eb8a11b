"""Modal shares and contacts, from the map's probabilities and not only its likeliest labels.

The likeliest labels overstate common phases and lose specks. Each pixel's doubt is the chance that it is something
else, and the worker's checks tell what that is, and how often for so much doubt. Audits widen the intervals where the
map is worse than it thinks, and have the last word where they are many. The constants were set on the training maps,
against their reference labels.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from semwire.maps.inside import surrounding_labels
from semwire.maps.mirror import Result

# Checks of this much doubt are made up, in which a phase is mistaken for those that it touches.
_PRIOR_DOUBT = 3.0
_MOST_WRONG_A_DOUBT = 1.3
# Checked points were chosen where the map is worst, so it is moved only this far towards them: at edges, and inside
# grains. A move of under this many standard deviations is noise.
_TRUST = {False: 0.5, True: 0.8}
_LEAST_SIGMAS = 2.0
_AUDIT_SIGMAS = 2.5
# Nor is it moved if it is far less often wrong than its doubt says, for then most checks fail only because their
# point was left out. These are audited errors for each doubt, at which trust starts and is full.
_ERRORS_FOR_TRUST = (0.38, 0.55)
# This share of the pixels that a phase may gain or lose is mistaken in one direction.
_ONE_SIDED = 0.7
# Two like minerals may pass for one phase, or one for two. That doubt grows with the map's whole doubt and slowly
# with the phase's share. A scarce mineral hides in a common one, so it is larger upwards for the first, by these
# factors, and downwards for the second.
_PHASE_DOUBT = (0.32, 0.68)
_PHASE_POWER = 0.3
# Even a map of one phase may have missed another.
_LEAST_REST = 0.05
# A missed speck has four sides, and a weak spectrum shows only some of those that it hits.
_SIDES_A_SPECK = 6


class Shares(NamedTuple):
    """These are in pixels: the best estimate of each class, and the ends of its 95% interval."""

    best: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Doubts:
    def __init__(self) -> None:
        self.audits = 0
        self.checked = 0
        self._doubts = Counter[int]()
        self._inside_doubts = Counter[int]()
        self._audited_doubt = 0.0
        self._audited_errors = 0.0
        self._changes = Counter[tuple[int, int, bool]]()
        self._audited_flows = defaultdict[tuple[int, int], float](float)
        self._audited_variances = defaultdict[tuple[int, int], float](float)
        self._has_all_audits = True
        self._checked_doubts = Counter[tuple[int, bool]]()

    def add(self, result: Result, counted: np.ndarray) -> None:
        """`counted` is the field's labels, with -1 where another field counts instead."""
        doubts = (1.002 - result.confidence).ravel()
        labels = counted.ravel() + 1
        by_class = np.bincount(labels, doubts)[1:]
        self._doubts.update(dict(enumerate(by_class.tolist())))
        if result.checks:
            inside = doubts * (surrounding_labels(counted) == counted).ravel()
            self._inside_doubts.update(dict(enumerate(np.bincount(labels, inside)[1:].tolist())))
        audited = result.estimate.error * np.count_nonzero(labels) if result.estimate else by_class.sum()
        self._audited_errors += audited
        self._audited_doubt += max(audited, by_class.sum())
        self.audits += result.estimate.audits if result.estimate else 0
        pixels_an_audit = np.count_nonzero(labels) / max(sum(count for *_, count in result.audits), 1)
        for said, own, count in (each for each in result.audits if each[0] != each[1]):
            self._audited_flows[said, own] += count * pixels_an_audit
            self._audited_variances[said, own] += count * pixels_an_audit**2
        self._has_all_audits &= bool(result.audits)
        for said, own, is_inside, count, doubt in result.checks:
            self.checked += count
            self._checked_doubts[said, is_inside] += doubt  # type: ignore[assignment]
            self._changes[said, own, is_inside] += count * (said != own)

    def shares(self, keys: list[int], mapped: np.ndarray, contacts: Mapping[tuple[int, int], float]) -> Shares:
        """Of all the classes that are in the map, which have these `mapped` pixels."""
        touching = as_matrix(keys, contacts)
        touching = (touching + touching.T + 1e-3) * (1 - np.eye(len(keys)))
        doubts = np.array([self._doubts[key] for key in keys])
        changes = self._changes_among(keys, False) + self._changes_among(keys, True)
        checked = np.array([self._checked_doubts[key, False] + self._checked_doubts[key, True] for key in keys])
        made_up = _PRIOR_DOUBT * touching / (touching.sum(axis=1, keepdims=True) + 1e-12)
        rates = (changes + made_up) / (checked + _PRIOR_DOUBT)[:, None]
        rates /= np.maximum(rates.sum(axis=1, keepdims=True) / _MOST_WRONG_A_DOUBT, 1)
        flows = doubts[:, None] * rates
        trust = np.interp(self._audited_errors / doubts.sum(), _ERRORS_FOR_TRUST, (0, 1))
        move = trust * (self._move(keys, False) + self._move(keys, True))
        best = np.maximum(mapped + move + trust * self._further_move(keys, move), 0)
        best *= mapped.sum() / best.sum()
        variances = changes * (doubts / (checked + _PRIOR_DOUBT))[:, None] ** 2
        worse = self._audited_doubt / doubts.sum()
        squares = 1.96**2 * (variances.sum(axis=0) + variances.sum(axis=1))
        squares += (_ONE_SIDED * worse * (flows.sum(axis=0) + flows.sum(axis=1))) ** 2
        share = best / best.sum()
        unlike = self._audited_doubt * (share * np.maximum(1 - share, _LEAST_REST)) ** _PHASE_POWER
        factors = (np.interp(rest, (0, 1), _PHASE_DOUBT) for rest in (share, 1 - share))
        below, above = (np.sqrt(squares + (factor * unlike) ** 2) for factor in factors)
        return Shares(best, np.maximum(best - below, 0), best + above)

    def missed_contacts(self, keys: list[int]) -> np.ndarray:
        """Pixel sides around the specks that the map lacks, by the host's class and the speck's."""
        checked = np.array([self._checked_doubts[key, True] for key in keys])
        doubts = np.array([self._inside_doubts[key] for key in keys])
        return _SIDES_A_SPECK * self._changes_among(keys, True) * (doubts / (checked + _PRIOR_DOUBT))[:, None]

    def _move(self, keys: list[int], is_inside: bool) -> np.ndarray:
        """The pixels that each class gains, by the checks inside grains or by those at edges."""
        inside = np.array([self._inside_doubts[key] for key in keys])
        doubts = inside if is_inside else np.array([self._doubts[key] for key in keys]) - inside
        changes = self._changes_among(keys, is_inside)
        checked = np.array([self._checked_doubts[key, is_inside] for key in keys]) + _PRIOR_DOUBT
        pixels_a_change = doubts / np.maximum(checked, changes.sum(axis=1) / _MOST_WRONG_A_DOUBT)
        flows = changes * pixels_a_change[:, None]
        variances = flows * pixels_a_change[:, None]
        return _TRUST[is_inside] * _beyond_noise(flows.sum(axis=0) - flows.sum(axis=1), variances, _LEAST_SIGMAS)

    def _further_move(self, keys: list[int], move: np.ndarray) -> np.ndarray:
        """Audits are few but fair. Where they plainly ask for another move than the checks did, they are followed."""
        if not self._has_all_audits:
            return np.zeros(len(keys))
        flows = as_matrix(keys, self._audited_flows)
        variances = as_matrix(keys, self._audited_variances)
        return _beyond_noise(flows.sum(axis=0) - flows.sum(axis=1) - move, variances, _AUDIT_SIGMAS)

    def _changes_among(self, keys: list[int], is_inside: bool) -> np.ndarray:
        return as_matrix(keys, {key[:2]: count for key, count in self._changes.items() if key[2] == is_inside})


def _beyond_noise(move: np.ndarray, variances: np.ndarray, sigmas: float) -> np.ndarray:
    """Each class's move, shrunk by the `variances` of the flows into and out of it. With no flow there is no move."""
    noise = sigmas**2 * (variances.sum(axis=0) + variances.sum(axis=1))
    return np.where(noise > 0, move * np.maximum(1 - noise / (move**2 + 1e-9), 0), 0)


def as_matrix(keys: list[int], by_pair: Mapping[tuple[int, int], float]) -> np.ndarray:
    place = {key: row for row, key in enumerate(keys)}
    matrix = np.zeros((len(keys), len(keys)))
    for (one, other), value in by_pair.items():
        if one in place and other in place:
            matrix[place[one], place[other]] = value
    return matrix
