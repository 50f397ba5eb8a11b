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


class PublishedMap(BlockMap):
    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__(shape)
        self._stamps = np.zeros(self.grid, np.int64)

    @classmethod
    def unpack(cls, shape: tuple[int, int], packed: bytes) -> "PublishedMap":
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

    def paint(self, patch: Patch, revision: int) -> None:
        _paint(patch, self.shape[1], self.labels, self.confidence, self._stamps, revision)

    def mark_measured(self, at: tuple[np.ndarray, np.ndarray], revision: int) -> None:
        self.measured[at] = 1
        self._stamps[at[0] // BLOCK, at[1] // BLOCK] = revision

    def clear_measured(self, revision: int) -> None:
        self._stamps[self.blocks("measured").any(axis=(2, 3))] = revision
        self.measured[:] = 0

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


@kernel
def _paint(
    patch: Patch, width: int, labels: np.ndarray, confidence: np.ndarray, stamps: np.ndarray, revision: int
) -> None:
    for n, pixel in enumerate(patch.pixels):
        y, x = divmod(np.uint32(pixel), np.uint32(width))
        level = np.uint8(patch.confidence[n] * 255 + 0.5)
        if labels[y, x] != patch.labels[n] or confidence[y, x] != level:
            labels[y, x] = patch.labels[n]
            confidence[y, x] = level
            stamps[y // BLOCK, x // BLOCK] = revision
