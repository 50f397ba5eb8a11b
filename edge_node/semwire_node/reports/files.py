"""A map as files that other programs open."""

from pathlib import Path

import numpy as np
import tifffile

from semwire.maps.mirror import Result
from semwire.maps.pictures import areas
from semwire_node.instruments.specimen import Specimen
from semwire_node.reports.composition import composition_table
from semwire_node.reports.pictures import save_map
from semwire_node.reports.sheets import write_csv
from semwire_node.reports.stitching import tiff_scale


def write_result(folder: Path, specimen: Specimen, result: Result, plot: bool = True) -> None:
    """Write `labels.tif`, `classes.csv` and, if `plot`, `map.png`; and what there is of compositions and stages."""
    tifffile.imwrite(
        folder / "labels.tif",
        result.labels,
        compression="zlib",
        metadata={"notes": specimen.notes},
        **tiff_scale(result.pixel_um),
    )
    if result.regions is not None:
        tifffile.imwrite(folder / "regions.tif", result.regions, compression="zlib")
    if result.diagram is not None:
        write_csv(folder / "diagram.csv", dict(zip(("birth", "death"), result.diagram.T.astype(float), strict=True)))
    phases = result.classes.values()
    pixels = np.array(list(areas(result.labels, result.classes).values()), int)
    table = {key: np.array([getattr(phase, key) for phase in phases]) for key in ("id", "name", "color", "status")}
    for key, separator in (("elements", " "), ("suggestions", "; ")):
        table[key] = np.array([separator.join(getattr(phase, key)) for phase in phases])
    write_csv(folder / "classes.csv", table | {"pixels": pixels, "area_percent": 100 * pixels / max(pixels.sum(), 1)})
    if any(phase.wt_pct for phase in phases):
        write_csv(folder / "composition.csv", composition_table([phase for phase in phases if not phase.is_background]))
    if plot:
        save_map(folder / "map.png", specimen, result)
