"""Where a field's clusters lie."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from semwire_node.arrays import evenly
from semwire_node.phases.counting import tempered
from semwire_node.phases.pooling import Pools

_NEIGHBOURS = 4
_MOST_POINTS = 1500
_MOST_SINGLE_POINTS = 8000
# Among random points, the areas that they stand for vary about half as much.
_CROWDED = 5.0


@dataclass(frozen=True)
class Layout:
    pools: Pools
    labels: np.ndarray
    """The cluster of each pool."""
    sample: np.ndarray
    """The counts of an even sample of the pools."""
    sample_clusters: np.ndarray
    sample_areas: np.ndarray

    @cached_property
    def is_crowded(self) -> bool:
        """Whether the points gather in some places, as adaptive ones do at edges. Their blends fill part of any gap."""
        low, high = np.quantile(self.pools.points.areas, [0.1, 0.9])
        return bool(high > _CROWDED * low)

    @cached_property
    def areas(self) -> np.ndarray:
        """About how many pixels each cluster covers."""
        return np.bincount(self.labels, self.pools.areas)

    @cached_property
    def contacts(self) -> np.ndarray:
        """(clusters, clusters): how often a point of one has a neighbour of the other.

        Points of one pool agree by construction, so they count as agreeing as often as its other neighbours do.
        """
        pools = self.pools
        count = self.labels.max() + 1
        own = pools.of_point[:, None]
        beside = pools.of_point[pools.points.around[:, 1 : 1 + _NEIGHBOURS]]
        is_outside = beside != own
        weights = _NEIGHBOURS * pools.sizes / np.maximum(np.bincount(pools.of_point, is_outside.sum(axis=1)), 1)
        pairs = self.labels[own] * count + self.labels[beside]
        return np.bincount(pairs.ravel(), (weights[own] * is_outside).ravel(), count**2).reshape(count, count)

    def single_points(self, is_cluster: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The counts of points of these clusters, and each one's weight by its area."""
        points = evenly(self.pools.members(np.flatnonzero(is_cluster[self.labels]))[0], _MOST_SINGLE_POINTS)
        areas = self.pools.points.areas[points]
        return tempered(self.pools.points.read(points)), areas / areas.mean()

    def pooled_points(self, is_cluster: np.ndarray, least: int) -> np.ndarray | None:
        """The counts of single points of these clusters, if most of them lie in pools of `least` or more."""
        pools = np.flatnonzero(is_cluster[self.labels])
        sizes = self.pools.sizes[pools]
        if 2 * sizes[sizes >= least].sum() <= sizes.sum():
            return None
        return self.pools.points.read(evenly(self.pools.members(pools)[0], _MOST_POINTS))
