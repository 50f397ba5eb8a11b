"""Letting weak spectra lean on the points around them."""

import numpy as np

from semwire_node.arrays import inlined, kernel
from semwire_node.phases.pooling import grey_tolerance

# The chance that a neighbour is of another phase. A phase that is rarer than the least share gains no more from one,
# or a single point would sway all around it.
_STRANGER = 0.25
_LEAST_SHARE = 0.1
# With a second choice under this chance, no company changes a point's mind.
_HOPELESS = 1e-3
# A point that is in doubt with more counts than this is a blend, and its company would only thin out small grains.
_WEAK_COUNTS = 70
_ROUNDS = 10
_OTHER_GREY_WEIGHT = 0.15
_LOCAL_POWER = 1.3
_FROM_AFAR = 0.05


@inlined
def message(chance: float, share: float) -> float:
    """The factor on a phase's odds, from a neighbour with this chance of it, where it has this share of all points."""
    return _STRANGER + (1 - _STRANGER) * chance / max(share, _LEAST_SHARE)


def in_company(
    beliefs: tuple[np.ndarray, np.ndarray], doses: np.ndarray, around: np.ndarray, greys: np.ndarray, spread: float
) -> tuple[np.ndarray, np.ndarray]:
    """The same beliefs, but with how common each phase is nearby in place of how common it is in the field.

    Each round carries that one neighbour further, so a large grain of ten-count spectra is judged as a whole.
    """
    phases, own = beliefs
    shares = np.bincount(phases.ravel(), own.ravel()) / len(phases) + 1e-9
    around = np.ascontiguousarray(around, np.int32)
    doubtful = np.flatnonzero((own[:, 1] > _HOPELESS) & (doses < _WEAK_COUNTS))
    chances = own
    for _ in range(_ROUNDS):
        chances = _lean(doubtful, phases, own, chances, shares, around, greys, grey_tolerance(spread))
    ranked = np.argsort(-chances[doubtful], axis=1, kind="stable")
    phases = phases.copy()
    for part in (phases, chances):
        part[doubtful] = np.take_along_axis(part[doubtful], ranked, axis=1)
    return phases, chances


@kernel
def _lean(
    doubtful: np.ndarray,
    phases: np.ndarray,
    own: np.ndarray,
    before: np.ndarray,
    shares: np.ndarray,
    around: np.ndarray,
    greys: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    chances = own.copy()
    for point in doubtful:
        for rank in range(phases.shape[1]):
            phase = phases[point, rank]
            backing = _FROM_AFAR * around.shape[1] * shares[phase]
            for other in around[point, 1:]:
                weight = 1.0 if abs(greys[other] - greys[point]) < tolerance else _OTHER_GREY_WEIGHT
                for other_rank in range(phases.shape[1]):
                    backing += weight * before[other, other_rank] * (phases[other, other_rank] == phase)
            chances[point, rank] *= backing**_LOCAL_POWER / shares[phase]
        chances[point] *= own[point].sum() / chances[point].sum()
    return chances
