"""Oxford Instruments' HDF5 export, written from its published specification (8.0). No real file was tried."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from semwire.wire.messages import EnergyAxis
from semwire_node.instruments.readers.contents import Contents, Given, Unreadable, choose_map, listed, pixel_size
from semwire_node.instruments.readers.cubes import Cube
from semwire_node.instruments.readers.elements import element_in
from semwire_node.instruments.readers.values import Window, contents_of

# Where there are no spectra, the best first: whether the values are rates, and why they are not raw counts.
_WINDOWS = {
    "Window Integral": (True, ""),
    "Peak Area": (True, "fitted peak areas"),
    "Composition": (False, "weights"),
    "Apparent Concentration": (False, "weights"),
    "K Ratio": (False, "k-ratios"),
}
# The best first, by detector and mixing mode. A topographic image shows relief, and not what things are made of.
_IMAGES = ("BSE Compo", "BSE None", "BSE Inverted", "SE None", "FSE None", "BSE Topo")


def read_h5oina(path: Path, given: Given) -> Contents:
    file = import_module("h5py").File(path, "r")  # it stays open for as long as the cube is in use
    is_features = "Index" in file and _text(file["Index"].attrs.get("Type", "")) == "Feature"
    slices = sorted((name for name in file if name.isdecimal()), key=int)
    found = [(name, technique) for name in slices for technique in sorted(file[name]) if technique.startswith("EDS")]
    if not found:
        raise Unreadable(f"it holds {listed(list(file[slices[0]] if slices else file))} but no EDS data")
    notes: list[str] = []
    kind = "feature" if is_features else "site"
    name, technique = found[choose_map([f"{kind} {name}, {technique}" for name, technique in found], given, notes)]
    site = file[name]
    header = site[technique]["Header"]
    contents = _values(header, site[technique]["Data"])
    contents.notes += notes
    contents.pixel_um = pixel_size(_number(header, "Y Step"), _number(header, "X Step"))
    contents.beam_kv = _number(header, "Beam Voltage")
    contents.leave_out("other data", [each for each in site if not each.startswith(("EDS", "Electron Image"))])
    assert contents.cube is not None
    if "Electron Image" in site and contents.cube.shape[0] > 1:
        _add_image(contents, site["Electron Image"], header)
    return contents


def _text(value: Any) -> str:
    first = np.ravel(value)[0]
    return first.decode() if isinstance(first, bytes) else str(first)


def _number(header: Any, key: str) -> float:
    return float(np.ravel(header[key])[0]) if key in header else 0.0


def _shape(header: Any) -> tuple[int, int]:
    return int(_number(header, "Y Cells")), int(_number(header, "X Cells"))


def _values(header: Any, data: Any) -> Contents:
    """Outside an irregular area, every dataset of floats is NaN."""
    shape = _shape(header)
    live_s = np.ravel(data["Live Time"]) if "Live Time" in data else np.ones(shape[0] * shape[1])
    # A feature has one spectrum for all its pixels.
    shape = (1, 1) if len(live_s) == 1 else shape
    if len(live_s) != shape[0] * shape[1]:
        raise Unreadable(f"it has {len(live_s)} pixels of data, but its header gives {shape[0]} x {shape[1]}")
    live_s = live_s.reshape(shape)
    if "Spectrum" in data:
        return _spectra(header, data["Spectrum"], np.isfinite(live_s))
    kind = next((kind for kind in _WINDOWS if len(data.get(kind, ()))), None)
    if kind is None:
        raise Unreadable(f"it has no spectra, and none of {listed(list(_WINDOWS))}; export one of them from AZtec")
    are_rates, doubt = _WINDOWS[kind]
    windows: dict[str, Window] = {}
    unused = []
    for name, named in sorted(
        ((name, element_in(name)) for name in data[kind]),
        key=lambda each: bool(each[1] and each[1].shell in ("l", "m")),
    ):
        symbol = named.symbol if named else name
        values = np.reshape(data[kind][name], shape) * (live_s if are_rates else 1)
        if symbol in windows:
            unused.append(name)
        else:
            windows[symbol] = Window(symbol, values if doubt else np.rint(values), doubt)
    contents = contents_of(list(windows.values()))
    contents.leave_out("second lines", unused)
    return contents


def _spectra(header: Any, table: Any, is_mapped: np.ndarray) -> Contents:
    step_kev = _number(header, "Channel Width") / 1000
    channels = EnergyAxis(_number(header, "Start Channel") / 1000, step_kev, table.shape[-1]) if step_kev else None
    cube = Cube.of_rows(
        table if table.ndim == 2 else np.reshape(table, (1, -1)), (is_mapped.shape[0], is_mapped.shape[1])
    )
    contents = Contents(cube, channels)
    if not is_mapped.all():
        # An integer has no NaN, so whatever stands for it there is no count.
        contents.cube = cube.converted(lambda counts: np.maximum(counts, 0), cube.dtype)
        contents.is_mapped = is_mapped
        contents.notes.append(f"{np.sum(~is_mapped):,} pixels lie outside the acquired area, and are left out")
    return contents


def _add_image(contents: Contents, technique: Any, eds_header: Any) -> None:
    ranked = []
    for detector in (each for each in ("BSE", "SE", "FSE") if each in technique["Data"]):
        for name, pixels in technique["Data"][detector].items():
            kind = f"{detector} {_text(pixels.attrs.get('Mixing Mode', 'None')).partition(' ')[0]}"
            ranked.append((_IMAGES.index(kind) if kind in _IMAGES else len(_IMAGES), kind, name, pixels))
    if not ranked:
        return
    (_, kind, name, pixels), *others = sorted(ranked, key=lambda each: each[0])
    header = technique["Header"]
    image = np.reshape(pixels, _shape(header))
    image = image.max() - image if kind == "BSE Inverted" else image
    picture = Contents(image=image, pixel_um=pixel_size(_number(header, "Y Step"), _number(header, "X Step")))
    if kind not in _IMAGES[:3]:
        picture.notes.append(f"it is {kind.removesuffix(' None')}, not a compositional BSE image")
    # With no offset, the image is used only if it shows just the mapped area.
    if "Relative Offset" in eds_header:
        picture.image = _mapped_part(picture, eds_header, contents)
        picture.pixel_um = None
    if "Relative Offset" in eds_header or picture.pixel_um or np.allclose(eds_header.get("Relative Size", 1), 1, 0.03):
        contents.take_image(picture, name)
    contents.leave_out("images", [each[2] for each in others])


def _mapped_part(picture: Contents, eds_header: Any, contents: Contents) -> np.ndarray:
    assert picture.image is not None and contents.cube is not None
    shape = np.array(picture.image.shape)
    start = np.ravel(eds_header["Relative Offset"])[::-1] * shape
    if "Relative Size" in eds_header:
        size = np.ravel(eds_header["Relative Size"])[::-1] * shape
    else:
        size = np.multiply(contents.cube.shape, contents.pixel_um or 1) / (picture.pixel_um or 1)
    (top, left), (bottom, right) = np.maximum(np.round([start, start + size]), 0).astype(int)
    return picture.image[top : max(bottom, top + 1), left : max(right, left + 1)]
