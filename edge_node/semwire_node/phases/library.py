"""Known materials, and which of them a spectrum fits."""

import hashlib
from collections.abc import Generator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.optimize import nnls

from semwire.errors import InputError
from semwire.wire.messages import Channels, EnergyAxis
from semwire_node.channels import describe, match_channels, rebin
from semwire_node.chemistry import xray
from semwire_node.chemistry.minerals import minerals
from semwire_node.packing import pack, unpack
from semwire_node.phases.elements import AXIS, estimate_shift, main_line_kev, read_composition

ASSUMED_KV = 20.0
# Windows, take-off angles and coatings make one end of a spectrum stronger than the other.
_TILTS = (AXIS.centres_kev / 2) ** np.linspace(-0.3, 0.3, 7)[:, None]
_MOST_FOREIGN = 0.25
_WINDOW_KEV = 0.07


@dataclass(frozen=True, eq=False)
class Entry:
    """A material known by its formula, or by measured counts."""

    name: str
    formula: str | None = None
    counts: np.ndarray | None = None
    channels: Channels = ()
    beam_kv: float | None = None
    color: str | None = None
    background: bool = False
    density_g_cm3: float | None = None


class Library:
    def __init__(self, entries: list[Entry], name: str = "own", definite: bool = True) -> None:
        """A `definite` library's names are given to phases; any other's are only suggested."""
        self.entries = entries
        self.name = name
        self.definite = definite
        self._signatures: dict[tuple[Channels | None, float], np.ndarray] = {}

    @cached_property
    def packed(self) -> bytes:
        return pack({"entries": self.entries, "name": self.name, "definite": self.definite})

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.packed).hexdigest()[:16]

    @classmethod
    def unpack(cls, packed: bytes) -> "Library":
        saved = unpack(packed)
        entries = []
        for entry in saved["entries"]:
            channels = entry["channels"]
            entries.append(
                Entry(**entry | {"channels": EnergyAxis(**channels) if isinstance(channels, dict) else channels})
            )
        return cls(entries, saved["name"], saved["definite"])

    def check(self, channels: Channels, beam_kv: float | None) -> tuple[str, ...]:
        """Raise if a run cannot be compared with this library, and return what its user should know."""
        notes = []
        for entry in self.entries:
            if entry.counts is not None and not isinstance(entry.channels, EnergyAxis):
                try:
                    match_channels(entry.channels, channels)
                except InputError:
                    raise InputError(
                        "model_mismatch",
                        f"the run has {describe(channels)} but the library has {describe(entry.channels)}",
                    ) from None
        voltages = sorted({entry.beam_kv for entry in self.entries if entry.beam_kv})
        if beam_kv and (unlike := [kv for kv in voltages if abs(kv - beam_kv) > 0.1 * beam_kv]):
            notes.append(
                f"the run uses {beam_kv:g} kV but library spectra were taken at "
                f"{', '.join(f'{kv:g}' for kv in unlike)} kV; "
                "line ratios differ, so known phases may be flagged unknown"
            )
        if not beam_kv and self.definite:
            notes.append(
                f"the run gives no beam_kv, so it cannot be checked against the library; "
                f"formulas assume {ASSUMED_KV:g} kV"
            )
        return tuple(notes)

    def signatures(self, channels: Channels, beam_kv: float | None) -> Generator[int, None, np.ndarray]:
        """Each entry's signature as a run with these settings would show it."""
        key = None if isinstance(channels, EnergyAxis) else channels, round(beam_kv or ASSUMED_KV, 1)
        if key not in self._signatures:
            rows = []
            for entry in self.entries:
                rows.append((yield from _signature(entry, *key)))
                yield 30_000
            self._signatures[key] = np.array(rows)
        return self._signatures[key]


def _signature(entry: Entry, windows: Channels | None, beam_kv: float) -> Generator[int, None, np.ndarray]:
    counts, channels, shift = entry.counts, entry.channels, 0.0
    if counts is None:
        counts, channels = 1e6 * xray.spectrum(entry.formula or "", AXIS, beam_kv), AXIS
    else:
        shift = yield from estimate_shift(counts, channels)
    if windows is None or isinstance(windows, EnergyAxis):
        return read_composition(counts, channels, shift).signature
    if isinstance(channels, EnergyAxis):
        lines = [main_line_kev(name.split()[0].capitalize()) or -1.0 for name in windows]
        spans = (np.array([line - _WINDOW_KEV, line + _WINDOW_KEV]) for line in lines)
        counts = np.array([rebin(channels.edges_kev - shift, span).apply(counts[None])[0, 0] for span in spans])
    else:
        counts = match_channels(channels, windows).apply(counts[None])[0]
    return read_composition(counts, windows).signature


def distances(signature: np.ndarray, signatures: np.ndarray, channels: Channels) -> np.ndarray:
    """Hellinger distances from 0 to 1; for spectra, at the tilt that suits each entry best."""
    tilted = signature * (_TILTS if isinstance(channels, EnergyAxis) else np.ones((1, 1)))
    overlap = np.sqrt(tilted / tilted.sum(axis=1, keepdims=True)) @ np.sqrt(signatures).T
    return np.sqrt(np.maximum(1 - overlap.max(axis=0), 0))


def distances_if_blended(
    signature: np.ndarray, signatures: np.ndarray, hosts: np.ndarray, channels: Channels
) -> np.ndarray:
    """As `distances`, allowing that a grain smaller than the beam's reach holds a little of the `hosts` around it."""
    apart, scale = distances(signature, signatures, channels), 1 / np.sqrt(signature + 0.1 / len(signature))
    for row in np.argsort(apart, kind="stable")[: 3 * bool(len(hosts))]:
        parts = np.vstack([signatures[row], hosts])
        weights = nnls((parts * scale).T, signature * scale, maxiter=50 * len(parts))[0]
        if (foreign := 1 - weights[0] / weights.sum()) < _MOST_FOREIGN:
            blended = distances(signature, (weights / weights.sum() @ parts)[None], channels)[0]
            apart[row] = min(apart[row], blended + 0.15 * foreign)
    return apart


@cache
def starter_entries() -> list[Entry]:
    return [
        Entry(m.name, m.formula, density_g_cm3=m.density_g_cm3)
        for m in minerals().values()
        if m.starter and m.group != "background"
    ]


@cache
def starter() -> Library:
    return Library(starter_entries(), "starter (suggestions only)", definite=False)
