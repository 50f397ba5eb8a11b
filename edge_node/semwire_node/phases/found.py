"""A field's phases, as what its points are judged against."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from semwire_node.phases.counting import Mixture


class Found(NamedTuple):
    parts: Mixture
    """The clusters that make up the phases. A blend stands here once for each of its two main phases."""
    owners: np.ndarray
    """The phase of each part."""
    is_pure: np.ndarray
    phase_count: int

    @classmethod
    def of(cls, saved: Any) -> Found:
        return cls(Mixture(*saved[0]), *saved[1:])

    def posterior(self, counts: np.ndarray) -> np.ndarray:
        return self.judge()(counts)

    def judge(self) -> Callable[[np.ndarray], np.ndarray]:
        """From rows of tempered counts to their probabilities of each phase."""
        if not len(self.owners):
            return lambda counts: np.zeros((len(counts), self.phase_count), np.float32)
        classifier = self.parts.classifier()
        to_phases = (self.owners[:, None] == np.arange(self.phase_count)).astype(np.float32)
        return lambda counts: classifier.posterior(counts)[0] @ to_phases

    def phases(self) -> Mixture:
        """Without the blends."""
        return self.parts.take(self.is_pure).grouped(self.owners[self.is_pure], self.phase_count)

    def parts_of(self, phase: int, most: int) -> Mixture:
        """Its largest clusters that are no blends."""
        parts = self.parts.take((self.owners == phase) & self.is_pure & (self.parts.sizes >= 1))
        return parts.take(np.argsort(-parts.sizes, kind="stable")[:most])

    def joined(self, parts: Mixture, owners: np.ndarray, is_pure: bool = True) -> Found:
        pure = np.append(self.is_pure, np.full(len(owners), is_pure))
        count = max(self.phase_count, int(owners.max(initial=-1)) + 1)
        return Found(self.parts.join(parts), np.append(self.owners, owners).astype(int), pure, count)

    def take(self, is_kept: np.ndarray) -> Found:
        return Found(self.parts.take(is_kept), self.owners[is_kept], self.is_pure[is_kept], self.phase_count)

    def halved(self, phase: int, halves: Mixture) -> Found:
        """The first half stays this phase and the second is a new one. Their sizes give only their shares."""
        is_own = self.owners == phase
        shares = halves.sizes / halves.sizes.sum()
        size = self.parts.sizes[is_own & self.is_pure].sum()
        found = self.take(~is_own).joined(Mixture(halves.sums, shares * size), np.array([phase, self.phase_count]))
        blends = self.parts.take(is_own & ~self.is_pure)
        for owner, share in zip((phase, self.phase_count), shares, strict=True):
            found = found.joined(Mixture(blends.sums, blends.sizes * share), np.full(len(blends.sizes), owner), False)
        return found
