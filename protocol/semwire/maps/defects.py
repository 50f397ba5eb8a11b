"""Objects found in a strip or a field, and the flags of a strip's rows."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from semwire.wire.messages import Phase

COLUMNS = (
    "id", "label", "flags", "top", "left", "bottom", "right",
    "y_mm", "x_mm", "length_mm", "width_mm", "area_mm2", "confidence", "height_mm",
)  # fmt: skip
"""Of the float64 array in which defects cross the wire."""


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


def read_defects(table: np.ndarray, classes: Mapping[int, Phase]) -> list[Defect]:
    return [
        Defect(key, label, classes[label].name, Flag(flags), (top, left, bottom, right), *sizes, height or None)  # type: ignore[call-arg]
        for (key, label, flags, top, left, bottom, right), (*sizes, height) in zip(
            table[:, :7].astype(np.int64).tolist(), table[:, 7:].tolist(), strict=True
        )
    ]
