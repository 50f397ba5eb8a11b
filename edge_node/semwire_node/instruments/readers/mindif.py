"""A Tescan TIMA export (MinDif): BSE images and the vendor's phase maps, field by field, with no spectra."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from semwire_node.instruments.readers.images import read_pixels
from semwire_node.instruments.readers.npz import from_arrays
from semwire_node.instruments.specimen import Specimen

_MOST_PIXELS = 1 << 28


def read_mindif(folder: Path) -> Specimen:
    measurement, fields, phases = (
        ElementTree.parse(folder / f"{name}.xml") for name in ("measurement", "fields", "phases")
    )
    view_um, width, height = (
        float(measurement.findtext(f"{{*}}{key}", "")) for key in ("ViewField", "ImageWidth", "ImageHeight")
    )
    pixel_um = view_um / width
    shape = np.array([height, width], int)
    listed = {entry.attrib["name"]: entry.attrib for entry in fields.iterfind(".//{*}Field")}
    present = [
        path for path in sorted((folder / "fields").iterdir()) if path.name in listed and (path / "bse.png").exists()
    ]
    if not present:
        raise ValueError(f"none of the {len(listed)} fields that it lists has a bse.png")
    # Image x runs against stage x.
    stage = np.array([(float(listed[path.name]["y"]), -float(listed[path.name]["x"])) for path in present])
    corners = np.round((stage - stage.min(axis=0)) / pixel_um).astype(int)
    whole = corners.max(axis=0) + shape
    if whole.prod() > _MOST_PIXELS:
        raise ValueError(
            f"its fields span {whole[0]} x {whole[1]} pixels, over the limit of {_MOST_PIXELS}; move some away"
        )
    image = np.zeros(whole, np.uint16)
    ids = np.zeros(whole, np.int32)
    mask = np.zeros(whole, bool)
    for path, (top, left) in zip(present, corners, strict=True):
        window = np.s_[top : top + shape[0], left : left + shape[1]]
        image[window], ids[window], mask[window] = (
            read_pixels(path / name) for name in ("bse.png", "phases.tif", "mask.png")
        )
    names = {int(entry.attrib["id"]): entry.attrib["name"] for entry in phases.iterfind(".//{*}PrimaryPhase")}
    known = [key for key in np.unique(ids[mask]).tolist() if not names.get(key, "[").startswith("[")]
    labels = np.where(mask & np.isin(ids, known), np.searchsorted(known, ids), -1)
    arrays = {"image": image, "labels": labels, "classes": np.array([names[key] for key in known]), "mask": mask}
    notes = [f"{len(present)} of the {len(listed)} listed fields are there"] if len(present) < len(listed) else []
    return from_arrays(folder.resolve().name, arrays | {"pixel_um": np.array(pixel_um)}, notes)
