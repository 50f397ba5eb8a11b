"""Parting pools that span two grains.

In fine-grained rock most pools do, so their clusters are all somewhat mixed, and a scarce mineral has none of its own.
A single point is of one grain. So the clusters are fitted again to single points, which draws them to the pure
materials, and each point that plainly prefers another than its pool's leaves the pool.
"""

from collections.abc import Generator

import numpy as np

from semwire_node.arrays import evenly
from semwire_node.phases.counting import Mixture, shares, tempered
from semwire_node.phases.pooling import Pools

_FITTED_POINTS = 12_000
_FEWEST_A_CLUSTER = 20
_STEPS = 8
# With less, noise would part the pools of one mineral.
_LEAVING_NATS = 2.5
# In nats a count. Nearer clusters may be parts of one mineral that varies, and sifting would open a gap between them.
UNLIKE = 0.04
# A smaller share of the points leaves by chance, or lies at the edges of large grains.
_LEAST_LEAVING = 0.1


def sift(pools: Pools, clusters: Mixture, labels: np.ndarray) -> Generator[int, None, Pools | None]:
    """`labels` gives each pool's cluster. Points that leave a pool for one cluster stay together. None if few leave."""
    clusters = yield from _fitted_to_points(pools, clusters, labels)
    classifier = clusters.classifier()
    roots = np.sqrt(shares(clusters.sums))
    are_unlike = 4 * (1 - roots @ roots.T) > UNLIKE
    gone_to = np.full(len(pools.of_point), -1)
    for part in pools.in_slices(np.flatnonzero(pools.sizes > 1)):
        members, starts = pools.members(part)
        counts = tempered(pools.points.read(members))
        posterior = classifier.posterior(counts)[0]
        own = posterior.argmax(axis=1)
        commonest = np.repeat(np.add.reduceat(posterior, starts).argmax(axis=1), pools.sizes[part])
        leads = np.einsum("nb,bn->n", counts, classifier.log_shares[:, own] - classifier.log_shares[:, commonest])
        gone_to[members] = np.where((leads > _LEAVING_NATS) & are_unlike[own, commonest], own, -1)
        yield 30 * len(members)
    if np.mean(gone_to >= 0) < _LEAST_LEAVING:
        return None
    keys = pools.of_point.astype(np.int64) * (len(clusters.sizes) + 1) + gone_to + 1
    return Pools(pools.points, np.unique(keys, return_inverse=True)[1], is_sifted=True)


def _fitted_to_points(pools: Pools, clusters: Mixture, labels: np.ndarray) -> Generator[int, None, Mixture]:
    """A scarce cluster gives all its points and a common one a few, which weigh more."""
    most = max(_FITTED_POINTS // len(clusters.sizes), _FEWEST_A_CLUSTER)
    pieces = []
    for label in np.unique(labels):
        members = pools.members(np.flatnonzero(labels == label))[0]
        chosen = evenly(members, most)
        pieces.append((tempered(pools.points.read(chosen)), len(members) / len(chosen)))
        yield 10 * len(chosen) + len(labels) // 50
    for _ in range(_STEPS):
        classifier = clusters.classifier()
        clusters = Mixture(np.zeros_like(clusters.sums), np.zeros_like(clusters.sizes))
        for counts, weight in pieces:
            posterior = classifier.posterior(counts)[0]
            clusters.sums[:] += weight * (posterior.T @ counts)
            clusters.sizes[:] += weight * posterior.sum(axis=0)
            yield posterior.size // 8 + len(counts)
    return clusters
