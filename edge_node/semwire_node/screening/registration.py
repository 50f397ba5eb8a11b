"""Which registration the points bear out, and whether they belong to the image at all.

Each richer registration is taken only if it clearly beats the best simpler one, point by point.
"""

from collections.abc import Generator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from semwire.wire.messages import Registration
from semwire_node.arrays import kernel
from semwire_node.screening.agreement import Agreement
from semwire_node.screening.alignment import Motion, Sample, descend, narrow_down, polish, search
from semwire_node.screening.pyramid import Level

FEWEST_POINTS = 150
_LEVELS_A_BIN = 3
_SIGMAS = 2.5
# The best of many registrations always gains a few nats by chance.
_CHANCE_NATS = 8.0
_NATS_AN_UNKNOWN = 2.0
_NEARBY_PX = 1
_FINE_STRIDE = 4
_SURELY_STILL_PX = 0.6
_MOST_STRETCH = 1.25
# Points belong to an image if they agree with it by this many nats, and as many more a point, better than they do
# once they are moved far off. In grains so large that neighbours leave nothing to add, it is enough that the grey
# settles this share of the doubt about their group.
_NATS_OVER_CHANCE = 28.0
_NATS_A_POINT = 0.012
_PLENTY = 0.4
# With less than this a point, a mirror image may fit better.
_SURE_NATS_A_POINT = 0.07
# Points that do not belong are foreign if they are this many, and the grey settles about as much as it does far off.
_FEWEST_FOREIGN = 280
_FOREIGN_SIGMAS = 5.5
_LEAST_SIGMA = 0.005
_LEAST_DOUBT = 150.0
# Moves of at least 15% of the field, spread evenly by the plastic number's sequence.
_FAR_SHARES = 0.15 + 0.7 * (np.arange(1, 17)[:, None] * (0.7549, 0.5698) % 1)
_FAR_FOR_A_MEAN = 6
_FLIPS = np.array([[[down, 0], [0, right]] for down in (1, -1) for right in (1, -1)])


class Registered(NamedTuple):
    registration: Registration
    belongs: bool
    """Whether the spectra have anything to do with the greys that they lie on."""
    nats: float
    """By how much a point agrees better with the image here than far off."""
    doubt: float
    """About the points' groups, in nats over all of them."""
    explained: float
    """The share of it that their greys settle."""
    is_like_chance: bool
    """Whether they do not belong, and that share is about what it is far off."""
    points: int
    """Those that lie on the image, as far as it has been scanned."""

    @property
    def is_foreign(self) -> bool:
        """Where one mottled material fills a field, a few hundred points show only a weak tie to the grey."""
        return self.is_like_chance and self.points >= _FEWEST_FOREIGN and self.doubt >= _LEAST_DOUBT

    @property
    def is_unproven(self) -> bool:
        return not self.belongs and self.points < _FEWEST_FOREIGN


class Judge:
    def __init__(self, level: Level, sample: Sample) -> None:
        self._grey = level.grey
        self._sample = sample
        self.agreement = Agreement.of(level.grey, sample.yx, sample.labels)

    def information(self, registration: Registration) -> np.ndarray:
        """Of each point, in nats."""
        return self.agreement.nats(_greys(self._grey, registration.place(self._sample.yx, self._sample.times)))[0]

    def is_better(self, one: Registration, than: Registration, unknowns: int) -> bool:
        gains = self.information(one) - self.information(than)
        least = max(_SIGMAS * gains.std() * len(gains) ** 0.5, _CHANCE_NATS + _NATS_AN_UNKNOWN * unknowns)
        return bool(gains.sum() > least)

    def whole_shift(self, near: Registration) -> Registration:
        """Pixels are whole, so a plain shift is."""
        steps = np.argwhere(np.ones((2 * _NEARBY_PX + 1,) * 2)) - _NEARBY_PX
        shifts = steps[np.argsort(np.abs(steps).sum(axis=1), kind="stable")] + np.round(near.shift)
        shifts = shifts.astype(np.int32)
        totals = [self.agreement.nats(_greys(self._grey, self._sample.yx + shift))[0].sum() for shift in shifts]
        down, right = shifts[np.argmax(totals)].tolist()
        return Registration((float(down), float(right)))

    def verdict(self, registration: Registration) -> Registered:
        sample = self._sample
        yx = registration.place(sample.yx, sample.times)
        greys = _greys(self._grey, yx)
        chance = np.mean([self.agreement.nats(self._far_off(yx, by))[0].sum() for by in _FAR_SHARES[:_FAR_FOR_A_MEAN]])
        nats = float(self.agreement.nats(greys)[0].sum() - chance)
        doubt, explained = _explained(self.agreement.levels, greys, sample.labels)
        belongs = nats > _NATS_OVER_CHANCE + _NATS_A_POINT * len(yx) or explained > _PLENTY
        is_like_chance = False
        if not belongs:
            far = [_explained(self.agreement.levels, self._far_off(yx, by), sample.labels)[1] for by in _FAR_SHARES]
            is_like_chance = bool(explained < np.mean(far) + _FOREIGN_SIGMAS * (np.std(far) + _LEAST_SIGMA))
        points = int(np.count_nonzero(self._grey[sample.yx[:, 0], sample.yx[:, 1]] >= 0))
        return Registered(registration, belongs, nats / len(yx), doubt, explained, is_like_chance, points)

    def _far_off(self, yx: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The greys under points that are moved by these shares of the field, and wrap around."""
        shape = self._sample.shape
        return _greys(self._grey, ((yx + shares * shape) % shape).astype(np.int32))


@kernel
def _greys(grey: np.ndarray, yx: np.ndarray) -> np.ndarray:
    height, width = grey.shape
    greys = np.full(len(yx), -1.0)
    for n in range(len(yx)):
        if 0 <= yx[n, 0] < height and 0 <= yx[n, 1] < width:
            greys[n] = grey[yx[n, 0], yx[n, 1]]
    return greys


def _explained(levels: np.ndarray, greys: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The doubt, and the share that is settled when each point's group is foretold by the other points of its grey."""
    labels = labels[greys >= 0]
    rows = levels[greys[greys >= 0].astype(int)].astype(int) // _LEVELS_A_BIN
    if not len(labels):
        return 0.0, 0.0
    table = np.zeros((rows.max() + 1, labels.max() + 1))
    np.add.at(table, (rows, labels), 1)
    shares = (table.sum(axis=0) / len(labels))[labels]
    chances = (table[rows, labels] - 1 + 4 * shares) / (table.sum(axis=1)[rows] + 3)
    doubt = float(-np.log(shares).sum())
    return doubt, float(max(np.log(chances / shares).sum(), 0) / (doubt + 1e-9))


def check_registration(levels: list[Level], sample: Sample, given: Registration) -> Registered:
    return Judge(levels[0], sample).verdict(given)


def register(levels: list[Level], sample: Sample, presumed: Registration) -> Generator[int, None, Registered]:
    judge = Judge(levels[0], sample)
    yield 10 * len(sample.yx)
    steady = replace(presumed, drift=())
    start = steady if _is_flipped(presumed) else Registration()
    found = yield from _best_near(levels, sample, judge, presumed, (yield from search(levels[-1], sample, start))[0])
    verdict = judge.verdict(found)
    if verdict.belongs and (verdict.nats > _SURE_NATS_A_POINT or verdict.explained > _PLENTY):
        return verdict
    searches = []
    for orientation in _orientations(sample.shape):
        searches.append((yield from search(levels[-1], sample, orientation)))
    turned = yield from _best_near(levels, sample, judge, found, max(searches, key=lambda each: each[1])[0])
    other = judge.verdict(turned)
    if other.belongs and other.nats > 2 * verdict.nats and other.explained > verdict.explained:
        return other
    # The best of many wrong registrations is no better than the one that was presumed.
    return verdict if verdict.belongs else judge.verdict(presumed)


def _best_near(
    levels: list[Level], sample: Sample, judge: Judge, presumed: Registration, searched: Registration
) -> Generator[int, None, Registration]:
    middle = [level for level in levels[1:] or levels if level.stride <= max(_FINE_STRIDE, max(sample.shape) / 150)]
    turns = [(yield from narrow_down(levels[:-1], sample, searched))]
    for start in (turns[0], replace(presumed, drift=())):
        turns.append((yield from descend(middle, sample, start, Motion.TURN)))
    turn = max(turns, key=lambda each: judge.information(each).sum())
    drifting = yield from descend(middle, sample, turn, Motion.STEADY_DRIFT)
    if presumed.is_shift and largest_move(drifting, presumed, sample.shape, sample.last_time) < _SURELY_STILL_PX:
        return presumed
    candidates = yield from _polished(levels[0], sample, judge, turn, drifting)
    best = presumed
    unknowns = 0
    for motion, candidate in candidates.items():
        yield 4 * len(sample.yx)
        if not _is_plausible(candidate):
            continue
        # A rich registration that was only presumed gives way to any that is as good.
        is_as_good = best is presumed and not presumed.is_shift
        is_as_good = is_as_good and judge.information(candidate).sum() >= judge.information(presumed).sum()
        if is_as_good or judge.is_better(candidate, best, motion - max(unknowns, Motion.SHIFT)):
            best = candidate
            unknowns = motion
    return best


def _polished(
    level: Level, sample: Sample, judge: Judge, turn: Registration, drifting: Registration
) -> Generator[int, None, dict[Motion, Registration]]:
    """The best of each kind, from rough ones of two kinds."""
    scene = level, sample, judge.agreement
    turn = yield from polish(*scene, turn, Motion.TURN)
    affine = yield from polish(*scene, turn, Motion.AFFINE)
    drifting = max(drifting, affine, key=lambda each: judge.information(each).sum())
    drifting = yield from polish(*scene, drifting, Motion.STEADY_DRIFT)
    return {
        Motion.SHIFT: judge.whole_shift(Registration(turn.offset(sample.shape))),
        Motion.TURN: turn,
        Motion.AFFINE: affine,
        Motion.STEADY_DRIFT: drifting,
        Motion.CHANGING_DRIFT: (yield from polish(*scene, drifting, Motion.CHANGING_DRIFT)),
    }


def _orientations(shape: tuple[int, int]) -> list[Registration]:
    """Every mirror image and quarter turn about the centre; and the swap of y and x, which is about the corner."""
    centre = (np.array(shape) - 1) / 2
    matrices = np.concatenate([_FLIPS, _FLIPS[:, ::-1]]).astype(float)
    about_centre = [
        Registration(tuple((centre - matrix @ centre).tolist()), tuple(map(tuple, matrix.tolist())))  # type: ignore[arg-type]
        for matrix in matrices
    ]
    return [*about_centre, Registration(matrix=((0.0, 1.0), (1.0, 0.0)))]


def _is_flipped(registration: Registration) -> bool:
    return min(np.diag(registration.matrix)) < 0.5


def _is_plausible(registration: Registration) -> bool:
    stretches = np.linalg.svd(registration.matrix, compute_uv=False)
    return bool(stretches.min() > 1 / _MOST_STRETCH and stretches.max() < _MOST_STRETCH)


def largest_move(one: Registration, other: Registration, shape: tuple[int, int], time: int) -> float:
    """How far apart they put any point, in pixels."""
    corners = np.argwhere(np.ones((2, 2))) * (np.array(shape) - 1)
    moves = [one.place_exactly(corners, at) - other.place_exactly(corners, at) for at in (0, time)]
    return float(np.linalg.norm(moves, axis=-1).max())
