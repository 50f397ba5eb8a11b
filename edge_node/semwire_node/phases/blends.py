"""Whether counts are only a blend of some phases', as spectra at grain edges are. Distances are in nats a count."""

from typing import NamedTuple

import numpy as np

from semwire_node.phases.counting import SIGMAS, Mixture, blend, distance, shares

BLEND = 0.012
FEW = 0.2
"""How far a single point may stray from its phase, beyond counting noise."""
# A handful of odd points turns up in any real map, at cracks and pits, so it must be very different to be a phase.
HANDFUL = 6
MOST_PARENTS = 4
# A blend with more than this many times a parent's points is rather that mineral's body, and the parent its fringe.
_MOST_OF_PARENT = 2


class Blend(NamedTuple):
    weights: np.ndarray
    apart: float


def as_blend(counts: np.ndarray, size: float, others: Mixture, most_parents: int = 2) -> Blend | None:
    """Of these counts of `size` points, if they are a blend of phases that are plentiful enough."""
    plentiful = np.flatnonzero(others.sizes > size / 8)
    if not len(plentiful):
        return None
    sums, sizes = others.take(plentiful)
    most = MOST_PARENTS if size < HANDFUL else 3 if size < 2 * HANDFUL else most_parents
    weights, apart, sigmas = best_blend(counts, sums, most)
    is_scarce = size < 0.5 * sizes[weights > 0.01].sum() + 1 and (size * weights < _MOST_OF_PARENT * sizes).all()
    leeway = leeway_of(size, bool((sizes[weights > 0.1] > size).all()))
    if not (is_scarce and (apart < leeway or sigmas < SIGMAS)):
        return None
    return Blend(np.bincount(plentiful, weights, len(others.sizes)), apart)


def best_blend(counts: np.ndarray, parents: np.ndarray, most: int) -> tuple[np.ndarray, float, float]:
    """The weights of at most `most` of these sums; and how far the counts lie off, also in standard deviations."""
    models = shares(parents)
    weights = blend(counts, models, most)
    apart, sigmas = distance(counts, weights @ models, 1 / (weights**2 / (parents.sum(axis=1) + 1e-6)).sum())
    return weights, float(apart), float(sigmas)


def leeway_of(size: float, may_be_pitted: bool) -> float:
    """How far a cluster of this many points may lie off a blend, and still be one.

    A crack or a pit in a common mineral explains a handful of odd points, but another handful does not.
    """
    return BLEND + FEW / max(size, 1) + (FEW / (1 + (size / HANDFUL) ** 3) if may_be_pitted else 0)
