"""Defects, followed from band to band: regions of one class after the first, joined at edges and corners.

Between bands there remain only the regions that touch the last row: their sums, and that row's spans.
"""

from dataclasses import dataclass, field

import numpy as np

from semwire.maps.defects import COLUMNS
from semwire.mineralogy.regions import components
from semwire_node.arrays import kernel
from semwire_node.inference.manifest import DefectRule
from semwire_node.stages.run_lengths import RunLengths

# A part of a region is a row of these. Where the strip wraps, columns are also counted from the far side.
_LABEL, _TOP, _LEFT, _FAR_LEFT, _BOTTOM, _RIGHT, _FAR_RIGHT, _PEAK, _PIXELS, _FLAGS = range(10)
_MERGES = (
    (np.minimum, np.s_[:_BOTTOM]),
    (np.maximum, np.s_[_BOTTOM:_PIXELS]),
    (np.add, _PIXELS),
    (np.bitwise_or, _FLAGS),
)


@dataclass(frozen=True)
class Geometry:
    width: int
    wrap: bool
    line_mm: float
    pixel_mm: float

    @classmethod
    def of(cls, width: int, pixel_um: float | None, line_um: float | None = None, wrap: bool = False) -> Geometry:
        """With no scale, defects are measured in pixels."""
        if pixel_um is None:
            return cls(width, wrap, 1.0, 1.0)
        return cls(width, wrap, (line_um or pixel_um) / 1000, pixel_um / 1000)


@dataclass
class Tracker:
    count: int = 0
    parts: np.ndarray = field(default_factory=lambda: np.zeros((0, 10), np.int64))
    spans: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    """In the last row: left, right and the part."""

    def take(
        self, start: int, runs: RunLengths, flags: np.ndarray, last: bool, geometry: Geometry, rule: DefectRule
    ) -> np.ndarray:
        """Take the rows from `start` on, and give the table of the defects that have ended."""
        width = geometry.width
        fresh = _spans(*runs, width, start)
        fresh[:, _FLAGS] = flags[fresh[:, _TOP] - start]
        fresh[:, _FAR_LEFT] = (fresh[:, _LEFT] + width // 2) % width
        fresh[:, _FAR_RIGHT] = fresh[:, _FAR_LEFT] + fresh[:, _RIGHT] - fresh[:, _LEFT]
        parts = np.concatenate([self.parts, fresh])
        owner = np.concatenate([self.spans[:, 2], len(self.parts) + np.arange(len(fresh))])
        row = np.concatenate([np.full(len(self.spans), start - 1), fresh[:, _TOP]])
        ends = np.concatenate([self.spans[:, :2], fresh[:, [_LEFT, _RIGHT]]])
        pairs = owner[_touching(row - start + 1, ends, width, geometry.wrap)]
        pairs = pairs[:, parts[pairs[0], _LABEL] == parts[pairs[1], _LABEL]]
        region = components(len(parts), *pairs)
        order = np.argsort(region, kind="stable")
        firsts = np.flatnonzero(np.diff(region[order], prepend=-1))
        merged = parts[order[firsts]]
        for merge, columns in _MERGES:
            merged[:, columns] = merge.reduceat(parts[order][:, columns], firsts)
        going_on = (merged[:, _BOTTOM] == start + len(flags)) & (not last)
        in_last_row = (row == start + len(flags) - 1) & (not last)
        self.parts = merged[going_on]
        self.spans = np.c_[ends[in_last_row], (going_on.cumsum() - 1)[region[owner[in_last_row]]]]
        ended = merged[~going_on & rule.admits(merged[:, _PIXELS], merged[:, _PEAK])]
        # In this order the ids do not depend on where the bands were cut.
        table = _table(ended[np.lexsort(ended[:, [_PIXELS, _LEFT, _TOP, _BOTTOM]].T)], self.count, geometry)
        self.count += len(table)
        return table


def _touching(row: np.ndarray, ends: np.ndarray, width: int, wrap: bool) -> np.ndarray:
    """(2, n) pairs of spans, which come in row-major order, that touch at an edge or a corner."""
    pitch = width + 3
    left, right = (ends + pitch * row[:, None]).T
    searches = [(left - pitch, right - pitch, np.arange(len(row)))]
    if wrap:
        at_seam = np.flatnonzero(ends[:, 0] == 0)
        searches += [(pitch * (row[at_seam] + dy) + width,) * 2 + (at_seam,) for dy in (-1, 0, 1)]
    low, high, asking = map(np.concatenate, zip(*searches, strict=True))
    first = np.searchsorted(right, low)
    counts = np.maximum(np.searchsorted(left, high, "right") - first, 0)
    return np.stack(
        [asking.repeat(counts), np.arange(counts.sum()) + (first + counts - counts.cumsum()).repeat(counts)]
    )


def _table(regions: np.ndarray, first_id: int, geometry: Geometry) -> np.ndarray:
    label, top, left, far_left, bottom, right, far_right, peak, pixels, flags = regions.T
    across = geometry.wrap & (far_right - far_left < right - left) & (right - left == geometry.width)
    breadth = np.where(across, far_right - far_left, right - left)
    left = np.where(across, (far_left - geometry.width // 2) % geometry.width, left)
    columns = {
        "id": first_id + 1 + np.arange(len(regions)),
        "label": label,
        "flags": flags,
        "top": top,
        "left": left,
        "bottom": bottom,
        "right": left + breadth,
        "y_mm": (top + bottom) / 2 * geometry.line_mm,
        "x_mm": (left + breadth / 2) % geometry.width * geometry.pixel_mm,
        "length_mm": (bottom - top) * geometry.line_mm,
        "width_mm": breadth * geometry.pixel_mm,
        "area_mm2": pixels * geometry.line_mm * geometry.pixel_mm,
        "confidence": peak / 255,
        "height_mm": 0 * top,
    }
    return np.stack([columns[name] for name in COLUMNS], axis=1, dtype=np.float64)


@kernel
def _spans(lengths: np.ndarray, labels: np.ndarray, levels: np.ndarray, width: int, start: int) -> np.ndarray:
    """A part for each stretch of a row that has one class after the first."""
    parts = np.zeros((np.count_nonzero(labels > 0), 10), np.int64)
    count = 0
    y = start
    x = 0
    for n in range(len(lengths)):
        if labels[n] > 0:
            if x == 0 or labels[n - 1] != labels[n]:
                parts[count, _LABEL] = labels[n]
                parts[count, _TOP] = y
                parts[count, _BOTTOM] = y + 1
                parts[count, _LEFT] = x
                count += 1
            parts[count - 1, _RIGHT] = x + lengths[n]
            parts[count - 1, _PIXELS] += lengths[n]
            parts[count - 1, _PEAK] = max(parts[count - 1, _PEAK], levels[n])
        x += lengths[n]
        if x == width:
            y += 1
            x = 0
    return parts[:count]
