"""A stereo camera as a client: heights go to the worker as ordinary points, and the candidates as a tile."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import semwire
from semwire.errors import InputError
from semwire_node.inference.inputs import unit_image
from semwire_node.instruments.stereo.ground import Ground, fit_plane
from semwire_node.instruments.stereo.matching import Matches, match
from semwire_node.instruments.stereo.model import CHANNELS
from semwire_node.instruments.stereo.occupancy import pack_tile
from semwire_node.instruments.stereo.pairs import Pair

_POINT_STEP = 4
MOST_DISPARITIES = 1024


def grey(image: np.ndarray) -> np.ndarray:
    """(h, w), from 0 to 1."""
    values = unit_image(image)[..., :3].mean(axis=2)
    return values / max(1, values.max())


def _nearest(plane: tuple[float, float, float], pair: Pair) -> float:
    """The ground's disparity in the middle of the bottom row."""
    return max(float(np.dot(plane, (len(pair.left), pair.left.shape[1] / 2, 1))), 1.0)


@dataclass(frozen=True, eq=False)
class Shot:
    pair: Pair
    matches: Matches
    ground: Ground

    @classmethod
    def of(cls, pair: Pair, disparities: int = 128) -> Shot:
        matches = match(grey(pair.left), grey(pair.right), min(disparities, MOST_DISPARITIES))
        y, x = np.nonzero(matches.confident)
        plane = fit_plane(y, x, matches.disparities[0, y, x], pair.left.shape)
        if (nearest := _nearest(plane, pair)) > min(disparities, MOST_DISPARITIES):
            raise InputError(
                "bad_value",
                f"the ground alone reaches a disparity of {nearest:.0f}, but only {disparities} were searched; "
                f"raise --disparities, up to {MOST_DISPARITIES}",
            )
        return cls(pair, matches, Ground(pair.calibration, plane))

    def start_run(self, worker: semwire.Worker, name: str) -> semwire.Run:
        """Its pixel size is the one at the ground's nearest visible spot."""
        nearest = _nearest(self.ground.plane, self.pair)
        return worker.start_run(
            name, pixel_um=1e6 * self.pair.calibration.baseline_m / nearest, channels=CHANNELS, kind="values"
        )

    def send(self, run: semwire.Run, **settings: Any) -> semwire.Result:
        """As a field of its own. Gives its objects, by the stage `obstacles` with these settings."""
        disparities, weights, confident = self.matches
        field = run.open_field(self.pair.name, confident.shape)
        field.add_tile((0, 0), pack_tile(grey(self.pair.left), disparities, weights))
        y, x = np.array(np.nonzero((confident & (disparities[0] >= 1))[::_POINT_STEP, ::_POINT_STEP])) * _POINT_STEP
        heights = self.ground.place(y, x, disparities[0, y, x])[2], self.ground.height_error_m(disparities[0, y, x])
        field.add_points(np.c_[y, x], 1000 * np.stack(heights, axis=1))
        field.close()
        return field.refine(
            [settings | {"type": "obstacles", "plane": self.ground.plane, **dict(self.pair.calibration)}]
        )
