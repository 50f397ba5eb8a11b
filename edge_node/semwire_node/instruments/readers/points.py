"""An image with a table of points: a row for each, with x, y, and counts by element or by energy."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from semwire.wire.checks import check_channels
from semwire.wire.messages import Channels
from semwire_node.instruments.readers import images
from semwire_node.instruments.readers.npz import energy_axis
from semwire_node.instruments.readers.tables import Table, heading, read_table
from semwire_node.instruments.readers.windows import SYMBOLS, element_in
from semwire_node.instruments.specimen import Specimen

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_UNITS = "|".join(("px", "pixel", "pixels", *images.UM_PER_UNIT))
_AXES = {"y": rf"(y|row)[ _]*({_UNITS})?", "x": rf"(x|col|column)[ _]*({_UNITS})?"}


def read_points(path: Path, image: Path | None, pixel_um: float | None) -> Specimen:
    def has_axes(found: set[str]) -> bool:
        return all(any(re.fullmatch(pattern, name) for name in found) for pattern in _AXES.values())

    table = read_table(path, has_axes, "x and y")
    beside = (
        file
        for file in sorted(path.parent.iterdir())
        if file.stem == path.stem and file.suffix.lower() in images.SUFFIXES
    )
    if not (image := image or next(beside, None)):
        raise ValueError("a table of points needs its image; give --image, or save one of the same name beside it")
    picture = images.read_image(image)
    scale = pixel_um or picture.pixel_um
    # The first column that fits is the position, so that a later one named Y is yttrium.
    columns = [
        next(i for i, cell in enumerate(table.header) if re.fullmatch(pattern, heading(cell)))
        for pattern in _AXES.values()
    ]
    exact = np.stack([_pixels(table, column, scale) for column in columns], axis=1)
    yx = np.floor(exact + 0.5).astype(np.int64)
    if (outside := ((yx < 0) | (yx >= picture.shape)).any(axis=1)).any():
        row = int(outside.argmax())
        raise table.fault(
            row,
            f"the point at row {exact[row, 0]:g}, column {exact[row, 1]:g} lies outside the {picture.shape[0]} x "
            f"{picture.shape[1]} image; positions count from its top left, in pixels unless headed like x (µm)",
        )
    channels, counts = _counts(table, columns)
    pixels, which = np.unique(yx[:, 0] * picture.shape[1] + yx[:, 1], return_inverse=True)
    pooled = np.zeros((len(pixels), len(channels)), np.int64)
    np.add.at(pooled, which, counts)

    def measure(at: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return pooled[np.searchsorted(pixels, at[:, 0] * picture.shape[1] + at[:, 1])]

    positions = np.stack(np.divmod(pixels, picture.shape[1]), axis=1)
    return replace(picture, name=path.stem, channels=channels, measure=measure, positions=positions)


def _pixels(table: Table, column: int, pixel_um: float) -> np.ndarray:
    name = table.header[column]
    unit = re.sub(r"^(x|y|row|column|col)|[\s_()\[\]]", "", name.casefold())
    if unit in ("", "px", "pixel", "pixels"):
        return table.numbers(column)
    if unit not in images.UM_PER_UNIT:
        raise ValueError(f"column {name} has an unknown unit; use px, nm, µm or mm")
    if not pixel_um:
        raise ValueError(f"column {name} is a length but the image gives no scale; give --pixel-um")
    # A length is measured from the image's corner, and a pixel's centre lies half a pixel in.
    return table.numbers(column) * images.UM_PER_UNIT[unit] / pixel_um - 0.5


def _counts(table: Table, skipped: list[int]) -> tuple[Channels, np.ndarray]:
    headings = {i: heading(cell) for i, cell in enumerate(table.header) if i not in skipped}
    energies = {
        i: found
        for i, name in headings.items()
        if (found := re.fullmatch(r"(-?\d+(?:[.,]\d+)?)(?:e0)? ?(k?ev)?", name))
    }
    channels: Channels
    if len(energies) > 20:
        columns = list(energies)
        channels = energy_axis(
            np.array([float(f[1].replace(",", ".")) / (1000 if f[2] == "ev" else 1) for f in energies.values()])
        )
    else:
        # The element must start the heading: a column such as "dwell s" is none.
        elements = {
            i: symbol
            for i, name in headings.items()
            if (symbol := element_in(name)) and name.startswith(symbol.casefold())
        }
        columns = sorted(elements, key=lambda column: SYMBOLS.index(elements[column]))
        channels = tuple(elements[column] for column in columns)
        if len(columns) < 2:
            raise ValueError(
                "it needs two or more columns of counts headed by elements (Si, Fe Ka) or by energies in keV"
            )
    check_channels(channels)
    counts = np.stack([table.numbers(column) for column in columns], axis=1)
    if (wrong := (counts < 0) | (counts % 1 != 0)).any():
        row, column = np.argwhere(wrong)[0]
        raise table.fault(
            row, f"{table.header[columns[column]]} is {counts[row, column]:g}; give raw counts, not rates or weights"
        )
    return channels, counts.astype(np.int64)
