"""All candidate disparities, added into a map of how much stands on each spot of the ground.

The map's cells are squares of the image, at the place where a point's foot is seen. So they widen with distance as
the stereo's own error does, and serve a camera that looks along a road as well as one that looks down on a belt.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from semwire.maps.defects import COLUMNS, Flag
from semwire.mineralogy.regions import Regions
from semwire_node.instruments.stereo.ground import Ground

DISPARITY_STEPS = 64
"""In a tile, disparities are in these parts of a pixel."""
_CELL_PX = 3
# Further off than this, half a pixel of disparity is over a twentieth of the distance.
_LEAST_DISPARITY = 10
# Blurring by a cell spreads a thin wall's height over about this many cells.
_SPREAD = 2.5


def pack_tile(grey: np.ndarray, disparities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A uint16 tile: the left image from 0 to 1, then the candidates' disparities, then their weights."""
    planes = [grey[None] * 65535, disparities * DISPARITY_STEPS, weights * 65535]
    return np.moveaxis(np.concatenate(planes).clip(0, 65535) + 0.5, 0, 2).astype(np.uint16, order="C")


def unpack_tile(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (candidates, h, w) disparities and weights of such a tile, as `unit_image` gives it."""
    disparities, weights = np.split(np.moveaxis(image[..., 1:], 2, 0), 2)
    return disparities * (65535 / DISPARITY_STEPS), weights


@dataclass(frozen=True, eq=False)
class Occupancy:
    heights_m: np.ndarray
    """For each cell, about the height of what stands there."""
    sideways: float
    """1 for a camera that looks along the ground, and 0 for one that looks down."""
    most_height_m: float
    shape: tuple[int, int]
    pixels: np.ndarray
    """With `cells`, `weights` and the (3, n) `places`: the candidates that stand above the ground."""
    cells: np.ndarray
    weights: np.ndarray
    places: np.ndarray

    @classmethod
    def of(cls, ground: Ground, disparities: np.ndarray, weights: np.ndarray, most_height_m: float) -> Occupancy:
        _, height, width = disparities.shape
        # Nothing is seen under the ground, though a reflection may seem to be; the other candidates get its weight.
        a, b, c = ground.plane
        level = (a * np.arange(height)[:, None] + b * np.arange(width) + c).astype(np.float32)
        weights = weights * (disparities > 0.9 * level - 1)
        weights /= np.maximum(weights.sum(axis=0), 1e-9)
        index = np.flatnonzero((weights > 0) & (disparities >= _LEAST_DISPARITY))
        pixels = index % (height * width)
        disparity = disparities.ravel()[index]
        weight = weights.ravel()[index]
        places = ground.place(pixels // width, pixels % width, disparity)
        # The foot of a near object may lie under the image's edge.
        grid = 2 * height // _CELL_PX + 1, width // _CELL_PX + 1
        row, column = np.floor(ground.foot_px(places[0], places[1]) / _CELL_PX)
        kept = (places[2] > 2 * ground.height_error_m(disparity)) & (places[2] < most_height_m)
        kept &= (row >= 0) & (row < grid[0]) & (column >= 0) & (column < grid[1])
        cells = (row[kept] * grid[1] + column[kept]).astype(int)
        weight = weight[kept]
        places = places[:, kept]

        def added(values: np.ndarray) -> np.ndarray:
            return ndimage.gaussian_filter(np.bincount(cells, values, grid[0] * grid[1]).reshape(grid).astype(float), 1)

        # From the side one sees walls, whose pixels add up to their height; from above, tops, which tell theirs.
        walls = added(weight * ground.camera.baseline_m / disparity[kept]) * _SPREAD / _CELL_PX
        tops = added(weight * places[2]) / np.maximum(added(weight), _CELL_PX**2 / 2)
        sideways = ground.axes[0, 2] ** 2
        return cls(
            sideways * walls + (1 - sideways) * tops,
            sideways,
            most_height_m,
            (height, width),
            pixels[kept],
            cells,
            weight,
            places,
        )

    def objects(self, footprints: np.ndarray, least_px: int) -> tuple[np.ndarray, np.ndarray]:
        """From numbered regions of cells: the objects' masks in the image, and their table, the nearest first.

        A pixel goes to its candidate with the most support, so a ghost of a repeated pattern loses its pixels.
        """
        owner = footprints.ravel()[self.cells]
        support = self.weights * self.heights_m.ravel()[self.cells]
        order = np.flatnonzero((owner > 0) & (self.weights >= 0.1))
        order = order[np.argsort(support[order])]
        winner = np.full(self.shape, -1)
        winner.flat[self.pixels[order]] = order
        owners = np.append(owner, 0)[winner]
        pieces = Regions.of(owners * (ndimage.uniform_filter((owners > 0).astype(np.float32), 5) > 0.5))
        largest = np.zeros(footprints.max() + 1)
        np.maximum.at(largest, pieces.label, pieces.area)
        solid = (pieces.area >= largest[pieces.label] / 4) & (largest[pieces.label] >= least_px)
        masks = (pieces.label * solid)[pieces.numbers]
        rows = []
        for number, box in enumerate(ndimage.find_objects(masks), 1):
            if box:
                own = winner[box][masks[box] == number]
                (near, left), (far, right) = 1000 * np.percentile(self.places[:2, own], [2, 98], axis=1)
                # From above, wrong candidates share the footprint too, and most pixels show the top.
                top = 1000 * np.percentile(self.places[2, own], 50 + 48 * self.sideways)
                rows.append({
                    "id": number, "label": 1, "flags": Flag.CUT * (top > 940 * self.most_height_m),
                    "top": box[0].start, "left": box[1].start, "bottom": box[0].stop, "right": box[1].stop,
                    "y_mm": (near + far) / 2, "x_mm": (left + right) / 2, "length_mm": far - near,
                    "width_mm": right - left, "area_mm2": (far - near) * (right - left),
                    "confidence": self.weights[own].mean(), "height_mm": top,
                })  # fmt: skip
        rows.sort(key=lambda row: row["y_mm"])
        table = np.array([[row[name] for name in COLUMNS] for row in rows]).reshape(-1, len(COLUMNS))
        ids = np.zeros(len(largest), np.int32)
        ids[table[:, 0].astype(int)] = np.arange(1, len(rows) + 1)
        table[:, 0] = np.arange(1, len(rows) + 1)
        return ids[masks], table
