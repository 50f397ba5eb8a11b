"""An image at ever coarser scales, to be read between its pixels."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from semwire_node.arrays import kernel

# The coarsest level has about this many pixels along the longer side.
_COARSEST_SIDE = 45


class Level(NamedTuple):
    grey: np.ndarray
    """Negative where nothing was scanned."""
    stride: int

    def read(self, yx: np.ndarray) -> np.ndarray:
        """(n, 3): the grey at these positions in the full image, and its slopes down and to the right."""
        return _read(self.grey, float(self.stride), yx)


def pyramid(grey: np.ndarray, scanned: np.ndarray) -> Generator[int, None, list[Level]]:
    """From greys that are not negative. The finest level comes first."""
    levels = [Level(np.where(scanned, grey.astype(np.float32), np.float32(-1)), 1)]
    while max(levels[-1].grey.shape) >= 2 * _COARSEST_SIDE and min(levels[-1].grey.shape) >= 8:
        yield levels[-1].grey.size // 20
        levels.append(Level(_halved(levels[-1].grey), 2 * levels[-1].stride))
    return levels


@kernel
def _halved(grey: np.ndarray) -> np.ndarray:
    height, width = grey.shape
    half = np.empty(((height + 1) // 2, (width + 1) // 2), np.float32)
    for y in range(half.shape[0]):
        for x in range(half.shape[1]):
            total = np.float32(0)
            count = 0
            for row in (2 * y, min(2 * y + 1, height - 1)):
                for column in (2 * x, min(2 * x + 1, width - 1)):
                    total += max(grey[row, column], np.float32(0))
                    count += grey[row, column] >= 0
            half[y, x] = total / count if count else -1
    return half


@kernel
def _read(grey: np.ndarray, stride: float, yx: np.ndarray) -> np.ndarray:
    height, width = grey.shape
    found = np.zeros((len(yx), 3))
    for n in range(len(yx)):
        found[n, 0] = -1
        y = (yx[n, 0] + 0.5) / stride - 0.5
        x = (yx[n, 1] + 0.5) / stride - 0.5
        if not (1 <= y < height - 2 and 1 <= x < width - 2):
            continue
        grey_here = down = right = least = 0.0
        for row in (int(y), int(y) + 1):
            for column in (int(x), int(x) + 1):
                weight = (1 - abs(y - row)) * (1 - abs(x - column))
                above, below = grey[row - 1, column], grey[row + 1, column]
                before, after = grey[row, column - 1], grey[row, column + 1]
                grey_here += weight * grey[row, column]
                down += weight * (below - above)
                right += weight * (after - before)
                least = min(least, grey[row, column], above, below, before, after)
        if least >= 0:
            found[n, 0] = grey_here
            found[n, 1] = down / (2 * stride)
            found[n, 2] = right / (2 * stride)
    return found
