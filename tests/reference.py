"""The joint graph built from scratch with SciPy: the oracle of the tests and the peer of the benchmarks."""

import numpy as np
from scipy.spatial import Delaunay, cKDTree


def delaunay_pairs(yx):
    """Each Delaunay edge once, less those whose two triangles are cocircular."""
    yx = yx.astype(np.int64)
    if len(yx) < 3 or np.linalg.matrix_rank(yx - yx[0]) < 2:
        order = np.lexsort(yx.T[::-1])
        return np.stack([order[:-1], order[1:]])
    mesh = Delaunay(yx)
    pairs = []
    for i in range(3):
        own = np.flatnonzero(mesh.neighbors[:, i] < np.arange(len(mesh.simplices)))
        corners, other = mesh.simplices[own], mesh.neighbors[own, i]
        ends = np.delete(corners, i, axis=1)
        far = np.where(other < 0, 0, mesh.simplices[other].sum(axis=1) - ends.sum(axis=1))
        y, x = np.moveaxis(yx[corners] - yx[far, None], 2, 0)
        lifted = ((y * y + x * x) * np.cross(y, x)).sum(axis=1)
        pairs.append(ends[(other < 0) | (lifted != 0)])
    return np.concatenate(pairs).T


def has_small_circle(yx, a, b, reach2):
    """Whether no point inside the circle on a and b pushes the smallest empty one past the reach."""
    to_a, to_b = (yx[end].astype(np.int64) - yx for end in (a, b))
    area = to_a[:, 0] * to_b[:, 1] - to_a[:, 1] * to_b[:, 0]
    sides = ((yx[a] - yx[b]) ** 2).sum() * (to_a**2).sum(axis=1) * (to_b**2).sum(axis=1)
    return not (((to_a * to_b).sum(axis=1) < 0) & (sides > reach2 * area**2)).any()


def nearest_points(pixels_yx, yx, k):
    """(n, k) points, ties broken by coordinate. Only pixels with a tie at the cut ask for more."""
    tree, k = cKDTree(yx), min(k, len(yx))
    rank = np.argsort(np.lexsort(yx.T[::-1]))
    found, todo, asked = np.empty((len(pixels_yx), k), np.int64), np.arange(len(pixels_yx)), k + 1
    while len(todo):
        distance, index = tree.query(pixels_yx[todo], np.arange(1, min(asked, len(yx)) + 1))
        found[todo] = index[:, :k]
        if asked > k + 1 or asked > len(yx):
            order = np.lexsort((rank[index], distance))[:, :k]
            found[todo] = np.take_along_axis(index, order, axis=1)
        todo = todo[distance[:, k - 1] == distance[:, -1]] if asked <= len(yx) else todo[:0]
        asked *= 3
    return found


def joint_edges(scanned, yx, settings):
    """(2, e) edges without self loops, and their lengths; points are numbered after all pixels."""
    height, width = scanned.shape
    number = np.arange(scanned.size).reshape(scanned.shape)
    reach = np.inf if settings.reach_px is None else settings.reach_px
    pairs, lengths = [], []
    for dy, dx in ((0, 1), (1, -1), (1, 0), (1, 1)):
        here = np.s_[: height - dy, max(0, -dx) : width - max(0, dx)]
        there = np.s_[dy:, max(0, dx) : width - max(0, -dx)]
        both = scanned[here] & scanned[there]
        pairs.append(np.stack([number[here][both], number[there][both]]))
        lengths.append(np.full(both.sum(), np.hypot(dy, dx)))
    if len(yx):
        ends = delaunay_pairs(yx)
        span = np.hypot(*(yx[ends[0]] - yx[ends[1]]).T)
        kept = span <= reach
        if settings.reach_px is not None:
            kept &= np.array([has_small_circle(yx, *pair, settings.reach2) for pair in ends.T], bool)
        pairs.append(ends[:, kept] + scanned.size)
        lengths.append(span[kept])
        pixels_yx = np.argwhere(scanned)
        for points in nearest_points(pixels_yx, yx, settings.k).T:
            span = np.hypot(*(pixels_yx - yx[points]).T)
            pairs.append(np.stack([number[scanned], points + scanned.size])[:, span <= reach])
            lengths.append(np.hypot(span, settings.lift)[span <= reach])
    pairs, lengths = np.concatenate(pairs, axis=1), np.concatenate(lengths)
    return np.concatenate([pairs, pairs[::-1]], axis=1), np.tile(lengths, 2)
