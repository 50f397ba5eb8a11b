"""Summing the purest points of each phase, for the registry to name it by."""

from collections.abc import Generator

import numpy as np

from semwire_node.arrays import Work, evenly
from semwire_node.inference.classfree.view import PhaseView, SortedPoints
from semwire_node.phases.clustering import halve
from semwire_node.phases.counting import Mixture, distance, shares, tempered
from semwire_node.phases.naming.descriptions import DARK_RATE, Reading
from semwire_node.phases.registry import PhaseRegistry

# More counts than this add nothing, for the peaks' shapes are not known well enough.
_ENOUGH_COUNTS = 300_000
_MOST_POINTS = 8000
_DOSE_POINTS = 200
# A phase is read again when it has this many times the counts.
_GROWTH = 4.0
_GROWTH_OF_SETTLED = 2.0
# A weak reading that fits no mineral may be of two scarce ones, which only a later field could tell apart.
_GROWTH_OF_DOUBTFUL = 0.4
# Points nearer the edge are taken too, until there are this many points and counts.
_FEWEST_INSIDE = 12
_LEAST_COUNTS = 20_000
_LEAST_COUNTS_A_BIN = 500
_MISFIT_SIGMAS = 2.5
_HOST_CONTACT = 0.1
_MOST_HOSTS = 3
# The quartiles of the counts at a phase's points lie within this ratio if all had one dose.
_ONE_DOSE = 1.5
_DARK_SIGMAS = 4
_HALVING_ROWS = 300


def name_phases(view: PhaseView, points: SortedPoints, registry: PhaseRegistry, is_final: bool) -> Work:
    if not len(points.order):
        return
    labels = view.raw.phases[points.order, 0]
    reader = _Reader(view, points, labels)
    fresh = {}
    by_phase = np.argsort(labels, kind="stable")
    bounds = np.searchsorted(labels[by_phase], np.arange(len(view.ids) + 1))
    for row, key in enumerate(view.ids):
        if row == view.hole:
            continue
        members = by_phase[bounds[row] : bounds[row + 1]]
        if not len(members) and not registry.counts_read(key):
            # It is no point's likeliest phase, yet some pixel may be given to it.
            chances = (view.raw.chances * (view.raw.phases == row)).sum(axis=1)[points.order]
            members = np.flatnonzero(chances == chances.max())[:1]
        least_counts = registry.counts_read(key) * _growth_needed(registry, key, is_final)
        if len(members) and least_counts <= _ENOUGH_COUNTS:
            if reading := reader.read(row, members, least_counts):
                fresh[key] = reading
            yield 3000 + (60_000 if reading else 0) * min(len(members), 300) // 300
    yield from registry.describe(view.ids, fresh, is_final)


def name_founders(view: PhaseView, points: SortedPoints, founders: dict[int, int], registry: PhaseRegistry) -> Work:
    """`founders` gives the one point of each new phase, by its id."""
    fresh = {key: Reading(points.total(np.array([point], np.int32))) for key, point in founders.items()}
    yield from registry.describe(view.ids, fresh, False)


def note_halves(view: PhaseView, sample: np.ndarray, registry: PhaseRegistry, is_final: bool) -> Work:
    """Leave with each phase how it would best be split. `sample` holds tempered counts."""
    labels = view.found.posterior(sample).argmax(axis=1)
    for row, key in enumerate(view.ids):
        record = registry.records[key]
        earlier = record.halves if key in registry.settled_ids else None
        rows = np.flatnonzero(labels == row)
        if len(rows) < 2 or (earlier and not is_final):
            continue
        counts = sample[evenly(rows, _HALVING_ROWS)]
        halves, _ = yield from halve(counts, np.ones((len(counts), 1), np.float32))
        record.halves = (yield from _regrouped(earlier.join(halves))) if earlier else halves


def _regrouped(quarters: Mixture) -> Generator[int, None, Mixture]:
    means = (quarters.sums / (quarters.sizes[:, None] + 1e-9)).astype(np.float32)
    halves, _ = yield from halve(means * 20, quarters.sizes[:, None].astype(np.float32))
    return Mixture(halves.sums / 20, halves.sizes)


def _growth_needed(registry: PhaseRegistry, key: int, is_final: bool) -> float:
    """At closing, only what closed fields have left may bear on a name."""
    if key not in registry.settled_ids:
        return 0.0 if is_final else _GROWTH
    if not is_final:
        return _GROWTH * 1e9
    is_doubtful = registry.phases[key].status == "unknown" and registry.counts_read(key) < _LEAST_COUNTS
    return _GROWTH_OF_DOUBTFUL if is_doubtful else _GROWTH_OF_SETTLED


class _Reader:
    def __init__(self, view: PhaseView, points: SortedPoints, labels: np.ndarray) -> None:
        self._view = view
        self._points = points
        self._labels = labels
        everywhere = evenly(points.order, _DOSE_POINTS)
        self._usual_dose = float(np.median(points.yields(everywhere)))
        self._bright = float(np.percentile(points.image.smooth_at(points.yx[everywhere]), 75))

    def read(self, row: int, members: np.ndarray, least_counts: float) -> Reading | None:
        """Points among their own kind are purer, and choosing by company does not favour any noise."""
        points = self._points
        beside = self._labels[points.around_ranks[members, 1:]]
        company = (beside == row).mean(axis=1) if beside.size else np.ones(len(members))
        some = points.order[evenly(members, 40)]
        doses = points.read(some).sum(axis=1)
        dose = float(doses.mean()) + 1e-9
        least = min(_LEAST_COUNTS, _LEAST_COUNTS_A_BIN * self._view.spectra.sums.shape[1])
        wanted = min(max(_FEWEST_INSIDE, int(least / dose)), 1 + len(members) * 2 // 3, len(members))
        least_company = np.partition(company, -wanted)[-wanted]
        chosen = points.order[members[company >= least_company]]
        if dose * len(chosen) < least_counts:
            return None
        hosts: tuple[int, ...] = ()
        if least_company < 1:
            contacts = np.bincount(beside.ravel(), minlength=len(self._view.ids)) / beside.size
            contacts[row] = 0
            touching = np.argsort(-contacts, kind="stable")[:_MOST_HOSTS]
            hosts = tuple(self._view.ids[other] for other in touching if contacts[other] > _HOST_CONTACT)
        chosen = evenly(chosen, min(_MOST_POINTS, 1 + int(_ENOUGH_COUNTS / dose)))
        chosen = self._without_misfits(chosen, dose)
        smooth = points.image.smooth_at(points.yx[chosen])
        scale = points.image.scale
        low, usual, high = np.percentile(points.yields(some), [10, 50, 90])
        noise = usual / np.sqrt(np.median(doses) + 1e-9)
        has_one_dose = high - low < (_ONE_DOSE - 1) * usual + 3 * noise
        return Reading(
            points.total(chosen),
            scale.median + scale.noise * float(np.median(smooth)) if points.image.planes.scanned.any() else np.nan,
            float(usual) if has_one_dose and usual and len(doses) >= 3 else np.nan,
            bool(usual < DARK_RATE * self._usual_dose and np.median(smooth) < self._bright - _DARK_SIGMAS),
            hosts,
            float(company[company >= least_company].mean()),
        )

    def _without_misfits(self, chosen: np.ndarray, dose: float) -> np.ndarray:
        """Inclusions and blends go, but never most of a phase that varies."""
        if dose * _MOST_POINTS < 5 * _ENOUGH_COUNTS or len(chosen) < 3:
            return chosen
        counts = tempered(self._points.read(chosen))
        sigmas = distance(counts, shares(counts.sum(axis=0)), np.inf)[1]
        return chosen[sigmas <= max(_MISFIT_SIGMAS, np.percentile(sigmas, 70))]
