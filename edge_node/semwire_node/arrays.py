"""Arrays that grow, and the compiler that loops over them."""

import warnings
from collections.abc import Callable, Generator, Iterator
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache

_GOLDEN = 0.6180339887
# Input is checked to be finite. Nothing here lets sums be reordered.
_FINITE = {"nnan", "ninf", "nsz"}

Work = Iterator[int]
"""A resumable computation. It yields after each slice what that cost, in units of about 0.1 µs."""


class _OptionalCache(FunctionCache):
    """This cache lets a kernel run though it cannot be saved, as on a full disk."""

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError:
            _warn_of_no_cache()


@cache
def _warn_of_no_cache() -> None:
    warnings.warn(
        "compiled code cannot be saved, so every start takes a minute; set NUMBA_CACHE_DIR to a writable folder",
        stacklevel=1,
    )


def kernel[F: Callable[..., Any]](function: F, **options: bool) -> F:
    """Compile with Numba. The GIL is released, so the socket thread keeps answering."""
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath=_FINITE, **options)(function)
    try:
        compiled._cache = _OptionalCache(function)  # what `cache=True` does, with our own class
    except RuntimeError:
        _warn_of_no_cache()
    return compiled


def borrowing[F: Callable[..., Any]](function: F) -> F:
    """A kernel that makes no array, and so need not count references. Numba's counting can cost more than the work."""
    return kernel(function, _nrt=False)


def inlined[F: Callable[..., Any]](function: F) -> F:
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


def golden_order(count: int, most: int) -> np.ndarray:
    """Golden-ratio steps are even, yet never in step with the rows of a grid. Some numbers may repeat."""
    return (np.arange(most) * _GOLDEN % 1 * count).astype(int)


def evenly(items: np.ndarray, most: int) -> np.ndarray:
    """At most this many items."""
    return items if len(items) <= most else items[np.unique(golden_order(len(items), most))]


def complete[T](work: Generator[int, None, T]) -> T:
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


@inlined
def squash(value: float | np.floating) -> np.float32:
    """Nearly a logarithm, at a tenth of the price."""
    return np.sqrt(np.sqrt(np.float32(value) + np.float32(0.3))) - np.float32(1.2)
