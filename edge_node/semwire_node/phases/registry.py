"""The phases of one run: their ids, colours and names.

Invariants: an id is given once and always means the same material; a phase that a closed field holds is
`settled`, and every later fit starts from it. Any other is provisional, and a fit may drop it.
"""

from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from semwire.wire.messages import Channels, Phase
from semwire_node.chemistry.colors import BACKGROUND, class_color
from semwire_node.phases.counting import Mixture, distance, shares
from semwire_node.phases.elements import Composition, estimate_shift, read_composition
from semwire_node.phases.library import Library, distances, distances_if_blended

# A refit moves a phase by less than this, in nats a count.
_SAME_ID = 0.06
# Signature distances within which a library entry fits: the least and most allowed, and for a mere suggestion.
_TIGHT, _LOOSE, _SUGGEST = 0.05, 0.15, 0.25


@dataclass
class _Record:
    sums: np.ndarray
    size: float
    composition: Composition | None = None
    read_from: float = 0.0
    """The counts behind `composition`."""
    dark: bool = False
    reference: np.ndarray | None = None
    apart: np.ndarray | None = None
    """From each entry of the library that the worker has now."""


class PhaseRegistry:
    def __init__(self, channels: Channels, beam_kv: float | None, bins: int, library: Library) -> None:
        self.settled = Mixture.empty(bins)
        self.settled_ids: list[int] = []
        self.phases: dict[int, Phase] = {}
        self._channels, self._beam_kv, self._library = channels, beam_kv, library
        self._records: list[_Record] = []
        self._shift_kev, self._shift_from = 0.0, 0.0

    def state(self) -> Any:
        records = [(r.sums, r.size, r.composition, r.read_from, r.dark, r.reference) for r in self._records]
        return self.settled, self.settled_ids, records, self._shift_kev, self._shift_from

    def restore(self, phases: Mapping[int, Phase], state: Any) -> None:
        settled, ids, records, self._shift_kev, self._shift_from = state
        self.phases, self.settled, self.settled_ids = dict(phases), Mixture(*settled), list(ids)
        self._records = [_Record(sums, size, read and Composition(*read), *rest) for sums, size, read, *rest in records]

    def identify(self, found: Mixture, taken: list[int]) -> list[int]:
        """An id for each phase found, other than those `taken`: that of a like earlier phase, or a new one."""
        ids: list[int] = []
        for sums, size in zip(*found, strict=True):
            free = [i for i in range(len(self._records)) if i not in taken and i not in ids]
            key = len(self._records)
            if free:
                earlier = np.array([self._records[i].sums for i in free])
                apart = distance(sums, shares(earlier), earlier.sum(axis=1))[0]
                doubt = np.maximum(apart, 0) + [0.02 / (1 + self._records[i].size) ** 0.5 for i in free]
                key = free[doubt.argmin()] if doubt.min() < _SAME_ID else key
            if key == len(self._records):
                self._records.append(_Record(sums, size))
                self.phases[key] = Phase(key, f"Phase {key}", class_color(key), "unknown")
            self._records[key].sums, self._records[key].size = sums, size
            ids.append(key)
        return ids

    def settle(self, ids: list[int], added: Mixture) -> None:
        """Take in what a closing field added to each of its phases."""
        fresh = [key for key in ids if key not in self.settled_ids]
        self.settled_ids = self.settled_ids + fresh
        self.settled = self.settled.join(Mixture(np.zeros((len(fresh), added.sums.shape[1])), np.zeros(len(fresh))))
        rows = [self.settled_ids.index(key) for key in ids]
        self.settled.sums[rows] += added.sums
        self.settled.sizes[rows] += added.sizes

    def reference(self, key: int) -> np.ndarray | None:
        """The sum of the phase's purest spectra."""
        return self._records[key].reference

    def counts_read(self, key: int) -> float:
        return self._records[key].read_from

    def describe(self, spectra: dict[int, np.ndarray], dark: set[int]) -> Generator[int, None, None]:
        """Name phases from sums of their purest spectra. `dark` ones give few X-rays and little BSE signal."""
        if not spectra:
            return
        total = np.sum(list(spectra.values()), axis=0)
        if total.sum() > 3 * self._shift_from:
            self._shift_kev = yield from estimate_shift(total, self._channels)
            self._shift_from = total.sum()
        signatures = yield from self._library.signatures(self._channels, self._beam_kv)
        for key, counts in spectra.items():
            record = self._records[key]
            record.composition = read_composition(counts, self._channels, self._shift_kev)
            record.read_from, record.dark, record.reference = float(counts.sum()), key in dark, counts
            record.apart = None
            yield 20_000
        read = [(record, record.composition.signature) for record in self._records if record.composition]
        for record, signature in read:
            if record.apart is None:
                # A host is more plentiful than what it holds, and is not the same material under an old id.
                hosts = np.array([own for other, own in read if other.size > record.size / 2]).reshape(
                    -1, len(signature)
                )
                hosts = hosts[distances(signature, hosts, self._channels) > _SUGGEST]
                record.apart = distances_if_blended(signature, signatures, hosts, self._channels)
                yield 8000
        # How well the best-matched phases fit shows how well the library suits this detector.
        fits = [record.apart.min() for record in self._records if record.apart is not None and record.read_from]
        limit = float(np.clip(2.5 * np.percentile(fits or [0], 25), _TIGHT, _LOOSE))
        for key, phase in self.phases.items():
            named = self._name(phase, self._records[key], limit)
            if named != phase:  # closed fields hold on to their phases, and can share those that stay the same
                self.phases[key] = named

    def _name(self, phase: Phase, record: _Record, limit: float) -> Phase:
        if record.composition is None or record.apart is None:
            return phase
        main, color = record.composition.main, class_color(phase.id)
        entries = [self._library.entries[i] for i in np.argsort(record.apart, kind="stable")]
        # With few counts, noise moves the signature and minor elements go unseen.
        excess = record.apart.min() - min(2 / (record.read_from + 1) ** 0.5 + 400 / (record.read_from + 1), _LOOSE)
        suggestions = tuple(dict.fromkeys(entry.name for entry in entries))[:3]
        formula, named = "-".join(main) or "low counts", self._library.definite and excess < limit
        # The signature leaves carbon out, so only a saved background can speak for a carbon spectrum.
        if record.composition.carbon > 0.6 or (entries[0].background if named else record.dark):
            return Phase(phase.id, "Background", BACKGROUND, "background", main)
        if named:
            return Phase(
                phase.id,
                entries[0].name,
                entries[0].color or color,
                "library",
                main,
                suggestions,
                (),
                entries[0].density_g_cm3,
            )
        if not self._library.definite and excess < _SUGGEST:
            return Phase(phase.id, f"{formula} ({entries[0].name}?)", color, "suggested", main, suggestions)
        return Phase(phase.id, f"Unknown {formula}", color, "unknown", main, suggestions)
