"""Tables as people save them: any common separator, a title above the header, blank rows, decimal commas."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import numpy as np

from semwire.errors import InputError

_SEARCHED_ROWS = 100
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def heading(cell: str) -> str:
    """A column's name without its letter case or its unit: `X (µm)` is `x`."""
    return re.split(r"[(\[]", cell)[0].strip().casefold()


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]

    def column(self, *names: str) -> int | None:
        found = [i for i, cell in enumerate(self.header) if heading(cell) in names]
        if len(found) > 1:
            raise InputError("bad_file", f"{self.path} has {len(found)} columns for {names[0]}; keep one")
        return found[0] if found else None

    def fault(self, row: int, problem: str) -> InputError:
        return InputError("bad_file", f"{self.path}, line {self.lines[row]}: {problem}")

    def numbers(self, column: int, *, blank: float | None = None, may_be_thousands: bool = True) -> np.ndarray:
        """A column as floats; an empty cell is `blank`, or an error if that is None."""
        cells = [
            re.sub(r"(?<=\d)[ '’](?=\d{3})", "", normalize("NFKC", row[column])).replace("−", "-") for row in self.rows
        ]
        name = self.header[column]
        marked = [row for row, cell in enumerate(cells) if "," in cell or "." in cell]
        # 1,250 is either of two numbers, unless another cell of the column shows what the mark means.
        for mark in ",." if may_be_thousands else "":
            own = [row for row in marked if mark in cells[row]]
            if own and all(_GROUPED.fullmatch(cells[row]) for row in own) and (mark == "," or len(own) < len(cells)):
                raise self.fault(
                    own[0],
                    f"{name} is {cells[own[0]]}, which may be thousands or a decimal; save it without digit grouping",
                )
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            try:
                values[row] = blank if blank is not None and not cell else float(cell.replace(",", "."))
                if cell and not np.isfinite(values[row]):
                    raise ValueError
            except ValueError:
                raise self.fault(row, f"{name} is {cell!r}, which is not a plain number") from None
        return values


def read_table(path: Path, is_header: Callable[[set[str]], bool], wanted: str) -> Table:
    """The table under the first row whose headings satisfy `is_header`; `wanted` describes such a row."""
    for rows in _readings(path):
        numbered = ((line, [cell.strip() for cell in row]) for line, row in enumerate(rows, 1))
        for line, header in numbered:
            if is_header(set(map(heading, header))):
                return _below(path, header, numbered)
            if line > _SEARCHED_ROWS:
                break
    raise InputError("bad_file", f"{path} has no header row with {wanted}")


def read_grid(path: Path) -> np.ndarray:
    """A map saved as rows of numbers, under any title."""
    for rows in _readings(path):
        numeric = [
            (line, cells)
            for line, row in enumerate(rows, 1)
            if len(cells := [cell.strip() for cell in row if cell.strip()]) > 1
            and re.fullmatch(r"[-+\d.,eE]+", "".join(cells))
        ]
        if numeric:
            width = len(numeric[-1][1])
            table = _below(path, [f"column {i + 1}" for i in range(width)], numeric)
            return np.stack([table.numbers(column) for column in range(width)], axis=1).astype(np.float32)
    raise InputError("bad_file", f"{path} has no rows of numbers")


def _below(path: Path, header: list[str], numbered: Iterable[tuple[int, list[str]]]) -> Table:
    table = Table(path, header, [], [])
    for line, row in numbered:
        if any(row) and row != header:
            table.rows.append(row + [""] * (len(header) - len(row)))
            table.lines.append(line)
            if any(row[len(header) :]):
                raise table.fault(
                    -1, f"{len(row)} cells stand under {len(header)} headings; is a decimal comma unquoted?"
                )
    if not table.rows:
        raise InputError("bad_file", f"{path} has a header but no rows")
    return table


def _cell(value: object) -> str:
    # With an exponent, a number from a workbook cannot be taken for one with grouped digits.
    return (
        f"{value}e0"
        if isinstance(value, float) and _GROUPED.fullmatch(str(value))
        else ""
        if value is None
        else str(value)
    )


def _readings(path: Path) -> Iterable[Iterable[list[str]]]:
    if path.suffix.lower() == ".xlsx":
        from openpyxl import load_workbook  # its import takes a tenth of a second

        with closing(load_workbook(path, read_only=True, data_only=True)) as book:
            return [[[_cell(value) for value in row] for row in sheet.values] for sheet in book.worksheets]
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("bad_file", f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    return (csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True) for separator in ",;\t|")
