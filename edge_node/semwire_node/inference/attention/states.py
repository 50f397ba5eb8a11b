"""What one graph layer reads of each node: a table for the points, and a cache of bounded size for the pixels.

A pixel's state follows from the image around it and from the points' states, so the cache may forget it at any time.
"""

from typing import NamedTuple

import numpy as np

from semwire_node.arrays import borrowing, grown, inlined, kernel
from semwire_node.inference.attention.octets import Grid, Octets, PixelSet, add_around, add_places, count_pixels
from semwire_node.vectors import LANES, load, read, store, write

_SPARE_SLOTS = 2


class Table(NamedTuple):
    """Node n of a table is lane n % 8 of its slot n // 8."""

    rows: np.ndarray
    """(slots, 8, width): a node's values, its targets and what it carries. The last slots are spare, for kernels read
    past the end of a row."""
    scores: np.ndarray
    """(slots, 2 * heads, 8): each head's score for a node as a source, and then as a target."""

    @classmethod
    def empty(cls, slots: int, width: int, heads: int) -> Table:
        slots += _SPARE_SLOTS
        return cls(np.zeros((slots, LANES, width), np.float32), np.zeros((slots, 2 * heads, LANES), np.float32))

    def with_room(self, nodes: int) -> Table:
        slots = nodes // LANES + 1 + _SPARE_SLOTS
        return self if slots <= len(self.rows) else Table(grown(self.rows, slots), grown(self.scores, slots))


class Cache(NamedTuple):
    """A cache hands out its slots in turn, and starts afresh when they run out. Slot 0 stands for none."""

    slots: np.ndarray
    """Of each octet."""
    known: np.ndarray
    """The bits of each octet whose states are in its slot."""
    owners: np.ndarray
    """The octet in each slot. It is empty if every octet has a slot for good."""
    used: np.ndarray

    @classmethod
    def empty(cls, octets: int, slots: int) -> Cache:
        known = np.zeros(octets, np.uint8)
        used = np.ones(1, np.int64)
        if slots == octets:
            return cls(np.arange(octets, dtype=np.int32), known, np.zeros(0, np.int32), used)
        return cls(np.zeros(octets, np.int32), known, np.zeros(slots, np.int32), used)


@borrowing
def forget(cache: Cache, octets: Octets) -> None:
    for n in range(len(octets.numbers)):
        cache.known[octets.numbers[n]] &= ~octets.bits[n]


@kernel
def claim_around(cache: Cache, scratch: PixelSet, grid: Grid, octets: Octets) -> tuple[np.ndarray, np.ndarray]:
    """Make room for these pixels and their neighbours. Returns the `Octets` that must now be computed and stored."""
    add_around(scratch, grid, octets)
    return _claim(cache, scratch, grid)


@kernel
def claim_places(cache: Cache, scratch: PixelSet, grid: Grid, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    add_places(scratch, places)
    return _claim(cache, scratch, grid)


@kernel
def _claim(cache: Cache, wanted: PixelSet, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    slots, known, owners, used = cache
    count = wanted.size[0]
    if len(owners) and used[0] + count > len(owners):
        for octet in owners[: used[0]]:
            slots[octet] = 0
            known[octet] = 0
        used[0] = 1
    numbers = np.empty(count, np.int32)
    bits = np.empty(count, np.uint8)
    found = 0
    for octet in wanted.order[:count]:
        if not slots[octet]:
            slots[octet] = used[0]
            owners[used[0]] = octet
            used[0] += 1
        if wanted.bits[octet] & ~known[octet]:
            # The rest of the octet costs little now, and is likely to be asked for next.
            numbers[found] = octet
            bits[found] = grid.scanned[octet] & ~known[octet]
            known[octet] = grid.scanned[octet]
            found += 1
        wanted.bits[octet] = 0
    wanted.size[0] = 0
    return numbers[:found], bits[:found]


@inlined
def copy(target: np.ndarray, to: int, source: np.ndarray, start: int, count: int) -> None:
    if count < LANES:
        for step in range(count):
            write(target, to + step, read(source, start + step))
    else:
        for step in range(0, count - LANES, LANES):
            store(target, to + step, load(source, start + step))
        store(target, to + count - LANES, load(source, start + count - LANES))


@inlined
def score_of(table: Table, node: int, score: int) -> float:
    return read(table.scores, ((node >> 3) * table.scores.shape[1] + score) * LANES + (node & 7))


@borrowing
def store_nodes(table: Table, nodes: np.ndarray, given: np.ndarray, carried: np.ndarray) -> None:
    """`given` and `carried` are the outputs of the block before the table's layer. The scores end a `given` row."""
    rows, scores = table
    width = rows.shape[2]
    carries = carried.shape[1]
    for n in range(len(given)):
        node = read(nodes, n)
        start = n * given.shape[1]
        copy(rows, node * width, given, start, width - carries)
        copy(rows, (node + 1) * width - carries, carried, n * carries, carries)
        for score in range(scores.shape[1]):
            value = read(given, start + width - carries + score)
            write(scores, ((node >> 3) * scores.shape[1] + score) * LANES + (node & 7), value)


@kernel
def store_pixels(table: Table, slots: np.ndarray, octets: Octets, given: np.ndarray, carried: np.ndarray) -> None:
    nodes = np.empty(count_pixels(octets.bits) + 1, np.int32)
    row = 0
    for n, octet in enumerate(octets.numbers):
        first = slots[octet] * LANES
        bits = octets.bits[n]
        for lane in range(LANES):
            write(nodes, row, first + lane)
            row += bits >> lane & 1
    store_nodes(table, nodes, given, carried)
