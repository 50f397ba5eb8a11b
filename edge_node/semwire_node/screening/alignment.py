"""Moving points over an image until their spectra best predict its grey: a wide search, a descent and a polish."""

import enum
import itertools
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from semwire.wire.messages import Registration
from semwire_node.arrays import evenly, kernel
from semwire_node.screening.agreement import Agreement
from semwire_node.screening.pyramid import Level

# Of the field's longer side, in each direction.
_SEARCHED_SHARE = 0.1
_TURNS = np.radians([0, -2.5, 2.5])
_SCALES = np.array([1, 0.967, 1.033])
_SEARCH_POINTS = 2000
_NARROW_REACH = 2
_COARSE_POINTS = 2000
_STEPS = 6
_SETTLED_SHARE = 0.06
_POLISHING_STEPS = 10
_SETTLED_NATS = 0.5
_LINE_STEPS = 4
# Drift is taken to go on as it last did, until the field has this many times the points.
_DRIFT_HORIZON = 2.0


class Motion(enum.IntEnum):
    """The value is the number of unknowns."""

    SHIFT = 2
    TURN = 4
    """With one scale."""
    AFFINE = 6
    STEADY_DRIFT = 8
    CHANGING_DRIFT = 14


class Sample(NamedTuple):
    """These are some of a field's points, as they were reported."""

    yx: np.ndarray
    times: np.ndarray
    traits: np.ndarray
    """(n, traits): what each spectrum says, such as its chance of each group. The grey is taken as linear in them."""
    labels: np.ndarray
    shape: tuple[int, int]
    last_time: int

    def thinned(self, most: int) -> Sample:
        rows = evenly(np.arange(len(self.yx)), most)
        return Sample(self.yx[rows], self.times[rows], self.traits[rows], self.labels[rows], *self[4:])


def search(level: Level, sample: Sample, about: Registration) -> Generator[int, None, tuple[Registration, float]]:
    """The best of many shifts, turns and scales of `about`; and the share of the grey's variance that it explains."""
    reach = int(np.ceil(_SEARCHED_SHARE * max(sample.shape) / level.stride))
    return _best_on_a_grid(level, sample.thinned(_SEARCH_POINTS), about, reach, 1.0)


def narrow_down(levels: Sequence[Level], sample: Sample, start: Registration) -> Generator[int, None, Registration]:
    """Search again at each finer level, in half the steps. Where the grey says little, a descent would stray."""
    for depth, level in enumerate(reversed(levels), 1):
        start, _ = yield from _best_on_a_grid(level, sample, start, _NARROW_REACH, 0.5**depth)
    return start


def _best_on_a_grid(
    level: Level, sample: Sample, about: Registration, reach: int, step: float
) -> Generator[int, None, tuple[Registration, float]]:
    centre = (np.array(sample.shape) - 1) / 2
    best = about, -1.0
    for turn, scale in itertools.product(step * _TURNS, _SCALES**step):
        change = scale * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        matrix = change @ about.matrix
        shift = change @ (about.shift - centre) + centre
        cells = np.floor((sample.yx @ matrix.T + shift + 0.5) / level.stride).astype(np.int64)
        explained = _explained(level.grey, cells, sample.labels, reach)
        if explained.max() > best[1]:
            steps = np.array(np.unravel_index(explained.argmax(), explained.shape)) - reach
            best = _registration(matrix, shift + steps * level.stride), float(explained.max())
        yield len(cells) * explained.size // 40
    return best


@kernel
def _explained(grey: np.ndarray, cells: np.ndarray, labels: np.ndarray, reach: int) -> np.ndarray:
    """For each shift. Points that it moves out of the image explain nothing."""
    height, width = grey.shape
    explained = np.zeros((2 * reach + 1, 2 * reach + 1))
    sums = np.empty(labels.max() + 1)
    sizes = np.empty(len(sums))
    for down in range(-reach, reach + 1):
        for right in range(-reach, reach + 1):
            sums[:] = 0
            sizes[:] = 1e-9
            squares = 0.0
            for n in range(len(cells)):
                y = cells[n, 0] + down
                x = cells[n, 1] + right
                if 0 <= y < height and 0 <= x < width and grey[y, x] >= 0:
                    sums[labels[n]] += grey[y, x]
                    sizes[labels[n]] += 1
                    squares += grey[y, x] ** 2
            between = 0.0
            for label in range(len(sums)):
                between += sums[label] ** 2 / sizes[label]
            overall = sums.sum() ** 2 / sizes.sum()
            share = (between - overall) / (squares - overall + 1e-3)
            explained[down + reach, right + reach] = share * np.sqrt(sizes.sum() / len(cells))
    return explained


def descend(
    levels: Sequence[Level], sample: Sample, start: Registration, motion: Motion
) -> Generator[int, None, Registration]:
    """Gauss-Newton steps from the coarsest of these levels to the finest. The motion must cover `start`'s."""
    registration = start
    points = sample.thinned(_COARSE_POINTS)
    moves = _moves(points, motion)
    for level in reversed(levels):
        for _ in range(_STEPS):
            step = _step(level, points, registration, moves)
            registration = _moved(registration, step, sample, motion)
            yield len(points.yx) * 3
            if np.abs(step).max() < _SETTLED_SHARE * level.stride:
                break
    return registration


def polish(
    level: Level, sample: Sample, agreement: Agreement, start: Registration, motion: Motion
) -> Generator[int, None, Registration]:
    """Climb the agreement by the method of Berndt, Hall, Hall and Hausman; a step is doubled while it gains."""
    moves = _moves(sample, motion)
    registration = _moved(start, np.zeros(motion), sample, motion)
    yx = registration.place_exactly(sample.yx, sample.times)

    def judged(at: np.ndarray) -> tuple[float, np.ndarray]:
        read = level.read(at)
        nats, slopes = agreement.nats(read[:, 0].copy())
        return nats.sum(), slopes[:, None] * read[:, 1:]

    nats, pulls = judged(yx)
    total = np.zeros(motion)
    for _ in range(_POLISHING_STEPS):
        scores = pulls[:, :1] * moves[0] + pulls[:, 1:] * moves[1]
        step = _solve(scores, np.ones(len(yx)), np.ones(len(yx)))
        step /= max(1.0, np.abs(step).max())
        before = nats
        for _ in range(_LINE_STEPS):
            moved = yx + (moves @ step).T
            moved_nats, moved_pulls = judged(moved)
            yield len(yx)
            if moved_nats > nats:
                yx, nats, pulls = moved, moved_nats, moved_pulls
                total += step
                step *= 2
            elif nats > before:
                break
            else:
                step /= 3
        if nats < before + _SETTLED_NATS:
            break
    return _moved(registration, total, sample, motion)


def _affine_parts(motion: Motion) -> np.ndarray:
    """(unknowns, 2, 3): each one's part in dy and dx, as a function of 1, y and x."""
    parts = np.eye(6).reshape(6, 3, 2).swapaxes(1, 2)
    if motion is Motion.TURN:
        return np.stack([parts[0], parts[1], parts[2] + parts[5], parts[3] - parts[4]])
    return parts[:motion]


def _knots(sample: Sample, motion: Motion) -> np.ndarray:
    return np.linspace(0, sample.last_time, 1 + max(0, motion - Motion.AFFINE) // 2)


def _moves(sample: Sample, motion: Motion) -> np.ndarray:
    """(2, n, unknowns): how far each point moves down and to the right, for a step of about a pixel in each."""
    half_side = max(sample.shape) / 2
    terms = np.column_stack([np.ones(len(sample.yx)), (sample.yx - np.array(sample.shape) / 2) / half_side])
    moves = [terms @ _affine_parts(motion).transpose(1, 2, 0)]
    knots = _knots(sample, motion)
    for hat in np.eye(len(knots))[1:]:
        moves.append(np.interp(sample.times, knots, hat)[:, None] * np.eye(2)[:, None])
    return np.concatenate(moves, axis=2)


def _step(level: Level, sample: Sample, registration: Registration, moves: np.ndarray) -> np.ndarray:
    grey, down, right = level.read(registration.place_exactly(sample.yx, sample.times)).T
    is_seen = grey >= 0
    traits = sample.traits
    unknowns = moves.shape[2]
    if is_seen.sum() < 3 * (unknowns + traits.shape[1]):
        return np.zeros(unknowns)
    misses = grey - traits @ _solve(traits, is_seen, grey)
    # Cracks, and minerals that the traits do not know, miss by far and must not pull.
    weights = is_seen / (1 + (misses / (3 * misses[is_seen].std() + 1e-6)) ** 2)
    slopes = down[:, None] * moves[0] + right[:, None] * moves[1]
    step = _solve(np.hstack([-slopes, traits]), weights, grey)[:unknowns]
    return step / max(1.0, np.abs(step).max() / (1.5 * level.stride))


def _solve(terms: np.ndarray, weights: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Weighted least squares, in which unknowns that the points cannot tell apart stay near 0."""
    weighted = terms.T * weights
    normal = weighted @ terms
    return np.linalg.solve(normal + np.diag(1e-3 * np.diag(normal) + 1e-6), weighted @ wanted)


def _moved(registration: Registration, step: np.ndarray, sample: Sample, motion: Motion) -> Registration:
    parts = _affine_parts(motion)
    change = np.tensordot(step[: len(parts)], parts, 1)
    linear = change[:, 1:] / (max(sample.shape) / 2)
    shift = registration.shift + change[:, 0] - linear @ sample.shape / 2
    knots = _knots(sample, motion)
    drift = None
    if len(knots) > 1:
        so_far = Registration(drift=registration.drift).place_exactly(np.zeros((len(knots), 2)), knots)
        drift = np.column_stack([knots, so_far + np.vstack([[0, 0], step[len(parts) :].reshape(-1, 2)])])
        pace = (drift[-1] - drift[-2]) / (knots[-1] - knots[-2])
        drift = np.vstack([drift, drift[-1] + pace * (_DRIFT_HORIZON - 1) * knots[-1]])
    return _registration(registration.matrix + linear, shift, drift)


def _registration(matrix: np.ndarray, shift: np.ndarray, drift: np.ndarray | None = None) -> Registration:
    knots = () if drift is None else tuple(map(tuple, drift.tolist()))
    return Registration(tuple(shift.tolist()), tuple(map(tuple, matrix.tolist())), knots)  # type: ignore[arg-type]
