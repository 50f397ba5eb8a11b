"""A run's fields as one surface. Each is reduced to its regions as it comes; those are joined at the end.

Where fields overlap, the earlier label counts. Only the pixels on a field's rim are kept for joining, so
memory follows the number of grains, not of pixels.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from semwire.maps.mirror import Result
from semwire.mineralogy.regions import Regions, components

_STRIDE = 1 << 31


@dataclass(frozen=True)
class Grains:
    """Arrays with a row for each grain. Lengths are in pixel sides."""

    label: np.ndarray
    area: np.ndarray
    y: np.ndarray
    x: np.ndarray
    boundary: np.ndarray
    free: np.ndarray
    """The part of `boundary` against background."""
    cut: np.ndarray
    """Whether it touches the edge of what was mapped."""
    particle: np.ndarray


class Mosaic:
    def __init__(self) -> None:
        self.contacts: Counter[tuple[int, int]] = Counter()
        """Pixel sides between two classes, the lower id first."""
        self.pixels: Counter[int] = Counter()
        self.measured: Counter[int] = Counter()
        self.overlap = 0
        self.at_points: list[tuple[np.ndarray, np.ndarray]] = []
        """For each field, its measured pixels and the region under each."""
        self._boxes = np.zeros((0, 4), np.int64)
        self._labelled: dict[int, np.ndarray] = {}
        """For the boxes with unlabelled pixels, which a later field may fill: a bit for each pixel."""
        self._columns: dict[str, list[np.ndarray]] = defaultdict(list)
        self._regions = 0

    def add(self, result: Result, origin: tuple[int, int]) -> np.ndarray:
        """Returns the field's labels, with -1 where an earlier field lies."""
        labels = self._uncovered(result.labels, origin)
        if result.regions is None:
            regions = Regions.of(labels)
        else:
            regions = Regions.of(result.regions.astype(np.int64) * (labels >= 0) << 16 | labels.astype(np.uint16))
            regions = replace(regions, label=regions.label.astype(np.int16))
        solid, background = _kinds(regions.label, result)
        mapped = (regions.label[regions.first] >= 0) & (regions.label[regions.second] >= 0)
        first = regions.first[mapped]
        second = regions.second[mapped]
        touching = solid[first] & solid[second]
        count = len(regions.label)
        inside = np.pad(labels >= 0, 1)
        rim = inside[1:-1, 1:-1] & ~(inside[:-2, 1:-1] & inside[2:, 1:-1] & inside[1:-1, :-2] & inside[1:-1, 2:])
        rim_y, rim_x = np.nonzero(rim)
        open_sides = 4 - sum(inside[rim_y + 1 + dy, rim_x + 1 + dx].astype(np.int8) for dy, dx in _SIDES)
        particles = components(count, first[touching], second[touching])
        boundary, free = self._meet(regions.label, background, first, second)
        columns = {
            "label": regions.label,
            "solid": solid,
            "background": background,
            "area": regions.area.astype(np.int32),
            "y": (regions.sum_y / regions.area + origin[0]).astype(np.float32),
            "x": (regions.sum_x / regions.area + origin[1]).astype(np.float32),
            "boundary": boundary,
            "free": free,
            "companion": (np.unique(particles, return_index=True)[1][particles] + self._regions).astype(np.int32),
            "rim_key": (rim_y + origin[0]) * _STRIDE + rim_x + origin[1],
            "rim_region": regions.numbers[rim] + self._regions,
            "rim_open": np.asarray(open_sides),
            "rim_field": np.full(len(rim_y), len(self.at_points), np.int32),
        }
        for name, values in columns.items():
            self._columns[name].append(values)
        pixels = np.flatnonzero(result.measured)
        self.at_points.append((pixels.astype(np.int32), regions.numbers.ravel()[pixels] + self._regions))
        self._regions += count
        for total, weights in ((self.pixels, None), (self.measured, result.measured)):
            sums = np.bincount(labels.ravel() + 1, None if weights is None else weights.ravel())
            for key in np.flatnonzero(sums[1:]).tolist():
                total[key] += sums[key + 1].item()
        return labels

    def join(self) -> tuple[Grains, np.ndarray]:
        """The grains, and each region's row among them or -1. Nothing can be added afterwards."""
        c = {name: np.concatenate(self._columns.pop(name)) for name in list(self._columns)}
        order = np.argsort(c["rim_key"])
        keys = c["rim_key"][order]
        pairs = []
        for step in (1, _STRIDE):
            found = order[np.minimum(np.searchsorted(keys, c["rim_key"] + step), len(keys) - 1)]
            meets = (c["rim_key"][found] == c["rim_key"] + step) & (c["rim_field"][found] != c["rim_field"])
            pairs.append(np.stack([np.flatnonzero(meets), found[meets]]))
        seams = np.concatenate(pairs, axis=1)
        first, second = c["rim_region"][seams]
        same = c["label"][first] == c["label"][second]
        touching = c["solid"][first] & c["solid"][second]
        boundary, free = self._meet(c["label"], c["background"], first[~same], second[~same])
        cut = np.zeros(self._regions, bool)
        cut[c["rim_region"][c["rim_open"] > np.bincount(seams.ravel(), minlength=len(keys))]] = True
        grain = components(self._regions, first[same], second[same])
        across = components(self._regions, c["companion"][first[touching]], c["companion"][second[touching]])
        solid = np.flatnonzero(c["solid"])
        _, leaders, rows = np.unique(grain[solid], return_index=True, return_inverse=True)

        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(rows, values[solid], len(leaders))

        area = total(c["area"])
        grains = Grains(
            label=c["label"][solid[leaders]],
            area=area.astype(np.int64),
            y=total(c["y"] * c["area"].astype(float)) / area,
            x=total(c["x"] * c["area"].astype(float)) / area,
            boundary=total(c["boundary"] + boundary).astype(np.int32),
            free=total(c["free"] + free).astype(np.int32),
            cut=total(cut) > 0,
            particle=np.unique(across[c["companion"][solid[leaders]]], return_inverse=True)[1].astype(np.int32),
        )
        row_of = np.full(self._regions, -1, np.int32)
        row_of[solid] = rows
        return grains, row_of

    def _meet(
        self, label: np.ndarray, background: np.ndarray, first: np.ndarray, second: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Count these pixel sides between classes; returns each region's share of them, and of those on background."""
        classes = int(label.max()) + 2
        low = np.minimum(label[first], label[second]).astype(np.int64)
        high = np.maximum(label[first], label[second])
        for pair, sides in zip(*np.unique(low * classes + high, return_counts=True), strict=True):
            self.contacts[divmod(int(pair), classes)] += int(sides)
        own = np.concatenate([first, second])
        other = np.concatenate([second, first])
        boundary, free = (
            np.bincount(each, minlength=len(label)).astype(np.int32) for each in (own, own[background[other]])
        )
        return boundary, free

    def _uncovered(self, labels: np.ndarray, origin: tuple[int, int]) -> np.ndarray:
        box = np.array([*origin, origin[0] + labels.shape[0], origin[1] + labels.shape[1]])
        starts = np.maximum(self._boxes[:, :2], box[:2])
        ends = np.minimum(self._boxes[:, 2:], box[2:])
        uncovered = labels.copy()
        for earlier in np.flatnonzero((ends > starts).all(axis=1)).tolist():
            shared = uncovered[tuple(map(slice, starts[earlier] - origin, ends[earlier] - origin, strict=True))]
            is_covered = shared >= 0
            if earlier in self._labelled:
                corner = self._boxes[earlier, :2]
                (top, left), (bottom, right) = starts[earlier] - corner, ends[earlier] - corner
                is_covered &= np.unpackbits(self._labelled[earlier][top:bottom], axis=1)[:, left:right] > 0
            self.overlap += int(is_covered.sum())
            shared[is_covered] = -1
        if labels.min() < 0:
            self._labelled[len(self._boxes)] = np.packbits(labels >= 0, axis=1)
        self._boxes = np.vstack([self._boxes, box])
        return uncovered


_SIDES = ((-1, 0), (1, 0), (0, -1), (0, 1))


def _kinds(label: np.ndarray, result: Result) -> tuple[np.ndarray, np.ndarray]:
    background = np.isin(label, [key for key, phase in result.classes.items() if phase.is_background])
    return (label >= 0) & ~background, background
