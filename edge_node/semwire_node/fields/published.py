"""A field's published map, and the revision at which each of its blocks last changed.

That is all a subscriber needs: whatever revision it holds, the blocks stamped later bring it up to
date. So a slow subscriber costs no memory, and its changes merge by themselves.
"""

from collections.abc import Generator, Sequence

import msgpack
import numpy as np

from semwire.maps.mirror import PLANES, BlockMap
from semwire.wire.limits import BLOCK
from semwire_node.arrays import kernel, slices
from semwire_node.inference.model import Patch
from semwire_node.packing import pack, unpack

_Planes = tuple[np.ndarray, np.ndarray]
"""Labels and confidence."""


class PublishedMap(BlockMap):
    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__(shape)
        self._stamps = np.zeros(self.grid, np.int64)

    @classmethod
    def unpack(cls, shape: tuple[int, int], packed: bytes) -> PublishedMap:
        """The map that `pack` gave, with every block counting as changed."""
        published = cls(shape)
        bands = msgpack.unpackb(packed)
        for plane in PLANES:
            np.concatenate([unpack(band) for band in bands[plane]], out=getattr(published, plane))
        published._stamps[:] = 1
        return published

    def pack(self) -> Generator[int, None, bytes]:
        planes: dict[str, list[bytes]] = {plane: [] for plane in PLANES}
        for plane, bands in planes.items():
            for band in slices(getattr(self, plane), max(1, (1 << 17) // self.labels.shape[1])):
                bands.append(pack(band))
                yield band.size // 8
        return msgpack.packb(planes)

    def restamp(self, classes: Sequence[int], revision: int) -> None:
        """Count the blocks that hold these classes as changed."""
        if classes:
            self._stamps[np.isin(self.blocks("labels"), classes).any(axis=(2, 3))] = revision

    def planes(self, lookup: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """Copies without the padding, with labels passed through `lookup`."""
        labels, *others = (getattr(self, plane)[: self.shape[0], : self.shape[1]].copy() for plane in PLANES)
        return labels if lookup is None else lookup[labels], *others

    def changed_blocks(self, revision: int) -> np.ndarray:
        return self._stamps > revision

    def since(self, revision: int, lookup: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """The blocks and planes of a `Change` from that revision to this one, with labels passed through `lookup`."""
        rows, columns = np.divmod(np.flatnonzero(self.changed_blocks(revision)), self.grid[1])
        labels, confidence, measured = (self.blocks(plane)[rows, columns] for plane in PLANES)
        blocks = np.stack([rows, columns], axis=1).astype(np.int32)
        return blocks, labels if lookup is None else lookup[labels], confidence, measured


class PaintedMap(PublishedMap):
    """A model paints every pixel of this map, which shows all but the hidden ones."""

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__(shape)
        self.painted = BlockMap(shape)
        self._hidden = np.zeros(shape, np.bool_)

    def paint(self, patch: Patch, revision: int) -> None:
        _paint(patch, self._hidden, *self._planes, self._stamps, revision)

    def hide(self, hidden: np.ndarray | None, revision: int) -> None:
        hidden = np.zeros(self.shape, np.bool_) if hidden is None else hidden
        _hide(hidden, self._hidden, *self._planes, self._stamps, revision)
        self._hidden = hidden

    def mark_measured(self, yx: np.ndarray, revision: int) -> None:
        _mark_measured(yx, self._hidden, self.measured, self._stamps, revision)

    def mark_only(self, yx: np.ndarray, revision: int) -> None:
        """As measured."""
        before = self.blocks("measured")
        self.measured = np.zeros_like(self.measured)
        _mark_measured(yx, self._hidden, self.measured, self._stamps.copy(), revision)
        self._stamps[(before != self.blocks("measured")).any(axis=(2, 3))] = revision

    @property
    def _planes(self) -> tuple[_Planes, _Planes]:
        return (self.painted.labels, self.painted.confidence), (self.labels, self.confidence)


@kernel
def _paint(
    patch: Patch, hidden: np.ndarray, painted: _Planes, shown: _Planes, stamps: np.ndarray, revision: int
) -> None:
    labels, confidence = painted
    shown_labels, shown_confidence = shown
    for n, pixel in enumerate(patch.pixels):
        y, x = divmod(np.uint32(pixel), np.uint32(hidden.shape[1]))
        level = np.uint8(patch.confidence[n] * 255 + 0.5)
        if labels[y, x] != patch.labels[n] or confidence[y, x] != level:
            labels[y, x] = patch.labels[n]
            confidence[y, x] = level
            stamps[y // BLOCK, x // BLOCK] = revision
            if not hidden[y, x]:
                shown_labels[y, x] = patch.labels[n]
                shown_confidence[y, x] = level


@kernel
def _hide(
    hidden: np.ndarray, before: np.ndarray, painted: _Planes, shown: _Planes, stamps: np.ndarray, revision: int
) -> None:
    labels, confidence = painted
    shown_labels, shown_confidence = shown
    for y in range(hidden.shape[0]):
        for x in range(hidden.shape[1]):
            if hidden[y, x] != before[y, x] and labels[y, x] >= 0:
                shown_labels[y, x] = -1 if hidden[y, x] else labels[y, x]
                shown_confidence[y, x] = 0 if hidden[y, x] else confidence[y, x]
                stamps[y // BLOCK, x // BLOCK] = revision


@kernel
def _mark_measured(yx: np.ndarray, hidden: np.ndarray, measured: np.ndarray, stamps: np.ndarray, revision: int) -> None:
    for n in range(len(yx)):
        y = yx[n, 0]
        x = yx[n, 1]
        if not hidden[y, x]:
            measured[y, x] = 1
            stamps[y // BLOCK, x // BLOCK] = revision
