"""The inputs of the `vote` block, for training and serving alike.

A pixel has k edges to its nearest points, and a few candidate phases: those its points vote for, then
those its grey level suggests. The network sees which points back which candidate, never an id.
"""

from typing import NamedTuple

import numpy as np

from semwire_node.arrays import kernel, squash
from semwire_node.inference.classfree.company import message
from semwire_node.inference.classfree.greys import CANDIDATES, GreyTable
from semwire_node.inference.greyscale import GreyImage

TOP = 3
EDGE_INPUTS = 12
CANDIDATE_INPUTS = 11
CONTEXT_INPUTS = 6
_PATH_STEPS = 10
_USUAL_NATS = 6.0
_SAME_GREY = 2.0
# Of a candidate's affinity to the phases of the nearest points.
_AFFINITY_WEIGHTS = (0.5, 0.3, 0.2)


class Beliefs(NamedTuple):
    """(points, TOP): each point's likeliest phases, best first, and their probabilities."""

    phases: np.ndarray
    chances: np.ndarray


class Evidence(NamedTuple):
    edges: np.ndarray
    """(k, n, EDGE_INPUTS)"""
    backing: np.ndarray
    """(CANDIDATES, k, n): each point's probability of each candidate."""
    candidates: np.ndarray
    """(CANDIDATES, n, CANDIDATE_INPUTS)"""
    context: np.ndarray
    """(n, CONTEXT_INPUTS)"""
    phases: np.ndarray
    """(CANDIDATES, n): who the candidates are; -1 pads. Not for the network."""
    ends: np.ndarray
    """(k, n): the pixel under each edge's point."""


def beliefs_of(posterior: np.ndarray) -> Beliefs:
    """From (n, phases) probabilities."""
    return Beliefs(*_top(np.ascontiguousarray(posterior, np.float32)))


@kernel
def _top(posterior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    phases = np.zeros((len(posterior), TOP), np.int16)
    chances = np.zeros((len(posterior), TOP), np.float32)
    for n in range(len(posterior)):
        for phase in range(posterior.shape[1]):
            rank = TOP
            while rank > 0 and posterior[n, phase] > chances[n, rank - 1]:
                rank -= 1
                if rank < TOP - 1:
                    phases[n, rank + 1] = phases[n, rank]
                    chances[n, rank + 1] = chances[n, rank]
                phases[n, rank] = phase
                chances[n, rank] = posterior[n, phase]
    return phases, chances


def pooled_beliefs(phases: np.ndarray, chances: np.ndarray) -> Beliefs:
    """From the network's verdict at the points' own pixels.

    Chances are coarse on purpose: a belief that has not changed dirties no pixels.
    """
    return Beliefs(*_coarse_top(phases, chances))


@kernel
def _coarse_top(phases: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    posterior = np.zeros((phases.shape[1], CANDIDATES), np.float32)
    for n in range(len(posterior)):
        total = np.float32(1e-20)
        for seat in range(CANDIDATES):
            total += chances[seat, n]
        for seat in range(CANDIDATES):
            posterior[n, seat] = chances[seat, n] / total
    chosen, rounded = _top(posterior)
    for n in range(len(chosen)):
        for rank in range(TOP):
            rounded[n, rank] = np.rint(rounded[n, rank] * np.float32(5)) / np.float32(5)
            chosen[n, rank] = phases[chosen[n, rank], n] if rank == 0 or rounded[n, rank] > 0 else chosen[n, 0]
    return chosen, rounded


@kernel
def gather(
    pixels: np.ndarray,
    nearest: np.ndarray,
    yx: np.ndarray,
    planes: GreyImage,
    spread: float,
    table: GreyTable,
    beliefs: Beliefs,
    pooled: bool,
    skipped: int,
) -> tuple[np.ndarray, ...]:
    """The fields of an `Evidence`; `pooled` tells the network whether `beliefs` already hold its verdict.

    A pixel's nearest points are not heard, as many as are `skipped`.
    """
    scanned, grey, smooth, bins = planes
    by_grey, likeliest, facts, coherence, affinities = table
    believed, chances = beliefs
    width = grey.shape[1]
    k = nearest.shape[1]
    count = len(pixels)
    edges = np.zeros((k, count, EDGE_INPUTS), np.float32)
    backing = np.zeros((CANDIDATES, k, count), np.float32)
    candidates = np.zeros((CANDIDATES, count, CANDIDATE_INPUTS), np.float32)
    context = np.empty((count, CONTEXT_INPUTS), np.float32)
    phases = np.full((CANDIDATES, count), -1, np.int16)
    ends = np.zeros((k, count), np.int32)
    votes = np.zeros(len(facts), np.float32)
    seat = np.full(len(facts), -1, np.int64)
    voted = np.empty(k * TOP, np.int64)
    points = np.empty(k, np.uint64)
    firsts = np.empty(k, np.int64)
    away = np.empty(k, np.float32)
    down = np.empty(k, np.float32)
    right = np.empty(k, np.float32)
    flat = smooth.ravel()
    zero = np.float32(0)
    one = np.float32(1)
    rough = grey.ravel()
    seen = scanned.ravel()
    bins_flat = bins.reshape(-1, 2)
    squashed = np.zeros(6 * k, np.float32)
    measures = squashed.reshape(6, k)
    for n in range(count):
        pixel = pixels[n]
        y = np.int64(np.uint32(pixel) // np.uint32(width))
        x = pixel - y * width
        home = np.uint64(pixel)
        here = flat[pixel]
        linked = 0
        ballots = 0
        while linked + skipped < k and nearest[home, linked + skipped] >= 0:
            slot = np.uint64(linked)
            point = np.uint64(nearest[home, linked + skipped])
            linked += 1
            py = np.int64(yx[point, 0])
            px = np.int64(yx[point, 1])
            end = np.uint64(py * width + px)
            dy = np.float32(py - y)
            dx = np.float32(px - x)
            there = flat[end]
            away[slot] = np.sqrt(dy * dy + dx * dx)
            down[slot] = dy / max(away[slot], one)
            right[slot] = dx / max(away[slot], one)
            points[slot] = point
            firsts[slot] = believed[point, 0]
            ends[slot, n] = end
            # Along the line to the point: the largest step, where it is, and the extremes.
            steps = min(max(abs(py - y), abs(px - x), 1), _PATH_STEPS)
            per_step = np.float32(65536) / np.float32(steps)
            step_y = np.int64(dy * per_step)
            step_x = np.int64(dx * per_step)
            at_y = (y << 16) + 32768
            at_x = (x << 16) + 32768
            last = here
            low = here
            high = here
            largest = zero
            where = 0
            for step in range(steps):
                at_y = at_y + step_y
                at_x = at_x + step_x
                value = flat[np.uint64((at_y >> 16) * width + (at_x >> 16))]
                where = step if abs(value - last) > largest else where
                largest = max(largest, abs(value - last))
                low = min(low, value)
                high = max(high, value)
                last = value
            shadow = zero  # how squarely a nearer point of another phase stands in the way
            for other in range(slot):
                facing = down[slot] * down[other] + right[slot] * right[other]
                shadow = max(shadow, facing * np.float32(firsts[other] != firsts[slot]))
            measures[0, slot] = away[slot]
            measures[1, slot] = abs(grey[y, x] - rough[end])
            measures[2, slot] = abs(here - there)
            measures[3, slot] = largest
            measures[4, slot] = min(here, there) - low
            measures[5, slot] = high - max(here, there)
            edges[slot, n, 0] = one
            edges[slot, n, 7] = (np.float32(where) + np.float32(0.5)) / np.float32(steps)
            edges[slot, n, 8] = shadow
            edges[slot, n, 9] = chances[point, 0]
            edges[slot, n, 10] = by_grey[1, bins_flat[end, 1], np.uint64(firsts[slot]), 0] if seen[end] else -2
            for rank in range(TOP):
                if chances[point, rank] > 0.03:
                    phase = believed[point, rank]
                    voted[ballots] = phase
                    ballots += votes[phase] == 0
                    votes[phase] += chances[point, rank] / np.float32(1 + linked)
        typical = one + away[min(3, linked - 1)] if linked else one
        for entry in range(len(squashed)):  # one long loop, so that it is vectorised
            squashed[entry] = squash(squashed[entry])
        for edge in range(linked):
            for column in range(len(measures)):
                edges[edge, n, 1 + column] = measures[column, edge]
            edges[edge, n, 11] = min(away[edge] / typical, np.float32(3)) - one
        squashed[:] = 0
        seated = 0
        while seated < min(CANDIDATES - 1, ballots):
            best = -1
            for ballot in range(ballots):
                phase = voted[ballot]
                if seat[phase] < 0 and (best < 0 or votes[phase] > votes[best]):
                    best = phase
            seat[best] = seated
            phases[seated, n] = best
            seated += 1
        raw_bin = bins[y, x, 0]
        smooth_bin = bins[y, x, 1]
        for rank in range(CANDIDATES):
            phase = likeliest[smooth_bin, rank]
            if seated < CANDIDATES and phase >= 0 and seat[phase] < 0:
                seat[phase] = seated
                phases[seated, n] = phase
                seated += 1
        for edge in range(linked):
            for rank in range(TOP):
                if seat[believed[points[edge], rank]] >= 0:
                    backing[seat[believed[points[edge], rank]], edge, n] += chances[points[edge], rank]
        for place in range(seated):
            phase = phases[place, n]
            candidates[place, n, 0] = one
            for column in range(2):
                candidates[place, n, 1 + column] = by_grey[0, raw_bin, phase, column]
                candidates[place, n, 3 + column] = by_grey[1, smooth_bin, phase, column]
            for column in range(3):
                candidates[place, n, 5 + column] = facts[phase, column]
            for edge in range(min(linked, len(_AFFINITY_WEIGHTS))):
                candidates[place, n, 10] += _AFFINITY_WEIGHTS[edge] * affinities[firsts[edge], phase]
            if not pooled:
                # Attention can only average the points' chances, and weak spectra need them multiplied.
                share = np.exp(4 * (facts[phase, 0] - 1))
                for edge in range(linked):
                    heard = np.log(message(backing[place, edge, n], share)) / _USUAL_NATS
                    candidates[place, n, 8] += heard
                    candidates[place, n, 9] += heard / (1 + (here - flat[ends[edge, n]]) ** 2 / _SAME_GREY**2)
            seat[phase] = -1
        for ballot in range(ballots):
            votes[voted[ballot]] = 0
        context[n, 0] = squash(away[0] if linked else 0)
        context[n, 1] = squash(typical)
        context[n, 2] = coherence
        context[n, 3] = squash(spread) - 1
        context[n, 4] = pooled
        context[n, 5] = by_grey[1, smooth_bin, max(likeliest[smooth_bin, 0], 0), 1]
    return edges, backing, candidates, context, phases, ends
