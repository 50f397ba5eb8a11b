"""A field's published map, and the revision at which each of its blocks last changed.

That is all a subscriber needs: whatever revision it holds, the blocks stamped later bring it up to
date. So a slow subscriber costs no memory, and its changes merge by themselves.
"""

import numpy as np

from semwire.limits import BLOCK
from semwire.mirror import PLANES, BlockMap
from semwire_node.arrays import kernel
from semwire_node.inference.gat import Patch


class PublishedMap(BlockMap):
    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__(shape)
        self._stamps = np.zeros(self.grid, np.int64)

    def paint(self, patch: Patch, revision: int) -> None:
        _paint(patch, self.shape[1], self.labels, self.confidence, self._stamps, revision)

    def mark_measured(self, yx: np.ndarray, revision: int) -> None:
        _mark_measured(yx, self.measured, self._stamps, revision)

    def since(self, revision: int) -> dict[str, np.ndarray]:
        """The arrays of a `Change` from that revision to this one."""
        rows, columns = np.divmod(np.flatnonzero(self._stamps.ravel() > revision), self.grid[1])
        planes = {plane: self.blocks(plane)[rows, columns] for plane in PLANES}
        return {"blocks": np.stack([rows, columns], axis=1).astype(np.int32), **planes}


@kernel
def _paint(
    patch: Patch, width: int, labels: np.ndarray, confidence: np.ndarray, stamps: np.ndarray, revision: int
) -> None:
    for n, pixel in enumerate(patch.pixels):
        y, x = divmod(np.uint32(pixel), np.uint32(width))
        level = np.uint8(patch.confidence[n] * 255 + 0.5)
        if labels[y, x] != patch.labels[n] or confidence[y, x] != level:
            labels[y, x], confidence[y, x] = patch.labels[n], level
            stamps[y // BLOCK, x // BLOCK] = revision


@kernel
def _mark_measured(yx: np.ndarray, measured: np.ndarray, stamps: np.ndarray, revision: int) -> None:
    for n in range(len(yx)):
        measured[yx[n, 0], yx[n, 1]] = 1
        stamps[yx[n, 0] // BLOCK, yx[n, 1] // BLOCK] = revision
