"""What a field has received: its image, and its points with repeats pooled."""

from typing import NamedTuple

import numpy as np

from semwire.wire.checks import unpacked_mask
from semwire_node.arrays import grown, kernel
from semwire_node.inference.measurements import Counts, Values
from semwire_node.screening.borders import Borders, find_borders


def full_scale(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max


def unit_image(image: np.ndarray) -> np.ndarray:
    """(h, w, c) float32, with the full range of an integer type as 0 to 1."""
    return image.reshape(*image.shape[:2], -1) / np.float32(full_scale(image.dtype))


class Screening(NamedTuple):
    """This is how a model that maps minerals from spectra wants a field's input to be taken."""

    first_channel: int
    """Counts below it are the detector's own noise."""
    skips_empty: bool
    """Whether empty spectra are kept from the model, which cannot tell what they mean."""


class Batch(NamedTuple):
    """What arrived since the previous batch was taken."""

    windows: list[tuple[slice, slice]]
    points: np.ndarray
    """The points that are new or were measured again."""
    yx: np.ndarray
    """The positions of all points so far."""
    first_new: int
    """Points from this number on are new."""


class FieldInputs:
    """Points are numbered in the order their pixels were first measured."""

    def __init__(self, shape: tuple[int, int], kind: str, channels: int, screening: Screening | None = None) -> None:
        self.shape = shape
        self.screening = screening
        self.scanned = np.zeros(shape, np.bool_)
        self.image = np.zeros((*shape, 0), np.float32)
        self.data = Counts(screening.first_channel if screening else 0) if kind == "counts" else Values(channels)
        self.measurements = 0
        self.point_at = np.full(shape, -1, np.int32)
        self._yx = np.zeros((0, 2), np.int32)
        self.times = np.zeros(0, np.int32)
        """Of each point's first measurement: how many the field had before it."""
        self._visits = np.zeros(0, np.int32)
        self.dwells_s = np.zeros(0)
        """Of each point, over the measurements that gave one."""
        self.has_dwells = False
        self.skipped_yx = np.zeros((0, 2), np.int32)
        self.skipped_after = np.zeros(0, np.int64)
        """For each empty spectrum that was skipped, how many measurements were taken before it."""
        self._points = self._taken = 0
        self.windows: list[tuple[slice, slice]] = []
        self._windows_taken = 0
        self.mask: np.ndarray | None = None
        self.masks = 0
        """How often the mask or the excluded pixels were set."""
        self._excluded_by_user: np.ndarray | None = None
        self._borders = Borders()
        self._windows_with_borders = 0
        self._excluded: np.ndarray | None = None
        self._touched: list[np.ndarray] = []

    @property
    def yx(self) -> np.ndarray:
        return self._yx[: self._points]

    @property
    def visits(self) -> np.ndarray:
        """The point of each measurement, by its time."""
        return self._visits[: self.measurements]

    @property
    def counts(self) -> Counts:
        assert isinstance(self.data, Counts)
        return self.data

    @property
    def excluded(self) -> np.ndarray | None:
        """The pixels that are no specimen, if any are. It is a new array whenever they change."""
        if self.screening and self._windows_with_borders < len(self.windows):
            self._windows_with_borders = len(self.windows)
            if (borders := find_borders(self.image, self.scanned)) != self._borders:
                self._borders = borders
                self._join_excluded()
        return self._excluded

    def add_tile(self, origin: tuple[int, int], image: np.ndarray) -> None:
        tile = unit_image(image)
        if not self.image.size:
            self.image = np.zeros((*self.shape, tile.shape[2]), np.float32)
        window = slice(origin[0], origin[0] + tile.shape[0]), slice(origin[1], origin[1] + tile.shape[1])
        self.image[window] = tile
        self.scanned[window] = True
        self.windows.append(window)

    def add_points(self, yx: np.ndarray, data: np.ndarray, dwell_s: np.ndarray | None = None) -> None:
        if self.screening and self.screening.skips_empty:
            has_counts = np.asarray(data[:, self.screening.first_channel :].any(axis=1))
            if not has_counts.all():
                self._skip(yx, has_counts)
                return self.add_points(
                    yx[has_counts], data[has_counts], None if dwell_s is None else dwell_s[has_counts]
                )
        self._yx = grown(self._yx, self._points + len(yx))
        self.times = grown(self.times, len(self._yx))
        points, self._points = _number(yx, self.point_at, self._yx, self._points, self.times, self.measurements)
        # One array type for read-only and writable input, or Numba compiles each twice.
        data = np.ascontiguousarray(data).view()
        data.flags.writeable = False
        self.data.add(points, self._points, data)
        self.dwells_s = grown(self.dwells_s, len(self._yx))
        if dwell_s is not None:
            np.add.at(self.dwells_s, points, dwell_s)
            self.has_dwells = True
        self._visits = grown(self._visits, self.measurements + len(yx))
        self._visits[self.measurements : self.measurements + len(yx)] = points
        self.measurements += len(yx)
        self._touched.append(points)

    def to_dwell(self, points: np.ndarray, dwell_s: float) -> np.ndarray:
        """The factors that take these points' counts to that dwell; 1 where either dwell is not known."""
        own_s = self.dwells_s[points]
        return np.divide(dwell_s, own_s, out=np.ones(len(own_s)), where=own_s * dwell_s > 0)

    def yields(self, points: np.ndarray, dwell_s: float) -> np.ndarray:
        """The counts that they would give in that dwell."""
        doses = self.counts.doses[points]
        return doses * self.to_dwell(points, dwell_s) if self.has_dwells else doses

    def set_mask(self, bits: np.ndarray) -> None:
        self.mask = unpacked_mask(bits, self.shape)
        self.masks += 1

    def exclude(self, bits: np.ndarray, undo: bool) -> None:
        if self._excluded_by_user is None:
            self._excluded_by_user = np.zeros(self.shape, np.bool_)
        self._excluded_by_user[unpacked_mask(bits, self.shape)] = not undo
        self._join_excluded()
        self.masks += 1

    def take_batch(self) -> Batch:
        points = np.concatenate(self._touched) if self._touched else np.zeros(0, np.int32)
        if len(points) > 1:  # np.unique hashes, which takes ten times as long
            points.sort()
            points = points[np.append(True, points[1:] != points[:-1])]
        batch = Batch(self.windows[self._windows_taken :], points, self.yx, self._taken)
        self._windows_taken = len(self.windows)
        self._touched = []
        self._taken = self._points
        return batch

    def _join_excluded(self) -> None:
        excluded = np.ones(self.shape, np.bool_)
        excluded[self._borders.inside(self.shape)] = False
        if self._excluded_by_user is not None:
            excluded |= self._excluded_by_user
        self._excluded = excluded if excluded.any() else None

    def _skip(self, yx: np.ndarray, has_counts: np.ndarray) -> None:
        self.skipped_yx = np.concatenate([self.skipped_yx, yx[~has_counts]])
        self.skipped_after = np.append(self.skipped_after, self.measurements + np.cumsum(has_counts)[~has_counts])


@kernel
def _number(
    yx: np.ndarray, point_at: np.ndarray, known: np.ndarray, total: int, times: np.ndarray, time: int
) -> tuple[np.ndarray, int]:
    points = np.empty(len(yx), np.int32)
    for n in range(len(yx)):
        y = yx[n, 0]
        x = yx[n, 1]
        if point_at[y, x] < 0:
            point_at[y, x] = total
            known[total, 0] = y
            known[total, 1] = x
            times[total] = time + n
            total += 1
        points[n] = point_at[y, x]
    return points, total
