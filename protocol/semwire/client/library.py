"""A run's phases with their spectra, the file that keeps them, and libraries on their way to a worker."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from semwire.errors import InputError
from semwire.wire import limits
from semwire.wire.messages import Phase, Phases, StartRun

FORMAT = "semwire-library"
FORMAT_VERSION = 2
_TABLES = (".csv", ".tsv", ".txt")
STARTER = "starter"
"""In place of a file, this stands for the shipped table of minerals."""

Paths = str | PathLike[str] | Sequence[str | PathLike[str]]


@dataclass(frozen=True, eq=False)
class PhaseSpectrum:
    phase: Phase
    points: int
    """How many measured pixels the maps give to this phase."""
    spectrum: np.ndarray
    """Their counts summed, on the run's channels."""


def write_library(path: Path, start: StartRun, phases: Phases) -> None:
    by_id = {phase.id: phase for phase in phases.classes}
    by_name = {phase.name.casefold(): phase for phase in phases.classes}
    entries = [
        _entry(by_id[key], counts) for key, counts in zip(phases.reference_ids.tolist(), phases.references, strict=True)
    ]
    for row, (name, wt_pct) in enumerate(phases.taught):
        assert phases.taught_counts is not None
        if phase := by_name.get(name.casefold()):
            entries.append(_entry(phase, phases.taught_counts[row]) | {"taught": True, "wt_pct": wt_pct})
    library = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "run": start.run,
        "beam_kv": start.beam_kv,
        "channels": start.channels,
        "phases": entries,
    }
    draft = path.with_name(path.name + ".part")
    draft.write_text(json.dumps(library, default=vars), encoding="utf-8")
    draft.replace(path)


def _entry(phase: Phase, counts: np.ndarray) -> dict[str, Any]:
    return {
        "name": phase.name,
        "color": phase.color,
        "background": phase.status == "background",
        "group": phase.group,
        "density_g_cm3": phase.density_g_cm3,
        "counts": counts.round().astype(np.int64).tolist(),
    }


def pack_files(library: Paths, encoding: str | None = None) -> np.ndarray:
    """The worker reads them, for it has the readers. A folder's files go under its name."""
    files: dict[str, Path | None] = {}
    for path in map(Path, [library] if isinstance(library, str | PathLike) else library):
        if path == Path(STARTER) and not path.exists():
            found: dict[str, Path | None] = {STARTER: None}
        elif path.is_dir():
            found = {f"{path.resolve().name}/{file.name}": file for file in sorted(path.iterdir()) if file.is_file()}
        else:
            found = {path.name: path}
        if twice := found.keys() & files.keys():
            raise InputError("bad_file", f"the library has two files named {twice.pop()}; rename one")
        files |= found
    try:
        if (size := sum(file.stat().st_size for file in files.values() if file)) > limits.LIBRARY_BYTES:
            raise InputError(
                "too_large",
                f"the library's files take {size} bytes but a client may send {limits.LIBRARY_BYTES}; "
                "give it to `semwire serve --library`",
            )
        contents = {name: file and _content(file, encoding) for name, file in files.items()}
    except OSError as error:
        raise InputError("bad_file", f"cannot read {error.filename}: {error.strerror}") from None
    return np.frombuffer(msgpack.packb(contents), np.uint8)


def _content(file: Path, encoding: str | None) -> bytes:
    if not encoding or file.suffix.lower() not in _TABLES:
        return file.read_bytes()
    try:
        return file.read_text(encoding).encode()
    except (UnicodeError, LookupError) as error:
        raise InputError("bad_file", f"cannot read {file} as {encoding} text: {error}") from None
