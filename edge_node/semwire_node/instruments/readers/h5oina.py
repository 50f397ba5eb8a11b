"""Oxford Instruments' HDF5 export, written from its published specification (7.0). No real file was tried."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from semwire.wire.messages import Channels, EnergyAxis
from semwire_node.instruments.readers.cubes import Cube, cube_specimen
from semwire_node.instruments.readers.windows import element_in
from semwire_node.instruments.specimen import Specimen


def read_h5oina(path: Path) -> Specimen:
    site = import_module("h5py").File(path, "r")["1"]  # it stays open for as long as the cube is in use
    detectors = sorted(name for name in site if name.startswith("EDS"))
    if not detectors:
        raise ValueError(f"it holds {', '.join(site)} but no EDS data")
    notes = [f"of {len(detectors)} detectors, {detectors[0]} is read"] if len(detectors) > 1 else []
    header = site[detectors[0]]["Header"]
    data = site[detectors[0]]["Data"]
    shape = _shape(header)
    channels: Channels
    if "Spectrum" in data:
        source = data["Spectrum"]
        channels = EnergyAxis(
            _number(header, "Start Channel") / 1000, _number(header, "Channel Width") / 1000, source.shape[1]
        )
    elif "Window Integral" in data:
        # Rates times live time are counts. Pixels outside an irregular area are NaN.
        windows = data["Window Integral"]
        live_s = np.ravel(data["Live Time"])
        channels = tuple(element_in(name) or name for name in windows)
        channels = channels if len(set(channels)) == len(channels) else tuple(windows)
        source = np.stack(
            [np.nan_to_num(np.ravel(rates) * live_s).round() for rates in windows.values()], axis=1
        ).reshape(*shape, -1)
    else:
        raise ValueError("it has neither spectra nor window integrals; export one of them from AZtec")
    beam_kv = _number(header, "Beam Voltage") if "Beam Voltage" in header else None
    return cube_specimen(
        path.stem, Cube(source, shape), channels, _image(site, header), _number(header, "X Step"), beam_kv, notes
    )


def _number(header: Any, key: str) -> float:
    return float(np.ravel(header[key])[0])


def _shape(header: Any) -> tuple[int, int]:
    return int(_number(header, "Y Cells")), int(_number(header, "X Cells"))


def _image(site: Any, eds_header: Any) -> np.ndarray | None:
    """The part of the electron image that the map covers."""
    kinds = site.get("Electron Image/Data", {})
    group = next((kinds[kind] for kind in ("BSE", "SE", "FSE") if kind in kinds and len(kinds[kind])), None)
    if group is None:
        return None
    image = np.reshape(next(iter(group.values())), _shape(site["Electron Image/Header"]))
    (left, top), (width, height) = (
        np.ravel(eds_header.get(key, default)) * image.shape[::-1]
        for key, default in (("Relative Offset", (0, 0)), ("Relative Size", (1, 1)))
    )
    return image[round(top) : round(top + height), round(left) : round(left + width)]
