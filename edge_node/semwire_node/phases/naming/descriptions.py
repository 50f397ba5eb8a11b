"""What a namer is given, and what it gives back."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from semwire.wire.messages import Phase
from semwire_node.chemistry.assay import Assay
from semwire_node.chemistry.colors import BACKGROUND
from semwire_node.chemistry.matching import Verdict
from semwire_node.chemistry.minerals import Mineral, group_and_density, nameable
from semwire_node.phases.library import Entry, Library

_ELEMENTS_IN_A_NAME = 4
DARK_RATE = 0.35
"""Resin gives under this share of a mineral's counts."""


class Reading(NamedTuple):
    """A reading is the sum of a phase's purest points, and how they look."""

    counts: np.ndarray
    grey: float = np.nan
    """As a share of the image's full scale."""
    rate: float = np.nan
    """Counts for each point, if all points had the same dose."""
    is_dark: bool = False
    """It gives few X-rays and little BSE signal."""
    hosts: tuple[int, ...] = ()
    """If it has no points deep inside a grain: the phases around it."""
    company: float = 1.0
    """The share of its points' neighbours that are of its kind."""


class Description(NamedTuple):
    phase: Phase
    """Its id means nothing yet, and its colour is empty unless the library gives one."""
    is_exact: bool
    """Whether another phase of this name is the same material. A group or a list of elements is not exact."""
    amounts: Mapping[str, float] = {}
    """Of its elements, on any scale that phases share."""


class Namer(Protocol):
    def describe(
        self, readings: Mapping[int, Reading], changed: Sequence[int], lessons: Sequence[Entry], is_final: bool
    ) -> Generator[int, None, dict[int, Description]]:
        """At least the `changed` phases. If `is_final`, nothing that was guessed since `settle` bears on them."""

    def listed_shares(self) -> Generator[int, None, np.ndarray]:
        """The spectra, on the run's channels, of those library entries for which they can be foreseen."""

    def settle(self) -> None:
        """Keep what the last final call found out about the instrument."""

    def state(self) -> Any: ...

    def restore(self, state: Any) -> None: ...


def background(elements: tuple[str, ...] = ()) -> Description:
    return Description(Phase(0, "Background", BACKGROUND, "background", elements), True)


def described(
    elements: tuple[str, ...], library: Library, entry: Entry | None, verdict: Verdict, closest_entries: Sequence[str]
) -> Description:
    """By the library's `entry` if one fits, else by the `verdict` of the shipped table, else by its elements."""
    suggestions = tuple(
        dict.fromkeys([*closest_entries, *verdict.closest] if entry or not library.with_starter else verdict.closest)
    )[:3]
    phase = Phase(0, f"Unknown {'-'.join(_shortened(elements))}".strip(), "", "unknown", elements, suggestions)
    if entry and entry.background:
        return background(elements)
    if entry:
        group, density = group_and_density(entry.name)
        phase = replace(phase, name=entry.name, color=entry.color or "", status="library")
        return Description(
            replace(phase, group=entry.group or group, density_g_cm3=entry.density_g_cm3 or density), True
        )
    if verdict.name and library.with_starter:
        density = sum(chance * (match.mineral.density_g_cm3 or 0) for match, chance in verdict.members)
        phase = replace(phase, name=verdict.name, status="suggested" if library.is_default else "library")
        phase = replace(phase, group=next(iter(verdict.groups), None), density_g_cm3=round(density, 2))
        return Description(phase, not verdict.is_group)
    if verdict.name:
        phase = replace(phase, caveats=(f"it is not in the library, and looks like {verdict.name}",))
    return Description(phase, False)


def with_assay(description: Description, assay: Assay) -> Description:
    if description.phase.is_background or not assay.wt_pct:
        return description
    phase = replace(description.phase, wt_pct=assay.wt_pct, wt_pct_sd=assay.wt_pct_sd, oxide_wt_pct=assay.oxide_wt_pct)
    return description._replace(phase=replace(phase, caveats=phase.caveats + assay.caveats))


def ranges_named(name: str) -> list[Mineral]:
    """The shipped minerals that a user means by this name: one, or a group's."""
    wanted = name.casefold()
    return [each for each in nameable() if wanted in map(str.casefold, (each.name, *each.groups))]


def _shortened(elements: tuple[str, ...]) -> tuple[str, ...]:
    last = tuple(symbol for symbol in elements if symbol in ("C", "O"))
    return tuple(symbol for symbol in elements if symbol not in last)[:_ELEMENTS_IN_A_NAME] + last
