"""A map as files that other programs open."""

import csv
from pathlib import Path

import tifffile

from semwire.mirror import Result
from semwire_node.instruments.specimen import Specimen
from semwire_node.reports.pictures import areas, save_map


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_result(folder: Path, specimen: Specimen, result: Result) -> None:
    """Write `labels.tif`, `classes.csv` and `map.png`."""
    per_cm = 1e4 / result.pixel_um
    tifffile.imwrite(
        folder / "labels.tif",
        result.labels,
        compression="zlib",
        resolution=(per_cm, per_cm),
        resolutionunit="centimeter",
        metadata={"notes": specimen.notes},
    )
    with (folder / "classes.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "name", "color", "pixels", "area_percent", "status", "elements", "suggestions"])
        for key, pixels in areas(result).items():
            phase = result.classes[key]
            table.writerow(
                [
                    key,
                    as_text(phase.name),
                    phase.color,
                    pixels,
                    f"{100 * pixels / result.labels.size:.4f}",
                    phase.status,
                    as_text(" ".join(phase.elements)),
                    as_text("; ".join(phase.suggestions)),
                ]
            )
    save_map(folder / "map.png", specimen, result)
