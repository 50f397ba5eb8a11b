"""Whether two clusters grade into each other with no gap, as the ends of a zoned or mottled mineral do.

All distances are in nats a count.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from semwire_node.phases.counting import Mixture, density_between, gain_by_chance, places_along, shares
from semwire_node.phases.layout import Layout
from semwire_node.phases.sifting import UNLIKE

GRADED = 0.05
_PEAKED = 0.1
_WIDELY_GRADED = 0.2
# How far past a cluster, as a share of the way to the other; and how many of its spectra must lie there.
_BEYOND = 0.3
_SHARE_BEYOND = 0.07
_FEWEST_ROWS = 12
# A point tells two materials apart if its counts favour one by this much.
_TELLING_NATS = 6.0
# Densities between two clusters, against that at the thinner one.
GAP = 0.55
_NO_DIP = 0.75
_PEAK = 1.2
# The tail of a phase that is more than this many times as common would drown the other.
_MOST_OVER_FLANK = 8


@dataclass(frozen=True)
class Pair:
    """A pair is a phase and a like one that might take it in."""

    layout: Layout
    phases: Mixture
    """The two, in that order."""
    is_own: np.ndarray
    is_others: np.ndarray
    """The clusters of each, with their blends."""

    def grades(self, apart: float, are_coherent: bool) -> bool:
        if apart < GRADED:
            # Sifting leaves gaps where there were none, which only single points can see past.
            is_sifted = self.layout.pools.is_sifted and apart < UNLIKE
            density = self.density_of_points if is_sifted else self.density
            return density > (_NO_DIP if self.layout.is_crowded else GAP)
        nats_a_point = apart * self.phases.sums.sum() / self.phases.sizes.sum()
        if apart < _PEAKED and nats_a_point >= _TELLING_NATS / 2 and self._peaks_between():
            return True
        # Points that are too weak to tell two minerals apart are pooled across both, unless their grains are large.
        if apart > _WIDELY_GRADED or (nats_a_point < _TELLING_NATS and not are_coherent):
            return False
        return self.density >= _NO_DIP and self._reaches_beyond()

    @cached_property
    def density(self) -> float:
        """Of spectra halfway between the two, against that at the thinner one."""
        if self.is_own[self.layout.sample_clusters].sum() < _FEWEST_ROWS:
            return 0.0
        # Adaptive points crowd at edges and fill a gap with blends. By area, a scarce phase drowns in a common one.
        counts, areas = self._sample
        density = min(density_between(counts, *self._ends, weights) for weights in (areas, np.ones(len(areas))))
        if density < GAP or not self.layout.is_crowded:
            return density
        # Where such points are sparse, a pool may span two minerals of one grey. The longer looks among them do not.
        return min(density, self.density_of_points)

    @cached_property
    def density_of_points(self) -> float:
        counts, areas = self.layout.single_points(self.is_own | self.is_others)
        return density_between(counts, *self._ends, areas)

    def _peaks_between(self) -> bool:
        """Then the two flank one material. But points that crowd at edges peak between two minerals as well."""
        smaller, larger = np.sort(self.phases.sizes)
        if self.layout.is_crowded or larger > _MOST_OVER_FLANK * smaller:
            return False
        return self.density > _PEAK and self.density_of_points > _PEAK

    def is_parted_by_noise(self) -> bool:
        """Sifting sorts points by their own counts, so it can make a cluster of one material's strays.

        Two true materials explain all their single points better than their sum does.
        """
        counts = self.layout.single_points(self.is_own | self.is_others)[0]
        whole = self.phases.grouped(np.zeros(2, int), 1)
        gain = (self.phases.posterior(counts)[1] - whole.posterior(counts)[1]).sum(dtype=float)
        return gain < gain_by_chance(self.phases) * min(len(counts) / whole.sizes[0], 1)

    def _reaches_beyond(self) -> bool:
        """The blends of two minerals lie only between them, where one material that varies reaches past both."""
        counts, areas = self._sample
        places = places_along(counts, *self._ends)[0]
        beyond_other = areas[places < -_BEYOND].sum() / max(areas[places < 0.5].sum(), 1)
        beyond_own = areas[places > 1 + _BEYOND].sum() / max(areas[places > 0.5].sum(), 1)
        return min(beyond_other, beyond_own) > _SHARE_BEYOND

    @cached_property
    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        own, other = shares(self.phases.sums)
        return other, own

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The sampled counts of both, and each row's weight by its area."""
        rows = (self.is_own | self.is_others)[self.layout.sample_clusters]
        areas = self.layout.sample_areas[rows]
        return self.layout.sample[rows], areas / areas.mean()
