"""Libraries from disk: reference spectra, tables of formulas, and the phases saved from a run."""

import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgpack
import numpy as np
from pydantic import Field, NonNegativeInt, TypeAdapter

from semwire.client import library as saved
from semwire.errors import InputError
from semwire.wire import limits
from semwire.wire.checks import check_channels, check_name
from semwire.wire.messages import Channels
from semwire_node.chemistry.formulas import composition_of_analysis, corners
from semwire_node.instruments.readers import SPECTRUM_SUFFIXES, read
from semwire_node.instruments.readers.tables import read_table
from semwire_node.phases.library import Entry, Library
from semwire_node.settings import Settings

_NAME_HEADINGS = ("name", "mineral", "phase")
_DENSEST = 25
# A file, or a file in a folder. No part is only dots, and none holds a separator or a drive.
_PLAIN_NAME = r"^\.*[^./\\:\x00][^/\\:\x00]*(/\.*[^./\\:\x00][^/\\:\x00]*)?$"
_SENT = TypeAdapter(dict[Annotated[str, Field(pattern=_PLAIN_NAME)], bytes | None])


class _SavedPhase(Settings):
    name: str
    color: Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]
    background: bool
    counts: list[NonNegativeInt]
    group: str | None = None
    density_g_cm3: Annotated[float, Field(gt=0, lt=_DENSEST)] | None = None
    wt_pct: dict[str, float] | None = None
    taught: bool = False


class _Saved(Settings):
    format: str
    format_version: int
    run: str
    beam_kv: float | None
    channels: Channels
    phases: list[_SavedPhase]


def read_library(paths: Sequence[Path] | None, encoding: str | None = None) -> Library | None:
    """One library from all these files and folders; the name `starter` stands for the shipped minerals."""
    if not paths:
        return None
    files = [path for path in paths if path != Path(saved.STARTER) or path.exists()]
    return _library(files, ", ".join(path.name for path in paths), len(files) < len(paths), encoding)


def read_sent_library(packed: bytes) -> Library:
    """From what `start_run(library=...)` sends. Names are checked, for they become paths in a scratch folder."""
    try:
        contents = _SENT.validate_python(msgpack.unpackb(packed), strict=True)
    except ValueError, msgpack.UnpackException:
        raise InputError("bad_file", "a library must be a map from plain file names to their bytes") from None
    tops = list(dict.fromkeys(name.split("/")[0] for name in contents))
    with tempfile.TemporaryDirectory(prefix="semwire-") as scratch:
        try:
            for name, content in contents.items():
                if content is not None:
                    Path(scratch, name).parent.mkdir(exist_ok=True)
                    Path(scratch, name).write_bytes(content)
            files = [Path(scratch, top) for top in tops if contents.get(top, b"") is not None]
            return _library(files, ", ".join(tops), len(files) < len(tops), None)
        except InputError as error:
            raise InputError(error.code, error.message.replace(scratch + os.sep, "")) from None
        except OSError as error:
            raise InputError("bad_file", f"the library's files cannot be unpacked: {error.strerror}") from None


def _library(files: Sequence[Path], name: str, with_starter: bool, encoding: str | None) -> Library:
    entries = [entry for path in files for entry in _entries(path, encoding)]
    if not entries and (files or not with_starter):
        raise InputError("bad_file", f"{name} holds no spectra ({', '.join(SPECTRUM_SUFFIXES)}) or phases")
    if len(entries) > limits.LIBRARY_ENTRIES:
        raise InputError("too_large", f"{name} has {len(entries)} entries but the limit is {limits.LIBRARY_ENTRIES}")
    for entry in entries:
        check_name("library entry", entry.name)
    return Library(_with_standards(entries), name[: limits.NAME_CHARS], with_starter)


def _with_standards(entries: list[Entry]) -> list[Entry]:
    """A spectrum file and a table's row of the same name are one entry: a standard."""
    rows = {entry.name.casefold(): entry for entry in entries if entry.counts is None}
    spectra = {entry.name.casefold() for entry in entries if entry.counts is not None and not entry.color}
    joined = []
    for entry in entries:
        row = rows.get(entry.name.casefold())
        if entry.counts is not None and row and not entry.color:
            joined.append(replace(row, counts=entry.counts, channels=entry.channels, beam_kv=entry.beam_kv))
        elif entry.counts is not None or entry.name.casefold() not in spectra:
            joined.append(entry)
    return joined


def _entries(path: Path, encoding: str | None) -> list[Entry]:
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if file.suffix.lower() in SPECTRUM_SUFFIXES]
        return [entry for file in files for entry in _entries(file, encoding)]
    if path.suffix.lower() in SPECTRUM_SUFFIXES:
        spectrum = read(path)
        if spectrum.shape != (1, 1):
            raise InputError("bad_file", f"{path} is a map, not a reference spectrum; map it, and save its phases")
        counts = spectrum.measure(np.zeros((1, 2), int), np.random.default_rng(0))[0].astype(float)
        return [Entry(path.stem, counts=counts, channels=spectrum.channels, beam_kv=spectrum.beam_kv)]
    return _saved_phases(path) if path.suffix.lower() == ".json" else _formulas(path, encoding)


def _saved_phases(path: Path) -> list[Entry]:
    try:
        values = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError("bad_file", f"{path} is not JSON: {error}") from None
    stamp = (values.get("format"), values.get("format_version")) if isinstance(values, dict) else None
    if stamp not in [(saved.FORMAT, version) for version in range(1, saved.FORMAT_VERSION + 1)]:
        raise InputError(
            "bad_file", f"{path} is not a library from run.save_library(), of version {saved.FORMAT_VERSION} or earlier"
        )
    library = _Saved.parse(values, path)
    check_channels(library.channels)
    if any(len(phase.counts) != len(library.channels) for phase in library.phases):
        raise InputError("bad_file", f"{path} has a phase whose counts do not fit its {len(library.channels)} channels")
    entries = []
    for phase in library.phases:
        if phase.wt_pct:
            composition_of_analysis(phase.wt_pct)
        measured: dict[str, Any] = {
            "counts": np.array(phase.counts, float),
            "channels": library.channels,
            "beam_kv": library.beam_kv,
        }
        entries.append(Entry(**vars(phase) | measured))
    return entries


def _formulas(path: Path, encoding: str | None) -> list[Entry]:
    table = read_table(
        path, encoding, lambda found: "formula" in found and not found.isdisjoint(_NAME_HEADINGS), "name and formula"
    )
    name = table.column(*_NAME_HEADINGS)
    formula = table.column("formula")
    density = table.column("density")
    group = table.column("group")
    assert name is not None and formula is not None
    densities = (
        np.zeros(len(table.rows)) if density is None else table.numbers(density, blank=0, may_be_thousands=False)
    )
    entries = []
    for index, row in enumerate(table.rows):
        try:
            check_name("mineral", row[name])
            corners(row[formula])
        except InputError as error:
            raise table.fault(index, error.message) from None
        if not 0 <= densities[index] < _DENSEST:
            raise table.fault(index, f"the density is {densities[index]:g}; give it in g/cm³")
        own_group = None if group is None else row[group] or None
        entries.append(Entry(row[name], row[formula], density_g_cm3=float(densities[index]) or None, group=own_group))
    return entries
