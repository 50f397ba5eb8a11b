"""A run's phases with their spectra, and the file that keeps them for a later run."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from semwire.wire.messages import Phase, Phases, StartRun

FORMAT = "semwire-library"
FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class PhaseSpectrum:
    phase: Phase
    points: int
    """How many measured pixels the maps give to this phase."""
    spectrum: np.ndarray
    """Their counts summed, on the run's channels."""


def write_library(path: Path, start: StartRun, phases: Phases) -> None:
    by_id = {phase.id: phase for phase in phases.classes}
    library = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "run": start.run,
        "beam_kv": start.beam_kv,
        "channels": start.channels,
        "phases": [
            {
                "name": by_id[key].name,
                "color": by_id[key].color,
                "background": by_id[key].status == "background",
                "counts": counts.round().astype(np.int64).tolist(),
            }
            for key, counts in zip(phases.reference_ids.tolist(), phases.references, strict=True)
        ],
    }
    draft = path.with_name(path.name + ".part")
    draft.write_text(json.dumps(library, default=vars), encoding="utf-8")
    draft.replace(path)
