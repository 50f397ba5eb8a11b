"""Tables as CSV and xlsx. Users' text stays text in both."""

import csv
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell

from semwire.mineralogy import Table

XLSX_ROWS = 20_000
_ROWS_AT_ONCE = 100_000


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def rows_of(table: Table, text: Any = str, blank: Any = None) -> Iterator[tuple[Any, ...]]:
    """Plain values, to four decimals; `text` is applied to strings, and `blank` stands for NaN."""
    for start in range(0, len(next(iter(table.values()))), _ROWS_AT_ONCE):
        columns = []
        for values in (column[start : start + _ROWS_AT_ONCE] for column in table.values()):
            if values.dtype.kind == "f":
                unknown = np.isnan(values)
                values = values.round(4)
                values = np.where(unknown, blank, values.astype(object)) if unknown.any() else values
            columns.append(list(map(text, values.tolist())) if values.dtype.kind == "U" else values.tolist())
        yield from zip(*columns, strict=True)


def write_csv(path: Path, table: Table, made_with: Mapping[str, str] | None = None) -> None:
    """`made_with` becomes columns on the right, filled in the first row, so the file stays one plain table."""
    made_with = made_with or {}
    rows = rows_of(table, as_text, "")
    texts = (text for column in table.values() if column.dtype.kind == "U" for text in np.unique(column).tolist())
    is_ascii = all(map(str.isascii, chain(table, made_with, made_with.values(), texts)))
    # Excel reads UTF-8 only after a byte order mark, which other programs are spared where it changes nothing.
    with path.open("w", encoding="utf-8" if is_ascii else "utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_text, (*table, *made_with)))
        if first := next(rows, None):
            writer.writerow((*first, *map(as_text, made_with.values())))
        blanks = ("",) * len(made_with)
        writer.writerows(row + blanks for row in rows)


def write_xlsx(path: Path, tables: Mapping[str, Table]) -> None:
    book = Workbook(write_only=True)
    for name, table in tables.items():
        sheet = book.create_sheet(name)
        sheet.freeze_panes = "A2"

        def text(value: str, sheet: Any = sheet) -> Any:
            cell = WriteOnlyCell(sheet, value)
            cell.data_type = "s"
            return cell

        sheet.append(list(map(text, table)))
        for row in rows_of(table, text):
            sheet.append(row)
    book.save(path)
