"""A run's phases with their spectra, and the file that keeps them for a later run."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from semwire.messages import Phase, StartRun

FORMAT = "semwire-library"
FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class PhaseSpectrum:
    phase: Phase
    points: int
    """How many measured pixels the maps give to this phase."""
    spectrum: np.ndarray
    """Their counts summed, on the run's channels."""


def write_library(path: Path, start: StartRun, phases: Sequence[PhaseSpectrum]) -> None:
    library = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "run": start.run,
        "beam_kv": start.beam_kv,
        "channels": start.channels,
        "phases": [
            {
                "name": entry.phase.name,
                "color": entry.phase.color,
                "background": entry.phase.status == "background",
                "counts": entry.spectrum.round().astype(np.int64).tolist(),
            }
            for entry in phases
            if entry.points
        ],
    }
    draft = path.with_name(path.name + ".part")
    draft.write_text(json.dumps(library, default=vars), encoding="utf-8")
    draft.replace(path)
