"""Sets of pixels, held as a bit for each pixel of an octet: eight side by side, which a kernel takes at once.

A place is a pixel's number in the field with an empty octet all around, so every pixel has neighbours that can be
looked at. Place p is bit p % 8 of octet p // 8.
"""

from typing import NamedTuple

import numpy as np

from semwire_node.arrays import inlined, kernel
from semwire_node.graph.dirty import DirtySet, mark
from semwire_node.vectors import LANES, count_bits, read, wide, write


class Grid(NamedTuple):
    scanned: np.ndarray
    """The bits of each octet's scanned pixels."""
    stride: int
    """Octets from row to row."""
    width: int
    pixels: int

    @classmethod
    def of(cls, shape: tuple[int, int]) -> Grid:
        stride = -(-shape[1] // LANES) + 1
        return cls(np.zeros((shape[0] + 2) * stride + 1, np.uint8), stride, shape[1], shape[0] * shape[1])


class Octets(NamedTuple):
    """This is a list of pixels, in which no octet comes twice."""

    numbers: np.ndarray
    bits: np.ndarray

    def cut(self, size: int) -> list[Octets]:
        if 0 < len(self.numbers) <= size:
            return [self]
        starts = range(0, len(self.numbers), size)
        return [Octets(self.numbers[start : start + size], self.bits[start : start + size]) for start in starts]


class PixelSet(NamedTuple):
    """A set costs only as much as it holds."""

    bits: np.ndarray
    order: np.ndarray
    size: np.ndarray

    @classmethod
    def empty(cls, grid: Grid) -> PixelSet:
        octets = len(grid.scanned)
        return cls(np.zeros(octets, np.uint8), np.zeros(octets + 1, np.int32), np.zeros(1, np.int64))

    def listed(self, clear: bool = False) -> Octets:
        """In memory order."""
        self.order[: self.size[0]].sort()
        return Octets(*_listed(self, clear))


@kernel
def _listed(pixels: PixelSet, clear: bool) -> tuple[np.ndarray, np.ndarray]:
    numbers = pixels.order[: pixels.size[0]].copy()
    bits = np.empty(len(numbers), np.uint8)
    for n, octet in enumerate(numbers):
        bits[n] = pixels.bits[octet]
        if clear:
            pixels.bits[octet] = 0
    if clear:
        pixels.size[0] = 0
    return numbers, bits


@inlined
def first_pixel(octet: int, stride: int, width: int) -> tuple[int, int, int]:
    """Its y, x and number."""
    row, column = divmod(np.uint32(octet - 1), np.uint32(stride))
    y = wide(row) - 1
    x = wide(column) * LANES
    return y, x, y * width + x


@kernel
def count_pixels(bits: np.ndarray) -> int:
    count = 0
    for each in bits:
        count += wide(count_bits(each))
    return count


@kernel
def places_of(grid: Grid, nodes: np.ndarray) -> np.ndarray:
    """Of the graph's nodes. Point n gets -1 - n."""
    places = np.empty(len(nodes), np.int32)
    padding = grid.stride * LANES - grid.width
    per_width = 1 / grid.width
    for n in range(len(nodes)):
        node = nodes[n]
        y = np.int32((node + 0.5) * per_width)
        places[n] = node + y * padding + (grid.stride + 1) * LANES if node < grid.pixels else grid.pixels - 1 - node
    return places


@kernel
def pixels_in(grid: Grid, octets: Octets) -> np.ndarray:
    """Their numbers in the field, in the order in which kernels give their rows."""
    pixels = np.empty(count_pixels(octets.bits) + 1, np.int32)
    row = 0
    for n, octet in enumerate(octets.numbers):
        first = first_pixel(octet, grid.stride, grid.width)[2]
        bits = octets.bits[n]
        for lane in range(LANES):
            write(pixels, row, first + lane)
            row += bits >> lane & 1
    return pixels[:row]


@inlined
def _add(bits: np.ndarray, order: np.ndarray, size: int, octet: int, added: int) -> int:
    """Returns the new size. There is no branch, for it could not be foretold; hence the spare slot in `order`."""
    before = read(bits, octet)
    write(order, size, octet)
    write(bits, octet, before | added)
    return size + ((before == 0) & (added != 0))


@kernel
def add_places(pixels: PixelSet, places: np.ndarray) -> None:
    """Points are passed over."""
    bits, order, sizes = pixels
    size = sizes[0]
    for place in places:
        if place >= 0:
            size = _add(bits, order, size, place >> 3, 1 << (place & 7))
    sizes[0] = size


@kernel
def add_around(pixels: PixelSet, grid: Grid, octets: Octets) -> None:
    """Add these pixels and their scanned neighbours."""
    bits, order, sizes = pixels
    scanned = grid.scanned
    size = sizes[0]
    for n, octet in enumerate(octets.numbers):
        own = wide(octets.bits[n])
        wider = own | own << 1 | own >> 1
        for middle in (octet - grid.stride, wide(octet), octet + grid.stride):
            size = _add(bits, order, size, middle - 1, own << 7 & read(scanned, middle - 1))
            size = _add(bits, order, size, middle, wider & read(scanned, middle))
            size = _add(bits, order, size, middle + 1, own >> 7 & read(scanned, middle + 1))
    sizes[0] = size


@kernel
def mark_points_of(points: DirtySet, grid: Grid, octets: Octets, nearest: np.ndarray) -> None:
    """Mark the points that these pixels are joined to."""
    flags, order, size = points
    for pixel in pixels_in(grid, octets):
        for slot in range(nearest.shape[1]):
            point = read(nearest, pixel * nearest.shape[1] + slot)
            if point >= 0 and not flags[point]:
                mark(flags, order, size, point)
