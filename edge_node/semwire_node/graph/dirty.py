"""A set of node numbers that costs only as much as it holds."""

from typing import NamedTuple

import numpy as np

from semwire_node.arrays import grown, inlined, kernel


class DirtySet(NamedTuple):
    """Members are listed in the order they joined, so a suffix of `members` is what joined lately."""

    flags: np.ndarray
    order: np.ndarray
    size: np.ndarray

    @classmethod
    def empty(cls, capacity: int) -> DirtySet:
        return cls(np.zeros(capacity, np.bool_), np.zeros(capacity + 1, np.int32), np.zeros(1, np.int64))

    @property
    def members(self) -> np.ndarray:
        return self.order[: self.size[0]]

    def with_room(self, capacity: int) -> DirtySet:
        if capacity <= len(self.flags):
            return self
        flags = grown(self.flags, capacity)
        return DirtySet(flags, grown(self.order, len(flags) + 1), self.size)

    def add(self, nodes: np.ndarray) -> None:
        _mark_all(self, nodes)

    def clear(self) -> None:
        _clear(self)


@inlined
def mark(flags: np.ndarray, order: np.ndarray, size: np.ndarray, node: int | np.integer) -> None:
    # No branch: with one, Numba counts references to the three arrays at every call. Hence the spare slot.
    order[np.uint64(size[0])] = node
    size[0] += not flags[np.uint64(node)]
    flags[np.uint64(node)] = True


@kernel
def _mark_all(dirty: DirtySet, nodes: np.ndarray) -> None:
    flags, order, size = dirty
    for node in nodes:
        mark(flags, order, size, node)


@kernel
def _clear(dirty: DirtySet) -> None:
    for node in dirty.order[: dirty.size[0]]:
        dirty.flags[node] = False
    dirty.size[0] = 0
