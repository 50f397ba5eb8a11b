"""A library's entries as things to compare a phase with."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from semwire.wire.messages import Channels, EnergyAxis
from semwire_node.chemistry.analysis import Analyser, Analysis
from semwire_node.chemistry.assay import assay
from semwire_node.chemistry.atoms import as_composition
from semwire_node.chemistry.detector_fit import fit_detector, guess_beam_kv
from semwire_node.chemistry.formulas import corners
from semwire_node.chemistry.minerals import Mineral
from semwire_node.phases.binning import phase_bins
from semwire_node.phases.counting import distance, shares
from semwire_node.phases.library import Entry
from semwire_node.phases.naming.descriptions import ranges_named

# In nats a count: how far a phase may lie from a spectrum that the same instrument gave before.
_SAME_SPECTRUM = 0.02
_analyses: WeakKeyDictionary[Entry, Analysis | None] = WeakKeyDictionary()


@dataclass(frozen=True)
class Listed(Mineral):
    """This is the range of compositions that a library's entry stands for."""

    entry: Entry | None = None
    is_own: bool = True
    """False for a range that it borrows from the shipped mineral of its name."""


def analysis_of(entry: Entry) -> Generator[int, None, Analysis | None]:
    """Of its spectrum, if it has one."""
    if entry not in _analyses and entry.counts is not None and isinstance(entry.channels, EnergyAxis):
        beam_kv = entry.beam_kv or guess_beam_kv(entry.counts, entry.channels)
        detector = yield from fit_detector(entry.counts, entry.channels, beam_kv)
        analyser = Analyser(entry.channels, beam_kv, detector)
        _analyses[entry] = (yield from analyser.analyse(entry.counts))[0] if analyser.is_usable else None
    return _analyses.get(entry)


def as_ranges(entries: list[Entry]) -> Generator[int, None, list[Listed]]:
    """An entry with the name of a shipped mineral or group, and a composition to match, has that range too."""
    ranges = []
    for entry in entries:
        if entry.background:
            continue
        own = corners(entry.formula) if entry.formula else entry.true_composition
        if own is None and (analysis := (yield from analysis_of(entry))) and (found := assay(analysis, ()).wt_pct):
            own = as_composition(found)
        if own is None:
            continue
        own = np.atleast_2d(own)
        ranges.append(Listed(entry.name, "", given_corners=own, entry=entry))
        shipped = ranges_named(entry.name)
        if any(own.max(axis=0)[each.essential].all() for each in shipped):
            # A composition of the user's own should win over a range that another entry only borrows.
            borrowed = Listed(entry.name, "", commonness=3, entry=entry, is_own=False)
            ranges += [replace(borrowed, given_corners=each.corners) for each in shipped]
    return ranges


class MeasuredEntries:
    """These are the entries that the run's own instrument could have measured, which are compared count by count."""

    def __init__(self, entries: list[Entry], channels: Channels, beam_kv: float | None) -> None:
        self._bins = phase_bins(channels)
        measured = {entry: counts for entry in entries if (counts := entry.counts_under(channels, beam_kv)) is not None}
        self.entries = list(measured)
        self.counts = np.array(list(measured.values()), float).reshape(-1, len(channels))
        self._binned = self._bins.apply(self.counts).astype(float)

    def closest(self, counts: np.ndarray) -> tuple[Entry | None, list[str]]:
        """The entry that these counts fit, if any; and the names of the nearest."""
        if not self.entries:
            return None, []
        binned = self._bins.apply(counts[None].astype(float))[0].astype(float)
        apart = distance(binned, shares(self._binned), self._binned.sum(axis=1))[0]
        ranked = np.argsort(apart, kind="stable")
        fits = apart[ranked[0]] < _SAME_SPECTRUM + 10 / (binned.sum() + 1) and binned.sum() > 0
        return self.entries[ranked[0]] if fits else None, [self.entries[index].name for index in ranked[:3]]
