"""Rendered pairs of boxes on flat ground. Some boxes are striped like railings, and some mirror a distant scene."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from semwire_node.instruments.stereo.ground import Calibration
from semwire_node.instruments.stereo.pairs import Pair


@dataclass(frozen=True, eq=False)
class Rendered:
    pair: Pair
    disparity: np.ndarray
    masks: np.ndarray
    """The boxes in the left image, numbered from 1."""
    boxes: np.ndarray
    """(n, 2, 3): each one's least and greatest metres ahead, to the right and up."""


def render(seed: int, shape: tuple[int, int] = (240, 640), *, belt: bool = False) -> Rendered:
    """From 1.6 m over a road, looking along it; or from 1.2 m over a belt, looking down."""
    rng = np.random.default_rng(seed)
    height, width = shape
    camera = Calibration(
        focal_px=0.8 * width, baseline_m=0.1 if belt else 0.5, centre_px=(height * (0.5 if belt else 0.4), width / 2)
    )
    above, pitch = (1.2, np.pi / 2) if belt else (1.6, rng.uniform(0, 0.05))
    boxes = []
    for bearing in np.linspace(-0.38, 0.5, 5):
        if belt:
            size = rng.uniform((0.08, 0.08, 0.06), (0.2, 0.15, 0.2))
            ahead = rng.uniform(-0.18, 0)
            right = bearing
        else:
            size = rng.uniform((0.4, 0.09, 0.7), (1.5, 0.15, 2.2))
            ahead = rng.uniform(7, 20)
            size[1] = size[1] * ahead
            right = bearing * ahead
        corner = np.array([ahead, right - size[1] / 2, 0])
        boxes.append((corner, corner + size))
    looks = rng.choice(["rough", "striped", "mirror"], len(boxes), p=[0.2, 0.5, 0.3])
    periods = rng.uniform(7, 14, len(boxes))
    noise = ndimage.gaussian_filter(rng.standard_normal((256, 256)), 1, mode="wrap") * 3.5
    y, x = (np.indices(shape).reshape(2, -1) - np.array(camera.centre_px)[:, None]) / camera.focal_px
    rays = np.stack([np.cos(pitch) - y * np.sin(pitch), x, -np.sin(pitch) - y * np.cos(pitch)]) + 1e-9

    def rough(u: np.ndarray, v: np.ndarray, size: float) -> np.ndarray:
        return np.mean(
            [ndimage.map_coordinates(noise, [u / s, v / s], order=1, mode="grid-wrap") for s in (size, 5 * size)],
            axis=0,
        )

    def view(eye: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        depth = np.minimum(np.where(rays[2] < 0, -above / rays[2], np.inf), 150)
        owner = np.zeros(len(depth), np.int32)
        on_ground = depth < 150
        ahead, right, up = eye[:, None] + rays * depth
        grey = 0.45 + 0.12 * np.where(
            on_ground, rough(ahead / (1 if belt else 5), right, 0.003 if belt else 0.03), rough(up, right, 0.4)
        )
        for n, corners in enumerate(boxes):
            ends = (np.array(corners) - eye)[..., None] / rays
            enters = ends.min(axis=0).max(axis=0)
            hit = (enters < ends.max(axis=0).min(axis=0)) & (enters < depth)
            ahead, right, up = eye[:, None] + rays[:, hit] * enters[hit]
            pixel_m = (above if belt else corners[0][0]) / camera.focal_px
            surface = rough(up + ahead * belt, right + ahead * (not belt), 1.2 * pixel_m)
            if looks[n] == "striped":
                surface = 1.5 * np.sin(2 * np.pi * right / pixel_m / periods[n]) + 0.08 * surface
            elif looks[n] == "mirror":
                far = eye[:, None] + rays[:, hit] * enters[hit] * 4
                surface = 0.6 * surface + 0.6 * rough(far[0 if belt else 2], far[1], 5 * pixel_m)
            grey[hit] = 0.35 + 0.06 * n + 0.12 * surface
            depth[hit] = enters[hit]
            owner[hit] = n + 1
        grey = ndimage.gaussian_filter(grey.reshape(shape), 0.5) + rng.normal(0, 0.012, shape)
        return (255 * grey.clip(0, 1)).astype(np.uint8), depth.reshape(shape), owner.reshape(shape)

    (left, depth, masks), (right_image, _, _) = (view(np.array([0, shift, above])) for shift in (0, camera.baseline_m))
    pair = Pair(f"rendered {seed}", left, right_image, camera)
    return Rendered(pair, camera.focal_px * camera.baseline_m / depth, masks, np.array(boxes))
