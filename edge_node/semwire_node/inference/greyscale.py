"""The image as the class-free model and the sampler see it: in units of its own noise, about its own median.

That makes every input the same whatever the brightness, contrast or bit depth.
"""

from typing import NamedTuple

import numpy as np

from semwire_node.arrays import kernel
from semwire_node.inference.image_channels import ChannelMix, mix_channels

BINS = 256
HALO = 4
# A pixel's messages come from the 24 pixels around it and from 8 further out.
_AROUND = np.array(
    [(y, x) for y in range(-2, 3) for x in range(-2, 3) if y or x]
    + [(y, x) for y in (-HALO, 0, HALO) for x in (-HALO, 0, HALO) if y or x]
)
PATCH = len(_AROUND)
_SAMPLE = 40_000


class Scale(NamedTuple):
    median: float
    noise: float
    spread: float
    """The width of the grey range that holds most pixels, in units of the noise."""
    mix: ChannelMix = ChannelMix()


def estimate_scale(image: np.ndarray, scanned: np.ndarray, mix: ChannelMix | None = None) -> Scale:
    """From an even sample of the scanned pixels of an (h, w, c) image."""
    pixels = np.flatnonzero(scanned)
    pixels = pixels[:: 1 + len(pixels) // _SAMPLE]
    if not len(pixels):
        return Scale(0.0, 1.0, 1.0)
    flat = image.reshape(scanned.size, -1)
    beside = np.minimum(pixels + 1, scanned.size - 1)
    mix = mix or mix_channels(flat[pixels], flat[beside])
    grey, other = (mix.grey(flat[each]) for each in (pixels, beside))
    # Clipped black and white have no noise, and say nothing of the rest's.
    clipped = (grey == other) & ((grey == grey.min()) | (grey == grey.max()))
    steps = np.sort(np.abs(grey - other)[scanned.ravel()[beside] & ~clipped])
    low, median, high = np.percentile(grey if clipped.all() else grey[~clipped], [2, 50, 98])
    quiet = steps[: 1 + len(steps) * 3 // 4]
    noise = max(1.5 * quiet.mean() if len(quiet) else 0.0, (high - low) / 300) or np.ptp(grey) / 300 or 1.0
    return Scale(float(median), float(noise), float(max((high - low) / noise, 1.0)), mix)


class GreyImage(NamedTuple):
    """Planes of (h, w). `bins` holds the histogram bins of `grey` and of `smooth`."""

    scanned: np.ndarray
    grey: np.ndarray
    smooth: np.ndarray
    bins: np.ndarray

    @classmethod
    def empty(cls, scanned: np.ndarray) -> GreyImage:
        grey, smooth = np.zeros((2, *scanned.shape), np.float32)
        return cls(scanned, grey, smooth, np.zeros((*scanned.shape, 2), np.uint8))

    def load(self, image: np.ndarray, scale: Scale, window: tuple[slice, slice]) -> None:
        """Take in a window of the image. `prepare` must follow, for the window and `HALO` around it."""
        grey = (scale.mix.grey(image[window]) - scale.median) / scale.noise
        self.grey[window] = np.clip(grey, -1e6, 1e6)

    def around(self, window: tuple[slice, slice]) -> np.ndarray:
        """The scanned pixels whose features a window of the image bears on."""
        scanned = self.scanned
        rows, columns = (
            np.arange(max(0, span.start - HALO), min(side, span.stop + HALO), dtype=np.int32)
            for span, side in zip(window, scanned.shape, strict=True)
        )
        pixels = (rows[:, None] * scanned.shape[1] + columns).ravel()
        return pixels[scanned.ravel()[pixels]]

    def prepare(self, pixels: np.ndarray) -> np.ndarray:
        """Smooth and bin these pixels, and return their (n, PATCH) inputs for the `image` block."""
        return _prepare(self, pixels, _AROUND)


@kernel
def _bin(grey: float) -> int:
    """Bins are a third of the noise wide at the median, and widen away from it."""
    away = abs(grey) / 8
    place = np.log(away + np.sqrt(away * away + 1)) * 25
    return int(min(max(BINS / 2 + (place if grey > 0 else -place), 0), BINS - 1))


@kernel
def _prepare(planes: GreyImage, pixels: np.ndarray, around: np.ndarray) -> np.ndarray:
    scanned, grey, smooth, bins = planes
    height, width = grey.shape
    patches = np.empty((len(pixels), len(around)), np.float32)
    weights = np.empty(len(around), np.float32)
    nearness = (1 / np.sqrt((around**2).sum(axis=1)) * (np.abs(around).sum(axis=1) < HALO)).astype(np.float32)
    one = np.float32(1)
    for n, pixel in enumerate(pixels):
        y, x = divmod(np.uint32(pixel), np.uint32(width))
        for slot in range(len(around)):
            row = np.uint64(min(max(y + around[slot, 0], 0), height - 1))
            column = np.uint64(min(max(x + around[slot, 1], 0), width - 1))
            patches[n, slot] = (grey[row, column] - grey[y, x]) * scanned[row, column]
        for slot in range(len(around)):
            # Neighbours that differ by much more than the noise lie across an edge and do not count.
            unlike = one + patches[n, slot] ** 2 / np.float32(12)
            weights[slot] = nearness[slot] / (unlike * unlike)
        pull = np.float32(0)
        total = one
        for slot in range(len(around)):
            pull = pull + weights[slot] * patches[n, slot]
            total = total + weights[slot]
        for slot in range(len(around)):
            patches[n, slot] /= np.float32(2) * np.sqrt(np.float32(2) + abs(patches[n, slot]))
        smooth[y, x] = grey[y, x] + pull / total
        bins[y, x, 0] = _bin(grey[y, x])
        bins[y, x, 1] = _bin(smooth[y, x])
    return patches
