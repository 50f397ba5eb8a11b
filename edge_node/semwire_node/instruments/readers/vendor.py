"""Instrument files, through RosettaSciIO."""

import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from semwire.checks import check_channels
from semwire.messages import EnergyAxis

_PLUGINS = {".msa": "msa", ".emsa": "msa", ".spx": "bruker", ".spc": "edax", ".eds": "jeol"}
SPECTRUM_SUFFIXES = tuple(_PLUGINS)


@dataclass(frozen=True, eq=False)
class Spectrum:
    counts: np.ndarray
    channels: EnergyAxis
    beam_kv: float | None


def read_spectrum(path: Path) -> Spectrum:
    signal = import_module(f"rsciio.{_PLUGINS[path.suffix.lower()]}").file_reader(str(path))[0]
    axis = signal["axes"][-1]
    per_kev = 1 if re.search("kev", axis["units"], re.IGNORECASE) else 1000
    channels = EnergyAxis(axis["offset"] / per_kev, axis["scale"] / per_kev, len(signal["data"]))
    check_channels(channels)
    instrument: Any = next(iter(signal["metadata"].get("Acquisition_instrument", {}).values()), {})
    return Spectrum(np.asarray(signal["data"], float), channels, instrument.get("beam_energy"))
