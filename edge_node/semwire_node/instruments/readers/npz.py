"""Stored maps: `.npz` files with a `cube` of counts, or an `image` with mineral `labels`, or all three."""

import zipfile
from pathlib import Path

import numpy as np

from semwire.wire.messages import Channels, EnergyAxis
from semwire_node.instruments.readers.contents import Contents, Given, Unreadable, pixel_size
from semwire_node.instruments.readers.cubes import Cube
from semwire_node.instruments.readers.values import Window, contents_of

_KEYS = ("image", "channels", "labels", "classes", "mask", "pixel_um", "beam_kv", "image_is")
_MOST_BYTES_AT_ONCE = 1 << 28


def read_npz(path: Path, given: Given) -> Contents:
    archive = zipfile.ZipFile(path)  # it stays open for as long as a large cube is in use
    with np.load(path) as stored:
        names = list(stored)
        arrays = {key: stored[key] for key in _KEYS if key in names}
    if "cube" not in names and not {"image", "labels", "classes"} <= set(names):
        raise Unreadable(f"a map needs cube and channels, or image, labels and classes; it has {', '.join(names)}")
    contents = _mapped(archive, arrays.get("channels")) if "cube" in names else Contents()
    shape = contents.cube.shape if contents.cube else arrays["image"].shape[:2]
    for key, axes in (("image", (2, 3)), ("labels", (2,)), ("mask", (2,))):
        if key in arrays and (arrays[key].ndim not in axes or arrays[key].shape[:2] != shape):
            raise Unreadable(f"{key} has shape {arrays[key].shape}, which does not fit a map of {shape}")
    if "image_is" in arrays:
        contents.notes.append(f"the image is {arrays['image_is']}")
    contents.image = arrays.get("image")
    contents.classes = tuple(map(str, arrays.get("classes", ())))
    if (labels := arrays.get("labels")) is not None:
        if labels.dtype.kind not in "iu" or not -1 <= labels.min() <= labels.max() < len(contents.classes):
            raise Unreadable(f"labels must be integers from -1 to {len(contents.classes) - 1}, one for each of classes")
        contents.labels = labels.astype(np.int16)
    if "mask" in arrays:
        contents.is_resin = ~arrays["mask"].astype(bool)
    contents.pixel_um = pixel_size(*np.broadcast_to(arrays.get("pixel_um", 0.0), 2))
    contents.beam_kv = float(arrays.get("beam_kv", 0.0))
    contents.leave_out("arrays", [name for name in names if name not in (*_KEYS, "cube")])
    return contents


def _mapped(archive: zipfile.ZipFile, described: np.ndarray | None) -> Contents:
    cube = _cube(archive)
    channels = None if described is None else _channels(described, cube.depth)
    if not isinstance(channels, tuple) or cube.dtype.kind == "u":
        return Contents(cube, channels)
    planes = cube.read_rows(0, cube.shape[0]).T.reshape(-1, *cube.shape)
    return contents_of([Window(name, plane) for name, plane in zip(channels, planes, strict=True)])


def _cube(archive: zipfile.ZipFile) -> Cube:
    file = archive.open("cube.npy")
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, is_by_columns, dtype = read_header(file)
    if len(shape) != 3 or dtype.kind not in "iuf":
        raise Unreadable(f"cube has shape {shape} and type {dtype}; it must hold numbers as (rows, columns, channels)")
    if archive.getinfo("cube.npy").file_size > _MOST_BYTES_AT_ONCE and not is_by_columns:
        return Cube.of_stream(file, file.tell(), shape, dtype)
    file.seek(0)
    return Cube.of(np.lib.format.read_array(file))


def _channels(described: np.ndarray, count: int) -> Channels:
    if described.shape != (count,):
        raise Unreadable(f"the cube has {count} channels but channels describes {described.size}")
    if described.dtype.kind in "US":
        return tuple(described.astype(str).tolist())
    return energy_axis(described)


def energy_axis(centres_kev: np.ndarray) -> EnergyAxis:
    count = len(centres_kev)
    step = float(centres_kev[-1] - centres_kev[0]) / max(count - 1, 1)
    axis = EnergyAxis(round(float(centres_kev[0]), 6), round(step, 9), count)
    if step <= 0 or np.abs(axis.centres_kev - centres_kev).max() > step / 10:
        raise Unreadable("its channels must be elements, or evenly rising energies")
    return axis
