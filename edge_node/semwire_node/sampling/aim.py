"""Between the image's pixels and the beam's positions, at one time. Both are numbered `y * width + x`."""

from dataclasses import dataclass

import numpy as np

from semwire.wire.messages import Registration
from semwire_node.arrays import kernel


@dataclass(frozen=True)
class Aim:
    shape: tuple[int, int]
    registration: Registration
    time: int

    def beam(self, pixels: np.ndarray) -> np.ndarray:
        """-1 for a pixel that the beam cannot reach."""
        if self.registration.is_identity:
            return pixels
        return self._numbers(self.registration.aim(self._yx(pixels), self.time))

    def pixels(self, beam: np.ndarray) -> np.ndarray:
        """Those that lie in the image."""
        pixels = self.landings(beam)
        return pixels[pixels >= 0]

    def landings(self, beam: np.ndarray) -> np.ndarray:
        """-1 for one that misses the image."""
        if self.registration.is_identity:
            return beam
        return self._numbers(self.registration.place(self._yx(beam), self.time))

    def reaches(self, mask: np.ndarray) -> np.ndarray:
        """The pixels whose beam position lies in the mask."""
        inverse = np.linalg.inv(self.registration.matrix)
        return _reaches(mask, inverse, self.registration.place_exactly(np.zeros(2), self.time))

    def _yx(self, numbers: np.ndarray) -> np.ndarray:
        return np.stack(np.divmod(numbers, self.shape[1]), axis=1)

    def _numbers(self, yx: np.ndarray) -> np.ndarray:
        return np.where(((yx >= 0) & (yx < self.shape)).all(axis=1), yx[:, 0] * self.shape[1] + yx[:, 1], -1)


@kernel
def _reaches(mask: np.ndarray, inverse: np.ndarray, origin: np.ndarray) -> np.ndarray:
    height, width = mask.shape
    reached = np.empty((height, width), np.bool_)
    for y in range(height):
        for x in range(width):
            row = int(np.ceil(inverse[0, 0] * (y - origin[0]) + inverse[0, 1] * (x - origin[1]) - 0.5))
            column = int(np.ceil(inverse[1, 0] * (y - origin[0]) + inverse[1, 1] * (x - origin[1]) - 0.5))
            reached[y, x] = 0 <= row < height and 0 <= column < width and mask[row, column]
    return reached
