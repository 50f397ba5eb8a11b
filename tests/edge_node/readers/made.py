"""One made-up map, which the tests write in each format."""

import numpy as np

RNG = np.random.default_rng(0)
CUBE = RNG.poisson(2, (6, 8, 50)).astype(np.uint16)
IMAGE = RNG.integers(0, 60_000, (6, 8), np.uint16)
LABELS = np.indices((40, 60))[1] // 20
WINDOWS = RNG.poisson(np.array([[60, 5, 20], [20, 40, 20], [8, 10, 50]])[LABELS])
"""Si, Ca and Fe, of three minerals."""


def cube_of(specimen):
    return specimen.measure(np.argwhere(np.ones(specimen.shape)), None).reshape(*specimen.shape, -1)


def notes_of(specimen):
    return "\n".join(specimen.notes)
