"""A run's maps as one picture, cut into windows on demand so that the whole never has to be in memory."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from semwire.maps.pictures import palette
from semwire.wire.messages import Phase
from semwire_node.packing import pack, unpack

_TILE = 512


def tiff_scale(pixel_um: float | None) -> dict[str, Any]:
    return {"resolution": (1e4 / pixel_um,) * 2, "resolutionunit": "centimeter"} if pixel_um else {}


class Stitched:
    def __init__(self) -> None:
        self._packed: list[bytes] = []
        self._boxes: list[tuple[int, int, int, int]] = []

    def add(self, labels: np.ndarray, origin: tuple[int, int]) -> None:
        self._packed.append(pack(labels))
        self._boxes.append((*origin, origin[0] + labels.shape[0], origin[1] + labels.shape[1]))

    @property
    def shape(self) -> tuple[int, int]:
        height, width = self._placed[:, 2:].max(axis=0).tolist()
        return height, width

    def overview(self, longest: int) -> tuple[np.ndarray, int]:
        """Every n-th pixel, and that n."""
        step = -(-max(self.shape) // longest)
        small = np.full([-(-side // step) for side in self.shape], -1, np.int16)
        for packed, (top, left, _, _) in zip(self._packed, self._placed, strict=True):
            part = unpack(packed)[-top % step :: step, -left % step :: step]
            window = small[-(-top // step) :, -(-left // step) :][: part.shape[0], : part.shape[1]]
            np.copyto(window, part, where=part >= 0)
        return small, step

    def write_ome_tiff(
        self, path: Path, classes: Mapping[int, Phase], pixel_um: float | None, about: Mapping[str, str]
    ) -> None:
        """Two images: ids with a colour table (the highest value is no label), and the same as RGB."""
        colors = palette(classes)
        kind = np.uint8 if len(colors) <= 256 else np.uint16
        colormap = np.full((3, np.iinfo(kind).max + 1), 65535, np.uint16)
        colormap[:, : len(colors)] = colors.T.astype(np.uint16) * 257
        names = {f"class {key}": f"{phase.name} {phase.color}" for key, phase in classes.items()}
        scale = {"PhysicalSizeX": pixel_um, "PhysicalSizeY": pixel_um} if pixel_um else {}
        with tifffile.TiffWriter(path, ome=True, bigtiff=self.shape[0] * self.shape[1] > 1 << 29) as file:
            for name, tiles, shape, dtype, options in (
                (
                    "phases",
                    (tile.astype(kind) for tile in self._tiles()),
                    self.shape,
                    kind,
                    {"photometric": "palette", "colormap": colormap},
                ),
                (
                    "colours",
                    (colors.take(tile, axis=0) for tile in self._tiles()),
                    (*self.shape, 3),
                    np.uint8,
                    {"photometric": "rgb"},
                ),
            ):
                file.write(
                    tiles,
                    shape=shape,
                    dtype=dtype,
                    tile=(_TILE, _TILE),
                    compression="zlib",
                    compressionargs={"level": 1},
                    metadata={"Name": name, **scale, "MapAnnotation": {**about, **names}},
                    **tiff_scale(pixel_um),
                    **options,
                )

    @property
    def _placed(self) -> np.ndarray:
        boxes = np.array(self._boxes)
        return boxes - np.tile(boxes[:, :2].min(axis=0), 2)

    def _tiles(self) -> Iterator[np.ndarray]:
        boxes = self._placed
        held = dict[int, np.ndarray]()
        for y in range(0, self.shape[0], _TILE):
            rows = np.flatnonzero((boxes[:, 0] < y + _TILE) & (boxes[:, 2] > y)).tolist()
            held = {index: held[index] if index in held else unpack(self._packed[index]) for index in rows}
            for x in range(0, self.shape[1], _TILE):
                tile = np.full((_TILE, _TILE), -1, np.int16)
                for index, labels in held.items():
                    top, left = boxes[index, :2] - (y, x)
                    if left < _TILE and left + labels.shape[1] > 0:
                        part = labels[max(0, -top) : _TILE - top, max(0, -left) : _TILE - left]
                        np.copyto(
                            tile[max(0, top) :, max(0, left) :][: part.shape[0], : part.shape[1]], part, where=part >= 0
                        )
                yield tile
