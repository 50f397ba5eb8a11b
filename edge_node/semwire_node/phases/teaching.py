"""Splitting and teaching, and taking either back. Each either raises or returns what it changed."""

from dataclasses import replace

import numpy as np

from semwire.errors import InputError
from semwire_node.phases.corrections import Division, Lesson, with_size
from semwire_node.phases.counting import SAME, SIGMAS, distance, shares
from semwire_node.phases.library import Entry
from semwire_node.phases.naming.descriptions import Reading, ranges_named
from semwire_node.phases.registry import PhaseRegistry

Outcome = tuple[int, tuple[int, ...]]
"""The phase that a correction made or named, and those whose pixels may change."""

# Greys differ clearly if they lie this many of the taught pixels' standard deviations apart.
_GREY_SIGMAS = 3.0
# In nats a count: how far a patch of a zoned grain may lie off the mean, if it is taught the name that the whole has.
_GRADED_PATCH = 0.05
_MOST_LESSONS = 1000


def split(registry: PhaseRegistry, key: int) -> Outcome:
    name = registry.phases[key].name
    alike = [other for other in registry.ids_in_use if registry.phases[other].name == name]
    if len(alike) > 1:
        # Discovery has parted them already, and only their name joins them.
        child = sorted(alike, key=lambda other: (other == min(alike), registry.records[other].size))[-2]
        registry.corrections.kept_apart.append(child)
        registry.show()
        return child, ()
    record = registry.records[key]
    if record.halves is None or record.halves.sizes.min() < 1:
        raise InputError("bad_value", f"phase {key} has too few points to be split; measure more of it")
    halves = record.halves.take(np.argsort(-record.halves.sizes, kind="stable"))
    child = registry.add(halves.sums[1], halves.sizes[1], ())
    registry.corrections.divisions.append(Division(key, child, halves))
    registry.corrections.kept_apart.append(child)
    record.halves = None
    _read_again(registry, key)
    return child, (key, child)


def unsplit(registry: PhaseRegistry, child: int) -> Outcome:
    corrections = registry.corrections
    if child not in corrections.kept_apart:
        raise InputError("bad_value", f"phase {child} did not come from a split; give the id that split() returned")
    corrections.check_undivided(child)
    corrections.kept_apart.remove(child)
    corrections.lessons = [lesson for lesson in corrections.lessons if lesson.phase != child]
    return _rejoin(registry, child)


def teach(registry: PhaseRegistry, entry: Entry, points: int, grey: tuple[float, float] | None) -> Outcome:
    """If the counts are those of a whole phase, that phase gets the name. Otherwise they part it."""
    assert entry.counts is not None
    corrections = registry.corrections
    in_use = registry.ids_in_use
    if not in_use:
        raise InputError("bad_value", "the run has no phases yet; add points, and wait for a result")
    if len(corrections.lessons) >= _MOST_LESSONS:
        raise InputError("too_large", f"the run has been taught {_MOST_LESSONS} times, which is the limit")
    counts = registry.bins.apply(entry.counts[None].astype(float))[0].astype(float)
    sums = np.array([_spectrum(registry, key) for key in in_use])
    apart, sigmas = distance(counts, shares(sums), sums.sum(axis=1))
    # Of phases whose spectra fit about equally well, the nearest in grey is meant.
    alike = np.flatnonzero(apart < max(apart.min(), 0) + SAME / 4)
    greys_apart = np.array([_greys_apart(registry, in_use[row], grey) for row in alike])
    nearest = alike[np.lexsort((apart[alike], greys_apart.round()))[0]]
    key = in_use[nearest]
    has_other_grey = _greys_apart(registry, key, grey) > _GREY_SIGMAS
    least_apart = _least_apart(registry, key, entry.name, counts, apart[nearest])
    changed: tuple[int, ...] = ()
    if has_other_grey or (sigmas[nearest] > SIGMAS and apart[nearest] > least_apart):
        record = registry.records[key]
        halves = with_size(sums[nearest], max(record.size - points, points)).join(with_size(counts, points))
        greys = (record.reading.grey, grey[0]) if has_other_grey and grey and record.reading else None
        child = registry.add(counts, points, ())
        registry.records[child].reading = Reading(entry.counts.astype(float), grey[0] if grey else np.nan)
        corrections.divisions.append(Division(key, child, halves, greys))
        _read_again(registry, key)
        changed = key, child
        key = child
    corrections.lessons.append(Lesson(key, replace(entry, taught=True)))
    registry.show()
    if entry.wt_pct:
        changed = _describe_again(registry)
    return key, changed


def unteach(registry: PhaseRegistry, name: str) -> Outcome:
    corrections = registry.corrections
    undone = [lesson for lesson in corrections.lessons if lesson.entry.name.casefold() == name.casefold()]
    if not undone:
        taught = ", ".join(dict.fromkeys(lesson.entry.name for lesson in corrections.lessons)) or "nothing"
        raise InputError("unknown_phase", f"the run has not been taught {name!r:.60}; it has been taught {taught:.300}")
    for key, _ in undone:
        if key not in corrections.kept_apart:
            corrections.check_undivided(key)
    corrections.lessons = [lesson for lesson in corrections.lessons if not any(lesson is each for each in undone)]
    changed: tuple[int, ...] = ()
    for key, _ in undone:
        if not corrections.name_of(key) and key not in corrections.kept_apart:
            changed += _rejoin(registry, key)[1]
    registry.show()
    if any(lesson.entry.wt_pct for lesson in undone):
        changed += _describe_again(registry)
    return undone[0].phase, changed


def _least_apart(registry: PhaseRegistry, key: int, name: str, counts: np.ndarray, apart: float) -> float:
    """How far taught counts must lie off a phase's to be only a part of it. Any patch differs a little."""
    if (registry.corrections.name_of(key) or name).casefold() != name.casefold():
        return 0.0
    present = ranges_named(registry.phases[key].name)
    if present and set(present) <= set(ranges_named(name)):
        return _GRADED_PATCH
    halves = registry.records[key].halves
    if halves and distance(counts, shares(halves.sums), halves.sums.sum(axis=1))[0].min() < apart / 3:
        return SAME / 12
    return SAME / 4


def _rejoin(registry: PhaseRegistry, child: int) -> Outcome:
    changed = registry.corrections.undivide(child)
    if changed:
        _read_again(registry, changed[0])
    registry.show()
    return child, changed


def _spectrum(registry: PhaseRegistry, key: int) -> np.ndarray:
    reading = registry.records[key].reading
    return registry.bins.apply(reading.counts[None].astype(float))[0] if reading else registry.records[key].sums


def _greys_apart(registry: PhaseRegistry, key: int, grey: tuple[float, float] | None) -> float:
    reading = registry.records[key].reading
    if not (grey and reading and np.isfinite(reading.grey)):
        return 0.0
    return abs(reading.grey - grey[0]) / max(grey[1], 1e-3 * abs(grey[0]), 1e-9)


def _read_again(registry: PhaseRegistry, key: int) -> None:
    """Its points will be others, so any reading is better than the one that it has."""
    registry.records[key].is_outdated = True


def _describe_again(registry: PhaseRegistry) -> tuple[int, ...]:
    """A standard bears on every phase's composition."""
    for key in registry.ids_in_use:
        _read_again(registry, key)
    return tuple(registry.ids_in_use)
