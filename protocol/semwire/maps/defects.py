"""Objects found in a strip or a field, and the flags of a strip's rows."""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from semwire.wire.messages import Phase

COLUMNS = (
    "id", "label", "flags", "top", "left", "bottom", "right",
    "y_mm", "x_mm", "length_mm", "width_mm", "area_mm2", "confidence", "height_mm",
)  # fmt: skip
"""Of the float64 array in which defects cross the wire. With no scale, a pixel stands for each mm."""


class Flag(enum.IntFlag):
    DROPPED = 1
    """The camera's line never came."""
    STOPPED = 2
    """The belt stood still here."""
    NO_HEIGHTS = 4
    """No laser profile lies near, so the image alone decided."""
    LATE = 8
    """The row was finished after the strip's deadline."""
    CUT = 16
    """Of a standing object: it goes on above the greatest height that was looked at."""

    def __str__(self) -> str:
        return ", ".join(str(flag.name).lower().replace("_", " ") for flag in self)


@dataclass(frozen=True)
class Defect:
    id: int
    label: int
    name: str
    flags: Flag
    """Those of any of its rows."""
    box: tuple[int, int, int, int]
    """Top, left, bottom and right in pixels, the last two exclusive. Across a log's seam, right is past the width."""
    y_mm: float
    x_mm: float
    """With `y_mm`: the centre of the box."""
    length_mm: float
    width_mm: float
    area_mm2: float
    confidence: float
    """That of its surest pixel."""
    height_mm: float | None
    """Of an object that stands on the ground, whose other measures are then on the ground too."""
    area_px: float | None = None
    """Only where the scale is not known. The measures in mm are then NaN."""


def read_defects(table: np.ndarray, classes: Mapping[int, Phase], has_scale: bool) -> list[Defect]:
    defects = []
    for numbers, measures in zip(table[:, :7].astype(np.int64).tolist(), table[:, 7:].tolist(), strict=True):
        key, label, flags, top, left, bottom, right = numbers
        *sizes, confidence, height = measures
        y, x, length, width, area = sizes if has_scale else [math.nan] * len(sizes)
        box = top, left, bottom, right
        defects.append(
            Defect(
                key, label, classes[label].name, Flag(flags), box, y, x, length, width, area, confidence,
                height_mm=height or None, area_px=None if has_scale else sizes[-1],
            )
        )  # fmt: skip
    return defects
