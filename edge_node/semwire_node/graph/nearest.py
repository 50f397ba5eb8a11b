"""The k nearest points of every pixel, and the pixels of every point.

Invariants:
- `points[pixel]` is sorted by distance, then by the point's (y, x); -1 pads it.
- `worst2[pixel]` is the squared distance a point must not exceed to enter that list.
- `radius2[cell]` is the largest `worst2` in a square cell of pixels.

The pixels that list a point are star-shaped around it, so a flood over cells from the point finds
them all. One pixel of slack covers the gap between the continuous shape and the lattice.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from semwire_node.arrays import Work, borrowing, inlined, kernel, slices
from semwire_node.graph.dirty import DirtySet, mark
from semwire_node.vectors import read, wide, write

CELL = 8
UNLIMITED = (1 << 31) - 1


class Nearest(NamedTuple):
    points: np.ndarray
    worst2: np.ndarray
    radius2: np.ndarray
    queue: np.ndarray
    queued: np.ndarray
    height: int
    width: int

    @classmethod
    def empty(cls, shape: tuple[int, int], k: int, reach2: int) -> Nearest:
        pixels = shape[0] * shape[1]
        cells = -(-shape[0] // CELL) * -(-shape[1] // CELL)
        return cls(
            np.full((pixels, k), -1, np.int32),
            np.full(pixels, reach2, np.int32),
            np.full(cells, reach2, np.int32),
            np.zeros(cells, np.int32),
            np.zeros(cells, np.bool_),
            *shape,
        )


def expect(nearest: Nearest, yx: np.ndarray) -> Work:
    """Before inserting many points, bound how far each pixel's final list reaches, given `yx`: all of them.

    Otherwise the first to come would each enter the lists of much of the field, only to leave them.
    """
    tree = KDTree(yx, balanced_tree=False)
    columns = -(-nearest.width // CELL)
    k = nearest.points.shape[1]
    for cells in slices(np.arange(len(nearest.radius2)), 4096):
        centres = np.stack(np.divmod(cells, columns), axis=1) * CELL + (CELL - 1) / 2
        _bound(nearest, cells, tree.query(centres, [k])[0][:, 0])
        yield 15 * len(cells)


@kernel
def _bound(nearest: Nearest, cells: np.ndarray, away: np.ndarray) -> None:
    _, worst2, radius2, _, _, height, width = nearest
    columns = -(-width // CELL)
    middle = (CELL - 1) / 2
    for n, cell in enumerate(cells):
        top = cell // columns * CELL
        left = cell % columns * CELL
        largest = 0
        for y in range(top, min(top + CELL, height)):
            for x in range(left, min(left + CELL, width)):
                bound = (away[n] + np.sqrt((y - top - middle) ** 2 + (x - left - middle) ** 2)) ** 2 + 2
                worst2[y * width + x] = min(worst2[y * width + x], bound)
                largest = max(largest, worst2[y * width + x])
        radius2[cell] = largest


@kernel
def _flood(radius2: np.ndarray, queue: np.ndarray, queued: np.ndarray, columns: int, y: int, x: int) -> np.ndarray:
    """The cells that may hold a pixel to which (y, x) is among the nearest."""
    rows = len(radius2) // columns
    queue[0] = y // CELL * columns + x // CELL
    queued[queue[0]] = True
    found = 1
    done = 0
    while done < found:
        row, column = divmod(np.uint32(queue[done]), np.uint32(columns))
        done += 1
        for dr, dc in ((-1, 0), (0, -1), (0, 1), (1, 0)):
            r = np.int64(row) + dr
            c = np.int64(column) + dc
            if 0 <= r < rows and 0 <= c < columns and not queued[r * columns + c]:
                dy = max(0.0, abs(y + 0.5 - (r + 0.5) * CELL) - CELL / 2)
                dx = max(0.0, abs(x + 0.5 - (c + 0.5) * CELL) - CELL / 2)
                if np.sqrt(dy * dy + dx * dx) <= np.sqrt(radius2[r * columns + c]) + 1:
                    queue[found] = r * columns + c
                    queued[queue[found]] = True
                    found += 1
    for cell in queue[:found]:
        queued[cell] = False
    return queue[:found]


@inlined
def _distance2(yx: np.ndarray, point: int, y: int, x: int) -> int:
    return (yx[point, 0] - y) ** 2 + (yx[point, 1] - x) ** 2


@inlined
def _precedes(yx: np.ndarray, point: int, distance2: int, other: int, y: int, x: int) -> bool:
    if other < 0:
        return True
    other2 = _distance2(yx, other, y, x)
    if distance2 != other2:
        return distance2 < other2
    return (yx[point, 0], yx[point, 1]) < (yx[other, 0], yx[other, 1])


@kernel
def insert(
    nearest: Nearest,
    yx: np.ndarray,
    fresh: np.ndarray,
    scanned: np.ndarray,
    dirty_pixels: DirtySet,
    dirty_points: DirtySet,
    budget: int,
) -> tuple[np.ndarray, int]:
    """Insert points from `fresh` until `budget` pixels have been looked at.

    Marks the scanned pixels whose list changed and the points that lost one. Returns, for each point
    inserted, the point that was nearest to it, and the number of pixels looked at.
    """
    lists, worst2, radius2, queue, queued, height, width = nearest
    pixel_flags, pixel_order, pixel_size = dirty_pixels
    point_flags, point_order, point_size = dirty_points
    columns = -(-width // CELL)
    last = lists.shape[1] - 1
    near = np.empty(len(fresh), np.int32)
    spent = 0
    for n, point in enumerate(fresh):
        if spent >= budget:
            return near[:n], spent
        py = yx[point, 0]
        px = yx[point, 1]
        near[n] = lists[py * width + px, 0]
        for cell in _flood(radius2, queue, queued, columns, py, px):
            top = cell // columns * CELL
            left = cell % columns * CELL
            largest = 0
            spent += CELL * CELL
            for y in range(top, min(top + CELL, height)):
                for x in range(left, min(left + CELL, width)):
                    pixel = np.uint64(y * width + x)
                    distance2 = (y - py) ** 2 + (x - px) ** 2
                    if distance2 < worst2[pixel] or (
                        distance2 == worst2[pixel] and _precedes(yx, point, distance2, lists[pixel, last], y, x)
                    ):
                        if scanned[pixel]:
                            mark(pixel_flags, pixel_order, pixel_size, pixel)
                            if lists[pixel, last] >= 0:
                                mark(point_flags, point_order, point_size, lists[pixel, last])
                        slot = last
                        while slot > 0 and _precedes(yx, point, distance2, lists[pixel, slot - 1], y, x):
                            lists[pixel, slot] = lists[pixel, slot - 1]
                            slot -= 1
                        lists[pixel, slot] = point
                        if lists[pixel, last] >= 0:
                            worst2[pixel] = _distance2(yx, lists[pixel, last], y, x)
                    largest = max(largest, worst2[pixel])
            radius2[cell] = largest
    return near, spent


@kernel
def pixels_of(
    nearest: Nearest, yx: np.ndarray, points: np.ndarray, scanned: np.ndarray, budget: int
) -> tuple[np.ndarray, np.ndarray]:
    """The scanned pixels that list each of `points`, as (row starts, pixels).

    Stops after the point at which `budget` pixels have been looked at, so there may be fewer rows.
    """
    lists, _, radius2, queue, queued, height, width = nearest
    columns = -(-width // CELL)
    starts = np.zeros(len(points) + 1, np.int64)
    found = np.empty(4096, np.int32)
    end = 0
    spent = 0
    for n, point in enumerate(points):
        if spent >= budget:
            return starts[: n + 1], found[:end]
        py = yx[point, 0]
        px = yx[point, 1]
        cells = _flood(radius2, queue, queued, columns, py, px)
        spent += len(cells) * CELL * CELL
        if end + len(cells) * CELL * CELL >= len(found):
            found = np.concatenate((found[:end], np.empty(end + len(cells) * CELL * CELL + 1, np.int32)))
        end = _collect(lists, scanned, cells, height, width, point, found, end)
        starts[n + 1] = end
    return starts, found[:end]


@borrowing
def _collect(
    lists: np.ndarray,
    scanned: np.ndarray,
    cells: np.ndarray,
    height: int,
    width: int,
    point: int,
    found: np.ndarray,
    end: int,
) -> int:
    """There is no branch, for it could not be foretold. So `found` needs a spare slot."""
    columns = np.uint32(-(-width // CELL))
    k = lists.shape[1]
    for cell in cells:
        row, column = divmod(np.uint32(cell), columns)
        top = wide(row) * CELL
        left = wide(column) * CELL
        for y in range(top, min(top + CELL, height)):
            for pixel in range(y * width + left, y * width + min(left + CELL, width)):
                is_listed = read(lists, pixel * k) == point
                for slot in range(1, k):
                    is_listed |= read(lists, pixel * k + slot) == point
                write(found, end, pixel)
                end += is_listed & read(scanned, pixel)
    return end
