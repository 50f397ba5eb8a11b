"""A rectified pair's geometry, and the plane of the ground or belt that it looks at."""

from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat

from semwire.errors import InputError
from semwire_node.settings import Settings

_TRIALS = 400
_SAMPLES = 3000
_ON_PLANE_PX = 0.7
# By chance, up to a tenth of a swapped or unrectified pair matches; of a good one, about four fifths.
_LEAST_MATCHED = 0.12


class Calibration(Settings):
    focal_px: PositiveFloat
    baseline_m: PositiveFloat
    centre_px: tuple[float, float]
    """(y, x), the same in both images."""


def fit_plane(
    y: np.ndarray, x: np.ndarray, disparity: np.ndarray, shape: tuple[int, ...]
) -> tuple[float, float, float]:
    """The ground's disparity as a * y + b * x + c: the plane with most of the lower half on it, and least under."""
    rng = np.random.default_rng(0)
    lower = np.flatnonzero((y >= shape[0] / 2) & (disparity >= 1))
    if (share := 2 * len(lower) / (shape[0] * shape[1])) < _LEAST_MATCHED:
        raise InputError(
            "bad_value",
            f"only {share:.0%} of the lower half matches, too little to find the ground; check that the pair is "
            "rectified, that left and right are not swapped, and that the range of disparities is large enough",
        )
    chosen = rng.choice(lower, _SAMPLES)
    places = np.c_[y[chosen], x[chosen], np.ones(_SAMPLES)]
    values = disparity[chosen]
    triples = rng.integers(_SAMPLES, size=(_TRIALS, 3))
    planes = (np.linalg.pinv(places[triples]) @ values[triples][..., None])[..., 0]
    above = values - planes @ places.T
    plane = planes[((np.abs(above) < _ON_PLANE_PX).sum(axis=1) - (above < -3 * _ON_PLANE_PX).sum(axis=1)).argmax()]
    for _ in range(3):
        near = np.abs(values - places @ plane) < _ON_PLANE_PX
        plane = np.linalg.lstsq(places[near], values[near])[0]
    return float(plane[0]), float(plane[1]), float(plane[2])


@dataclass(frozen=True)
class Ground:
    """Points in the left camera's frame are (down, right, forward), in metres."""

    camera: Calibration
    plane: tuple[float, float, float]

    @property
    def _normal(self) -> np.ndarray:
        """Towards the ground, and 1 / `camera_height_m` long."""
        a, b, c = self.plane
        at_centre = np.dot((a, b), self.camera.centre_px) + c
        return np.array([a, b, at_centre / self.camera.focal_px]) / self.camera.baseline_m

    @property
    def camera_height_m(self) -> float:
        return float(1 / np.linalg.norm(self._normal))

    @property
    def axes(self) -> np.ndarray:
        """Rows: ahead along the ground, to the right along it, and down."""
        down = self._normal * self.camera_height_m
        ahead = np.cross(down, (0, 1, 0))
        ahead /= np.linalg.norm(ahead)
        return np.stack([ahead, np.cross(ahead, down), down])

    def place(self, y: np.ndarray, x: np.ndarray, disparity: np.ndarray) -> np.ndarray:
        """(3, n): how far ahead and to the right of the camera's foot these pixels lie, and how high."""
        centre_y, centre_x = self.camera.centre_px
        size = self.camera.baseline_m / disparity
        ahead, right, down = self.axes @ np.stack(
            [(y - centre_y) * size, (x - centre_x) * size, self.camera.focal_px * size]
        )
        return np.stack([ahead, right, self.camera_height_m - down])

    def height_error_m(self, disparity: np.ndarray) -> np.ndarray:
        """From half a pixel of disparity, and from a ground that is not quite flat: more so the farther it is seen."""
        return self.camera_height_m * (0.5 / disparity + 0.003 + 0.03 * self.axes[0, 2] ** 2)

    def foot_px(self, ahead: np.ndarray, right: np.ndarray) -> np.ndarray:
        """(2, n): where these spots on the ground are in the image, or would be."""
        points = self.axes.T @ np.stack([ahead, right, np.full(len(ahead), self.camera_height_m)])
        return (
            self.camera.focal_px * points[:2] / np.maximum(points[2], 1e-9) + np.array(self.camera.centre_px)[:, None]
        )
