"""The field-wide estimates of the class-free model: phases, offset and grey levels.

They are made from the points sorted by coordinate, so arrival order leaves no trace in them.
"""

from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np

from semwire_node.arrays import Work, slices
from semwire_node.inference.classfree.greys import estimate_offset
from semwire_node.inference.classfree.view import PhaseView, SortedPoints
from semwire_node.phases.corrections import divided
from semwire_node.phases.counting import Mixture, tempered
from semwire_node.phases.discovery import discover
from semwire_node.phases.found import Found
from semwire_node.phases.pooling import Points, evenly
from semwire_node.phases.registry import PhaseRegistry

SLICE_POINTS = 256
_OFFSET_POINTS = 6000
_DIVIDING_POINTS = 1000


class Fit(NamedTuple):
    """A fit is what discovery made of a field, before any correction. A closed field keeps its last."""

    found: Found
    added: Mixture
    ids: list[int]
    offset: tuple[int, int]

    @classmethod
    def of(cls, saved: Any) -> "Fit":
        found, added, ids, offset = saved
        return cls(Found.of(found), Mixture(*added), list(ids), offset)


def fit_phases(
    points: SortedPoints, registry: PhaseRegistry, offset: tuple[int, int]
) -> Generator[int, None, tuple[Fit, np.ndarray]]:
    """With the counts of a sample of pools that are no blends."""
    known = registry.settled
    known_ids = registry.settled_ids
    listed = yield from registry.listed_shares()
    looks = yield from points.looks(offset)
    pooled = Points(lambda rows: points.read(points.order[rows]), points.around_ranks, looks, points.image.scale.spread)
    found, added, sample = yield from discover(pooled, known, listed)
    ids = known_ids + registry.identify(added.take(slice(len(known_ids), None)), known_ids)
    return Fit(found, added, ids, offset), sample


def view_of(fit: Fit, points: SortedPoints, registry: PhaseRegistry) -> Generator[int, None, PhaseView]:
    """Every point judged by its own counts, under the run's corrections."""
    found = fit.found
    ids = fit.ids
    divisions = registry.corrections.divisions
    if divisions:
        sample = tempered(points.read(evenly(points.order, _DIVIDING_POINTS)))
        for division in divisions:
            found, ids = divided(found, ids, division, sample)
            yield 10_000
    view = PhaseView(found, ids, fit.offset, [each for each in divisions if each.greys and each.parent in ids])
    for part in slices(points.order, SLICE_POINTS):
        view.believe(part, tempered(points.read(part)), points.image, points.yx)
        yield 40 * len(part)
    return view


def fit_offset(view: PhaseView, points: SortedPoints) -> Work:
    sample = evenly(points.order, _OFFSET_POINTS)
    labels = view.raw.phases[sample, 0]
    view.offset = yield from estimate_offset(points.image.planes, points.yx[sample], labels, view.offset)
