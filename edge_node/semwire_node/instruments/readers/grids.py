"""A map saved as rows of numbers, under any title and with any labels on its rows and columns."""

import re
from collections import Counter
from itertools import chain, islice
from pathlib import Path

import numpy as np

from semwire.errors import InputError
from semwire_node.instruments.readers.contents import Contents, listed
from semwire_node.instruments.readers.tables import Reading, as_numbers, readings

_NUMBER = re.compile(r"[-+−]?(?:\d[\d.,'’]*|[.,]\d+)(?:[eE][-+]?\d+)?")
_MISSING = re.compile(r"(?i)[-+]?(?:nan|inf|infinity)|#[\w/]+[!?]?|n/?a|n\.?d\.?|null|none|-*")
_PROBED_ROWS = 100
_PROBED_CELLS = 30
_FEWEST_LABELS = 4
_MOST_TITLE_ROWS = 3
_MOST_TITLE_NUMBERS = 6
# More rows than this, of so few cells, are a list of points.
_LIST_SHAPE = (50, 4)

Lines = list[tuple[int, list[str]]]


def read_grid(path: Path, encoding: str | None) -> Contents | None:
    """As an image, with NaN for missing values. None if the file has no rows of numbers."""
    best: tuple[int, Lines, Reading] | None = None
    for reading in readings(path, encoding):
        first = list(islice(reading.rows, _PROBED_ROWS))
        values = sum(len(row) for _, row in first if _is_values(row))
        if values > (best[0] if best else 0):
            best = values, first, reading
    if best is None:
        return None
    _, first, reading = best
    grid = Contents()
    grid.leave_out("sheets", reading.other_sheets)
    lines = _rows_of_values(path, [*first, *reading.rows], grid)
    if len(lines) < 2:
        return None
    if len(lines) > _LIST_SHAPE[0] and len(lines[0][1]) <= _LIST_SHAPE[1]:
        raise InputError("bad_file", f"{path} is a list and not a grid; make one table with x, y and every element")
    lines = _without_labels(lines, grid)
    width = len(lines[0][1])

    def fault(index: int, problem: str) -> InputError:
        return InputError("bad_file", f"{path}, line {lines[index // width][0]}: value {index % width + 1} {problem}")

    cells = [
        cell if cell.isdecimal() or not _MISSING.fullmatch(cell) else "" for cell in chain(*(row for _, row in lines))
    ]
    grid.image = as_numbers(cells, fault, np.nan).reshape(-1, width).astype(np.float32)
    return grid


def _is_values(row: list[str]) -> bool:
    """Its first cell may be a label, and many may be missing."""
    cells = [cell for cell in row[:_PROBED_CELLS] if cell] or [cell for cell in row if cell]
    are_values = [bool(_NUMBER.fullmatch(cell) or _MISSING.fullmatch(cell)) for cell in cells]
    return len(row) > 1 and sum(are_values) > len(cells) / 2


def _rows_of_values(path: Path, lines: Lines, grid: Contents) -> Lines:
    """All of one width, without what stands above and below them."""
    are_values = [_is_values(row) for _, row in lines]
    valued = [row for (_, row), is_values in zip(lines, are_values, strict=True) if is_values]
    usual = Counter(map(len, valued)).most_common(1)[0][0]
    # A workbook's rows end at their last value, and some programs end every line with a separator.
    is_ragged = path.suffix.lower() == ".xlsx"
    width = max(_filled_width(row) for row in valued if is_ragged or len(row) == usual)
    is_irregular = sum("" in row[1:width] for row in valued[1:]) > _MOST_TITLE_ROWS
    first = next(i for i, (_, row) in enumerate(lines) if are_values[i] and not _is_title(row, width, is_irregular))
    last = len(lines) - 1 - are_values[::-1].index(True)
    grid.leave_out("below the values, lines", [str(line) for line, row in lines[last + 1 :] if any(row)])
    grid.leave_out("above the values, lines", [str(lines[i][0]) for i in range(first) if are_values[i]])
    has_gaps = any("" in row[1:width] for row in valued)
    kept: Lines = []
    blank = []
    for (line, row), is_values in zip(lines[first : last + 1], are_values[first:], strict=False):
        if not any(row) and not (has_gaps and len(row) >= width):
            if len(row) > 1:
                blank.append(str(line))
            continue
        if any(row) and not is_values:
            raise InputError("bad_file", f"{path}, line {line}: text stands among the rows of values")
        # R leaves out the corner above the rows' names.
        row = ["", *row] if not kept and len(row) == usual - 1 and not is_ragged else row
        if any(row[width:]) or (len(row) < width and not is_ragged):
            raise InputError("bad_file", f"{path}, line {line}: it has {len(row)} values, and the other rows {width}")
        kept.append((line, row[:width] + [""] * (width - len(row))))
    if blank:
        grid.notes.append(f"lines {listed(blank)} hold only separators, and are taken for no rows of the map")
    return kept


def _is_title(row: list[str], width: int, is_irregular: bool) -> bool:
    """Whether these are a few numbers about the map, such as its size. An irregular area may start with as few."""
    if is_irregular and len(row) >= width:
        return False
    return _filled_width(row) <= min(_MOST_TITLE_NUMBERS, width // 2)


def _filled_width(row: list[str]) -> int:
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell), 0)


def _without_labels(lines: Lines, grid: Contents) -> Lines:
    if _counts_up(lines[0][1][1:]) and not _counts_up(lines[1][1][1:]):
        grid.notes.append(f"line {lines[0][0]} numbers the columns, and is left out")
        lines = lines[1:]
    first, second = ([row[column] for _, row in lines] for column in range(2))
    if not any(map(_NUMBER.fullmatch, first)) or (_counts_up(first) and not _counts_up(second)):
        grid.notes.append("the first column labels the rows, and is left out")
        lines = [(line, row[1:]) for line, row in lines]
    return lines


def _counts_up(cells: list[str]) -> bool:
    """Whether these are numbers or positions in even steps, as no measured row is."""
    if len(cells) < _FEWEST_LABELS or not all(map(_NUMBER.fullmatch, cells)):
        return False
    try:
        steps = np.diff([float(cell.replace(",", ".")) for cell in cells])
    except ValueError:
        return False
    return bool(steps[0] != 0 and np.abs(steps - steps.mean()).max() <= abs(steps.mean()) / 10)
