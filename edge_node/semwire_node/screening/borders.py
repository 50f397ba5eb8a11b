"""Data bars and blank borders. They are drawn and not scanned, so they have no noise and a straight inner edge."""

from typing import NamedTuple

import numpy as np

_DEEPEST_SHARE = 0.35
_SHORTEST_SIDE = 24
# Shares of a line's pixels that equal the next one: through text, at least; on a bar's margin, at least; and in the
# specimen, at most. An image with no noise at all shows no borders.
_FLAT_IN_TEXT = 0.35
_FLAT_ON_MARGIN = 0.9
_FLAT_IN_SPECIMEN = 0.75
# Resin that is clipped to black is flat too, but it gives way to grains by degrees.
_SUDDEN_DROP = 0.3


class Borders(NamedTuple):
    """How many lines deep each is."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0

    def inside(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        return slice(self.top, shape[0] - self.bottom), slice(self.left, shape[1] - self.right)


def find_borders(image: np.ndarray, scanned: np.ndarray) -> Borders:
    """Of an (h, w, c) image."""
    borders = Borders()
    if not image.size or min(scanned.shape) < _SHORTEST_SIDE:
        return borders
    # Borders on two sides make the lines between them look flat, so each pair is judged inside the other.
    for _ in range(2):
        columns = borders.inside(scanned.shape)[1]
        top, bottom = _depths(image[:, columns, 0], scanned[:, columns])
        rows = Borders(top, bottom).inside(scanned.shape)[0]
        borders = Borders(top, bottom, *_depths(image[rows, :, 0].T, scanned[rows].T))
        if not any(borders):
            break
    return borders


def _depths(lines: np.ndarray, scanned: np.ndarray) -> tuple[int, int]:
    return _depth(lines, scanned), _depth(lines[::-1], scanned[::-1])


def _depth(lines: np.ndarray, scanned: np.ndarray) -> int:
    if not scanned[0].all() or _flatness(lines[:1])[0] < _FLAT_IN_TEXT:
        return 0
    deepest = int(_DEEPEST_SHARE * len(lines))
    flatness = _flatness(lines[: deepest + 2])
    is_drawn = np.logical_and.accumulate(flatness >= _FLAT_IN_TEXT)[:-2]
    is_known = np.logical_and.accumulate(scanned[: deepest + 2].all(axis=1))[2:]
    drops = flatness[:-2] - np.maximum(flatness[1:-1], flatness[2:])
    ends = np.flatnonzero(is_drawn & is_known & (flatness[:-2] >= _FLAT_ON_MARGIN) & (drops >= _SUDDEN_DROP))
    if not len(ends):
        return 0
    rest = np.arange(ends[-1] + 1, len(lines), 1 + len(lines) // 50)
    rest = rest[scanned[rest].all(axis=1)]
    return int(ends[-1]) + 1 if np.percentile(_flatness(lines[rest]), 30) <= _FLAT_IN_SPECIMEN else 0


def _flatness(lines: np.ndarray) -> np.ndarray:
    return (lines[:, 1:] == lines[:, :-1]).mean(axis=1)
