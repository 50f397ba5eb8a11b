"""The field-wide estimates of the class-free model: its phases, and what each point is.

They are made from the points sorted by coordinate, so arrival order leaves no trace in them.
"""

from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np

from semwire_node.arrays import evenly, slices
from semwire_node.inference.classfree.conditions import Conditions
from semwire_node.inference.classfree.view import PhaseView, SortedPoints
from semwire_node.phases.corrections import divided
from semwire_node.phases.counting import Mixture, tempered
from semwire_node.phases.discovery import discover
from semwire_node.phases.found import Found
from semwire_node.phases.pooling import Points
from semwire_node.phases.registry import PhaseRegistry

SLICE_POINTS = 256
_DIVIDING_POINTS = 1000


class Fit(NamedTuple):
    """A fit is what discovery made of a field, before any correction. A closed field keeps its last."""

    found: Found
    added: Mixture
    ids: list[int]
    conditions: Conditions

    @classmethod
    def of(cls, saved: Any) -> Fit:
        found, added, ids, conditions = saved
        return cls(Found.of(found), Mixture(*added), list(ids), Conditions.of(conditions))


def fit_phases(
    points: SortedPoints, registry: PhaseRegistry, conditions: Conditions
) -> Generator[int, None, tuple[Fit, np.ndarray]]:
    """With the counts of a sample of pools that are no blends."""
    if not len(points.order):
        nothing = Mixture.empty(registry.bins.size)
        found = Found(nothing, np.zeros(0, int), np.zeros(0, bool), 0)
        return Fit(found, nothing, [], conditions), nothing.sums.astype(np.float32)
    known = registry.settled
    known_ids = registry.settled_ids
    known_parts = [registry.records[key].parts for key in known_ids]
    listed = yield from registry.listed_shares()
    looks = yield from points.looks()
    spread = points.image.scale.spread
    pooled = Points(lambda rows: points.read(points.order[rows]), points.around_ranks, looks, spread, points.areas())
    found, added, sample = yield from discover(pooled, known, known_parts, listed)
    ids = known_ids + registry.identify(added.take(slice(len(known_ids), None)), known_ids)
    return Fit(found, added, ids, conditions), sample


def view_of(fit: Fit, points: SortedPoints, registry: PhaseRegistry) -> Generator[int, None, PhaseView]:
    """Every point judged by its own counts, under the run's corrections."""
    found = fit.found
    ids = fit.ids
    divisions = registry.corrections.divisions
    if divisions:
        sample = tempered(points.read(evenly(points.solid.order, _DIVIDING_POINTS)))
        for division in divisions:
            found, ids = divided(found, ids, division, sample)
            yield 10_000
    view = PhaseView(found, ids, [each for each in divisions if each.greys and each.parent in ids])
    if points.solid is not points:
        view.add_holes(registry.hole_id())
    for part in slices(points.order, SLICE_POINTS):
        view.believe(part, tempered(points.read(part)), points.image, points.yx, points.is_hole)
        yield 40 * len(part)
    return view
