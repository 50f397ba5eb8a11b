"""What RosettaSciIO reads, as `Contents`. It gives a file as a list of signals: spectra, maps and images."""

import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from semwire.wire.messages import EnergyAxis
from semwire_node.instruments.readers.contents import UM_PER_UNIT, Contents, Given, Unreadable, choose_map, pixel_size
from semwire_node.instruments.readers.cubes import Cube

_PLUGINS = {".eds": "jeol", ".img": "jeol", ".map": "jeol", ".hspy": "hspy"}
_BACKSCATTER = re.compile("BS|AsB|COMPO|BED", re.IGNORECASE)

Signal = dict[str, Any]


def load(plugin: str, path: Path, **options: Any) -> list[Signal]:
    signals = import_module(f"rsciio.{plugin}").file_reader(str(path), **options)
    if not signals:
        raise Unreadable(f"it is no {path.suffix} file of a kind that RosettaSciIO knows")
    return signals


def read_signals(path: Path, given: Given) -> Contents:
    """For the formats that need nothing of their own."""
    plugin = _PLUGINS[path.suffix.lower()]
    return contents_of(load(plugin, path, **{"lazy": True} if plugin == "hspy" else {}), given)


def title_of(path: Path) -> str:
    return title(load(_PLUGINS[path.suffix.lower()], path)[0])


def title(signal: Signal) -> str:
    return signal["metadata"].get("General", {}).get("title") or "untitled"


def contents_of(signals: Sequence[Signal], given: Given) -> Contents:
    """The first map, or else line scan or spectrum, with the best image of its area; or else the first image."""
    pictures = [each for each in signals if not _has_spectra(each)]
    if len(pictures) == len(signals):
        contents = picture_of(pictures[0])
        contents.leave_out("images", [title(each) for each in pictures[1:]])
        return contents
    chosen, notes = choose_spectra(signals, given)
    contents = spectra_of(chosen)
    contents.notes += notes
    add_best_image(contents, pictures)
    return contents


def choose_spectra(signals: Sequence[Signal], given: Given) -> tuple[Signal, list[str]]:
    spectral = sorted(filter(_has_spectra, signals), key=lambda each: -each["data"].ndim)
    notes: list[str] = []
    return spectral[choose_map([title(each) for each in spectral], given, notes)], notes


def add_best_image(contents: Contents, pictures: Sequence[Signal]) -> None:
    unused = []
    for each in sorted(pictures, key=lambda each: not _BACKSCATTER.search(title(each))):
        if contents.image is None and each["data"].ndim == 2 and each["data"].dtype.names is None:
            contents.take_image(picture_of(each), title(each))
        else:
            unused.append(title(each))
    contents.leave_out("images", unused)


def picture_of(signal: Signal) -> Contents:
    data = signal["data"]
    if data.ndim != 2 or data.dtype.names:
        raise Unreadable("it holds no grey image, and no X-ray spectra")
    return Contents(
        image=np.asarray(data), pixel_um=pixel_size(*map(_step_um, signal["axes"])), beam_kv=_beam_kv(signal)
    )


def spectra_of(signal: Signal) -> Contents:
    data = signal["data"]
    *places, energy = signal["axes"]
    check_x_rays(signal["metadata"].get("Signal", {}).get("signal_type") or "", str(energy.get("units")))
    if data.ndim > 3:
        raise Unreadable(f"its spectra have {data.ndim - 1} axes of position; a map has two")
    channels = None
    if per_kev := per_kev_of(str(energy.get("units"))):
        if "scale" not in energy:
            raise Unreadable("its channels are not evenly spaced in energy")
        channels = EnergyAxis(float(energy["offset"]) / per_kev, float(energy["scale"]) / per_kev, data.shape[-1])
    steps_um = [0.0] * (2 - len(places)) + [_step_um(axis) for axis in places]
    cube = Cube.of(data.reshape((1,) * (3 - data.ndim) + data.shape))
    return Contents(cube, channels, pixel_um=pixel_size(*steps_um), beam_kv=_beam_kv(signal))


def check_x_rays(kind: str, energy_unit: str) -> None:
    if "loss" in energy_unit.lower():
        kind = "EELS"
    if kind and not re.search("EDS|EDX|XRF", kind, re.IGNORECASE):
        raise Unreadable(f"it holds {kind} data, not X-ray spectra")


def per_kev_of(unit: str) -> int | None:
    found = re.search(r"\bk?ev\b", unit.lower())
    return {"kev": 1, "ev": 1000}[found[0]] if found else None


def _has_spectra(signal: Signal) -> bool:
    kind = signal["metadata"].get("Signal", {}).get("signal_type") or ""
    has_energies = per_kev_of(str(signal["axes"][-1].get("units"))) is not None
    return has_energies or "EDS" in kind.upper() or signal["data"].ndim != 2


def _step_um(axis: dict[str, Any]) -> float:
    return float(axis.get("scale", 0)) * UM_PER_UNIT.get(str(axis.get("units")).casefold(), 0)


def _beam_kv(signal: Signal) -> float | None:
    instruments = signal["metadata"].get("Acquisition_instrument", {}).values()
    energies = (each.get("beam_energy") for each in instruments if isinstance(each, dict))
    return next((float(each) for each in energies if each), None)
