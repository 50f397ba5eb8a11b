"""A table of points: a row for each, with x, y, and counts by element or by energy."""

import re
from pathlib import Path

import numpy as np
from scipy import sparse

from semwire.wire.messages import Channels
from semwire_node.chemistry.atoms import NUMBER
from semwire_node.instruments.readers import images
from semwire_node.instruments.readers.contents import (
    UM_PER_UNIT,
    Contents,
    Given,
    Unreadable,
    companion,
    listed,
    pixel_size,
)
from semwire_node.instruments.readers.cubes import Cube
from semwire_node.instruments.readers.elements import Named, elements_in
from semwire_node.instruments.readers.npz import energy_axis
from semwire_node.instruments.readers.tables import Table, heading, read_table

_PIXELS = ("", "px", "pixel", "pixels")
_UNITS = "|".join((*_PIXELS[1:], *UM_PER_UNIT))
_Y = re.compile(rf"(y|row)[ _]*({_UNITS})?")
_X = re.compile(rf"(x|col|column)[ _]*({_UNITS})?")
_ENERGY = re.compile(r"(-?\d+(?:[.,]\d+)?)(?:e0)? ?(k?ev)?")
_FEWEST_ENERGIES = 21
# What may stand in brackets after an element, besides a unit that its name shows. `I (nA)` is no iodine.
_OF_COUNTS = re.compile(r"(?i)counts?|cts|net|raw|intensity|\d+|[klm][abαβ]?\d?")
# Weights and rates have no noise to go by here, so a point gets about this many counts.
_STAND_IN_COUNTS = 500
# Points that fill this share of a grid are a map, and need no image.
_FILLED = 0.5


def read_points(path: Path, given: Given) -> Contents:
    def has_axes(found: set[str]) -> bool:
        return any(map(_Y.fullmatch, found)) and any(map(_X.fullmatch, found))

    table = read_table(path, given.encoding, has_axes, "x and y")
    _take_units_row(table)
    axes = _position_columns(table)
    image = given.image or companion(path, *(path.stem + suffix for suffix in images.SUFFIXES))
    contents = images.read_image(image, Given()) if image else Contents()
    if given.image:
        contents.notes = []  # the user's image is read again, and adds them then
    if given.pixel_um:
        contents.pixel_um = given.pixel_um, given.pixel_um
    yx = _on_the_image(table, axes, contents) if image else _on_a_grid(table, axes, contents)
    shape = (yx.max(axis=0) + 1).tolist() if contents.image is None else contents.image.shape[:2]
    contents.channels, counts = _counts(table, axes, contents)
    pixels = yx[:, 0] * shape[1] + yx[:, 1]
    summing = sparse.csr_array(
        (np.ones(len(yx), np.int64), (pixels, np.arange(len(yx)))), (shape[0] * shape[1], len(yx))
    )
    contents.cube = Cube.of_rows(summing @ sparse.csr_array(counts), (shape[0], shape[1]))
    contents.positions = np.stack(np.divmod(np.unique(pixels), shape[1]), axis=1)
    contents.leave_out("sheets", table.other_sheets)
    return contents


def _take_units_row(table: Table) -> None:
    """A row with no numbers, right under the header, gives the columns' units."""
    if len(table.rows) < 2 or any(re.match(r"[-+.,]?\d", cell) for cell in table.rows[0]):
        return
    del table.lines[0]
    for column, cell in enumerate(table.rows.pop(0)[: len(table.header)]):
        unit = cell.strip("()[]-")
        if unit and heading(table.header[column]) == table.header[column].casefold():
            table.header[column] += f" ({unit})"


def _position_columns(table: Table) -> list[int]:
    """Of y and x. Beside yttrium, y is the one that is written like x, and then the nearer."""
    header = table.header
    x = next(i for i, cell in enumerate(header) if _X.fullmatch(heading(cell)))

    def unlikeness(i: int) -> tuple[bool, bool, int]:
        return _unit(header[i]) != _unit(header[x]), header[i][0].isupper() != header[x][0].isupper(), abs(i - x)

    return [min((i for i, cell in enumerate(header) if _Y.fullmatch(heading(cell))), key=unlikeness), x]


def _unit(cell: str) -> str:
    return re.sub(r"^(x|y|row|column|col)|[\s_()\[\]]", "", cell.casefold())


def _lengths(table: Table, column: int) -> tuple[np.ndarray, bool]:
    """In µm or else in pixels, and whether in µm."""
    unit = _unit(table.header[column])
    if unit not in (*_PIXELS, *UM_PER_UNIT):
        raise Unreadable(f"column {table.header[column]} has an unknown unit; use px, nm, µm or mm")
    return table.numbers(column) * UM_PER_UNIT.get(unit, 1), unit in UM_PER_UNIT


def _on_the_image(table: Table, axes: list[int], picture: Contents) -> np.ndarray:
    assert picture.image is not None
    height, width = picture.image.shape[:2]
    exact = np.empty((len(table.rows), 2))
    for axis, column in enumerate(axes):
        exact[:, axis], is_length = _lengths(table, column)
        if is_length:
            if not picture.pixel_um:
                raise Unreadable(
                    f"column {table.header[column]} is a length but the image gives no scale; give --pixel-um"
                )
            # A length is measured from the image's corner, and a pixel's centre lies half a pixel in.
            exact[:, axis] = exact[:, axis] / picture.pixel_um[axis] - 0.5
    yx = np.floor(exact + 0.5).astype(np.int64)
    if (outside := ((yx < 0) | (yx >= (height, width))).any(axis=1)).any():
        row = int(outside.argmax())
        raise table.fault(
            row,
            f"the point at row {exact[row, 0]:g}, column {exact[row, 1]:g} lies outside the {height} x {width} image; "
            "positions count from its top left, in pixels unless headed like x (µm)",
        )
    return yx


def _on_a_grid(table: Table, axes: list[int], contents: Contents) -> np.ndarray:
    places = []
    steps_um = []
    for column in axes:
        values, is_length = _lengths(table, column)
        lines, place = np.unique(values, return_inverse=True)
        steps = np.diff(lines)
        is_even = len(steps) > 1 and np.ptp(steps) <= steps.mean() / 5
        places.append(place * is_even)
        steps_um.append(steps.mean() if is_even and is_length else 0.0)
    yx = np.stack(places, axis=1)
    if not yx.max(axis=0).all() or len(yx) < _FILLED * np.prod(yx.max(axis=0) + 1):
        raise Unreadable(
            "points that fill no grid need their image; give --image, or save one of the same name beside it"
        )
    contents.pixel_um = contents.pixel_um or pixel_size(*steps_um[:2])
    return yx


def _counts(table: Table, axes: list[int], contents: Contents) -> tuple[Channels, np.ndarray]:
    others = [i for i in range(len(table.header)) if i not in axes]
    energies = {i: found for i in others if (found := _ENERGY.fullmatch(heading(table.header[i])))}
    channels: Channels
    doubts = []
    if len(energies) >= _FEWEST_ENERGIES:
        columns = list(energies)
        per_kev = {"ev": 1000}
        channels = energy_axis(
            np.array([float(f[1].replace(",", ".")) / per_kev.get(f[2], 1) for f in energies.values()])
        )
    else:
        elements = _element_columns(table, others, min(axes))
        columns = list(elements)
        channels = tuple(each.symbol for each in elements.values())
        doubts = sorted({each.doubt for each in elements.values()})
        if len(columns) < 2:
            raise Unreadable(
                "it needs two or more columns of counts headed by elements (Si, Fe Ka) or by energies in keV"
            )
    unused = [i for i in others if i not in columns and any(row[i] for row in table.rows)]
    contents.leave_out("columns", [table.header[i] or f"number {i + 1}" for i in unused])
    if len(doubts) > 1:
        raise Unreadable(f"its columns mix {listed([doubt or 'counts' for doubt in doubts])}; keep one kind")
    are_counts = not any(doubts)
    values = np.stack(
        [table.numbers(column, may_be_thousands=are_counts or doubts == ["rates"]) for column in columns], axis=1
    )
    if not are_counts:
        values = np.maximum(values, 0)
        values = np.rint(values * _STAND_IN_COUNTS / (np.median(values.sum(axis=1)) + 1e-30))
        contents.notes.append(
            f"the values are {doubts[0]}, not raw counts; a point stands for {_STAND_IN_COUNTS} counts"
        )
    if (wrong := (values < 0) | (values % 1 != 0)).any():
        row, column = np.argwhere(wrong)[0]
        raise table.fault(
            row,
            f"{table.header[columns[column]]} is {values[row, column]:g}; give raw counts, or a unit as in Si (wt%)",
        )
    return channels, values.astype(np.int64)


def _element_columns(table: Table, columns: list[int], first_position: int) -> dict[int, Named]:
    """By atomic number. Where an element has several, counts go before other units, and K before other lines."""
    cells = [table.header[column] for column in columns]
    found: dict[str, tuple[int, Named]] = {}
    candidates = [(column, named) for column, named in zip(columns, elements_in(cells), strict=True) if named]
    for column, named in sorted(candidates, key=lambda each: (bool(each[1].doubt), each[1].shell in ("l", "m"))):
        bracketed = re.search(r"[(\[](.*)[)\]]", table.header[column])
        has_other_unit = bracketed and not named.doubt and not _OF_COUNTS.fullmatch(bracketed[1].strip())
        is_index = not named.shell and _is_index(table, column, column < first_position)
        # The element must start the heading: a column such as "dwell s" is none.
        if not (named.place or has_other_unit or is_index):
            found.setdefault(named.symbol, (column, named))
    return dict(found[symbol] for symbol in sorted(found, key=NUMBER.__getitem__))


def _is_index(table: Table, column: int, is_leading: bool) -> bool:
    """Such as `Pt` or `N`: it counts the rows, or it stands before the positions and only ever rises."""
    cells = [row[column] for row in table.rows]
    if not all(map(str.isdecimal, cells)):
        return is_leading and not any(cell[:1].isdecimal() for cell in cells)
    steps = np.diff(list(map(int, cells)))
    return bool((steps > 0).all()) if is_leading else len(steps) > 1 and bool((steps == 1).all())
