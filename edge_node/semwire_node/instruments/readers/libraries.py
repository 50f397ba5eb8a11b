"""Libraries from disk: reference spectra, tables of formulas, and the phases saved from a run."""

import json
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt

from semwire.client import library as saved
from semwire.errors import InputError
from semwire.wire.checks import check_channels, check_name
from semwire.wire.messages import Channels
from semwire_node.chemistry.xray import mass_fractions
from semwire_node.instruments.readers import read
from semwire_node.instruments.readers.tables import read_table
from semwire_node.instruments.readers.vendor import SPECTRUM_SUFFIXES
from semwire_node.phases.library import Entry, Library, starter_entries
from semwire_node.settings import Settings

_NAME_HEADINGS = ("name", "mineral", "phase")


class _SavedPhase(Settings):
    name: str
    color: Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]
    background: bool
    counts: list[NonNegativeInt]


class _Saved(Settings):
    format: str
    format_version: int
    run: str
    beam_kv: float | None
    channels: Channels
    phases: list[_SavedPhase]


def read_library(paths: Sequence[Path] | None) -> Library | None:
    """One library from all these files and folders; the name `starter` stands for the shipped minerals."""
    if not paths:
        return None
    entries = [entry for path in paths for entry in _entries(path)]
    if not entries:
        raise InputError("bad_file", f"{paths[0]} holds no spectra ({', '.join(SPECTRUM_SUFFIXES)}) or phases")
    for entry in entries:
        check_name("library entry", entry.name)
    return Library(entries, ", ".join(path.name for path in paths))


def _entries(path: Path) -> list[Entry]:
    if path == Path("starter") and not path.exists():
        return starter_entries()
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if file.suffix.lower() in SPECTRUM_SUFFIXES]
        return [entry for file in files for entry in _entries(file)]
    if path.suffix.lower() in SPECTRUM_SUFFIXES:
        spectrum = read(path)
        if spectrum.shape != (1, 1):
            raise InputError("bad_file", f"{path} is a map, not a reference spectrum; map it, and save its phases")
        counts = spectrum.measure(np.zeros((1, 2), int), np.random.default_rng(0))[0].astype(float)
        return [Entry(path.stem, counts=counts, channels=spectrum.channels, beam_kv=spectrum.beam_kv)]
    return _saved_phases(path) if path.suffix.lower() == ".json" else _formulas(path)


def _saved_phases(path: Path) -> list[Entry]:
    try:
        values = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError("bad_file", f"{path} is not JSON: {error}") from None
    stamp = (values.get("format"), values.get("format_version")) if isinstance(values, dict) else None
    if stamp != (saved.FORMAT, saved.FORMAT_VERSION):
        raise InputError("bad_file", f"{path} is not a version {saved.FORMAT_VERSION} library from run.save_library()")
    library = _Saved.parse(values, path)
    check_channels(library.channels)
    if any(len(phase.counts) != len(library.channels) for phase in library.phases):
        raise InputError("bad_file", f"{path} has a phase whose counts do not fit its {len(library.channels)} channels")
    return [
        Entry(p.name, None, np.array(p.counts, float), library.channels, library.beam_kv, p.color, p.background)
        for p in library.phases
    ]


def _formulas(path: Path) -> list[Entry]:
    table = read_table(
        path, lambda found: "formula" in found and not found.isdisjoint(_NAME_HEADINGS), "name and formula"
    )
    name, formula, density = table.column(*_NAME_HEADINGS), table.column("formula"), table.column("density")
    assert name is not None and formula is not None
    densities = (
        np.zeros(len(table.rows)) if density is None else table.numbers(density, blank=0, may_be_thousands=False)
    )
    entries = []
    for index, row in enumerate(table.rows):
        plain = unicodedata.normalize("NFKC", row[formula])  # subscripts become digits
        try:
            check_name("mineral", row[name])
            mass_fractions(plain)
        except InputError as error:
            raise table.fault(index, error.message) from None
        if not 0 <= densities[index] < 25:
            raise table.fault(index, f"the density is {densities[index]:g}; give it in g/cm³")
        entries.append(Entry(row[name], plain, density_g_cm3=float(densities[index]) or None))
    return entries
