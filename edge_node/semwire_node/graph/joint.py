"""The joint graph of one field.

Nodes are the scanned pixels, numbered `y * width + x`, and the points, numbered from `pixels` on. Every
edge runs both ways: a pixel joins its 8 neighbours and its k nearest points, and points join by
Delaunay. A point's nearest pixel is the one under it, which lists that point first once it is scanned.
Each node has a self loop of length 0. The edges depend on the set of tiles and points, not their order.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from semwire_node.arrays import Work, kernel
from semwire_node.graph import nearest
from semwire_node.graph.delaunay import Triangulation
from semwire_node.graph.dirty import DirtySet, mark

_SLICE_PIXELS = 1 << 19
_SLICE_POINTS = 2048
_MANY_POINTS = 50


@dataclass(frozen=True)
class GraphSettings:
    lift: float = 1.0
    """The height of the points above the image plane, in pixels."""
    k: int = 1
    """How many nearest points each pixel joins."""
    reach_px: float | None = None
    """No edge of a point spans more than this in the image plane, and no point further off has a say in one."""
    graph_stride: int = 1
    """The side of the cells into which pixels and points are pooled."""

    def __post_init__(self) -> None:
        if not (1 <= self.k <= 32 and self.lift >= 0 and (self.reach_px is None or self.reach_px >= 0)):
            raise ValueError(f"{self} needs k from 1 to 32, and no negative lift or reach")
        if not 1 <= self.graph_stride <= 64:
            raise ValueError(f"graph_stride is {self.graph_stride}; it must lie from 1 to 64")

    @property
    def in_cells(self) -> GraphSettings:
        """The same graph, with a cell as its unit of length."""
        return GraphSettings(self.lift, self.k, self.reach_px and self.reach_px / self.graph_stride)

    @property
    def reach2(self) -> int:
        return nearest.UNLIMITED if self.reach_px is None else int(min(self.reach_px**2, nearest.UNLIMITED))


class EdgeRows(NamedTuple):
    """The edges into some nodes: row i is `sources[starts[i]:starts[i + 1]]`, the self loop first."""

    targets: np.ndarray
    starts: np.ndarray
    sources: np.ndarray
    lengths: np.ndarray


class JointGraph:
    def __init__(self, shape: tuple[int, int], settings: GraphSettings) -> None:
        self.shape = shape
        self.settings = settings
        self.pixels = shape[0] * shape[1]
        self.scanned = np.zeros(self.pixels, np.bool_)
        self.nearest = nearest.Nearest.empty(shape, settings.k, settings.reach2)
        self.yx = np.zeros((0, 2), np.int32)
        self.dirty_pixels = DirtySet.empty(self.pixels)
        self.dirty_points = DirtySet.empty(0)
        """With `dirty_pixels`: the nodes whose edges changed, or that were marked, since `clean`."""
        self._mesh = Triangulation()

    def scan(self, window: tuple[slice, slice]) -> np.ndarray:
        """Make nodes of a window's pixels and return their numbers."""
        self.scanned.reshape(self.shape)[window] = True
        return self.numbers(window).ravel()

    def numbers(self, window: tuple[slice, slice]) -> np.ndarray:
        rows, columns = (np.arange(span.start, span.stop, dtype=np.int32) for span in window)
        return rows[:, None] * self.shape[1] + columns

    def extend(self, yx: np.ndarray) -> Work:
        """Insert the rows by which `yx`, the distinct positions of all points so far, has grown."""
        fresh = np.arange(len(self.yx), len(yx), dtype=np.int32)
        self.yx = yx
        self.dirty_points = self.dirty_points.with_room(len(yx))
        if len(fresh) > 2:
            # In scan order each point would claim the whole rest of the field before losing it.
            np.random.default_rng(0).shuffle(fresh)
        if len(fresh) >= max(_MANY_POINTS, len(yx) / 2, self.settings.k) and self.settings.reach_px is None:
            yield from nearest.expect(self.nearest, yx)
        while len(fresh):
            near, spent = nearest.insert(
                self.nearest, yx, fresh, self.scanned, self.dirty_pixels, self.dirty_points, _SLICE_PIXELS
            )
            self._mesh.insert(yx, fresh[: len(near)], near, self.dirty_points)
            fresh = fresh[len(near) :]
            yield spent // 32

    def mark_points_among(self, nodes: np.ndarray) -> None:
        _mark_points(nodes, self.pixels, self.dirty_points)

    def clean(self) -> None:
        self.dirty_pixels.clear()
        self.dirty_points.clear()

    def point_neighbours(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Delaunay neighbours of each point, as (row starts, points)."""
        return self._mesh.neighbours(self.yx, points, self.settings.reach2)

    def pixels_of(self, points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The pixels joined to each point, in bounded parts of (points, row starts, pixels)."""
        while len(points):
            starts, linked = nearest.pixels_of(
                self.nearest, self.yx, points[:_SLICE_POINTS], self.scanned, _SLICE_PIXELS
            )
            yield points[: len(starts) - 1], starts, linked
            points = points[len(starts) - 1 :]

    def point_rows(self, points: np.ndarray) -> Iterator[EdgeRows]:
        """The edges into each point, in bounded parts."""
        for part, starts, linked in self.pixels_of(points):
            joined = _join_rows(
                part, *self.point_neighbours(part), starts, linked, self.yx, self.shape, self.settings.lift
            )
            yield EdgeRows(part, *joined)

    def pixel_table(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sources and lengths of the edges into each pixel, both (9 + k, n); source -1 is no edge."""
        return _pixel_table(pixels, self.scanned, self.nearest, self.yx, self.settings.lift)

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The whole graph without its self loops: (2, e) sources and targets, and (e,) lengths."""
        pixels = np.flatnonzero(self.scanned).astype(np.int32)
        sources, lengths = self.pixel_table(pixels)
        parts = [(sources.ravel(), np.tile(pixels, len(sources)), lengths.ravel())]
        for rows in self.point_rows(np.arange(len(self.yx), dtype=np.int32)):
            parts.append((rows.sources, np.repeat(rows.targets + self.pixels, np.diff(rows.starts)), rows.lengths))
        sources, targets, lengths = map(np.concatenate, zip(*parts, strict=True))
        keep = (sources >= 0) & (sources != targets)
        return np.stack([sources[keep], targets[keep]]).astype(np.int64), lengths[keep]


_AROUND = ((0, 0), (-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1))


@kernel
def _mark_points(nodes: np.ndarray, pixels: int, dirty: DirtySet) -> None:
    flags, order, size = dirty
    for node in nodes:
        if node >= pixels:
            mark(flags, order, size, node - pixels)


@kernel
def _pixel_table(
    pixels: np.ndarray, scanned: np.ndarray, table: nearest.Nearest, yx: np.ndarray, lift: float
) -> tuple[np.ndarray, np.ndarray]:
    lists = table.points
    height = table.height
    width = table.width
    sources = np.empty((len(_AROUND) + lists.shape[1], len(pixels)), np.int32)
    lengths = np.empty(sources.shape, np.float32)
    ys = np.empty(len(pixels), np.int32)
    xs = np.empty(len(pixels), np.int32)
    for n in range(len(pixels)):
        ys[n], xs[n] = divmod(np.uint32(pixels[n]), np.uint32(width))
    for slot in range(len(_AROUND)):
        dy, dx = _AROUND[slot]
        row = sources[slot]
        length = np.float32(np.sqrt(dy * dy + dx * dx))
        for n in range(len(pixels)):
            inside = (np.uint32(ys[n] + dy) < np.uint32(height)) & (np.uint32(xs[n] + dx) < np.uint32(width))
            row[n] = pixels[n] + dy * width + dx if inside else -1
            lengths[slot, n] = length
        for n in range(len(pixels)):
            if not scanned[np.uint64(max(row[n], 0))]:
                row[n] = -1
    for slot in range(len(_AROUND), len(sources)):
        for n in range(len(pixels)):
            point = lists[np.uint64(pixels[n]), slot - len(_AROUND)]
            sources[slot, n] = -1
            lengths[slot, n] = 0
            if point >= 0:
                distance2 = (yx[point, 0] - ys[n]) ** 2 + (yx[point, 1] - xs[n]) ** 2
                sources[slot, n] = len(scanned) + point
                lengths[slot, n] = np.sqrt(np.float32(distance2 + lift * lift))
    return sources, lengths


@kernel
def _join_rows(
    points: np.ndarray,
    point_starts: np.ndarray,
    neighbours: np.ndarray,
    pixel_starts: np.ndarray,
    linked: np.ndarray,
    yx: np.ndarray,
    shape: tuple[int, int],
    lift: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts = point_starts + pixel_starts + np.arange(len(points) + 1)
    sources = np.empty(starts[-1], np.int32)
    lengths = np.empty(starts[-1], np.float32)
    for n, point in enumerate(points):
        y = yx[point, 0]
        x = yx[point, 1]
        edge = starts[n]
        sources[edge] = shape[0] * shape[1] + point
        lengths[edge] = 0
        for other in neighbours[point_starts[n] : point_starts[n + 1]]:
            edge += 1
            sources[edge] = shape[0] * shape[1] + other
            lengths[edge] = np.sqrt((yx[other, 0] - y) ** 2 + (yx[other, 1] - x) ** 2)
        for pixel in linked[pixel_starts[n] : pixel_starts[n + 1]]:
            edge += 1
            row = pixel // shape[1]
            sources[edge] = pixel
            lengths[edge] = np.sqrt((row - y) ** 2 + (pixel - row * shape[1] - x) ** 2 + lift**2)
    return starts, sources, lengths
