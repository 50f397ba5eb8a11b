"""Incremental Delaunay triangulation of distinct lattice points, on exact integers (Bowyer-Watson).

Invariants:
- Triangles are positively oriented, and `across[t, i]` is the triangle opposite corner `i`.
- Each hull edge has a ghost triangle whose third corner is GHOST, so every point has a closed fan.
- Which diagonal cuts a cocircular polygon depends on arrival order. `neighbours` drops those
  diagonals, so the edges it gives depend on the set of points alone.
- Until three points span a triangle there is no mesh: the points form a chain along their line.
"""

from typing import NamedTuple

import numpy as np

from semwire_node.arrays import grown, inlined, kernel
from semwire_node.graph.dirty import DirtySet, mark
from semwire_node.graph.nearest import UNLIMITED

GHOST = -1


class Mesh(NamedTuple):
    corners: np.ndarray
    across: np.ndarray
    home: np.ndarray
    """A triangle at each point, or -1 until the point is inserted."""
    visited: np.ndarray
    """For each triangle, 1 + the last point whose cavity held it."""
    cavity: np.ndarray
    rim: np.ndarray
    fan: np.ndarray
    """Scratch: the new triangle whose rim edge starts at point i - 1."""
    state: np.ndarray
    """The number of triangles, and the point inserted last."""


class Triangulation:
    def __init__(self) -> None:
        triples = np.zeros((0, 3), np.int32)
        singles = np.zeros(0, np.int32)
        self._mesh = Mesh(triples, triples, singles, singles, singles, triples, singles, np.zeros(2, np.int64))
        self._chain = np.zeros(0, np.int32)

    def insert(self, yx: np.ndarray, points: np.ndarray, near: np.ndarray, dirty: DirtySet) -> None:
        """Insert `points`, rows of `yx`; `near` gives a close earlier point for each, or -1."""
        self._reserve(len(yx))
        if self._mesh.state[0]:
            _insert(self._mesh, yx, points, near, dirty)
            return
        near = np.concatenate([np.full(len(self._chain), -1, np.int32), near])
        everything = np.concatenate([self._chain, points])
        offsets = yx[everything].astype(np.int64) - yx[everything[0]]
        along = offsets[min(1, len(offsets) - 1)]
        turns = along[0] * offsets[:, 1] - along[1] * offsets[:, 0]
        if turns.any():
            third = np.flatnonzero(turns)[0]
            _seed(self._mesh, *everything[[0, 1, third] if turns[third] > 0 else [1, 0, third]])
            dirty.add(everything)
            _insert(self._mesh, yx, everything, near, dirty)
        else:
            order = np.lexsort(offsets.T[::-1])
            self._chain = everything[order]
            fresh = np.flatnonzero(order >= len(everything) - len(points))
            dirty.add(self._chain[np.clip(fresh[:, None] + np.arange(-1, 2), 0, len(order) - 1).ravel()])

    def neighbours(self, yx: np.ndarray, points: np.ndarray, reach2: int) -> tuple[np.ndarray, np.ndarray]:
        """Each point's neighbours within reach, sorted by coordinate, as (row starts, points)."""
        if self._mesh.state[0]:
            return _neighbours(self._mesh, yx, points, reach2)
        return _chain_neighbours(self._chain, yx, points, reach2)

    def _reserve(self, points: int) -> None:
        mesh = self._mesh
        if points > len(mesh.home):
            home = grown(mesh.home, points, -1)
            rows = 2 * len(home) + 4
            self._mesh = Mesh(
                grown(mesh.corners, rows), grown(mesh.across, rows), home, grown(mesh.visited, rows),
                grown(mesh.cavity, rows), grown(mesh.rim, rows), grown(mesh.fan, rows), mesh.state,
            )  # fmt: skip


@inlined
def _offset(yx: np.ndarray, a: int, origin: int) -> tuple[np.int64, np.int64]:
    return np.int64(yx[a, 0]) - yx[origin, 0], np.int64(yx[a, 1]) - yx[origin, 1]


@inlined
def _length2(yx: np.ndarray, a: int, b: int) -> np.int64:
    dy, dx = _offset(yx, a, b)
    return dy * dy + dx * dx


@inlined
def _turn(yx: np.ndarray, a: int, b: int, c: int) -> np.int64:
    by, bx = _offset(yx, b, a)
    cy, cx = _offset(yx, c, a)
    return by * cx - bx * cy


@kernel
def _in_circle(yx: np.ndarray, a: int, b: int, c: int, p: int) -> np.int64:
    ay, ax = _offset(yx, a, p)
    by, bx = _offset(yx, b, p)
    cy, cx = _offset(yx, c, p)
    return (
        (ay * ay + ax * ax) * (by * cx - bx * cy)
        - (by * by + bx * bx) * (ay * cx - ax * cy)
        + (cy * cy + cx * cx) * (ay * bx - ax * by)
    )


@kernel
def _conflicts(corners: np.ndarray, yx: np.ndarray, triangle: int, p: int) -> bool:
    for i in range(3):
        if corners[triangle, i] == GHOST:
            a = corners[triangle, (i + 1) % 3]
            b = corners[triangle, (i + 2) % 3]
            turn = _turn(yx, a, b, p)
            between = _length2(yx, a, p) + _length2(yx, b, p) < _length2(yx, a, b)
            return bool(turn > 0 or (turn == 0 and between))
    return bool(_in_circle(yx, corners[triangle, 0], corners[triangle, 1], corners[triangle, 2], p) > 0)


@kernel
def _seed(mesh: Mesh, a: int, b: int, c: int) -> None:
    seeds = (a, b, c)
    for i in range(3):
        mesh.corners[0, i] = seeds[i]
        mesh.across[0, i] = 1 + i
        mesh.home[seeds[i]] = 0
        ghost = mesh.corners[1 + i]
        links = mesh.across[1 + i]
        ghost[0] = GHOST
        ghost[1] = seeds[(i + 2) % 3]
        ghost[2] = seeds[(i + 1) % 3]
        links[0] = 0
        links[1] = 1 + (i + 2) % 3
        links[2] = 1 + (i + 1) % 3
    mesh.state[0] = 4
    mesh.state[1] = a


@kernel
def _walk(corners: np.ndarray, across: np.ndarray, yx: np.ndarray, triangle: int, p: int) -> int:
    """A triangle that point `p` conflicts with, found by walking towards it."""
    while not _conflicts(corners, yx, triangle, p):
        exit_corner = -1
        for i in range(3):
            if corners[triangle, i] == GHOST:
                exit_corner = i
        if exit_corner < 0:
            for i in range(3):
                if _turn(yx, corners[triangle, (i + 1) % 3], corners[triangle, (i + 2) % 3], p) < 0:
                    exit_corner = i
        triangle = across[triangle, exit_corner]
    return triangle


@kernel
def _insert(mesh: Mesh, yx: np.ndarray, points: np.ndarray, near: np.ndarray, dirty: DirtySet) -> None:
    corners, across, home, visited, cavity, rim, fan, state = mesh
    flags, order, size = dirty
    for n, p in enumerate(points):
        if home[p] >= 0:
            continue
        start = near[n] if near[n] >= 0 and home[near[n]] >= 0 else state[1]
        cavity[0] = _walk(corners, across, yx, home[start], p)
        visited[cavity[0]] = p + 1
        found = 1
        done = 0
        edges = 0
        while done < found:
            triangle = cavity[done]
            done += 1
            for i in range(3):
                other = across[triangle, i]
                if visited[other] == p + 1:
                    continue
                if _conflicts(corners, yx, other, p):
                    visited[other] = p + 1
                    cavity[found] = other
                    found += 1
                else:
                    rim[edges, 0] = corners[triangle, (i + 1) % 3]
                    rim[edges, 1] = corners[triangle, (i + 2) % 3]
                    rim[edges, 2] = other
                    edges += 1
        # The cavity's rim has two more edges than it had triangles.
        cavity[found] = state[0]
        cavity[found + 1] = state[0] + 1
        state[0] = state[0] + 2
        state[1] = p
        for e in range(edges):
            triangle = cavity[e]
            a = rim[e, 0]
            b = rim[e, 1]
            outer = rim[e, 2]
            corners[triangle, 0] = p
            corners[triangle, 1] = a
            corners[triangle, 2] = b
            across[triangle, 0] = outer
            fan[a + 1] = triangle
            for i in range(3):
                if corners[outer, i] != a and corners[outer, i] != b:
                    across[outer, i] = triangle
            if a != GHOST:
                home[a] = triangle
                mark(flags, order, size, a)
        for e in range(edges):
            following = fan[rim[e, 1] + 1]
            across[cavity[e], 1] = following
            across[following, 2] = cavity[e]
        home[p] = cavity[0]
        mark(flags, order, size, p)


@inlined
def _bulges(yx: np.ndarray, p: int, q: int, beside: int, reach2: int) -> bool:
    """Whether every circle through p and q that leaves out `beside` is wider than the reach.

    Such an edge is dropped, for a point at any distance could break it.
    """
    if beside == GHOST:
        return False
    edge = float(_length2(yx, p, q))
    near = float(_length2(yx, p, beside))
    far = float(_length2(yx, q, beside))
    return near + far < edge and 4 * edge * near * far > reach2 * (4 * near * far - (near + far - edge) ** 2)


@kernel
def _neighbours(mesh: Mesh, yx: np.ndarray, points: np.ndarray, reach2: int) -> tuple[np.ndarray, np.ndarray]:
    corners = mesh.corners
    across = mesh.across
    ring = mesh.cavity
    starts = np.zeros(len(points) + 1, np.int64)
    found = np.empty(8 * len(points), np.int32)
    for n, p in enumerate(points):
        triangle = mesh.home[p]
        degree = 0
        while degree == 0 or triangle != mesh.home[p]:
            i = 0 if corners[triangle, 0] == p else 1 if corners[triangle, 1] == p else 2
            ring[degree] = corners[triangle, (i + 1) % 3]
            degree += 1
            triangle = across[triangle, (i + 1) % 3]
        end = starts[n]
        if end + degree > len(found):
            found = np.concatenate((found, np.empty(len(found) + degree, np.int32)))
        for i in range(degree):
            before = ring[(i + degree - 1) % degree]
            q = ring[i]
            after = ring[(i + 1) % degree]
            if q == GHOST or _length2(yx, p, q) > reach2:
                continue
            if before != GHOST and after != GHOST and _in_circle(yx, p, before, q, after) == 0:
                continue
            if reach2 < UNLIMITED and (_bulges(yx, p, q, before, reach2) or _bulges(yx, p, q, after, reach2)):
                continue
            slot = end
            while slot > starts[n] and (yx[q, 0], yx[q, 1]) < (
                yx[found[slot - 1], 0],
                yx[found[slot - 1], 1],
            ):
                found[slot] = found[slot - 1]
                slot -= 1
            found[slot] = q
            end += 1
        starts[n + 1] = end
    return starts, found[: starts[-1]]


def _chain_neighbours(
    chain: np.ndarray, yx: np.ndarray, points: np.ndarray, reach2: int
) -> tuple[np.ndarray, np.ndarray]:
    rank = np.zeros(len(yx), np.int64)
    rank[chain] = np.arange(len(chain))
    beside = rank[points, None] + np.array([-1, 1])
    others = chain.take(beside, mode="clip")
    length2 = ((yx[others] - yx[points, None]) ** 2).sum(axis=2)
    keep = (beside >= 0) & (beside < len(chain)) & (length2 <= reach2)
    return np.concatenate([[0], keep.sum(axis=1).cumsum()]), others[keep]
