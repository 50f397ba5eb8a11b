"""Telling like spectra apart by the image: hematite from magnetite, say.

A phase is parted if its greys or its roughness fall into two clear groups whose spectra differ too. The groups are
made without the counts, so even a small difference between them is real.
"""

import numpy as np

from semwire_node.phases.counting import Mixture, distance, shares

_FEWEST_ROWS = 8
# Between the groups' medians, in their own spreads; and the least that their spectra must differ by.
_SEPARATION = 5.0
_SIGMAS = 6.0
_LEAST_APART = 0.0004


def part_by_looks(counts: np.ndarray, looks: np.ndarray, sizes: np.ndarray) -> Mixture | None:
    """The two materials among these pools of one phase, the larger first, if there are two."""
    if len(counts) < 2 * _FEWEST_ROWS:
        return None
    for look, least_spread in zip(looks.T, (0.5, 0.15), strict=True):
        is_high = _two_groups(look, least_spread)
        if is_high is None:
            continue
        sides = np.stack([is_high, ~is_high], axis=1).astype(np.float32)
        halves = Mixture(Mixture.of(counts, sides).sums, sizes @ sides)
        halves = halves.take(np.argsort(-halves.sizes, kind="stable"))
        apart, sigmas = distance(halves.sums[1], shares(halves.sums[0]), halves.sums[0].sum())
        if sigmas > _SIGMAS and apart > _LEAST_APART:
            return halves
    return None


def _two_groups(values: np.ndarray, least_spread: float) -> np.ndarray | None:
    """Otsu's threshold, if both sides are narrow beside the distance between them."""
    ranked = np.sort(np.clip(values, *np.percentile(values, [2, 98])))
    below = np.arange(1, len(ranked))
    sums = np.cumsum(ranked - ranked.mean())[:-1]
    cut = 1 + int((sums**2 / (below * (len(ranked) - below))).argmax())
    if min(cut, len(ranked) - cut) < max(_FEWEST_ROWS, len(ranked) // 25):
        return None
    low, high = (np.percentile(side, [16, 50, 84]) for side in (ranked[:cut], ranked[cut:]))
    spread = max(low[2] - low[0], high[2] - high[0]) / 2
    return values >= ranked[cut] if high[1] - low[1] > _SEPARATION * max(spread, least_spread) else None
