"""The phases of one run: their ids, colours and names.

Invariants: an id is given once and always means the same material; a phase that a closed field holds is
`settled`, and every later fit starts from it. Any other is provisional, and a fit may drop it.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from semwire.wire.messages import Channels, EnergyAxis, Phase
from semwire_node.chemistry.colors import BACKGROUND, unused_color
from semwire_node.chemistry.minerals import group_and_density
from semwire_node.phases.binning import phase_bins
from semwire_node.phases.corrections import Corrections
from semwire_node.phases.counting import Mixture, distance, shares
from semwire_node.phases.found import Found
from semwire_node.phases.library import Library
from semwire_node.phases.naming.descriptions import Description, Namer, Reading, background
from semwire_node.phases.naming.legend import distinct_colors, distinct_phases
from semwire_node.phases.naming.spectra import SpectrumNamer
from semwire_node.phases.naming.windows import WindowNamer

# A refit moves a phase by less than this, in nats a count.
_SAME_ID = 0.06
_MOST_PARTS = 8
_STATE_VERSION = 2


@dataclass
class Record:
    sums: np.ndarray
    size: float
    reading: Reading | None = None
    description: Description | None = None
    halves: Mixture | None = None
    """The two clusters that it would best be split into."""
    is_outdated: bool = False
    """A correction has changed which points it has since it was read."""
    parts: Mixture | None = None
    """Its clusters, in the closed field that had most of it."""

    @classmethod
    def of(cls, saved: dict[str, Any]) -> Record:
        reading = saved["reading"]
        description = saved["description"]
        halves = saved["halves"]
        description = description and Description(Phase(**description[0]), *description[1:])
        parts: dict[str, Any] = {
            "reading": reading and Reading(*reading),
            "description": description,
            "halves": halves and Mixture(*halves),
            "parts": saved["parts"] and Mixture(*saved["parts"]),
        }
        return cls(**saved | parts)


class PhaseRegistry:
    def __init__(self, channels: Channels, beam_kv: float | None, library: Library) -> None:
        self.bins = phase_bins(channels)
        self.settled = Mixture.empty(self.bins.size)
        self.settled_ids: list[int] = []
        self.phases: dict[int, Phase] = {}
        self.records: list[Record] = []
        self.corrections = Corrections()
        self._latest_ids: list[int] = []
        """Of the field that was last named."""
        self._hole_id: int | None = None
        self._namer: Namer
        if isinstance(channels, EnergyAxis):
            self._namer = SpectrumNamer(channels, beam_kv, library)
        else:
            self._namer = WindowNamer(channels, beam_kv, library)

    def state(self) -> Any:
        return {
            "version": _STATE_VERSION,
            "settled": self.settled,
            "settled_ids": self.settled_ids,
            "latest_ids": self._latest_ids,
            "hole_id": self._hole_id,
            "records": self.records,
            "corrections": self.corrections,
            "namer": self._namer.state(),
        }

    def restore(self, phases: Mapping[int, Phase], state: Any) -> None:
        self.phases = dict(phases)
        if not isinstance(state, dict):
            return self._restore_version_1(*state[:3])
        self.settled = Mixture(*state["settled"])
        self.settled_ids = list(state["settled_ids"])
        self._latest_ids = list(state["latest_ids"])
        self._hole_id = state["hole_id"]
        self.records = list(map(Record.of, state["records"]))
        self.corrections = Corrections.of(state["corrections"])
        self._namer.restore(state["namer"])

    def _restore_version_1(self, settled: Any, ids: Sequence[int], records: Any) -> None:
        """Its phases keep their names until the run next maps a field."""
        self.settled = Mixture(*settled)
        self.settled_ids = list(ids)
        for sums, size, _, _, is_dark, reference in records:
            self.records.append(Record(sums, size, None if reference is None else Reading(reference, is_dark=is_dark)))

    @property
    def ids_in_use(self) -> list[int]:
        """Settled phases first. Other open fields may hold a few more."""
        children = [division.child for division in self.corrections.divisions]
        ids = dict.fromkeys([*self.settled_ids, *children, *self._latest_ids])
        return [key for key in ids if key not in self.corrections.retired and key != self._hole_id]

    def listed_shares(self) -> Generator[int, None, np.ndarray]:
        """Those of the library's materials, in the bins."""
        return shares(self.bins.apply((yield from self._namer.listed_shares())).astype(float))

    def identify(self, found: Mixture, taken: list[int]) -> list[int]:
        """An id for each phase found, other than those `taken`: that of a like earlier phase, or a new one."""
        reserved = {*taken, *self.corrections.retired, *(each.child for each in self.corrections.divisions)}
        free = [key for key in range(len(self.records)) if key not in reserved and key != self._hole_id]
        earlier = np.array([self.records[key].sums for key in free]).reshape(-1, self.bins.size)
        doubts = np.array([0.02 / (1 + self.records[key].size) ** 0.5 for key in free])
        models = shares(earlier)
        ids: list[int] = []
        for sums, size in zip(*found, strict=True):
            apart = np.maximum(distance(sums, models, earlier.sum(axis=1))[0], 0) + doubts
            if apart.min(initial=np.inf) < _SAME_ID:
                key = free[apart.argmin()]
                doubts[apart.argmin()] = np.inf
                self.records[key].sums = sums
                self.records[key].size = size
            else:
                key = self.add(sums, size, [*taken, *ids])
            ids.append(key)
        return ids

    def add(self, sums: np.ndarray, size: float, beside: Sequence[int]) -> int:
        key = len(self.records)
        self.records.append(Record(sums, size))
        used = {self.phases[other].color for other in (*beside, *self.ids_in_use)}
        self.phases[key] = Phase(key, f"Phase {key}", unused_color(used), "unknown")
        return key

    def hole_id(self) -> int:
        """That of the background which gives too few counts to have a spectrum."""
        if self._hole_id is None:
            self._hole_id = self.add(np.zeros(self.bins.size), 0.0, ())
            self.phases[self._hole_id] = replace(background().phase, id=self._hole_id)
        return self._hole_id

    def settle(self, ids: list[int], added: Mixture, found: Found) -> None:
        """Take in what a closing field added to each of its phases."""
        for row, key in enumerate(ids):
            parts = found.parts_of(row, _MOST_PARTS)
            earlier = self.records[key].parts
            if parts.sums.sum() > (earlier.sums.sum() if earlier else 0):
                self.records[key].parts = parts
        fresh = [key for key in ids if key not in self.settled_ids]
        self.settled_ids = self.settled_ids + fresh
        self.settled = self.settled.join(Mixture(np.zeros((len(fresh), added.sums.shape[1])), np.zeros(len(fresh))))
        rows = [self.settled_ids.index(key) for key in ids]
        self.settled.sums[rows] += added.sums
        self.settled.sizes[rows] += added.sizes
        for key, sums, size in zip(self.settled_ids, *self.settled, strict=True):
            self.records[key].sums = sums
            self.records[key].size = size
        self._namer.settle()

    def counts_read(self, key: int) -> float:
        record = self.records[key]
        return float(record.reading.counts.sum()) if record.reading and not record.is_outdated else 0.0

    def describe(self, ids: Sequence[int], fresh: Mapping[int, Reading], is_final: bool) -> Generator[int]:
        """Name the phases `ids` of a field, some of which have `fresh` readings."""
        for key, reading in fresh.items():
            self.records[key].reading = reading
            self.records[key].is_outdated = False
        self._latest_ids = list(ids)
        readings = {key: held for key in self.ids_in_use if (held := self.records[key].reading)}
        changed = [key for key in readings if key in fresh or self.records[key].description is None]
        if changed:
            lessons = [lesson.entry for lesson in self.corrections.lessons]
            for key, description in (yield from self._namer.describe(readings, changed, lessons, is_final)).items():
                self.records[key].description = description
        self._latest_ids = list(ids)
        self.show()

    def show(self) -> None:
        """Bring `phases` up to date with the descriptions and the corrections."""
        in_use = self.ids_in_use
        descriptions = {key: description for key in in_use if (description := self._description(key))}
        sizes = {key: self.records[key].size for key in descriptions}
        shown = distinct_phases(descriptions, sizes, self.corrections.kept_apart)
        wanted = {key: self.phases[key].color for key in in_use if self.phases[key].color != BACKGROUND}
        given = {key: phase.color for key, phase in shown.items() if phase.color}
        colors = distinct_colors(
            dict.fromkeys(in_use, "") | wanted | given, sorted(in_use, key=lambda key: key not in given)
        )
        names = {phase.name.casefold() for phase in shown.values()}
        for key, before in self.phases.items():
            if key in shown:
                phase = replace(shown[key], id=key, color=given.get(key) or colors[key])
            elif before.name.casefold() in names and not before.is_background:
                phase = replace(before, name=f"{before.name} ({key})")
            else:
                continue
            if phase != before:  # closed fields hold on to their phases, and can share those that stay the same
                self.phases[key] = phase

    def _description(self, key: int) -> Description | None:
        description = self.records[key].description
        if name := self.corrections.name_of(key):
            phase = description.phase if description else self.phases[key]
            group, density = group_and_density(name)
            phase = replace(phase, name=name, color="", status="named", group=group, density_g_cm3=density)
            return Description(phase, True)
        return description
