"""A cube that lies plainly in a file, which may end before its last row."""

import math
from pathlib import Path

import numpy as np

from semwire_node.instruments.readers.contents import Contents, Unreadable
from semwire_node.instruments.readers.cubes import Cube


def raw_contents(path: Path, offset: int, shape: tuple[int, int, int], dtype: np.dtype, by_image: bool) -> Contents:
    """Its cube has the whole rows that are there."""
    height, width, depth = shape
    if min(shape) < 1 or offset < 0:
        raise Unreadable(f"its header gives {height} x {width} pixels of {depth} channels, from byte {offset} on")
    size = path.stat().st_size - offset
    needed = math.prod(shape) * dtype.itemsize
    rows = min(size * height // needed, height)
    if rows < 1 or (by_image and rows < height):
        raise Unreadable(f"{path.name} is cut short: it has {max(size, 0):,} bytes of values, of {needed:,}")
    stored = Cube.of_file(path, offset, shape if by_image else (rows, width, depth), dtype, by_image)
    contents = Contents(stored)
    if size > needed:
        contents.notes.append(f"{path.name} has {size - needed:,} bytes more than its header gives; they are left out")
    if rows < height:
        contents.notes.append(f"{path.name} is cut short, after {rows} whole rows of {height}; the rest is left out")
    return contents
