"""The inputs of the `gain` block: for each small cell of the map, one candidate pixel and what lies around it.

They come from the published map, the image and the positions of the points, so any model can be served.
"""

from typing import NamedTuple

import numpy as np

from semwire.wire.limits import BLOCK
from semwire_node.arrays import kernel, squash

CELL = 4
_RINGS = (1, 2, 4, 8)
_DIRECTIONS = ((1, 0), (0.7, 0.7), (0, 1), (-0.7, 0.7), (-1, 0), (-0.7, -0.7), (0, -1), (0.7, -0.7))
_TAPS = np.array([[np.round(np.multiply(step, radius)) for step in _DIRECTIONS] for radius in _RINGS], np.int64)
_PER_RING = 6
_OWN = 10
FEATURES = _OWN + _PER_RING * len(_RINGS)
_FAR_PX = 60.0


class SamplingPlanes(NamedTuple):
    """Planes of the field, in the image's frame."""

    labels: np.ndarray
    confidence: np.ndarray
    grey: np.ndarray
    """Smoothed, in units of the noise."""
    allowed: np.ndarray
    """Scanned, inside the user's mask, and within the beam's field."""
    spacing: np.ndarray
    """The distance to the nearest point; 0 at a measured pixel."""


@kernel
def measure_spacing(blocks: np.ndarray, spacing: np.ndarray, nearest: np.ndarray, yx: np.ndarray) -> None:
    height, width = spacing.shape
    for block in range(len(blocks)):
        top = blocks[block, 0] * BLOCK
        left = blocks[block, 1] * BLOCK
        for y in range(top, min(top + BLOCK, height)):
            for x in range(left, min(left + BLOCK, width)):
                point = nearest[np.uint64(y * width + x), 0]
                spacing[y, x] = _FAR_PX
                if point >= 0:
                    distance2 = (yx[point, 0] - y) ** 2 + (yx[point, 1] - x) ** 2
                    spacing[y, x] = min(np.sqrt(np.float32(distance2)), _FAR_PX)


@kernel
def pick_candidates(blocks: np.ndarray, planes: SamplingPlanes, bright: float) -> tuple[np.ndarray, np.ndarray]:
    """For each cell of these blocks: its number, and its most doubtful free pixel, or -1.

    A free pixel brighter than `bright` goes first, since rare phases are the bright ones.
    """
    _, confidence, grey, allowed, spacing = planes
    height, width = grey.shape
    per_side = BLOCK // CELL
    cells = np.empty(len(blocks) * per_side**2, np.int32)
    pixels = np.full(len(blocks) * per_side**2, -1, np.int32)
    columns = -(-width // BLOCK) * per_side
    for n in range(len(cells)):
        row = blocks[n // per_side**2, 0] * per_side + n // per_side % per_side
        column = blocks[n // per_side**2, 1] * per_side + n % per_side
        cells[n] = row * columns + column
        best = np.float32(0)
        for y in range(row * CELL, min((row + 1) * CELL, height)):
            for x in range(column * CELL, min((column + 1) * CELL, width)):
                doubt = np.float32(257 - confidence[y, x]) * min(spacing[y, x], np.float32(4)) + spacing[y, x]
                if grey[y, x] > bright and spacing[y, x] > 1.5:
                    doubt = np.float32(2000 + grey[y, x] - bright)
                if doubt > best and allowed[y, x]:
                    best = doubt
                    pixels[n] = y * width + x
    return cells, pixels


@kernel
def describe(
    pixels: np.ndarray, planes: SamplingPlanes, rarity: np.ndarray, typical_px: float, mean_doubt: float, spread: float
) -> tuple[np.ndarray, np.ndarray]:
    """(n, FEATURES) inputs, and how far each pixel stands out as a small bright grain with no point on it.

    `rarity` is indexed by label.
    """
    labels, confidence, grey, _, spacing = planes
    height, width = grey.shape
    features = np.zeros((len(pixels), FEATURES), np.float32)
    standout = np.zeros(len(pixels), np.float32)
    one = np.float32(1)
    eighth = np.float32(1 / 8)
    per_level = np.float32(1 / 255)
    for n, pixel in enumerate(pixels):
        y, x = divmod(pixel, width)
        here = grey[y, x]
        label = labels[y, x]
        rise = np.float32(0)
        for ring in range(len(_TAPS)):
            doubt_sum = alike_sum = alike_doubt = same_doubt = open_doubt = same_sum = np.float32(0)
            first = second = third = np.float32(-1e9)
            for tap in range(_TAPS.shape[1]):
                row = np.uint64(min(max(y + _TAPS[ring, tap, 0], 0), height - 1))
                column = np.uint64(min(max(x + _TAPS[ring, tap, 1], 0), width - 1))
                value = grey[row, column]
                doubt = one - np.float32(confidence[row, column]) * per_level
                alike = one / (one + (value - here) ** 2 * np.float32(0.15))
                same = np.float32(labels[row, column] == label)
                nearer = min(spacing[row, column] / np.float32(1 + _RINGS[ring]), np.float32(2))
                doubt_sum = doubt_sum + doubt
                alike_sum = alike_sum + alike
                same_sum = same_sum + same
                alike_doubt = alike_doubt + alike * doubt
                same_doubt = same_doubt + same * doubt
                open_doubt += alike * doubt * nearer
                first, second, third = max(first, value), max(second, min(first, value)), max(third, min(second, value))
            at = _OWN + ring * _PER_RING
            features[n, at] = np.sqrt(doubt_sum * eighth)
            features[n, at + 1] = np.sqrt(alike_doubt * eighth)
            features[n, at + 2] = np.sqrt(same_doubt * eighth)
            features[n, at + 3] = np.sqrt(open_doubt * eighth)
            features[n, at + 4] = alike_sum * eighth
            features[n, at + 5] = same_sum * eighth
            if _RINGS[ring] <= 4:
                rise = max(rise, here - third)
        own_doubt = one - np.float32(confidence[y, x]) * per_level
        features[n, 0] = own_doubt
        features[n, 1] = np.sqrt(own_doubt)
        features[n, 2] = squash(spacing[y, x])
        features[n, 3] = min(spacing[y, x] / typical_px, 3)
        features[n, 4] = squash(typical_px)
        features[n, 5] = np.sqrt(mean_doubt)
        features[n, 6] = squash(spread) - 1
        features[n, 7] = rarity[label]
        features[n, 8] = squash(rise)
        features[n, 9] = one / max(spacing[y, x], one)
        if rise > 6:
            standout[n] = rise
            for near_y in range(max(y - 4, 0), min(y + 5, height)):
                for near_x in range(max(x - 4, 0), min(x + 5, width)):
                    if spacing[near_y, near_x] == 0 and grey[near_y, near_x] > here - 0.3 * rise:
                        standout[n] = 0
    return features, standout
