"""Tables as people save them: any common separator, a title above the header, blank rows, decimal commas."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from semwire.errors import InputError

_SEARCHED_ROWS = 100
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WIDE_BRACKETS = str.maketrans("（）［］", "()[]")
_SEPARATORS = ",;\t| "

Rows = Iterator[tuple[int, list[str]]]
"""Each line's number, and its cells."""


class Reading(NamedTuple):
    """This is a sheet of a workbook, or a text as cut by one separator."""

    rows: Rows
    other_sheets: tuple[str, ...] = ()


def heading(cell: str) -> str:
    """A column's name without its letter case or its unit: `X (µm)` is `x`."""
    return re.split(r"[(\[]", cell)[0].strip().casefold()


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    other_sheets: tuple[str, ...] = ()

    def column(self, *names: str) -> int | None:
        found = [i for i, cell in enumerate(self.header) if heading(cell) in names]
        if len(found) > 1:
            raise InputError("bad_file", f"{self.path} has {len(found)} columns for {names[0]}; keep one")
        return found[0] if found else None

    def fault(self, row: int, problem: str) -> InputError:
        return InputError("bad_file", f"{self.path}, line {self.lines[row]}: {problem}")

    def numbers(self, column: int, *, blank: float | None = None, may_be_thousands: bool = True) -> np.ndarray:
        """A column as floats; an empty cell is `blank`, or an error if that is None."""
        cells = [row[column] for row in self.rows]
        return as_numbers(
            cells, lambda row, problem: self.fault(row, f"{self.header[column]} {problem}"), blank, may_be_thousands
        )


def as_numbers(
    cells: Sequence[str], fault: Callable[[int, str], Exception], blank: float | None, may_be_thousands: bool = True
) -> np.ndarray:
    """`fault` makes the error for a cell, by its index."""
    text = "\0".join(cells)
    if re.search(r"[^\0\d.,eE+-]", text):
        cells = re.sub(r"(?<=\d)[ '’](?=\d{3})", "", normalize("NFKC", text)).replace("−", "-").split("\0")
    # 1,250 is either of two numbers, unless another cell shows what the mark means.
    for mark in [mark for mark in ",." if may_be_thousands and mark in text]:
        own = [index for index, cell in enumerate(cells) if mark in cell]
        if all(_GROUPED.fullmatch(cells[index]) for index in own) and (mark == "," or len(own) < len(cells)):
            problem = f"is {cells[own[0]]}, which may be thousands or a decimal; save it without digit grouping"
            raise fault(own[0], problem)
    values = np.array([_number(cell) for cell in cells])
    for index in np.flatnonzero(~np.isfinite(values)).tolist():
        if cells[index] or blank is None:
            raise fault(index, f"is {cells[index]!r}, which is not a plain number")
        values[index] = blank
    return values


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


def read_table(path: Path, encoding: str | None, is_header: Callable[[set[str]], bool], wanted: str) -> Table:
    """The table under the first row whose headings satisfy `is_header`; `wanted` describes such a row."""
    for rows, other_sheets in readings(path, encoding):
        for line, cells in rows:
            header = [cell.translate(_WIDE_BRACKETS) for cell in cells]
            if is_header(set(map(heading, header))):
                return _below(Table(path, header, [], [], other_sheets), rows)
            if line > _SEARCHED_ROWS:
                break
    raise InputError("bad_file", f"{path} has no header row with {wanted}")


def _below(table: Table, rows: Rows) -> Table:
    header = table.header
    for line, row in rows:
        if any(row) and row != header:
            table.rows.append(row + [""] * (len(header) - len(row)))
            table.lines.append(line)
            if any(row[len(header) :]):
                raise table.fault(
                    -1, f"{len(row)} cells stand under {len(header)} headings; is a decimal comma unquoted?"
                )
    if not table.rows:
        raise InputError("bad_file", f"{table.path} has a header but no rows")
    return table


def ascii_lines(path: Path, encoding: str | None) -> list[str]:
    """Of a format whose keys and numbers are ASCII. Latin-1 takes any other byte, and shows UTF-8's mark as three."""
    return read_text(path, encoding or "latin-1").removeprefix("\xef\xbb\xbf").splitlines()


def read_text(path: Path, encoding: str | None) -> str:
    try:
        return path.read_text(encoding or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise InputError("bad_value", f"there is no encoding {encoding!r}; some are cp1252, utf-16 and gbk") from None
    except UnicodeError:
        raise InputError(
            "bad_file",
            f"{path} is not {encoding or 'UTF-8'} text; save it as UTF-8, "
            "or give its --encoding, such as cp1252 or utf-16",
        ) from None


def readings(path: Path, encoding: str | None) -> Iterator[Reading]:
    if path.suffix.lower() == ".xlsx":
        yield from _sheets(path)
        return
    text = read_text(path, encoding)
    for separator in (each for each in _SEPARATORS if each in text):
        yield Reading(_cut(text, separator))


def _cut(text: str, separator: str) -> Rows:
    lines = map(str.strip, io.StringIO(text)) if separator == " " else io.StringIO(text)
    try:
        for line, row in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), 1):
            yield line, [cell.strip() for cell in row]
    except csv.Error:  # under the wrong separator, a long line is one cell
        return


def _sheets(path: Path) -> list[Reading]:
    from openpyxl import load_workbook  # its import takes a tenth of a second

    sheets = {}
    with closing(load_workbook(path, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            # Otherwise every row is padded out to the furthest cell that was ever formatted.
            sheet.reset_dimensions()
            rows = [(line, _cells(row)) for line, row in enumerate(sheet.values, 1) if row.count(None) < len(row)]
            if rows:
                sheets[sheet.title] = rows
    return [Reading(iter(rows), tuple(name for name in sheets if name != own)) for own, rows in sheets.items()]


def _cells(row: Sequence[object]) -> list[str]:
    cells = [_cell(value) for value in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _cell(value: object) -> str:
    if isinstance(value, float) and _GROUPED.fullmatch(str(value)):
        return f"{value}e0"  # with an exponent, it cannot be taken for a number with grouped digits
    return "" if value is None else str(value).strip()
