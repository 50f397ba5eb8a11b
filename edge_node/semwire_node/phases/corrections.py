"""What users have taught a run, and the phases that they have split.

A correction lies over discovery and never feeds it, so taking one back restores the maps that there were before.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from semwire.errors import InputError
from semwire_node.phases.counting import Mixture
from semwire_node.phases.found import Found
from semwire_node.phases.library import Entry, entry_of

_SHARING_STEPS = 8
# In nats, for the half whose grey a point has and against the other.
_GREY_EVIDENCE = 3.0


class Division(NamedTuple):
    """Points of `parent` that are more like the second of the `halves` belong to `child`."""

    parent: int
    child: int
    halves: Mixture
    greys: tuple[float, float] | None = None
    """Of both, as shares of the image's full scale, if they differ clearly."""


class Lesson(NamedTuple):
    phase: int
    entry: Entry


@dataclass
class Corrections:
    divisions: list[Division] = field(default_factory=list)
    lessons: list[Lesson] = field(default_factory=list)
    kept_apart: list[int] = field(default_factory=list)
    """Phases that are not to be shown as one with others of their name."""
    retired: list[int] = field(default_factory=list)
    """The children of divisions that were undone."""

    @classmethod
    def of(cls, saved: dict[str, Any]) -> Corrections:
        return cls(
            [Division(parent, child, Mixture(*halves), greys) for parent, child, halves, greys in saved["divisions"]],
            [Lesson(key, entry_of(entry)) for key, entry in saved["lessons"]],
            list(saved["kept_apart"]),
            list(saved["retired"]),
        )

    def name_of(self, key: int) -> str | None:
        return next((lesson.entry.name for lesson in reversed(self.lessons) if lesson.phase == key), None)

    def undivide(self, child: int) -> tuple[int, ...]:
        """Returns its parent and itself, if it is a division's child."""
        division = next((each for each in self.divisions if each.child == child), None)
        if division:
            self.divisions = [each for each in self.divisions if each is not division]
            self.retired.append(child)
        return (division.parent, child) if division else ()

    def check_undivided(self, key: int) -> None:
        """Of a division's child: raise if it has been divided in its turn."""
        is_child = any(each.child == key for each in self.divisions)
        for division in self.divisions:
            if is_child and division.parent == key:
                raise InputError("bad_value", f"phase {division.child} was parted from phase {key}; undo that first")


def divided(found: Found, ids: list[int], division: Division, sample: np.ndarray) -> tuple[Found, list[int]]:
    """A field's phases with the parent in two. `sample` holds tempered counts, which show how much there is of each."""
    if division.parent not in ids:
        return found, ids
    row = ids.index(division.parent)
    halves = Mixture(division.halves.sums, np.ones(2))
    weights = found.posterior(sample)[:, row]
    for _ in range(_SHARING_STEPS):
        halves = Mixture(halves.sums, weights @ halves.posterior(sample)[0] + 0.2)
    return found.halved(row, halves), [*ids, division.child]


def share_by_grey(posterior: np.ndarray, ids: list[int], division: Division, greys: np.ndarray) -> None:
    """Move chances between the two halves of a division, towards the one whose grey each point has."""
    assert division.greys is not None
    rows = [ids.index(division.parent), ids.index(division.child)]
    places = (greys - division.greys[0]) / (division.greys[1] - division.greys[0])
    odds = np.exp(_GREY_EVIDENCE * np.clip(2 * places - 1, -1, 1))
    halves = posterior[:, rows] * np.stack([1 / odds, odds], axis=1) + 1e-30
    posterior[:, rows] = halves * (posterior[:, rows].sum(axis=1) / halves.sum(axis=1))[:, None]


def with_size(sums: np.ndarray, size: float) -> Mixture:
    return Mixture(sums[None].astype(float), np.array([size], float))
