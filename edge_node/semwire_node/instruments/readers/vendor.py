"""Instrument files, through RosettaSciIO."""

import io
import logging
import re
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from semwire.wire.messages import EnergyAxis
from semwire_node.instruments.readers.cubes import Cube, cube_specimen, wire_image
from semwire_node.instruments.readers.images import UM_PER_UNIT
from semwire_node.instruments.specimen import Specimen

PLUGINS = {
    ".msa": "msa", ".emsa": "msa", ".spx": "bruker", ".bcf": "bruker", ".spc": "edax", ".spd": "edax",
    ".eds": "jeol", ".pts": "jeol", ".img": "jeol", ".map": "jeol", ".elid": "phenom", ".rpl": "ripple",
    ".hspy": "hspy",
}  # fmt: skip
SPECTRUM_SUFFIXES = (".msa", ".emsa", ".spx", ".spc", ".eds", ".hspy")

Signal = dict[str, Any]


def read_signals(path: Path) -> list[Signal]:
    plugin = PLUGINS[path.suffix.lower()]
    module = import_module(f"rsciio.{plugin}")
    logging.getLogger("rsciio").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        if plugin == "msa":
            return _read_emsa(module, path)
        return module.file_reader(str(path), **{"lazy": True} if plugin == "hspy" else {})


def _read_emsa(module: Any, path: Path) -> list[Signal]:
    # RosettaSciIO finds a keyword's end only by ": ", which editors and some instruments leave out.
    text = re.sub(r"(?m)^(#[^:\n]*):[ \t]*", r"\1: ", path.read_text(encoding="latin-1").removeprefix("\xef\xbb\xbf"))
    signals = module.parse_msa_string(io.StringIO(re.sub(r"\n\s*\n", "\n", text.strip())), path.name)
    promised = re.search(r"(?m)^#NPOINTS\s*: ([\d.]+)", text)
    if not promised or len(signals[0]["data"]) < float(promised[1]):
        raise ValueError(
            f"it holds {len(signals[0]['data'])} channels, and its #NPOINTS line is missing or gives more; "
            "is it cut short, or not EMSA?"
        )
    return signals


def read_vendor(path: Path) -> Specimen:
    signals = read_signals(path)
    notes = []
    if path.suffix.lower() == ".pts":  # JEOL keeps a view's image in a file of its own
        beside = sorted(path.parent.glob("*.[iI][mM][gG]"))
        signals += [
            s for file in beside if file.stem.split("_")[0] == path.stem.split("_")[0] for s in read_signals(file)
        ]
    spectral = [signal for signal in signals if _energy_unit(signal)]
    pictures = [s for s in signals if not _energy_unit(s) and s["data"].ndim == 2 and s["data"].dtype.names is None]
    if not spectral:
        if not pictures:
            raise ValueError("it holds no image, and no spectrum with an energy axis in eV or keV")
        picture = pictures[0]
        return Specimen(
            path.stem, wire_image(np.asarray(picture["data"])), pixel_um=_pixel_um(picture), beam_kv=_beam_kv(picture)
        )
    maps, singles = ([s for s in spectral if s["data"].ndim == axes] for axes in (3, 1))
    signal = (maps or singles or spectral)[0]
    if len(spectral) > 1:
        notes.append(f"the file holds {len(spectral)} maps and spectra; this is {title(signal)!r}")
    data = signal["data"]
    axis = signal["axes"][-1]
    kind = signal["metadata"].get("Signal", {}).get("signal_type") or "EDS"
    if "EDS" not in kind.upper() or "loss" in str(axis["units"]).lower() or "scale" not in axis:
        raise ValueError(f"it holds {'EELS' if 'EDS' in kind.upper() else kind} data, not X-ray spectra")
    if data.ndim > 3:
        raise ValueError(f"its spectra have {data.ndim - 1} axes of position; a map has two")
    data = data.reshape((1,) * (3 - data.ndim) + data.shape)
    per_kev = 1 if _energy_unit(signal) == "kev" else 1000
    channels = EnergyAxis(float(axis["offset"]) / per_kev, float(axis["scale"]) / per_kev, data.shape[2])
    pixel_um = _pixel_um(signal) if maps else 0.0
    covering = [
        s for s in pictures if maps and np.isclose(_pixel_um(s) * s["data"].shape[1], pixel_um * data.shape[1], 0.03)
    ]
    covering.sort(key=lambda s: not re.search("BS|AsB|COMPO|BED", title(s), re.IGNORECASE))
    image = np.asarray(covering[0]["data"]) if covering else None
    return cube_specimen(path.stem, Cube(data, data.shape[:2]), channels, image, pixel_um, _beam_kv(signal), notes)


def title(signal: Signal) -> str:
    return signal["metadata"].get("General", {}).get("title") or ""


def _energy_unit(signal: Signal) -> str | None:
    found = re.search(r"\bk?ev\b", str(signal["axes"][-1].get("units")).lower())
    return found[0] if found else None


def _pixel_um(signal: Signal) -> float:
    down, across = (
        float(axis.get("scale", 0)) * UM_PER_UNIT.get(str(axis.get("units")), 0) for axis in signal["axes"][:2]
    )
    if not np.isclose(down, across, rtol=0.02):
        raise ValueError(f"its pixels are {down:.4g} by {across:.4g} µm; they must be square")
    return across


def _beam_kv(signal: Signal) -> float | None:
    instruments = signal["metadata"].get("Acquisition_instrument", {}).values()
    return next(
        (float(each["beam_energy"]) for each in instruments if isinstance(each, dict) and each.get("beam_energy")), None
    )
