"""A Tescan TIMA export (MinDif): BSE images and the vendor's phase maps, field by field, with no spectra."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from semwire_node.instruments.readers.contents import Contents, Given, Unreadable, listed, pixel_size
from semwire_node.instruments.readers.images import read_pixels

_MOST_PIXELS = 1 << 28
_FILES = ("bse.png", "phases.tif", "mask.png")


def read_mindif(folder: Path, given: Given) -> Contents:
    measurement, fields, phases = (
        ElementTree.parse(folder / f"{name}.xml") for name in ("measurement", "fields", "phases")
    )
    view_um, width, height = (
        float(measurement.findtext(f"{{*}}{key}", "")) for key in ("ViewField", "ImageWidth", "ImageHeight")
    )
    pixel_um = view_um / width
    contents = Contents(pixel_um=pixel_size(pixel_um, pixel_um))
    places = {entry.attrib["name"]: entry.attrib for entry in fields.iterfind(".//{*}Field")}
    folders = sorted((folder / "fields").iterdir())
    present = [path for path in folders if path.name in places and all((path / name).exists() for name in _FILES)]
    if not present:
        raise Unreadable(f"none of the {len(places)} fields that it lists has {listed(_FILES)}")
    if missing := sorted(places.keys() - {path.name for path in present}):
        contents.notes.append(f"{len(present)} of the {len(places)} listed fields are there; not {listed(missing)}")
    contents.leave_out("not in fields.xml, and", [path.name for path in folders if path.name not in places])
    # Image x runs against stage x.
    stage = np.array([(float(places[path.name]["y"]), -float(places[path.name]["x"])) for path in present])
    corners = np.round((stage - stage.min(axis=0)) / pixel_um).astype(int)
    shape = np.array([height, width], int)
    whole = corners.max(axis=0) + shape
    if whole.prod() > _MOST_PIXELS:
        raise Unreadable(
            f"its fields span {whole[0]} x {whole[1]} pixels, over the limit of {_MOST_PIXELS}; move some away"
        )
    contents.image = np.zeros(whole, np.uint16)
    contents.is_mapped = np.zeros(whole, bool)
    ids = np.zeros(whole, np.int32)
    is_solid = np.zeros(whole, bool)
    for path, (top, left) in zip(present, corners, strict=True):
        window = np.s_[top : top + shape[0], left : left + shape[1]]
        contents.image[window], ids[window], is_solid[window] = (read_pixels(path / name) for name in _FILES)
        contents.is_mapped[window] = True
    entries = {int(entry.attrib["id"]): entry.attrib for entry in phases.iterfind(".//{*}PrimaryPhase")}
    # A name in brackets is no mineral, such as [Unclassified].
    known = [
        key for key in np.unique(ids[is_solid]).tolist() if not entries.get(key, {"name": "["})["name"].startswith("[")
    ]
    contents.labels = np.where(is_solid & np.isin(ids, known), np.searchsorted(known, ids), -1).astype(np.int16)
    contents.classes = tuple(entries[key]["name"] for key in known)
    contents.is_resin = ~is_solid
    colors = tuple(entries[key].get("color", "") for key in known)
    if all(re.fullmatch("#[0-9a-fA-F]{6}", color) for color in colors):
        contents.colors = colors
    return contents
