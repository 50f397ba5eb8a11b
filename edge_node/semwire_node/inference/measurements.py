"""What was measured at a field's points."""

import numpy as np

from semwire_node.arrays import borrowing, grown, inlined, kernel
from semwire_node.channels import ChannelMap
from semwire_node.vectors import read, write

_UNMOVED = np.zeros((3, 0))


def stored_bytes(data: np.ndarray) -> int:
    """About what `Counts` or `Values` takes for these checked measurements."""
    if data.dtype.kind == "f":
        return 8 * (data.size + len(data))
    size = 52 * len(data) + 2 * int(np.count_nonzero(data))
    # A count takes another byte for each 7 bits.
    for bits in range(7, int(data.max(initial=0)).bit_length(), 7):
        size += int(np.count_nonzero(data >= 1 << bits))
    return size


class Counts:
    """Spectra, stored sparse: each measurement is (channel gap, count) pairs of base-128 varints.

    That is about 2 bytes for each channel that has a count, at any dose.
    """

    def __init__(self, first_channel: int = 0) -> None:
        self._first_channel = first_channel
        self._bytes = np.zeros(0, np.uint8)
        self._used = 0
        self._records = np.zeros((0, 3), np.int64)  # start, end, the point's previous record
        self._count = 0
        self._latest = np.zeros(0, np.int32)
        self.doses = np.zeros(0)
        """Each point's counts from the first channel on. Below that lies only the detector's own noise."""

    def add(self, points: np.ndarray, total: int, counts: np.ndarray) -> None:
        if (most := self._used + 8 * int(np.count_nonzero(counts))) > len(self._bytes):
            # In place, for a copy would hold a large field's spectra twice. No view of them outlasts a call.
            self._bytes.resize(max(most, len(self._bytes) * 9 // 8), refcheck=False)
        self._records = grown(self._records, self._count + len(points))
        self._latest = grown(self._latest, total, -1)
        self.doses = grown(self.doses, total)
        store = self._bytes, self._used, self._records, self._count, self._latest
        filled = np.empty(counts.shape[1] + 1, np.int64)
        self._used = _pack(points, counts, *store, self.doses, self._first_channel, filled)
        self._count += len(points)

    def read(self, points: np.ndarray, channels: ChannelMap, moves: np.ndarray = _UNMOVED) -> np.ndarray:
        """(n, channels.size) float32 sums of every measurement at each point.

        `moves` is (3, m): some times, and by how many channels counts then move at channel 0 and for each one above.
        """
        return _unpack(points, 1, self._bytes, self._records, self._latest, channels, moves)

    def total(self, points: np.ndarray, channels: ChannelMap, moves: np.ndarray = _UNMOVED) -> np.ndarray:
        """The sum of what `read` gives for one or more points."""
        return _unpack(points, len(points), self._bytes, self._records, self._latest, channels, moves)[0]

    def total_at(self, times: np.ndarray, channels: int) -> np.ndarray:
        """The sum of single measurements, as they were recorded."""
        return _sum_records(self._records[times], self._bytes, channels)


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


@kernel
def _add_rows(sums: np.ndarray, repeats: np.ndarray, points: np.ndarray, values: np.ndarray) -> None:
    for n, point in enumerate(points):
        repeats[point, 0] += 1
        for channel in range(values.shape[1]):
            sums[point, channel] += values[n, channel]


@inlined
def _put(packed: np.ndarray, at: int, value: int) -> int:
    while value >= 128:
        write(packed, at, (value & 127) | 128)
        value = value >> 7
        at = at + 1
    write(packed, at, value)
    return at + 1


@inlined
def _get(packed: np.ndarray, at: int) -> tuple[int, int]:
    value = 0
    shift = 0
    while read(packed, at) >= 128:
        value |= (read(packed, at) & 127) << shift
        shift = shift + 7
        at = at + 1
    return value | read(packed, at) << shift, at + 1


@borrowing
def _pack(
    points: np.ndarray,
    counts: np.ndarray,
    packed: np.ndarray,
    at: int,
    records: np.ndarray,
    first: int,
    latest: np.ndarray,
    doses: np.ndarray,
    first_channel: int,
    filled: np.ndarray,
) -> int:
    channels = counts.shape[1]
    for n, point in enumerate(points):
        # Whether a channel has a count is a coin toss, so they are listed without a branch.
        found = 0
        for channel in range(channels):
            write(filled, found, channel)
            found += read(counts, n * channels + channel) != 0
        start = at
        previous = 0
        dose = 0
        for entry in range(found):
            channel = read(filled, entry)
            count = np.int64(read(counts, n * channels + channel)).item()
            at = _put(packed, _put(packed, at, channel - previous), count)
            previous = channel
            dose += count * (channel >= first_channel)
        doses[point] += dose
        records[first + n, 0] = start
        records[first + n, 1] = at
        records[first + n, 2] = latest[point]
        latest[point] = first + n
    return at


@kernel
def _sum_records(records: np.ndarray, packed: np.ndarray, channels: int) -> np.ndarray:
    total = np.zeros(channels)
    for record in range(len(records)):
        at = records[record, 0]
        channel = 0
        while at < records[record, 1]:
            gap, at = _get(packed, at)
            count, at = _get(packed, at)
            channel += gap
            total[channel] += count
    return total


@borrowing
def _add(packed: np.ndarray, at: int, end: int, channels: ChannelMap, total: np.ndarray) -> None:
    starts, targets, weights, _ = channels
    channel = 0
    while at < end:
        gap, at = _get(packed, at)
        count, at = _get(packed, at)
        channel += gap
        for entry in range(read(starts, channel), read(starts, channel + 1)):
            target = read(targets, entry)
            write(total, target, read(total, target) + count * read(weights, entry))


@kernel
def _add_moved(
    packed: np.ndarray, at: int, end: int, time: int, moves: np.ndarray, channels: ChannelMap, total: np.ndarray
) -> None:
    """Each count is shared between the two channels nearest to where it moves."""
    starts, targets, weights, _ = channels
    later = min(np.searchsorted(moves[0], time), moves.shape[1] - 1)
    earlier = max(later - 1, 0)
    along = min(max((time - moves[0, earlier]) / (moves[0, later] - moves[0, earlier] + 1e-9), 0.0), 1.0)
    shift = (1 - along) * moves[1, earlier] + along * moves[1, later]
    stretch = 1 + (1 - along) * moves[2, earlier] + along * moves[2, later]
    channel = 0
    while at < end:
        gap, at = _get(packed, at)
        count, at = _get(packed, at)
        channel += gap
        place = shift + stretch * channel
        below = int(np.floor(place))
        for moved in range(max(below, 0), min(below + 2, len(starts) - 1)):
            for entry in range(starts[moved], starts[moved + 1]):
                total[targets[entry]] += count * weights[entry] * (1 - abs(place - moved))


@kernel
def _unpack(
    points: np.ndarray,
    group: int,
    packed: np.ndarray,
    records: np.ndarray,
    latest: np.ndarray,
    channels: ChannelMap,
    moves: np.ndarray,
) -> np.ndarray:
    size = channels.size
    spectra = np.empty((len(points) // group, size), np.float32)
    total = np.zeros(size)  # float64, so that the order of repeats does not show
    for n, point in enumerate(points):
        record = latest[point]
        while record >= 0:
            if moves.shape[1]:
                _add_moved(packed, records[record, 0], records[record, 1], record, moves, channels, total)
            else:
                _add(packed, records[record, 0], records[record, 1], channels, total)
            record = records[record, 2]
        if (n + 1) % group == 0:
            for target in range(size):
                spectra[n // group, target] = total[target]
                total[target] = 0
    return spectra
