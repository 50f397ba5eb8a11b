"""An EDAX map: counts (`.spd`), their sum with its calibration (`.spc`), an image (`.bmp`) and its scale (`.ipr`).

The layouts are those that RosettaSciIO documents. Its own reader needs every part of a set, whole.
"""

import struct
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from semwire.wire.messages import EnergyAxis
from semwire_node.instruments.readers import images
from semwire_node.instruments.readers.contents import Contents, Given, PixelSize, Unreadable, companion, pixel_size
from semwire_node.instruments.readers.cubes import Cube
from semwire_node.instruments.readers.raw import raw_contents

# After a tag, a version and the number of spectra: width, height, channels, bytes a count and where the counts start;
# and after the number of frames, the image's name.
_HEADER = struct.Struct("<24x5I4x120s")
# An image's micrometres a pixel, across and down.
_IMAGE_SCALE = struct.Struct("<64x2f")
# Where a spectrum's counts start, its channels, eV a channel, the first one's keV, and the beam's kV.
_SPECTRUM_HEADER = struct.Struct("<28xih350xi60xf80xf")


def read_spc(path: Path, given: Given) -> Contents:
    stored = path.read_bytes()
    header = _SPECTRUM_HEADER.unpack_from(stored.ljust(_SPECTRUM_HEADER.size, b"\0"))
    offset, channels, step_ev, first_kev, beam_kv = header
    if min(offset, channels, step_ev) <= 0 or len(stored) < offset + 4 * channels:
        raise Unreadable(f"{path.name} is cut short, or is no EDAX spectrum")
    counts = np.frombuffer(stored, "<u4", channels, offset).reshape(1, 1, -1)
    return Contents(Cube.of(counts), EnergyAxis(first_kev, step_ev / 1000, channels), beam_kv=beam_kv)


def read_spd(path: Path, given: Given) -> Contents:
    with path.open("rb") as file:
        start = file.read(_HEADER.size)
    if len(start) < _HEADER.size:
        raise Unreadable("it is cut short within its header")
    width, height, depth, count_bytes, offset, stored_name = _HEADER.unpack(start)
    if count_bytes not in (1, 2, 4):
        raise Unreadable(f"its header gives {count_bytes} bytes a count, so it is no EDAX map")
    contents = raw_contents(path, offset, (height, width, depth), np.dtype(f"<u{count_bytes}"), by_image=False)
    _calibrate(contents, path, given)
    stems = PureWindowsPath(stored_name.partition(b"\0")[0].decode("latin-1")).stem, f"{path.stem}_Img", path.stem
    bitmap = companion(path, *(f"{stem}.bmp" for stem in stems))
    scale = _image_scale(companion(path, *(f"{stem}.ipr" for stem in stems)), f"{stems[0] or stems[1]}.ipr", contents)
    if not bitmap:
        contents.notes.append(f"its image, {stems[0] or stems[1]}.bmp, is missing")
        contents.pixel_um = scale
        return contents
    picture = images.read_image(bitmap, given)
    assert picture.image is not None and contents.cube is not None
    picture.image = picture.image[: round(len(picture.image) * contents.cube.shape[0] / height)]
    picture.pixel_um = scale
    contents.take_image(picture, bitmap.name)
    return contents


def _calibrate(contents: Contents, path: Path, given: Given) -> None:
    assert contents.cube is not None
    spectrum = companion(path, f"{path.stem}.spc")
    if not spectrum:
        if not given.channel_ev:
            raise Unreadable(
                f"{path.stem}.spc, which gives its energies, is missing; put it beside it, or give --channel-ev"
            )
        return
    found = read_spc(spectrum, given)
    assert isinstance(found.channels, EnergyAxis)
    contents.channels = replace(found.channels, count=contents.cube.depth)
    contents.beam_kv = found.beam_kv


def _image_scale(path: Path | None, wanted: str, contents: Contents) -> PixelSize | None:
    stored = path.read_bytes() if path else b""
    if len(stored) < _IMAGE_SCALE.size:
        contents.notes.append(f"{wanted}, which gives its scale, is {'cut short' if path else 'missing'}")
        return None
    across, down = _IMAGE_SCALE.unpack_from(stored)
    return pixel_size(down, across)
