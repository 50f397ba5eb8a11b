"""Which clusters are one phase, and which are only blends of others.

From the smallest up, a cluster is folded into another if it is too like it. It is a blend if it is scarce, scattered
and made of others, as spectra at grain edges are. Of the rest, those are joined that grade into each other with no
gap, as the ends of a zoned or mottled mineral do. All distances are in nats a count.
"""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from semwire_node.phases.blends import FEW, HANDFUL, MOST_PARENTS, Blend, as_blend, best_blend, leeway_of
from semwire_node.phases.counting import SAME, SIGMAS, Mixture, blend, distance, freedom, shares
from semwire_node.phases.grading import GAP, GRADED, Pair
from semwire_node.phases.layout import Layout

_COHERENT = 0.6
# Where points crowd at edges, a cluster with less coherence lies along them, and may be a blend of this many phases.
_SCATTERED = 0.17
_PARENTS_AT_EDGES = 3
# A blend is restored if it lies this many times its leeway off the phases that are left.
_RESTORING = 1.5
# A cluster of this many points and this coherence has a place. A parent's weight in it is at most so much, plus so
# many times that parent's share of its contacts.
_FEWEST_PLACED = 40
_LEAST_PLACED = 0.1
_UNSEEN_WEIGHT = 0.1
_WEIGHT_A_CONTACT = 4
# A few contacts do not show that a cluster is coherent.
_DOUBTED_CONTACTS = 12
_HOST_RATIO = 4
_LEAST_UNDILUTED = 0.3
_FITS_SEED = 0.03
_NEAREST = 4
_MOST_ROUNDS = 4
_PLENTIFUL = 12
# By how many nats the points of a cluster must prefer it to being points of its parents.
_ONE_MATERIAL_NATS = 5.0
_REGION_POINTS = 6
# A cluster of mixed pools has at least this many points, lies this near a blend, and is not nearly all of one parent.
_FEWEST_MIXED = 30
_MIXED_LEEWAY = 0.012
_MOST_OF_ONE = 0.85
# The parents of such a cluster, or of a fringe, may be this many times scarcer than it.
_MOST_OVER_PARENT = 16
# The dusty end of a matrix has at least this many points, lies this near a blend, and is this much of the clean end.
_FEWEST_DUSTED = 200
_DUSTED_LEEWAY = 0.005
_LEAST_OF_MATRIX = 0.35
_LEAST_DUSTED_AREA = 0.04
# A fringe is less coherent than this, at most this share of its phase, and made of others by at least this share.
_FRINGE_COHERENCE = 0.3
_MOST_FRINGE = 0.7
_LEAST_FOREIGN = 0.25


class Folded(NamedTuple):
    owners: np.ndarray
    """For each cluster, the one that stands for its phase."""
    is_pure: np.ndarray
    """False for blends, whose owner is only their main part."""
    second_owners: np.ndarray
    second_shares: np.ndarray
    """Of a blend: its next largest part, and that part's share of the two."""


def fold(clusters: Mixture, layout: Layout, seeds: np.ndarray) -> Generator[int, None, Folded]:
    """`seeds` are the shares of materials to keep apart."""
    folding = _Folding(clusters, layout, seeds)
    owners = folding.folded.owners
    # Blends go before anything is joined for grading, or a chain of them would lead from one mineral to another.
    for step in (folding.join_if_same, folding.drop_if_blend, folding.fold_in_any_way):
        for _ in range(_MOST_ROUNDS if step == folding.fold_in_any_way else 1):
            before = owners.copy()
            for index in np.argsort(folding.phases.sizes, kind="stable"):
                if owners[index] == index and (owners != index).any():
                    step(index)
                    yield 3000
            if (owners == before).all():
                break
    for index in np.argsort(folding.phases.sizes, kind="stable"):
        if owners[index] == index and layout.pools.is_sifted:
            folding.join_if_dusted(index)
            yield 3000
    while folding.restore_a_blend():
        yield 3000 * len(folding.dropped)
    if layout.pools.is_sifted:
        folding.keep_wide_blends()
    coherence = _coherence_of(np.diag(layout.contacts), layout.contacts.sum(axis=1))
    yield from _mark_fringes(clusters, np.where(folding.is_dusted, 1, coherence), folding.folded)
    return folding.folded._replace(second_owners=owners[folding.folded.second_owners])


def _coherence_of(with_own_kind: np.ndarray, with_any: np.ndarray) -> np.ndarray:
    """The share of a cluster's contacts that are with its own kind."""
    return with_own_kind / (with_any + _DOUBTED_CONTACTS)


def _fitted(counts: np.ndarray, parents: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights of the best blend of a few of these sums, and how far the counts lie from it."""
    models = shares(parents)
    weights = blend(counts, models, _PARENTS_AT_EDGES)
    return weights, float(distance(counts, weights @ models, np.inf)[0])


def _mark_fringes(clusters: Mixture, coherence: np.ndarray, folded: Folded) -> Iterator[int]:
    """A phase may have graded into its own blends with a neighbour. Those would pull its spectrum that way."""
    for index in np.argsort(coherence, kind="stable")[: np.sum(coherence <= _FRINGE_COHERENCE)]:
        size = clusters.sizes[index]
        is_kin = (folded.owners == folded.owners[index]) & folded.is_pure
        if not folded.is_pure[index] or size > _MOST_FRINGE * clusters.sizes[is_kin].sum():
            continue
        parents = np.flatnonzero(folded.is_pure & (clusters.sizes > size / _MOST_OVER_PARENT))
        parents = parents[parents != index]
        if len(parents) < 2:
            continue
        weights, apart = _fitted(clusters.sums[index], clusters.sums[parents])
        foreign = weights * ~is_kin[parents]
        if apart < leeway_of(size, False) and foreign.sum() > _LEAST_FOREIGN:
            folded.is_pure[index] = False
            folded.second_owners[index] = parents[foreign.argmax()]
            folded.second_shares[index] = foreign.sum()
        yield 3000


class _Folding:
    def __init__(self, clusters: Mixture, layout: Layout, seeds: np.ndarray) -> None:
        count = len(clusters.sizes)
        self.phases = Mixture(clusters.sums.copy(), clusters.sizes.copy())
        self.folded = Folded(np.arange(count), np.ones(count, bool), np.arange(count), np.zeros(count))
        self.dropped: dict[int, np.ndarray] = {}
        """The clusters of each blend, by the one that stood for it."""
        self.is_dusted = np.zeros(count, bool)
        self._clusters = clusters
        self._roots = np.sqrt(shares(clusters.sums))
        self._contacts = layout.contacts.copy()
        self._layout = layout
        self._seeds = seeds
        self._seed_roots = np.sqrt(seeds)

    def join_if_same(self, index: int, may_grade: bool = False) -> bool:
        nearest = self._others(index)[1]
        sums = self.phases.sums[nearest]
        apart, sigmas = distance(self.phases.sums[index], shares(sums), sums.sum(axis=1))
        for rank, row in enumerate(np.argsort(apart, kind="stable")[:2]):
            other = int(nearest[row])
            is_near = apart[row] < SAME + FEW / 4 / self.phases.sizes[index]
            is_one = is_near or self._is_noise_of(index, other)
            is_one = is_one or (may_grade and self._grades_into(index, other, apart[row]))
            if (sigmas[row] < SIGMAS and not rank) or (is_one and not self._are_two_seeds(index, other, apart[row])):
                self._join(index, other)
                return True
        return False

    def drop_if_blend(self, index: int) -> bool:
        found = None if self._is_coherent(index) else self._as_blend(index, *self._others(index))
        found = found or self._as_mixed_pools(index)
        if found:
            self._drop(index, found.weights)
        return found is not None

    def fold_in_any_way(self, index: int) -> None:
        if self.join_if_same(index, may_grade=True) or self.drop_if_blend(index) or self._is_coherent(index):
            return
        is_few = self.phases.sizes[index] < 2 * HANDFUL
        if is_few and (same := self._diluted_with_hosts(index, *self._others(index))) is not None:
            self._join(index, same)

    def join_if_dusted(self, index: int) -> None:
        """A matrix may hold more or less dust of the grains in it, as a mortar's binder does.

        Its dusty end is a blend that is too plentiful to be dropped, and single points show no gap to the clean end.
        """
        others = self._others(index)[0]
        if self.phases.sizes[index] < _FEWEST_DUSTED or len(others) < 2:
            return
        weights, apart = _fitted(self.phases.sums[index], self.phases.sums[others])
        # The matrix is the phase that covers most, though a cluster may hold more of the dust.
        owners = self.folded.owners
        largest = np.bincount(owners, self._layout.areas, len(owners))[others].argmax()
        main = int(others[largest])
        if apart > _DUSTED_LEEWAY or weights[largest] < _LEAST_OF_MATRIX or self._are_two_seeds(index, main, np.inf):
            return
        if self._pair(index, main).density_of_points > GAP:
            self.is_dusted |= owners == index
            self._join(index, main)

    def keep_wide_blends(self) -> None:
        """A blend that covers much of a field is no edge, but its main parent with dust, and stays a part of it."""
        areas = self._layout.areas
        is_wide = ~self.folded.is_pure & (areas > _LEAST_DUSTED_AREA * areas.sum())
        self.folded.is_pure[is_wide] = True
        self.is_dusted |= is_wide

    def restore_a_blend(self) -> bool:
        """One that was a blend of another, which was then dropped too, may be no blend of the phases that are left."""
        # A blend of one end of a zoned mineral is no blend of that mineral's mean, so the phases' parts stand too.
        standing = np.unique(self.folded.owners)
        is_part = self.folded.is_pure & (self._clusters.sizes >= _FEWEST_PLACED)
        parents = np.append(standing, self.folded.owners[is_part])
        parent_sums = np.vstack([self.phases.sums[standing], self._clusters.sums[is_part]])
        excesses = {}
        for index in self.dropped:
            counts = self.phases.sums[index]
            weights, apart, sigmas = best_blend(counts, parent_sums, MOST_PARENTS)
            by_phase = np.bincount(parents, weights)[standing]
            if (is_remote := self._are_remote(index, standing, by_phase)).any():
                _, apart, sigmas = best_blend(counts, parent_sums[~np.isin(parents, standing[is_remote])], MOST_PARENTS)
            if sigmas > SIGMAS:
                excesses[index] = apart - _RESTORING * leeway_of(self.phases.sizes[index], True)
        best = max(excesses, key=lambda index: excesses[index], default=None)
        if best is None or excesses[best] <= 0:
            return False
        members = self.dropped.pop(best)
        self.folded.owners[members] = best
        self.folded.is_pure[members] = True
        return True

    def _are_remote(self, index: int, parents: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Blends lie beside their parents. Biotite is about chlorite and K-feldspar, but need not touch the second."""
        members = self.dropped[index]
        contacts = self._layout.contacts[members].sum(axis=0)
        coherence = _coherence_of(contacts[members].sum(), contacts.sum())
        if self.phases.sizes[index] < _FEWEST_PLACED or coherence < _LEAST_PLACED:
            return np.zeros(len(parents), bool)
        touched = np.bincount(self.folded.owners, contacts * ~members, len(members))[parents]
        is_unlike = distance(self.phases.sums[index], shares(self.phases.sums[parents]), np.inf)[0] > GRADED
        return is_unlike & (weights > _UNSEEN_WEIGHT + _WEIGHT_A_CONTACT * touched / (touched.sum() + 1e-9))

    def _others(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """All other phases, and the nearest few."""
        owners = self.folded.owners
        others = np.flatnonzero(owners == np.arange(len(owners)))
        others = others[others != index]
        return others, others[np.argsort(-(self._roots[others] @ self._roots[index]), kind="stable")[:_NEAREST]]

    def _join(self, index: int, parent: int) -> None:
        self._give(index, parent)
        self._contacts[parent] += self._contacts[index]
        self.phases.sums[parent] += self.phases.sums[index]
        self.phases.sizes[parent] += self.phases.sizes[index]
        self._roots[parent] = np.sqrt(shares(self.phases.sums[parent]))

    def _drop(self, index: int, weights: np.ndarray) -> None:
        first, second = np.argsort(-weights, kind="stable")[:2]
        members = (self.folded.owners == index) & self.folded.is_pure
        self.dropped[index] = members
        self.folded.is_pure[members] = False
        self.folded.second_owners[members] = second
        self.folded.second_shares[members] = weights[second] / (weights[first] + weights[second])
        self._give(index, first)

    def _give(self, index: int, parent: int) -> None:
        self.folded.owners[self.folded.owners == index] = parent
        self._contacts[:, parent] += self._contacts[:, index]
        self._contacts[:, index] = 0

    def _as_blend(self, index: int, others: np.ndarray, nearest: np.ndarray) -> Blend | None:
        """Blends lie along edges and are scarcer than what they blend; a mineral between two others need not be."""
        contacts = self._contacts[index]
        largest = others[np.argsort(-self.phases.sizes[others], kind="stable")[:_PLENTIFUL]]
        touching = others[np.argsort(-contacts[others], kind="stable")[:_PLENTIFUL]]
        parents = np.unique(np.concatenate([largest, touching[contacts[touching] > 0], nearest]))
        # Pools of points that crowd at edges are as large as regions, and may take in three grains.
        is_along_edges = self._layout.is_crowded and self._coherence(index) < _SCATTERED
        most_parents = _PARENTS_AT_EDGES if is_along_edges else 2
        found = as_blend(self.phases.sums[index], self.phases.sizes[index], self.phases.take(parents), most_parents)
        if found is None:
            return None
        found = found._replace(weights=np.bincount(parents, found.weights, len(contacts)))
        main = int(found.weights.argmax())
        fits_a_seed = self._seed_of(index)[1] < found.apart + SAME / 4 and self._are_two_seeds(index, main, np.inf)
        if fits_a_seed and self._pair(index, main).density < GAP:
            return None
        return found if is_along_edges or not self._fills_regions(index, found.weights) else None

    def _fills_regions(self, index: int, weights: np.ndarray) -> bool:
        """Whether it is made of pools whose points are each of this material, and not some of each parent."""
        counts = self._layout.pooled_points((self.folded.owners == index) & self.folded.is_pure, _REGION_POINTS)
        return counts is not None and self._lead_over_parents(index, counts, weights) > _ONE_MATERIAL_NATS

    def _as_mixed_pools(self, index: int) -> Blend | None:
        """Where grains are small, most pools hold points of two, so such a cluster may be the largest of all."""
        if self.phases.sizes[index] < _FEWEST_MIXED:
            return None
        others = self._others(index)[0]
        others = others[self.phases.sizes[others] > self.phases.sizes[index] / _MOST_OVER_PARENT]
        if len(others) < 2:
            return None
        weights, apart = _fitted(self.phases.sums[index], self.phases.sums[others])
        if apart > _MIXED_LEEWAY or weights.max() > _MOST_OF_ONE:
            return None
        counts = self._layout.pooled_points((self.folded.owners == index) & self.folded.is_pure, 2)
        weights = np.bincount(others, weights, len(self.phases.sizes))
        if counts is None or self._lead_over_parents(index, counts, weights) > -_ONE_MATERIAL_NATS:
            return None
        return Blend(weights, apart)

    def _lead_over_parents(self, index: int, counts: np.ndarray, weights: np.ndarray) -> float:
        """By how many nats these points are likelier to be of this phase than each of one of its parents."""
        parents = np.flatnonzero(weights > 0.01)
        mixed = Mixture(self.phases.sums[parents], weights[parents]).posterior(counts)[1].sum()
        own = self.phases.take([index]).posterior(counts)[1].sum()
        by_chance = freedom(self.phases.sums[index]) / 2 * min(len(counts) / self.phases.sizes[index], 1)
        return float(own - by_chance - mixed)

    def _diluted_with_hosts(self, index: int, others: np.ndarray, nearest: np.ndarray) -> int | None:
        """Grains smaller than the beam's reach give one material with more or less of its hosts."""
        sums, sizes = self.phases
        for other in nearest[:2].tolist():
            is_touched = self._contacts[index, others] + self._contacts[other, others] > 0
            hosts = others[is_touched & (sizes[others] > _HOST_RATIO * max(sizes[index], sizes[other]))]
            if not len(hosts) or self._are_two_seeds(index, other, np.inf):
                continue
            for diluted, purer in ((index, other), (other, index)):
                parts = shares(sums[np.append(purer, hosts)])
                weights = blend(sums[diluted], parts, 4)
                apart, sigmas = distance(sums[diluted], weights @ parts, sums[purer].sum() / (weights[0] ** 2 + 1e-6))
                fits = apart < leeway_of(sizes[index], sizes[other] > HANDFUL) or sigmas < SIGMAS
                if fits and weights[0] > _LEAST_UNDILUTED and not self._is_coherent(diluted):
                    return other
        return None

    def _is_coherent(self, index: int) -> bool:
        return self._coherence(index) > _COHERENT

    def _coherence(self, index: int) -> float:
        contacts = self._contacts[index]
        return float(_coherence_of(contacts[index], contacts.sum()))

    def _seed_of(self, index: int) -> tuple[int, float]:
        """The seed that a phase fits, or -1, and how far it lies from the nearest."""
        if not len(self._seeds):
            return -1, np.inf
        nearest = int((self._seed_roots @ self._roots[index]).argmax())
        apart = float(distance(self.phases.sums[index], self._seeds[nearest], np.inf)[0])
        return (nearest if apart < _FITS_SEED else -1), apart

    def _are_two_seeds(self, index: int, other: int, apart: float) -> bool:
        """Whether each fits a seed of its own, and they lie about as far apart as those do."""
        first = self._seed_of(index)[0]
        second = self._seed_of(other)[0]
        if first == second or min(first, second) < 0:
            return False
        return apart > 0.4 * 2 * np.sum((self._seed_roots[first] - self._seed_roots[second]) ** 2)

    def _is_noise_of(self, index: int, other: int) -> bool:
        if not self._layout.pools.is_sifted or self._coherence(index) >= _LEAST_PLACED:
            return False
        return self._pair(index, other).is_parted_by_noise()

    def _grades_into(self, index: int, other: int, apart: float) -> bool:
        return self._pair(index, other).grades(apart, self._is_coherent(index) and self._is_coherent(other))

    def _pair(self, index: int, other: int) -> Pair:
        owners = self.folded.owners
        return Pair(self._layout, self.phases.take([index, other]), owners == index, owners == other)
