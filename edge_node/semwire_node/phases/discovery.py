"""Finding the phases among a field's points, with no number of phases given.

1. Sum the points over regions of even grey, until each pool has enough counts.
2. Split a sample of the pools into too many clusters, starting from the materials that are expected. If many pools
   prove to span two grains, part them and start again.
3. Go through all pools; those that fit no cluster found clusters of their own, so rare phases are found.
4. Fold together the clusters that are one material, and drop those that are blends.
5. Part any phase that the image, or its single points, show to be two.

Nothing here is random, so the outcome depends only on the points and the order they are listed in.
"""

from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from semwire_node.arrays import evenly
from semwire_node.phases.blends import BLEND, FEW, as_blend
from semwire_node.phases.clustering import MAX_PHASES, cluster
from semwire_node.phases.counting import SAME, SIGMAS, Mixture, blend, distance, shares
from semwire_node.phases.folding import Folded, fold
from semwire_node.phases.found import Found
from semwire_node.phases.layout import Layout
from semwire_node.phases.lookalikes import part_by_looks
from semwire_node.phases.pooling import Points, Pools, pool
from semwire_node.phases.sifting import sift
from semwire_node.phases.unpooling import part_by_points

_SAMPLE = 3000
_MOST_OUTLIERS = 400
_MOST_FOUNDERS = 40
# If this many founders prove to be phases, the outliers that were left out are likely to hold more.
_MANY_NEW = 12
_MOST_ROUNDS = 25
_SAME_AS_KNOWN = 2 * SAME
_FEW_POINTS = 10
_TYPICAL_COUNTS = 300
# Beside a blend, a phase is scarce with under this many times its points; and unlike it from this many nats a count.
_SCARCE = 2
_QUITE_UNLIKE = 0.2
# A known phase is parted only by a field with this many times the counts of the part that leaves it.
_MORE_EVIDENCE = 2.0


class Discovered(NamedTuple):
    found: Found
    """The known phases, followed by the new ones."""
    added: Mixture
    """What this field's pure points add to each."""
    sample: np.ndarray
    """The counts of some pools that are no blends."""


class _Discovery(NamedTuple):
    found: Found
    sample: np.ndarray
    """The counts of an even sample of the pools."""
    sample_looks: np.ndarray
    sample_phases: np.ndarray


def discover(
    points: Points, known: Mixture, known_parts: Sequence[Mixture | None], listed: np.ndarray
) -> Generator[int, None, Discovered]:
    """`known` holds the phases of earlier fields, with the clusters of each, and `listed` a library's shares."""
    pools = yield from pool(points)
    seeds = np.vstack([shares(known.sums), listed])
    sampled, sample = yield from _sample_of(pools)
    clusters = yield from cluster(sample, seeds)
    assigned = yield from _assign(pools, clusters)
    if len(pools) < len(points.around) and (sifted := (yield from sift(pools, clusters, assigned[1]))):
        pools = sifted
        sampled, sample = yield from _sample_of(pools)
        assigned = yield from _assign(pools, (yield from cluster(sample, seeds)))
    for _ in range(_MOST_ROUNDS):
        clusters, labels, misfits = assigned
        first_founded = len(clusters.sizes)
        clusters = yield from _found_clusters(pools, clusters, labels, misfits)
        is_used = np.bincount(labels, minlength=len(clusters.sizes)) > 0
        founded = np.flatnonzero(is_used) >= first_founded
        clusters = clusters.take(is_used)
        labels = (np.cumsum(is_used) - 1)[labels]
        folded = yield from fold(clusters, Layout(pools, labels, sample, labels[sampled], pools.areas[sampled]), seeds)
        if (founded & (folded.owners == np.arange(len(founded)))).sum() < _MANY_NEW or len(founded) >= MAX_PHASES:
            break
        assigned = yield from _assign(pools, clusters)
    found, phase_of = _as_phases(clusters, folded)
    found = yield from _with_blends_counted(found, pools, np.flatnonzero(phase_of[labels] < 0))
    discovery = _Discovery(found, sample, pools.looks[sampled], phase_of[labels[sampled]])
    parted = yield from _part_lookalikes(discovery, pools.sizes[sampled])
    if parted.phase_count == found.phase_count:
        parted = yield from _part_unpooled(found, pools, phase_of[labels])
    before = found.phases().sizes
    lookalikes = {row for row, size in enumerate(parted.phases().sizes) if row >= len(before) or size != before[row]}
    found, added = yield from _among_known(parted, known, known_parts, lookalikes)
    return Discovered(found, added, sample[discovery.sample_phases >= 0])


def first_new(counts: np.ndarray, labels: np.ndarray, phases: Mixture) -> int | None:
    """The row of tempered counts that most clearly is no known phase, nor a blend of them, if any is."""
    sums = phases.sums[labels]
    apart, sigmas = distance(counts, shares(sums), sums.sum(axis=1))
    suspects = np.flatnonzero((apart > BLEND + FEW) & (sigmas > SIGMAS))
    if not len(suspects):
        return None
    worst_first = suspects[np.argsort(-apart[suspects], kind="stable")][:_MOST_FOUNDERS]
    return next((int(row) for row in worst_first if as_blend(counts[row], 1, phases) is None), None)


def _sample_of(pools: Pools) -> Generator[int, None, tuple[np.ndarray, np.ndarray]]:
    """Some of the pools, and their counts."""
    sampled = evenly(np.arange(len(pools)), _SAMPLE)
    pieces = []
    for part in pools.in_slices(sampled):
        pieces.append(pools.read(part))
        yield 30 * int(pools.sizes[part].sum())
    return sampled, np.concatenate(pieces)


def _assign(pools: Pools, clusters: Mixture) -> Generator[int, None, tuple[Mixture, np.ndarray, np.ndarray]]:
    """The clusters over all pools, with their sizes in points; each pool's cluster; and how far misfits lie off it."""
    labels = np.zeros(len(pools), np.int64)
    misfits = np.zeros(len(pools))
    sums = np.zeros_like(clusters.sums)
    sizes = np.zeros_like(clusters.sizes)
    models = shares(clusters.sums).astype(np.float32)
    for part in pools.in_slices(np.arange(len(pools))):
        counts = pools.read(part)
        posterior = clusters.posterior(counts)[0]
        labels[part] = posterior.argmax(axis=1)
        apart, sigmas = distance(counts, models[labels[part]], np.inf)
        misfits[part] = np.where(sigmas > SIGMAS, apart, 0)
        sums += posterior.T @ counts
        sizes += pools.sizes[part].astype(np.float32) @ posterior
        yield 50 * int(pools.sizes[part].sum())
    return Mixture(sums, sizes), labels, misfits


def _found_clusters(
    pools: Pools, clusters: Mixture, labels: np.ndarray, misfits: np.ndarray
) -> Generator[int, None, Mixture]:
    """Move outliers, the worst first, into clusters of their own; `labels` follows."""
    outliers = np.argsort(-misfits, kind="stable")[: min(_MOST_OUTLIERS, (misfits > FEW / 3).sum())]
    if not len(outliers):
        return clusters
    counts = pools.read(outliers)
    is_free = np.ones(len(outliers), bool)
    for _ in range(_MOST_FOUNDERS):
        free = np.flatnonzero(is_free)
        if not len(free):
            break
        leader = counts[free[0]]
        is_alike = distance(counts[free], shares(leader), leader.sum())[0] < np.minimum(
            misfits[outliers[free]] / 4, 0.05
        )
        is_alike[0] = True
        rows = free[is_alike]
        group = outliers[rows]
        is_free[rows] = False
        np.subtract.at(clusters.sums, labels[group], counts[rows])
        np.subtract.at(clusters.sizes, labels[group], pools.sizes[group])
        labels[group] = len(clusters.sizes)
        clusters = clusters.join(
            Mixture(counts[rows].sum(axis=0, keepdims=True), pools.sizes[group].sum(keepdims=True))
        )
        yield 15 * len(free) + 1000
    return Mixture(np.maximum(clusters.sums, 0), np.maximum(clusters.sizes, 0.5))


def _as_phases(clusters: Mixture, folded: Folded) -> tuple[Found, np.ndarray]:
    """With the phase of each cluster, or -1 for a blend."""
    standing, phase_of = np.unique(folded.owners, return_inverse=True)
    found = Found(clusters, phase_of, folded.is_pure, len(standing)).take(folded.is_pure)
    blends = np.flatnonzero(~folded.is_pure)
    if len(blends):
        # A blend's points go to the likeliest phase, which is mostly a parent. It stays as a part of its parents only
        # where a scarce phase that is quite unlike it would get them.
        typical = clusters.sums[blends] * _TYPICAL_COUNTS / (clusters.sums[blends].sum(axis=1, keepdims=True) + 1e-9)
        takers = found.posterior(typical.astype(np.float32)).argmax(axis=1)
        is_stolen = (takers != phase_of[blends]) & (takers != phase_of[folded.second_owners[blends]])
        phases = found.phases()
        is_stolen &= phases.sizes[takers] < _SCARCE * clusters.sizes[blends]
        is_stolen &= distance(clusters.sums[blends], shares(phases.sums[takers]), np.inf)[0] > _QUITE_UNLIKE
        blends = blends[is_stolen]
        seconds = folded.second_shares[blends]
        for owners, weights in ((blends, 1 - seconds), (folded.second_owners[blends], seconds)):
            found = found.joined(
                Mixture(clusters.sums[blends], clusters.sizes[blends] * weights), phase_of[owners], False
            )
        found = found.take(found.parts.sizes > 0)
    return found, np.where(folded.is_pure, phase_of, -1)


def _with_blends_counted(found: Found, pools: Pools, blends: np.ndarray) -> Generator[int, None, Found]:
    """A fine-grained mineral is mostly seen in `blends`. Without those pools it would seem scarce, and lose points."""
    classifier = found.parts.classifier()
    sizes = found.parts.sizes * found.is_pure
    for part in pools.in_slices(blends):
        sizes += pools.sizes[part] @ classifier.posterior(pools.read(part))[0]
        yield 30 * int(pools.sizes[part].sum())
    return found._replace(parts=Mixture(found.parts.sums, sizes))


def _part_lookalikes(discovery: _Discovery, sizes: np.ndarray) -> Generator[int, None, Found]:
    found, sample, looks, sample_phases = discovery
    for phase in range(found.phase_count):
        rows = np.flatnonzero(sample_phases == phase)
        if halves := part_by_looks(sample[rows], looks[rows], sizes[rows]):
            found = found.halved(phase, _as_many_counts(halves, found.phases().sums[phase]))
        yield 2000 + len(rows)
    return found


def _part_unpooled(found: Found, pools: Pools, pool_phases: np.ndarray) -> Generator[int, None, Found]:
    phases = found.phases()
    for phase in range(len(phases.sizes)):
        others = phases.take(np.arange(len(phases.sizes)) != phase)
        halves = yield from part_by_points(pools, np.flatnonzero(pool_phases == phase), others)
        if halves and not any(_is_blend(halves.take([row]), others.join(halves.take([1 - row]))) for row in range(2)):
            found = found.halved(phase, _as_many_counts(halves, phases.sums[phase]))
    return found


def _is_blend(phase: Mixture, others: Mixture) -> bool:
    """However plentiful it is."""
    return as_blend(phase.sums[0], phase.sizes[0], Mixture(others.sums, np.full(len(others.sizes), 1e9))) is not None


def _as_many_counts(halves: Mixture, whole: np.ndarray) -> Mixture:
    return Mixture(halves.sums * whole.sum() / halves.sums.sum(), halves.sizes)


def _among_known(
    found: Found, known: Mixture, known_parts: Sequence[Mixture | None], lookalikes: set[int]
) -> Generator[int, None, tuple[Found, Mixture]]:
    """Renumber the phases so that the known ones come first, and the new ones follow by falling size.

    The `lookalikes` were parted from each other by more than their spectra, and stay apart.
    """
    phases = found.phases()
    count = len(known.sizes)
    places = np.full(found.phase_count, -1)
    next_place = count
    for phase in np.argsort(-phases.sizes, kind="stable"):
        if count:
            places[phase] = _known_place(found, phases.take([phase]), phase, known, places)
            if places[phase] < 0 and phase not in lookalikes:
                places[phase] = _part_of_known(phases.take([phase]), known_parts)
            yield 3000
        is_stray = count and places[phase] < 0 and phases.sizes[phase] < _FEW_POINTS
        if is_stray and as_blend(phases.sums[phase], phases.sizes[phase], known.join(phases.take(places >= 0))):
            continue
        if places[phase] < 0 and next_place < MAX_PHASES:
            places[phase] = next_place
            next_place += 1
    found = found._replace(owners=places[found.owners], phase_count=next_place).take(places[found.owners] >= 0)
    # How common a phase was in other fields says little of this one.
    return found.joined(Mixture(known.sums, np.full(count, 0.5)), np.arange(count)), found.phases()


def _known_place(found: Found, own: Mixture, phase: int, known: Mixture, places: np.ndarray) -> int:
    """The known phase that this one is, or -1."""
    counts = own.sums[0]
    apart, sigmas = distance(counts, shares(known.sums), known.sums.sum(axis=1))
    nearest = int(apart.argmin())
    # A phase that varies within this field may differ as much from field to field.
    parts = found.parts.take((found.owners == phase) & found.is_pure)
    spread = np.average(np.maximum(distance(parts.sums, shares(counts), np.inf)[0], 0), weights=parts.sizes + 1e-9)
    is_same = apart[nearest] < _SAME_AS_KNOWN + FEW / 4 / (own.sizes[0] + 1e-9) + 2 * spread
    # If that place is taken, this field has told the two apart.
    return nearest if sigmas[nearest] < SIGMAS or (is_same and nearest not in places) else -1


def _part_of_known(own: Mixture, known_parts: Sequence[Mixture | None]) -> int:
    """The known phase that an earlier field, with about as much to go by, found to take this one in; or -1."""
    counts = own.sums[0]
    best = -1
    least = _SAME_AS_KNOWN
    for place, parts in enumerate(known_parts):
        if parts is not None and len(parts.sizes) and counts.sum() < _MORE_EVIDENCE * parts.sums.sum():
            weights = blend(counts, shares(parts.sums), 3)
            seen = 1 / (weights**2 / (parts.sums.sum(axis=1) + 1e-6)).sum()
            apart = float(distance(counts, weights @ shares(parts.sums), seen)[0])
            if apart < least and counts.sum() < _MORE_EVIDENCE * seen:
                best = place
                least = apart
    return best
