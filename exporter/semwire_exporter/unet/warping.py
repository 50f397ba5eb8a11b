"""Cutting a rotated, mirrored and zoomed patch from an image and its labels."""

import numpy as np

from semwire_exporter.config import Augment
from semwire_node.arrays import kernel


def draw_transform(
    centre: np.ndarray, shape: tuple[int, int], augment: Augment, rng: np.random.Generator
) -> np.ndarray:
    """(2, 3), from a patch's (y, x, 1) to the image's (y, x)."""
    angle = np.radians(rng.uniform(-1, 1) * augment.rotate_deg)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    signs = rng.choice([-1, 1], 2) if augment.mirror else 1
    matrix = turn * signs * np.exp(rng.normal(0, augment.zoom) + rng.normal(0, augment.zoom / 2, 2))
    return np.c_[matrix, centre - matrix @ (np.array(shape) - 1) / 2]


@kernel
def warp(
    image: np.ndarray,
    labels: np.ndarray,
    transform: np.ndarray,
    shape: tuple[int, int],
    gain: np.ndarray,
    bias: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """(channels, h, w) pixels times `gain` plus `bias`, and (h, w) labels. Outside the image they are 0 and -1."""
    height, width, channels = image.shape
    pixels = np.zeros((channels, *shape), np.float32)
    warped = np.full(shape, -1, np.int32)
    for row in range(shape[0]):
        for column in range(shape[1]):
            y = transform[0, 0] * row + transform[0, 1] * column + transform[0, 2]
            x = transform[1, 0] * row + transform[1, 1] * column + transform[1, 2]
            if not (0 <= y <= height - 1 and 0 <= x <= width - 1):
                continue
            top = np.uint32(y)
            left = np.uint32(x)
            bottom = np.uint32(min(top + 1, height - 1))
            right = np.uint32(min(left + 1, width - 1))
            down = y - top
            along = x - left
            for c in range(channels):
                upper = image[top, left, c] * (1 - along) + image[top, right, c] * along
                lower = image[bottom, left, c] * (1 - along) + image[bottom, right, c] * along
                pixels[c, row, column] = (upper + (lower - upper) * down) * gain[c] + bias[c]
            warped[row, column] = labels[np.uint32(y + 0.5), np.uint32(x + 0.5)]
    return pixels, warped


@kernel
def class_shares(labels: np.ndarray, scale: int, classes: int) -> np.ndarray:
    """Each class's share of every square of side `scale`."""
    shares = np.zeros((classes, labels.shape[0] // scale, labels.shape[1] // scale), np.float32)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            if labels[y, x] >= 0:
                shares[labels[y, x], np.uint32(y) // np.uint32(scale), np.uint32(x) // np.uint32(scale)] += 1
    return shares / np.float32(scale * scale)
