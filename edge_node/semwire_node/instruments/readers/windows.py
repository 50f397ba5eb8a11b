"""A folder with one map of counts for each element, and usually a BSE image."""

import re
from pathlib import Path

import numpy as np

from semwire_node.instruments.readers import images, vendor
from semwire_node.instruments.readers.cubes import Cube, cube_specimen
from semwire_node.instruments.readers.tables import read_grid
from semwire_node.instruments.specimen import Specimen

# Those that a name may stand for, in the order in which they become channels. Symbols that are also words, such as
# In and I, are left out.
_COMMON = "C O F Na Mg Al Si P S Cl K Ca Ti Cr Mn Fe Ni Cu Zn"
_RARE = "V Co As Se Sr Y Zr Nb Mo Pd Ag Cd Sn Sb Te Ba La Ce Pr Nd Sm Gd Ta W Pt Au Hg Pb Bi Th U"
SYMBOLS = f"{_COMMON} {_RARE}".split()
_BY_LOWER = {symbol.casefold(): symbol for symbol in SYMBOLS}
_LINE = r"(?:[ _-]*(?:[klm](?:[abαβ]\d?(?:[_,]\d)?| series)?|counts|cts))*"
_IMAGE = re.compile(r"(?i)(?<![a-z])(bse|bei|compo|electron|image|img)(?![a-z])|(?<![A-Za-z])(?-i:SEI?)(?![A-Za-z])")


def element_in(name: str) -> str | None:
    """The element that ends a name such as `Si`, `fe_ka` or `block 7 Ca Kα1`."""
    for match in re.finditer(rf"(?<![a-z])(?=([a-z]{{1,2}}){_LINE}$)", name.strip().casefold()):
        for symbol in (match[1], match[1][0] if match[1][1:] in ("k", "l") else ""):
            if symbol in _BY_LOWER:
                return _BY_LOWER[symbol]
    return None


def read_element_maps(folder: Path) -> Specimen:
    maps: dict[str, tuple[Path, Specimen]] = {}
    pictures: list[Specimen] = []
    for file in sorted(folder.iterdir()):
        suffix = file.suffix.lower()
        if suffix in (".img", ".map"):
            name = vendor.title(vendor.read_signals(file)[0])
            found = vendor.read_vendor(file)
        elif suffix in (*images.SUFFIXES, ".csv", ".txt", ".tsv") and (
            _IMAGE.search(file.stem) or element_in(file.stem)
        ):
            name = file.stem
            found = (
                images.read_image(file) if suffix in images.SUFFIXES else Specimen(name, read_grid(file), pixel_um=0.0)
            )
        else:
            continue
        symbol = element_in(name)
        if suffix == ".img" or (_IMAGE.search(name) and symbol in (None, "Se")):
            pictures.insert(0 if re.search("(?i)bse|bei|compo", name) else len(pictures), found)
        elif symbol in maps:
            raise ValueError(f"{maps[symbol][0].name} and {file.name} are both maps of {symbol}; keep one")
        elif symbol:
            if found.image.ndim == 3 or found.image.min() < 0 or (found.image % 1).any():
                raise ValueError(f"{file.name} holds colours or scaled values; export the element maps as raw counts")
            maps[symbol] = file, found
    if len(maps) < 2:
        raise ValueError(
            f"it has no fields.xml, and {len(maps)} element maps; name two or more like Si.tif or Fe_Ka.csv"
        )
    if len(shapes := {found.shape for _, found in maps.values()}) > 1:
        raise ValueError(f"its element maps differ in size: {', '.join(map(str, shapes))}")
    channels = tuple(sorted(maps, key=SYMBOLS.index))
    cube = Cube(np.stack([maps[symbol][1].image for symbol in channels], axis=2), shapes.pop())
    sources = [*pictures[:1], *(found for _, found in maps.values())]
    pixel_um = next((each.pixel_um * each.shape[1] / cube.shape[1] for each in sources if each.pixel_um), None)
    beam_kv = next((each.beam_kv for each in sources if each.beam_kv), None)
    return cube_specimen(
        folder.resolve().name, cube, channels, pictures[0].image if pictures else None, pixel_um, beam_kv, []
    )
