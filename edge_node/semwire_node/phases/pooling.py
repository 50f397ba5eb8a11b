"""Summing points over small regions of even grey, until each sum has enough counts to be clustered."""

from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from semwire_node.arrays import evenly, golden_order, kernel, slices
from semwire_node.phases.counting import distance, shares, tempered

# With this many counts, phases that lie 0.02 nats a count apart are about five standard deviations apart.
ENOUGH_COUNTS = 600
_MOST_POINTS = 48
# Points whose greys differ by more than this many times the noise, or this share of the image's range, lie in
# different regions.
_SAME_GREY = 2.5
_SAME_GREY_SHARE = 0.04
_MISFIT_SIGMAS = 3.0
_SLICE_POINTS = 1024

Read = Callable[[np.ndarray], np.ndarray]


class Points(NamedTuple):
    """A field's points, in an order that does not depend on when they came."""

    read: Read
    """Gives the binned counts of these points."""
    around: np.ndarray
    """(n, k): the nearest points of each, itself first."""
    looks: np.ndarray
    """(n, 2): grey and roughness, in units of the image's noise. Both are 0 where there is no image."""
    grey_range: float
    areas: np.ndarray
    """About how many pixels each stands for. Adaptive points crowd at edges, where spectra are blends."""


def grey_tolerance(grey_range: float) -> float:
    return max(_SAME_GREY, _SAME_GREY_SHARE * grey_range)


class Pools:
    """Each point is in one pool. A point with enough counts of its own is alone in it."""

    def __init__(self, points: Points, pool_of: np.ndarray, is_sifted: bool = False) -> None:
        self.is_sifted = is_sifted
        """Whether points were put in pools by their own counts too."""
        self.points = points
        self.of_point = pool_of
        self.sizes = np.bincount(pool_of)
        self._members = np.argsort(pool_of, kind="stable").astype(np.int32)
        self._starts = np.cumsum(self.sizes) - self.sizes
        self.areas = np.bincount(pool_of, points.areas)
        self.looks = np.stack([np.bincount(pool_of, look) / self.sizes for look in points.looks.T], axis=1)

    def __len__(self) -> int:
        return len(self.sizes)

    def members(self, pools: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points of these pools, and where each pool starts among them."""
        sizes = self.sizes[pools]
        starts = np.cumsum(sizes) - sizes
        return self._members[np.repeat(self._starts[pools] - starts, sizes) + np.arange(sizes.sum())], starts

    def read(self, pools: np.ndarray) -> np.ndarray:
        """Their tempered counts."""
        members, starts = self.members(pools)
        counts = self.points.read(members)
        return tempered(counts if len(members) == len(pools) else _sum_runs(counts, starts))

    def in_slices(self, pools: np.ndarray) -> list[np.ndarray]:
        return list(slices(pools, int(np.clip(_SLICE_POINTS * len(self) / len(self.of_point), 16, 256))))


def pool(points: Points) -> Generator[int, None, Pools]:
    everyone = np.arange(len(points.around), dtype=np.int32)
    if np.percentile(points.read(evenly(everyone, 100)).sum(axis=1), 20) >= ENOUGH_COUNTS / 2:
        return Pools(points, everyone)
    totals = []
    for part in slices(everyone, _SLICE_POINTS):
        totals.append(points.read(part).sum(axis=1))
        yield 5 * len(part)
    doses = np.concatenate(totals)
    greys = np.ascontiguousarray(points.looks[:, 0])
    seeds = np.full(len(everyone), -1, np.int32)
    for part in slices(np.append(golden_order(len(everyone), len(everyone)), everyone), 16 * _SLICE_POINTS):
        _grow(part, points.around, greys, doses, grey_tolerance(points.grey_range), seeds)
        yield len(part)
    pools = Pools(points, np.unique(seeds, return_inverse=True)[1])
    # Two minerals may have one grey, so a point that is plainly unlike the rest of its pool leaves it.
    keys = 2 * seeds.astype(np.int64)
    for part in pools.in_slices(np.flatnonzero(pools.sizes > 1)):
        members, starts = pools.members(part)
        counts = points.read(members)
        rest = np.repeat(_sum_runs(counts, starts), pools.sizes[part], axis=0) - counts
        strangers = members[distance(counts, shares(rest), rest.sum(axis=1))[1] > _MISFIT_SIGMAS]
        keys[strangers] = 2 * strangers + 1
        yield 20 * len(members)
    return Pools(points, np.unique(keys, return_inverse=True)[1])


@kernel
def _sum_runs(counts: np.ndarray, starts: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(starts), counts.shape[1]), np.float32)
    run = -1
    for row in range(len(counts)):
        if run + 1 < len(starts) and row == starts[run + 1]:
            run += 1
        for column in range(counts.shape[1]):
            sums[run, column] += counts[row, column]
    return sums


@kernel
def _grow(
    candidates: np.ndarray,
    around: np.ndarray,
    greys: np.ndarray,
    doses: np.ndarray,
    tolerance: float,
    seeds: np.ndarray,
) -> None:
    """Each candidate that is still free takes in free points of its grey, the nearest first."""
    members = np.empty(_MOST_POINTS, np.int64)
    for seed in candidates:
        if seeds[seed] >= 0:
            continue
        seeds[seed] = seed
        members[0] = seed
        size = 1
        dose = doses[seed]
        grey = greys[seed]
        turn = 0
        while turn < size:
            for other in around[members[turn]]:
                if size == _MOST_POINTS or dose >= ENOUGH_COUNTS:
                    break
                if seeds[other] < 0 and doses[other] < ENOUGH_COUNTS and abs(greys[other] - grey) < tolerance:
                    seeds[other] = seed
                    members[size] = other
                    size += 1
                    dose += doses[other]
                    grey += (greys[other] - grey) / size
            turn += 1
