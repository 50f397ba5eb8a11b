"""Making the names and colours of a run's phases tell them apart."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from semwire.wire.messages import Phase
from semwire_node.chemistry.colors import unused_color
from semwire_node.phases.naming.descriptions import Description

# A phase is called richer in an element if it has this many more wt% of it.
_RICHER_BY = 1.0


def distinct_phases(
    descriptions: Mapping[int, Description], sizes: Mapping[int, float], kept_apart: Collection[int]
) -> dict[int, Phase]:
    """Phases that are one material get one name and one composition, by which they are shown as one.

    Others of one name are told from the largest by the element in which they are richer.
    """
    by_name: dict[str, list[int]] = defaultdict(list)
    for key in sorted(descriptions, key=lambda key: (key in kept_apart, -sizes[key])):
        by_name[descriptions[key].phase.name.casefold()].append(key)
    used = set(by_name)
    phases = {}
    for first, *others in by_name.values():
        largest = descriptions[first]
        phases[first] = largest.phase
        for key in others:
            if largest.is_exact and key not in kept_apart:
                phases[key] = largest.phase
            else:
                phases[key] = replace(
                    descriptions[key].phase, name=_other_name(descriptions[key], largest, used), color=""
                )
                used.add(phases[key].name.casefold())
    return phases


def _other_name(own: Description, largest: Description, used: set[str]) -> str:
    name = own.phase.name
    gains = {symbol: amount - largest.amounts.get(symbol, 0) for symbol, amount in own.amounts.items() if symbol != "O"}
    richer = sorted((symbol for symbol in gains if gains[symbol] > _RICHER_BY), key=lambda symbol: -gains[symbol])
    choices = [f"{name}, more {symbol}" for symbol in richer[:2]] + [f"{name} {n}" for n in range(2, len(used) + 3)]
    return next(choice for choice in choices if choice.casefold() not in used)


def distinct_colors(wanted: Mapping[int, str], by_priority: Sequence[int]) -> dict[int, str]:
    """Each phase keeps the colour that it wants, unless one before it has that colour."""
    colors: dict[int, str] = {}
    used = set(wanted.values())
    given: set[str] = set()
    for key in by_priority:
        colors[key] = wanted[key] if wanted[key] and wanted[key] not in given else unused_color(used)
        given.add(colors[key])
        used.add(colors[key])
    return colors
