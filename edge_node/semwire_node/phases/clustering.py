"""Dividing pooled spectra into clusters, for as long as that beats counting noise. This finds too many."""

from collections.abc import Generator

import numpy as np

from semwire_node.phases.counting import SAME, Mixture, distance, gain_by_chance, shares

MAX_PHASES = 1000
# Beyond this many clusters, most splits would only part blends, so a half must have several spectra.
_USUAL_CLUSTERS = 40
_LEAST_HALF = (0.7, 4.0)
_MOST_ROUNDS = 24
# A seed counts as this many counts of its own, so that it is refined and not replaced by a stray spectrum.
_SEED_COUNTS = 300.0


def cluster(counts: np.ndarray, seeds: np.ndarray) -> Generator[int, None, Mixture]:
    """Here a cluster's size is its number of rows. `seeds` are the shares of materials to look for first."""
    clusters = Mixture.of(counts, np.ones((len(counts), 1), np.float32))
    if len(seeds):
        clusters = yield from _from_seeds(counts, clusters, seeds)
    posterior = clusters.posterior(counts)[0]
    sizes_when_tried = [0.0] * len(clusters.sizes)
    for _ in range(_MOST_ROUNDS):
        parts: list[Mixture] = []
        tried: list[float] = []
        for index, size in enumerate(clusters.sizes):
            halves = None
            count = len(parts) + len(clusters.sizes) - index
            # A cluster that would not split is tried again only after it has changed.
            if count < MAX_PHASES and abs(size - sizes_when_tried[index]) > 0.1 * size:
                members = np.flatnonzero(posterior[:, index] > 0.05)
                least = _LEAST_HALF[count >= _USUAL_CLUSTERS]
                halves = yield from _halve_if_worth_it(counts[members], posterior[members, index, None], least)
            parts += [halves.take([0]), halves.take([1])] if halves else [clusters.take([index])]
            tried += [0.0, 0.0] if halves else [size]
        if len(parts) == len(clusters.sizes):
            break
        clusters = Mixture(*map(np.concatenate, zip(*parts, strict=True)))
        sizes_when_tried = tried
        for _ in range(3):
            posterior = clusters.posterior(counts)[0]
            clusters = Mixture.of(counts, posterior)
            yield posterior.size // 8 + len(counts)
    return clusters


def halve(counts: np.ndarray, weights: np.ndarray) -> Generator[int, None, tuple[Mixture, float]]:
    """The best two clusters of these rows, and by how much they raise the log likelihood."""
    mean = shares(weights[:, 0] @ counts).astype(np.float32)
    totals = counts.sum(axis=1, keepdims=True)
    residuals = totals * -mean
    residuals += counts
    residuals *= np.sqrt(weights / (totals + 1))
    residuals /= np.sqrt(mean + 0.3 / len(mean))
    # The direction of most variance, by power iteration from the row that lies furthest out.
    direction = residuals.T @ np.sign(residuals @ residuals[np.einsum("ij,ij->i", residuals, residuals).argmax()])
    for _ in range(6):
        direction = residuals.T @ (residuals @ (direction / (np.linalg.norm(direction) + 1e-9)))
    side = (residuals @ direction > 0)[:, None]
    posterior = np.hstack([side, ~side]).astype(np.float32)
    yield 5 * len(counts) + 1000
    for _ in range(6):
        halves = Mixture.of(counts, posterior * weights)
        posterior, likelihood = halves.posterior(counts)
        yield 2 * len(counts) + 400
    return halves, float(weights[:, 0] @ (likelihood - Mixture.of(counts, weights).posterior(counts)[1]))


def _halve_if_worth_it(counts: np.ndarray, weights: np.ndarray, least: float) -> Generator[int, None, Mixture | None]:
    if len(counts) < max(2, 2 * least):
        return None
    halves, gain = yield from halve(counts, weights)
    return halves if _is_worth_it(halves, gain) and halves.sizes.min() > least else None


def _is_worth_it(halves: Mixture, gain: float) -> bool:
    minor, major = halves.sums[np.argsort(halves.sizes)]
    apart = distance(minor, shares(major), major.sum())[0]
    return bool(gain > gain_by_chance(halves) and apart > 0.7 * SAME)


def _from_seeds(counts: np.ndarray, whole: Mixture, seeds: np.ndarray) -> Generator[int, None, Mixture]:
    prior = Mixture(np.vstack([seeds, shares(whole.sums)]) * _SEED_COUNTS, np.ones(len(seeds) + 1))
    clusters = Mixture(prior.sums * 1e4, prior.sizes)
    for _ in range(4):
        found = Mixture.of(counts, clusters.posterior(counts)[0])
        is_alive = found.sizes > min(0.5, found.sizes.max() / 2)
        prior = prior.take(is_alive)
        found = found.take(is_alive)
        clusters = Mixture(found.sums + prior.sums, found.sizes)
        yield len(counts) * len(is_alive) // 8 + len(counts)
    return found
