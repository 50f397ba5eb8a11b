"""Random sequences of tiles and points, rich in the cases that break geometry code."""

import numpy as np


def random_points(shape, rng):
    kind = rng.choice(["one", "few", "many", "line", "grid", "ring"])
    start = rng.integers(0, shape)
    if kind == "line":
        yx = start + np.arange(-9, 10)[:, None] * rng.integers(-2, 3, 2)
    elif kind == "grid":
        yx = start + np.argwhere(np.ones((4, 4))) * rng.integers(1, 5, 2)
    elif kind == "ring":
        square = np.argwhere(np.ones((11, 11))) - 5
        yx = start + square[(square**2).sum(axis=1) == 25]
    else:
        yx = rng.integers(0, shape, ({"one": 1, "few": 3, "many": 40}[kind], 2))
    return rng.permutation(yx[((yx >= 0) & (yx < shape)).all(axis=1)]).astype(np.int32)


def random_window(shape, rng):
    if rng.random() < 0.3:
        return slice(0, shape[0]), slice(0, shape[1])
    corners = [rng.integers(0, side) for side in shape]
    return tuple(slice(int(c), int(rng.integers(c, side)) + 1) for c, side in zip(corners, shape, strict=True))


def random_shape(rng):
    return int(rng.choice([1, 7, 24, 45])), int(rng.choice([2, 16, 37, 60]))
