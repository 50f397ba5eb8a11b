"""A field's image as the class-free model reads it."""

from collections.abc import Generator

import numpy as np

from semwire_node.arrays import Work, slices
from semwire_node.inference.blocks import Block
from semwire_node.inference.greyscale import GreyImage, estimate_scale
from semwire_node.inference.image_channels import ChannelMix
from semwire_node.screening.pyramid import Level, pyramid

_SLICE_PIXELS = 4096
_CROSS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])


class ImageView:
    def __init__(self, image: np.ndarray, scanned: np.ndarray, block: Block) -> None:
        """`scanned` leaves out what is no specimen."""
        self.scale = estimate_scale(image, scanned)
        self.planes = GreyImage.empty(scanned)
        self.features = np.zeros((scanned.size, block.output_shapes[0][1]), np.float32)
        self._sides = [
            (estimate_scale(image, scanned, ChannelMix.only(channel, image.shape[2])), GreyImage.empty(scanned))
            for channel in self.scale.mix.others
        ]
        self._block = block
        self._levels: list[Level] = []

    @property
    def side_bins(self) -> list[np.ndarray]:
        """(pixels, 2), for each other channel that shows something."""
        return [planes.bins.reshape(-1, 2) for _, planes in self._sides]

    def load(self, image: np.ndarray, window: tuple[slice, slice]) -> Work:
        self._levels = []
        for scale, planes in ((self.scale, self.planes), *self._sides):
            planes.load(image, scale, window)
        for part in slices(self.planes.around(window), _SLICE_PIXELS):
            self.features[part] = self._block(self.planes.prepare(part))[0]
            for _, planes in self._sides:
                planes.prepare(part)
            yield (3 + len(self._sides)) * len(part)

    def levels(self) -> Generator[int, None, list[Level]]:
        """Of the grey's bins, on which one bright grain does not outweigh all others."""
        if not self._levels:
            self._levels = yield from pyramid(self.planes.bins[..., 1], self.planes.scanned)
        return self._levels

    def smooth_at(self, yx: np.ndarray) -> np.ndarray:
        return self.planes.smooth[yx[:, 0], yx[:, 1]]

    def share_at(self, yx: np.ndarray) -> np.ndarray:
        """The smoothed grey as a share of the image's full scale; infinite where there is no image."""
        at = self._clipped(yx)
        is_seen = self.planes.scanned[at] & (at[0] == yx[:, 0]) & (at[1] == yx[:, 1])
        return np.where(is_seen, self.scale.median + self.scale.noise * self.planes.smooth[at].astype(float), np.inf)

    def roughness_at(self, yx: np.ndarray) -> np.ndarray:
        """The log of how far the pixels there stray from the smoothed image."""
        strays = np.zeros(len(yx), np.float32)
        for step in _CROSS:
            at = self._clipped(yx + step)
            strays += np.abs(self.planes.grey[at] - self.planes.smooth[at]) * self.planes.scanned[at]
        return np.log1p(strays)

    def _clipped(self, yx: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        height, width = self.planes.scanned.shape
        return np.clip(yx[:, 0], 0, height - 1), np.clip(yx[:, 1], 0, width - 1)
