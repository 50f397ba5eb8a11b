"""What a block needs to know of a microscope, and of the fields that it is to visit."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from semwire.client.arguments import as_integer, as_pair
from semwire.errors import InputError


@dataclass(frozen=True)
class Site:
    """A site is a field that has yet to be opened."""

    name: str
    shape: tuple[int, int]
    origin: tuple[int, int] = (0, 0)
    """Of its top left, in the run's pixels."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", as_pair("shape", self.shape))
        object.__setattr__(self, "origin", as_pair("origin", self.origin))


def site_grid(rows: int, columns: int, shape: tuple[int, int], overlap_px: int = 0) -> list[Site]:
    """In an order of short stage travel. They are named by row and column from 1, like `r2c13`."""
    shape = as_pair("shape", shape)
    if min(as_integer("rows", rows), as_integer("columns", columns)) < 1 or not 0 <= overlap_px < min(shape):
        raise InputError("bad_value", f"no grid has {rows} x {columns} fields of {shape} that overlap by {overlap_px}")
    return [
        Site(f"r{row + 1}c{column + 1}", shape, (row * (shape[0] - overlap_px), column * (shape[1] - overlap_px)))
        for row in range(rows)
        for column in range(columns)[:: -1 if row % 2 else 1]
    ]


class Instrument(Protocol):
    """Any object with these will do. All its methods are called from the thread that called `acquire`."""

    @property
    def settle_s(self) -> float:
        """What each point costs besides its dwell."""

    @property
    def max_dwell_s(self) -> float:
        """The most that one pixel may get in all: the dwell of a full EDS map."""

    def move_to(self, site: Site) -> None: ...

    def scan(self) -> ArrayLike:
        """The image of the present site."""

    def measure(self, yx: np.ndarray, dwell_s: np.ndarray) -> ArrayLike:
        """(n, channels) counts at (n, 2) pixels of the present site."""
