"""Finding the phases among a field's points, with no number of phases given.

1. Split a sample into clusters for as long as that beats counting noise. This finds too many.
2. Go through all points; those that fit no cluster seed clusters of their own, so rare phases are found.
3. From the smallest up, fold in each cluster that is too like another, grades into another with no gap, or
   is a blend of others, as spectra at grain edges are.

Nothing here is random, so the outcome depends only on the points and the order they are listed in.
"""

from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from semwire_node.phases.counting import Mixture, blend, distance, freedom, shares, tempered

MAX_PHASES = 1000
_SAMPLE = 3000
_SLICE = 256
_MAX_CLUSTERS = 40
_MAX_OUTLIERS = 400
_MAX_SEEDS = 40
# In nats a count. Albite and oligoclase lie about 0.03 apart.
_SAME = 0.012
_BLEND = 0.012
_FEW = 0.2
_GRADED = 0.04
_GRADED_POINTS = 20
_GAP = 0.8
_SIGMAS = 4.5
_COHERENT = 0.6

Read = Callable[[np.ndarray], np.ndarray]


class Found(NamedTuple):
    phases: Mixture
    """The known phases, with this field's points added, followed by the new ones. Blends are left out."""
    parts: Mixture
    """The clusters that make up the phases; points are judged against these."""
    membership: np.ndarray
    """(parts, phases): 1 where a cluster counts as that phase."""

    def posterior(self, counts: np.ndarray) -> np.ndarray:
        return self.parts.posterior(counts)[0] @ self.membership

    def with_phase(self, founder: Mixture) -> "Found":
        membership = np.pad(self.membership, (0, 1))
        membership[-1, -1] = 1
        return Found(self.phases.join(founder), self.parts.join(founder), membership)


class _Verdict(NamedTuple):
    parent: int
    blend: bool


def discover(read: Read, beside: np.ndarray, known: Mixture) -> Generator[int, None, Found]:
    """`read` gives the binned counts of points 0 to n - 1, and `beside[i]` is a point near point i."""
    points = np.arange(len(beside), dtype=np.int32)
    sample = []
    chosen = evenly(points, _SAMPLE)
    for start in range(0, len(chosen), _SLICE):
        sample.append(tempered(read(chosen[start : start + _SLICE])))
        yield 30 * _SLICE
    clusters = yield from _split(np.concatenate(sample))
    labels, misfit = np.zeros(len(points), np.int64), np.zeros(len(points))
    sums, sizes, models = (
        np.zeros_like(clusters.sums),
        np.zeros_like(clusters.sizes),
        shares(clusters.sums).astype(np.float32),
    )
    for start in range(0, len(points), _SLICE):
        part = slice(start, start + _SLICE)
        counts = tempered(read(points[part]))
        posterior = clusters.posterior(counts)[0]
        labels[part] = posterior.argmax(axis=1)
        apart, sigmas = distance(counts, models[labels[part]], np.inf)
        misfit[part] = np.where(sigmas > _SIGMAS, apart, 0)
        sums, sizes = sums + posterior.T @ counts, sizes + posterior.sum(axis=0)
        yield 50 * _SLICE
    outliers = np.argsort(-misfit, kind="stable")[: min(_MAX_OUTLIERS, (misfit > _FEW / 3).sum())]
    clusters = Mixture(sums, sizes)
    if len(outliers):
        clusters = yield from _seed(clusters, tempered(read(points[outliers])), outliers, labels)
    members = np.bincount(labels, minlength=len(clusters.sizes))
    coherence = np.bincount(labels, labels == labels[beside], len(members)) / (members + 4)
    kept = clusters.sizes > min(0.5, clusters.sizes.max() / 2)
    return (yield from _prune(known, clusters.take(kept), coherence[kept], np.concatenate(sample)))


def evenly(items: np.ndarray, most: int) -> np.ndarray:
    """At most this many items. Golden-ratio steps are even, yet never in step with the rows of a grid."""
    if len(items) <= most:
        return items
    return items[np.unique((np.arange(most) * 0.6180339887 % 1 * len(items)).astype(int))]


def first_new(counts: np.ndarray, labels: np.ndarray, phases: Mixture) -> int | None:
    """The row of tempered counts that most clearly is no known phase, nor a blend of them, if any is."""
    sums = phases.sums[labels]
    apart, sigmas = distance(counts, shares(sums), sums.sum(axis=1))
    suspects = np.flatnonzero((apart > _BLEND + _FEW) & (sigmas > _SIGMAS))
    worst_first = suspects[np.argsort(-apart[suspects], kind="stable")][:_MAX_SEEDS]
    return next((int(row) for row in worst_first if _explain(counts[row], 1, phases, 0.0) is None), None)


def _maximise(counts: np.ndarray, posterior: np.ndarray) -> Mixture:
    return Mixture((posterior.T @ counts).astype(float), posterior.sum(axis=0, dtype=float))


def _split(counts: np.ndarray) -> Generator[int, None, Mixture]:
    posterior = np.ones((len(counts), 1), np.float32)
    clusters = _maximise(counts, posterior)
    unsplit = [0.0]
    for _ in range(10):
        parts: list[Mixture] = []
        sizes = []
        for index, size in enumerate(clusters.sizes):
            halves = None
            # A cluster that would not split is tried again only after it has changed.
            if len(parts) + len(unsplit) - index < _MAX_CLUSTERS and abs(size - unsplit[index]) > 0.1 * size:
                members = posterior[:, index] > 0.05
                halves = yield from _halve(counts[members], posterior[members, index, None])
            parts += [halves.take([0]), halves.take([1])] if halves else [clusters.take([index])]
            sizes += [0.0, 0.0] if halves else [size]
        if len(parts) == len(unsplit):
            break
        clusters, unsplit = Mixture(*map(np.concatenate, zip(*parts, strict=True))), sizes
        for _ in range(4):
            posterior = clusters.posterior(counts)[0]
            clusters = _maximise(counts, posterior)
            yield posterior.size // 8 + len(counts)
    return clusters


def _halve(counts: np.ndarray, weights: np.ndarray) -> Generator[int, None, Mixture | None]:
    if len(counts) < 2:
        return None
    whole = _maximise(counts, weights)
    mean, totals = shares(whole.sums[0]).astype(np.float32), counts.sum(axis=1, keepdims=True)
    residuals = (counts - totals * mean) / np.sqrt((totals + 1) * (mean + 0.3 / len(mean))) * np.sqrt(weights)
    direction = residuals.T @ np.sign(residuals @ residuals[(residuals**2).sum(axis=1).argmax()])
    for _ in range(6):
        direction = residuals.T @ (residuals @ (direction / (np.linalg.norm(direction) + 1e-9)))
    side = (residuals @ direction > 0)[:, None]
    posterior = np.hstack([side, ~side]).astype(np.float32)
    yield 5 * len(counts) + 1000
    for _ in range(6):
        halves = _maximise(counts, posterior * weights)
        posterior, likelihood = halves.posterior(counts)
        yield 2 * len(counts) + 400
    gain = weights[:, 0] @ (likelihood - whole.posterior(counts)[1])
    minor = int(halves.sizes.argmin())
    apart = distance(halves.sums[minor], shares(halves.sums[1 - minor]), halves.sums[1 - minor].sum())[0]
    worth = gain > 1.1 * freedom(mean * halves.sums[minor].sum()) + 5 and apart > 0.7 * _SAME
    return halves if worth and halves.sizes[minor] > 0.7 else None


def _seed(
    clusters: Mixture, counts: np.ndarray, points: np.ndarray, labels: np.ndarray
) -> Generator[int, None, Mixture]:
    """Move outliers, the worst first, into clusters of their own; `labels` follows."""
    free = np.ones(len(counts), bool)
    fit = distance(counts, shares(clusters.sums)[labels[points]], np.inf)[0]
    for _ in range(_MAX_SEEDS):
        if not free.any():
            break
        leader = free.argmax()
        group = free & (distance(counts, shares(counts[leader]), counts[leader].sum())[0] < np.minimum(fit / 4, 0.05))
        group[leader] = True
        free &= ~group
        np.subtract.at(clusters.sums, labels[points[group]], counts[group])
        np.subtract.at(clusters.sizes, labels[points[group]], 1)
        labels[points[group]] = len(clusters.sizes)
        clusters = clusters.join(Mixture(counts[group].sum(axis=0, keepdims=True), group.sum(keepdims=True)))
        yield 15 * len(counts) + 1000
    return Mixture(np.maximum(clusters.sums, 0), clusters.sizes)


def _prune(known: Mixture, clusters: Mixture, coherence: np.ndarray, sample: np.ndarray) -> Generator[int, None, Found]:
    parts, fixed = known.join(clusters), len(known.sizes)
    phases = Mixture(parts.sums.copy(), parts.sizes.copy())
    coherence = np.concatenate([np.ones(fixed), coherence])
    owner, pure = np.arange(len(parts.sizes)), np.ones(len(parts.sizes), bool)
    nearest_part = parts.posterior(sample)[0].argmax(axis=1)
    for _ in range(3):
        before = owner.copy()
        for index in fixed + np.argsort(phases.sizes[fixed:], kind="stable"):
            others = np.setdiff1d(owner, [index])
            if owner[index] != index or not len(others):
                continue
            verdict = _explain(phases.sums[index], phases.sizes[index], phases.take(others), coherence[index])
            if verdict is None and phases.sizes[index] >= _GRADED_POINTS:
                verdict = _grades_into(index, others, phases, sample, owner[nearest_part])
            if verdict is not None:
                pure[owner == index] &= not verdict.blend
                owner[owner == index] = parent = others[verdict.parent]
                if not verdict.blend:
                    phases.sums[parent] += phases.sums[index]
                    phases.sizes[parent] += phases.sizes[index]
            yield 5000
        if (owner == before).all():
            break
    new = np.setdiff1d(owner, np.arange(fixed))
    kept = np.concatenate([np.arange(fixed), new[np.argsort(-phases.sizes[new], kind="stable")]])
    kept = kept[: max(fixed, MAX_PHASES)]
    # How common a phase was in other fields says little of this one.
    parts.sizes[:fixed] = 0.5
    return Found(phases.take(kept), parts.take(pure), (owner[pure, None] == kept).astype(np.float32))


def _grades_into(
    index: int, others: np.ndarray, phases: Mixture, sample: np.ndarray, labels: np.ndarray
) -> _Verdict | None:
    """A like phase with no gap between it and this one: the two are ends of one variable material."""
    models = shares(phases.sums)
    apart = distance(phases.sums[index], models[others], phases.sums[others].sum(axis=1))[0]
    nearest = int(apart.argmin())
    if apart[nearest] > _GRADED:
        return None
    contrast = np.log(models[index] / models[others[nearest]])
    counts = sample[(labels == index) | (labels == others[nearest])]
    start, end = models[others[nearest]] @ contrast, models[index] @ contrast
    place = (counts @ contrast / (counts.sum(axis=1) + 1e-9) - start) / (end - start + 1e-12)
    at_other, between, at_own = ((np.abs(place - centre) < 0.2).sum() for centre in (0, 0.5, 1))
    return _Verdict(nearest, False) if between > _GAP * min(at_own, at_other) + 2 else None


def _explain(counts: np.ndarray, size: float, others: Mixture, coherence: float) -> _Verdict | None:
    """The phase that these counts are the same as, or the main one of those they are a blend of, or None."""
    models, totals = shares(others.sums), others.sums.sum(axis=1)
    apart, sigmas = distance(counts, models, totals)
    nearest = int(apart.argmin())
    if apart[nearest] < _SAME + _FEW / 4 / size or sigmas[nearest] < _SIGMAS:
        return _Verdict(nearest, False)
    # Blends lie along edges and are scarcer than what they blend; a mineral between two others need not be.
    plentiful = np.flatnonzero(others.sizes > size / 8)
    if coherence > _COHERENT or not len(plentiful):
        return None
    weights = blend(counts, models[plentiful], 3 if size < 10 else 2)
    sizes = others.sizes[plentiful]
    apart, sigmas = distance(counts, weights @ models[plentiful], 1 / (weights**2 / (totals[plentiful] + 1e-6)).sum())
    scarce = size < 0.5 * sizes[weights > 0.01].sum() + 1 and (size * weights < 3 * sizes).all()
    fits = apart < _BLEND + _FEW / size or sigmas < _SIGMAS
    return _Verdict(int(plentiful[weights.argmax()]), True) if scarce and fits else None
