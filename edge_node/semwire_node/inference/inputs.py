"""What a field has received: its image, and its points with repeats pooled."""

from typing import NamedTuple

import numpy as np

from semwire_node.arrays import grown, inlined, kernel
from semwire_node.channels import ChannelMap


def full_scale(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max


def unit_image(image: np.ndarray) -> np.ndarray:
    """(h, w, c) float32, with the full range of an integer type as 0 to 1."""
    return image.reshape(*image.shape[:2], -1) / np.float32(full_scale(image.dtype))


def stored_bytes(data: np.ndarray) -> int:
    """About what `Counts` or `Values` takes for these checked measurements."""
    if data.dtype.kind == "f":
        return 8 * (data.size + len(data))
    size = 32 * len(data) + 2 * int(np.count_nonzero(data))
    # A count takes another byte for each 7 bits.
    for bits in range(7, int(data.max(initial=0)).bit_length(), 7):
        size += int(np.count_nonzero(data >= 1 << bits))
    return size


class Counts:
    """Spectra, stored sparse: each measurement is (channel gap, count) pairs of base-128 varints.

    That is about 2 bytes for each channel that has a count, at any dose.
    """

    def __init__(self) -> None:
        self._bytes = np.zeros(0, np.uint8)
        self._used = 0
        self._records = np.zeros((0, 3), np.int64)  # start, end, the point's previous record
        self._count = 0
        self._latest = np.zeros(0, np.int32)

    def add(self, points: np.ndarray, total: int, counts: np.ndarray) -> None:
        self._bytes = grown(self._bytes, self._used + 8 * int(np.count_nonzero(counts)))
        self._records = grown(self._records, self._count + len(points))
        self._latest = grown(self._latest, total, -1)
        self._used = _pack(points, counts, self._bytes, self._used, self._records, self._count, self._latest)
        self._count += len(points)

    def read(self, points: np.ndarray, channels: ChannelMap) -> np.ndarray:
        """(n, channels.size) float32 sums of every measurement at each point."""
        return _unpack(points, 1, self._bytes, self._records, self._latest, channels)

    def total(self, points: np.ndarray, channels: ChannelMap) -> np.ndarray:
        """The sum of what `read` gives for one or more points."""
        return _unpack(points, len(points), self._bytes, self._records, self._latest, channels)[0]


class Values:
    """Signed measurements, such as heights."""

    def __init__(self, channels: int) -> None:
        self._sums = np.zeros((0, channels))
        self._repeats = np.zeros((0, 1))

    def add(self, points: np.ndarray, total: int, values: np.ndarray) -> None:
        self._sums = grown(self._sums, total)
        self._repeats = grown(self._repeats, total)
        _add_rows(self._sums, self._repeats, points, values.astype(np.float64))

    def read(self, points: np.ndarray, channels: ChannelMap) -> np.ndarray:
        """(n, channels.size) float32 means of every measurement at each point."""
        return channels.apply(self._sums[points] / self._repeats[points])

    def total(self, points: np.ndarray, channels: ChannelMap) -> np.ndarray:
        return self.read(points, channels).sum(axis=0)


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

    def __init__(self, shape: tuple[int, int], kind: str, channels: int) -> None:
        self.shape = shape
        self.image = np.zeros((*shape, 0), np.float32)
        self.data = Counts() if kind == "counts" else Values(channels)
        self.measurements = 0
        self.point_at = np.full(shape, -1, np.int32)
        self._yx = np.zeros((0, 2), np.int32)
        self._points = self._taken = 0
        self.windows: list[tuple[slice, slice]] = []
        self._windows_taken = 0
        self.mask: np.ndarray | None = None
        self.masks = 0
        self._touched: list[np.ndarray] = []

    @property
    def yx(self) -> np.ndarray:
        return self._yx[: self._points]

    def add_tile(self, origin: tuple[int, int], image: np.ndarray) -> None:
        tile = unit_image(image)
        if not self.image.size:
            self.image = np.zeros((*self.shape, tile.shape[2]), np.float32)
        window = slice(origin[0], origin[0] + tile.shape[0]), slice(origin[1], origin[1] + tile.shape[1])
        self.image[window] = tile
        self.windows.append(window)

    def add_points(self, yx: np.ndarray, data: np.ndarray) -> None:
        self._yx = grown(self._yx, self._points + len(yx))
        points, self._points = _number(yx, self.point_at, self._yx, self._points)
        # One array type for read-only and writable input, or Numba compiles each twice.
        data = np.ascontiguousarray(data).view()
        data.flags.writeable = False
        self.data.add(points, self._points, data)
        self.measurements += len(yx)
        self._touched.append(points)

    def set_mask(self, bits: np.ndarray) -> None:
        pixels = self.shape[0] * self.shape[1]
        self.mask = np.unpackbits(bits, count=pixels).reshape(self.shape).view(bool)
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


@kernel
def _add_rows(sums: np.ndarray, repeats: np.ndarray, points: np.ndarray, values: np.ndarray) -> None:
    for n, point in enumerate(points):
        repeats[point, 0] += 1
        for channel in range(values.shape[1]):
            sums[point, channel] += values[n, channel]


@kernel
def _number(yx: np.ndarray, point_at: np.ndarray, known: np.ndarray, total: int) -> tuple[np.ndarray, int]:
    points = np.empty(len(yx), np.int32)
    for n in range(len(yx)):
        y = yx[n, 0]
        x = yx[n, 1]
        if point_at[y, x] < 0:
            point_at[y, x] = total
            known[total, 0] = y
            known[total, 1] = x
            total += 1
        points[n] = point_at[y, x]
    return points, total


@inlined
def _put(packed: np.ndarray, at: int, value: int) -> int:
    while value >= 128:
        packed[at] = (value & 127) | 128
        value = value >> 7
        at = at + 1
    packed[at] = value
    return at + 1


@inlined
def _get(packed: np.ndarray, at: int) -> tuple[int, int]:
    value = 0
    shift = 0
    while packed[at] >= 128:
        value |= (packed[at] & 127) << shift
        shift = shift + 7
        at = at + 1
    return value | packed[at] << shift, at + 1


@kernel
def _pack(
    points: np.ndarray,
    counts: np.ndarray,
    packed: np.ndarray,
    at: int,
    records: np.ndarray,
    first: int,
    latest: np.ndarray,
) -> int:
    filled = np.empty(counts.shape[1] + 1, np.int64)
    for n, point in enumerate(points):
        # Whether a channel has a count is a coin toss, so they are listed without a branch.
        found = 0
        for channel in range(counts.shape[1]):
            filled[found] = channel
            found += counts[n, channel] != 0
        start = at
        previous = 0
        for channel in filled[:found]:
            at = _put(packed, _put(packed, at, channel - previous), np.int64(counts[n, channel]).item())
            previous = channel
        records[first + n, 0] = start
        records[first + n, 1] = at
        records[first + n, 2] = latest[point]
        latest[point] = first + n
    return at


@kernel
def _unpack(
    points: np.ndarray, group: int, packed: np.ndarray, records: np.ndarray, latest: np.ndarray, channels: ChannelMap
) -> np.ndarray:
    starts, targets, weights, size = channels
    spectra = np.empty((len(points) // group, size), np.float32)
    total = np.zeros(size)  # float64, so that the order of repeats does not show
    for n, point in enumerate(points):
        record = latest[point]
        while record >= 0:
            at = records[record, 0]
            channel = 0
            while at < records[record, 1]:
                gap, at = _get(packed, at)
                count, at = _get(packed, at)
                channel += gap
                for entry in range(starts[channel], starts[channel + 1]):
                    total[targets[entry]] += count * weights[entry]
            record = records[record, 2]
        if (n + 1) % group == 0:
            for target in range(size):
                spectra[n // group, target] = total[target]
                total[target] = 0
    return spectra


def positions(yx: np.ndarray, offset: tuple[int, int], shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the image at which points lie."""
    if not any(offset):
        return yx[:, 0], yx[:, 1]
    return np.clip(yx[:, 0] + offset[0], 0, shape[0] - 1), np.clip(yx[:, 1] + offset[1], 0, shape[1] - 1)
