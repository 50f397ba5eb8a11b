"""Matching costs summed along eight paths, as Hirschmüller does, and the valleys of each pixel's sums.

The cost is the Hamming distance of census words, which say which of a pixel's 7 x 9 neighbours are darker than it.
"""

import numpy as np

from semwire_node.arrays import kernel
from semwire_node.instruments.stereo.lanes import LANES, add, if_less, least, load, lowest, spread, store
from semwire_node.vectors import count_bits

CANDIDATES = 3
_SMALL_STEP = 10
_LARGE_STEP = 120
# What a match beyond the right image's edge costs: more than a true match, less than a chance one.
_UNSEEN = 20
_FAR = 1 << 13


def sweep(left: np.ndarray, right: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """The (candidates, h, w) disparities of the deepest valleys and their sums, and the right image's disparities.

    The images are float32, and `count` is a multiple of `LANES`.
    """
    words = [_census(np.pad(image, ((3, 3), (4, 4)), "edge")) for image in (left, right)]
    grey = np.pad((left - left.min()) * (255 / max(float(np.ptp(left)), 1e-9)), 1, "edge").astype(np.int16)
    # A jump in disparity costs less where the image has an edge.
    jumps = (_SMALL_STEP + _LARGE_STEP / (1 + np.arange(256) / 8)).astype(np.int16)
    sums = np.empty((len(left), left.shape[1] * count), np.int16)
    return _sweep(words[0], np.ascontiguousarray(words[1][:, ::-1]), grey, jumps, sums)


@kernel
def _census(padded: np.ndarray) -> np.ndarray:
    height = padded.shape[0] - 6
    width = padded.shape[1] - 8
    words = np.zeros((height, width), np.uint64)
    for y in range(height):
        row = words[y]
        centre = padded[y + 3, 4:]
        for bit in range(63):
            other = padded[y + bit // 9, bit % 9 :]
            for x in range(width):
                row[x] |= np.uint64(other[x] < centre[x]) << np.uint64(bit)
    return words


@kernel
def _sweep(
    left: np.ndarray, mirrored: np.ndarray, grey: np.ndarray, jumps: np.ndarray, sums: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Four paths come from above and the left, then four from below and the right, as each row is settled."""
    height, width = left.shape
    count = sums.shape[1] // width
    costs = np.empty(width * count + LANES, np.int16)
    total = np.full(width * count + 2, _FAR, np.int16)
    found = np.zeros((CANDIDATES, height, width), np.float32)
    depths = np.full((CANDIDATES, height, width), _FAR, np.float32)
    from_right = np.empty((height, width), np.int16)
    for sign in (1, -1):
        # For two rows, each pixel and each path: its sums, a guard, their least, and a guard for the next.
        paths = np.zeros((2 * (width + 2) * 4 + 1, count + LANES), np.int16)
        paths[:, count] = _FAR
        paths[:, -1] = _FAR
        for y in np.arange(height)[::sign]:
            _row_costs(left[y], mirrored[y], count, costs)
            _row_paths(costs, paths.reshape(-1), y & 1, sign, grey[y + 1], grey[y + 1 - sign], jumps, sums[y], total)
            if sign < 0:
                _valleys(total, count, found, depths, y)
                _from_right(total, count, from_right[y])
    return found, depths, from_right


@kernel
def _row_costs(left: np.ndarray, mirrored: np.ndarray, count: int, costs: np.ndarray) -> None:
    width = len(left)
    for x in range(width):
        at = np.uint64(x * count)
        first = np.uint64(width - 1 - x)
        word = left[x]
        for d in range(np.uint64(min(count, x + 1))):
            costs[at + d] = count_bits(word ^ mirrored[first + d])
        for unseen in range(x + 1, count, LANES):
            store(costs, x * count + unseen, spread(_UNSEEN))


@kernel
def _row_paths(
    costs: np.ndarray,
    paths: np.ndarray,
    parity: int,
    sign: int,
    grey: np.ndarray,
    earlier: np.ndarray,
    jumps: np.ndarray,
    sums: np.ndarray,
    total: np.ndarray,
) -> None:
    """On the way down the paths are added into `sums`; on the way up, with those, into `total` from index 1 on."""
    width = len(grey) - 2
    count = len(sums) // width
    slot = count + LANES
    this = parity * (width + 2)
    last = (1 - parity) * (width + 2)
    for n in range(width):
        x = n if sign > 0 else width - 1 - n
        at = x * count
        target = (4 * (this + x + 1) + 1) * slot
        for path in range(4):
            source = (4 * (last + x + path if path < 3 else this + x + 1 - sign) + path + 1) * slot
            contrast = abs(grey[x + 1] - (earlier[x + path] if path < 3 else grey[x + 1 - sign]))
            before = paths[source + count + 1]
            best = spread(_FAR)
            jump = spread(before + jumps[np.uint64(contrast)])
            less = spread(-before)
            for d in range(0, count, LANES):
                step = add(least(load(paths, source + d - 1), load(paths, source + d + 1)), spread(_SMALL_STEP))
                value = add(add(load(costs, at + d), less), least(least(load(paths, source + d), step), jump))
                store(paths, target + path * slot + d, value)
                best = least(best, value)
            paths[target + path * slot + count + 1] = lowest(best)
        for d in range(0, count, LANES):
            four = add(load(paths, target + d), load(paths, target + slot + d))
            four = add(four, add(load(paths, target + 2 * slot + d), load(paths, target + 3 * slot + d)))
            if sign > 0:
                store(sums, at + d, four)
            else:
                store(total, 1 + at + d, add(four, load(sums, at + d)))


@kernel
def _valleys(total: np.ndarray, count: int, found: np.ndarray, depths: np.ndarray, y: int) -> None:
    """The deepest local minima of each pixel's curve, to a fraction of a pixel."""
    floors = np.empty(count, np.int16)
    numbers = np.arange(count).astype(np.int16)
    far = spread(_FAR)
    last = spread(count - 2)
    for x in range(found.shape[2]):
        at = 1 + x * count
        best = far
        for d in range(0, count, LANES):
            here = load(total, at + d)
            number = load(numbers, d)
            low = if_less(spread(0), number, load(total, at + d - 1), far)
            high = if_less(last, number, far, load(total, at + d + 1))
            floor = if_less(here, low, if_less(high, here, far, here), far)
            store(floors, d, floor)
            best = least(best, floor)
        for rank in range(CANDIDATES):
            depth = lowest(best)
            where = far
            best = far
            if depth == _FAR:
                break
            for d in range(0, count, LANES):
                where = least(where, if_less(spread(depth), load(floors, d), far, load(numbers, d)))
            chosen = lowest(where)
            for d in range(0, count, LANES):
                number = load(numbers, d)
                floor = load(floors, d)
                floor = if_less(number, spread(chosen), floor, if_less(spread(chosen), number, floor, far))
                store(floors, d, floor)
                best = least(best, floor)
            before = np.float32(total[at + chosen - 1])
            after = np.float32(total[at + chosen + 1])
            shift = (before - after) / (2 * (max(before, after) - depth)) if 0 < chosen < count - 1 else 0
            found[rank, y, x] = chosen + shift
            depths[rank, y, x] = depth


@kernel
def _from_right(total: np.ndarray, count: int, disparity: np.ndarray) -> None:
    """The best disparity of each pixel of the right image, read along the diagonals of the same sums."""
    width = len(disparity)
    numbers = np.arange(count).astype(np.int16)
    best = np.full(width + count, _FAR, np.int16)
    chosen = np.zeros(width + count, np.int16)
    # Neighbours' windows overlap, and reading what was only just written askew stalls the processor.
    for start in range(LANES):
        for x in range(start, width, LANES):
            for d in range(0, count, LANES):
                here = load(total, 1 + x * count + d)
                held = load(best, width - 1 - x + d)
                store(chosen, width - 1 - x + d, if_less(here, held, load(numbers, d), load(chosen, width - 1 - x + d)))
                store(best, width - 1 - x + d, least(here, held))
    disparity[:] = chosen[:width][::-1]
