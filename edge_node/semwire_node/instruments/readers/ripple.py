"""Ripple: a text header (`.rpl`) and plain values (`.raw`), by Lispix's description, with HyperSpy's further keys.

RosettaSciIO refuses headers as several vendors write them, and reads the values through a memory map.
"""

import re
from pathlib import Path

import numpy as np

from semwire.wire.messages import EnergyAxis
from semwire_node.instruments.readers.contents import UM_PER_UNIT, Contents, Given, Unreadable, companion, pixel_size
from semwire_node.instruments.readers.raw import raw_contents
from semwire_node.instruments.readers.signals import check_x_rays, per_kev_of
from semwire_node.instruments.readers.tables import ascii_lines

_KINDS = {"unsigned": "u", "signed": "i", "float": "f"}
# `key<tab>value`; or Oxford's `(MLX::key : value)`, whose value may be `:word`.
_ENTRY = re.compile(r"(?:\(MLX::)?([A-Za-z-]+)[\s:]+([^;)]*)")


def read_ripple(path: Path, given: Given) -> Contents:
    lines = ascii_lines(path, given.encoding)
    header = {found[1].lower(): found[2].strip() for line in lines if (found := _ENTRY.match(line.strip()))}
    if missing := [key for key in ("width", "height", "depth", "data-length", "data-type") if key not in header]:
        raise Unreadable(f"its header lacks {', '.join(missing)}")

    def number(key: str) -> float:
        try:
            return float(header.get(key, "0").replace(",", ".") or 0)
        except ValueError:
            raise Unreadable(f"its {key} is {header[key]!r}, which is no number") from None

    check_x_rays(header.get("signal", ""), header.get("depth-units", ""))
    raw = companion(path, f"{path.stem}.raw")
    if not raw:
        raise Unreadable(f"{path.stem}.raw, which holds its values, is missing")
    height, width, depth = (int(number(key)) for key in ("height", "width", "depth"))
    if depth == 1:
        raise Unreadable("its depth is 1, so it is one image and holds no spectra")
    by_image = header.get("record-by", "").lower() == "image"
    contents = raw_contents(raw, int(number("offset")), (height, width, depth), _dtype(header), by_image)
    per_kev = per_kev_of(header.get("depth-units", ""))
    if per_kev and number("depth-scale"):
        contents.channels = EnergyAxis(number("depth-origin") / per_kev, number("depth-scale") / per_kev, depth)
    elif number("ev-per-chan"):
        contents.channels = EnergyAxis(number("depth-origin") / (per_kev or 1000), number("ev-per-chan") / 1000, depth)
        if "depth-origin" not in header and given.first_channel_ev is None:
            contents.notes.append("the first channel is taken to lie at 0 eV; if it does not, give --first-channel-ev")
    contents.pixel_um = pixel_size(*(number(f"{side}-scale") * _um_per(header, side) for side in ("height", "width")))
    contents.beam_kv = number("beam-energy")
    return contents


def _um_per(header: dict[str, str], side: str) -> float:
    # In UTF-8, µ has a byte before it that Latin-1 shows as Â.
    return UM_PER_UNIT.get(header.get(f"{side}-units", "").removeprefix("Â").casefold(), 0)


def _dtype(header: dict[str, str]) -> np.dtype:
    kind = _KINDS.get(header["data-type"].lower())
    size = header["data-length"]
    if not kind or size not in (("4", "8") if kind == "f" else ("1", "2", "4", "8")):
        raise Unreadable(f"its values are {header['data-type']} of {size} bytes, which Ripple does not have")
    return np.dtype(f"{'>' if header.get('byte-order', '').lower() == 'big-endian' else '<'}{kind}{size}")
