"""Arrays that grow, and the compiler that loops over them."""

from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

import numba
import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
# Input is checked to be finite. Nothing here lets sums be reordered.
_FINITE = {"nnan", "ninf", "nsz"}

Work = Iterator[int]
"""A resumable computation. It yields after each slice what that cost, in units of about 0.1 µs."""


def kernel(function: F) -> F:
    """Compile with Numba. The GIL is released, so the socket thread keeps answering."""
    return numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=_FINITE)(function)


def inlined(function: F) -> F:
    """A piece of a kernel; a real call would count references to each array it is given."""
    return numba.njit(inline="always", error_model="numpy")(function)


def grown(array: np.ndarray, rows: int, fill: int = 0) -> np.ndarray:
    """`array`, or a longer copy of it, with room for `rows` rows."""
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    if fill:
        larger[len(array) :] = fill
    return larger


def slices(items: np.ndarray, size: int) -> Iterator[np.ndarray]:
    for start in range(0, len(items), size):
        yield items[start : start + size]


def complete(work: Generator[int, None, T]) -> T:
    """Run a resumable computation to its end and return its value."""
    while True:
        try:
            next(work)
        except StopIteration as end:
            return end.value


def spend(work: Work, budget: int) -> tuple[int, bool]:
    """Advance it until about `budget` is spent; returns what was, and whether the work is finished."""
    spent = 0
    for cost in work:
        spent += cost
        if spent >= budget:
            return spent, False
    return spent, True
