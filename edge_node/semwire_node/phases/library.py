"""The materials that a user expects: by formula, by spectrum, or by both, which makes a standard."""

import hashlib
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from semwire.errors import InputError
from semwire.wire.messages import Channels, EnergyAxis
from semwire_node.channels import describe, match_channels
from semwire_node.chemistry.emission import ASSUMED_KV
from semwire_node.chemistry.formulas import composition_of, composition_of_analysis
from semwire_node.packing import pack, unpack

_SAME_KV_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Entry:
    name: str
    formula: str | None = None
    counts: np.ndarray | None = None
    channels: Channels = ()
    beam_kv: float | None = None
    color: str | None = None
    background: bool = False
    density_g_cm3: float | None = None
    group: str | None = None
    wt_pct: dict[str, float] | None = None
    """An analysis by other means, by element or oxide."""
    taught: bool = False

    @property
    def true_composition(self) -> np.ndarray | None:
        if self.wt_pct:
            return composition_of_analysis(self.wt_pct)
        return composition_of(self.formula) if self.formula else None

    def counts_under(self, channels: Channels, beam_kv: float | None) -> np.ndarray | None:
        """Its counts on these channels, if they were measured in much the same way."""
        if self.counts is None or not is_same_beam(self.beam_kv, beam_kv):
            return None
        if isinstance(channels, EnergyAxis) or isinstance(self.channels, EnergyAxis):
            return self.counts if self.channels == channels else None
        return match_channels(self.channels, channels).apply(self.counts[None])[0]


def is_same_beam(one_kv: float | None, other_kv: float | None) -> bool:
    return not (one_kv and other_kv) or abs(one_kv - other_kv) <= _SAME_KV_SHARE * other_kv


class Library:
    def __init__(self, entries: list[Entry], name: str = "own", with_starter: bool = False) -> None:
        """`with_starter`, what fits no entry may be named from the shipped table of minerals."""
        self.entries = entries
        self.name = name
        self.with_starter = with_starter

    @property
    def is_default(self) -> bool:
        return self.name == DEFAULT_NAME

    @cached_property
    def packed(self) -> bytes:
        return pack({"entries": self.entries, "name": self.name, "with_starter": self.with_starter})

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.packed).hexdigest()[:16]

    @classmethod
    def unpack(cls, packed: bytes) -> Library:
        saved = unpack(packed)
        return cls(list(map(entry_of, saved["entries"])), saved["name"], saved["with_starter"])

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
        unlike = sorted({entry.beam_kv or 0 for entry in self.entries if not is_same_beam(entry.beam_kv, beam_kv)})
        if unlike:
            notes.append(
                f"the run uses {beam_kv:g} kV but library spectra were taken at "
                f"{', '.join(f'{kv:g}' for kv in unlike)} kV; "
                "line ratios differ, so known phases may be flagged unknown"
            )
        if not beam_kv and self.entries:
            notes.append(
                f"the run gives no beam_kv, so it cannot be checked against the library; "
                f"formulas assume {ASSUMED_KV:g} kV"
            )
        return tuple(notes)


def entry_of(saved: dict[str, Any]) -> Entry:
    channels = saved["channels"]
    return replace(Entry(**saved), channels=EnergyAxis(**channels) if isinstance(channels, dict) else channels)


DEFAULT_NAME = "starter (suggestions only)"


@cache
def default_library() -> Library:
    return Library([], DEFAULT_NAME, with_starter=True)
