"""Choosing a batch: the best candidates, each counting for less once a like pixel near it is taken."""

import heapq

import numpy as np

from semwire_node.arrays import kernel


@kernel
def choose(
    pixels: np.ndarray, gains: np.ndarray, taken: np.ndarray, count: int, grey: np.ndarray, radius_px: float
) -> np.ndarray:
    """The places of up to `count` of the candidate `pixels`, best first. `taken` pixels will be measured already.

    Gains only fall as points are taken, so a candidate need be looked at again only when it comes to the top.
    """
    height, width = grey.shape
    flat = grey.ravel()
    side = int(radius_px) + 1
    columns = width // side + 1
    # The taken pixels, as a linked list for each square of that side.
    first = np.full((height // side + 1) * columns, -1, np.int32)
    chosen = np.empty(len(taken) + count, np.int32)
    rows = np.empty(len(chosen), np.int32)
    following = np.empty(len(taken) + count, np.int32)
    heap = [(-np.float64(gains[n]), n) for n in range(len(pixels))]
    heapq.heapify(heap)
    total = 0
    while total < len(chosen) and (heap or total < len(taken)):
        if total < len(taken):
            pixel = taken[total]
        else:
            candidate = heapq.heappop(heap)[1]
            pixel = pixels[candidate]
            gain = np.float64(gains[candidate])
            y = pixel // width
            x = pixel % width
            for row in range(max(y // side - 1, 0), min(y // side + 2, height // side + 1)):
                for column in range(max(x // side - 1, 0), min(x // side + 2, columns)):
                    entry = first[row * columns + column]
                    while entry >= 0:
                        other = chosen[entry]
                        near = 1 - ((other // width - y) ** 2 + (other % width - x) ** 2) / radius_px**2
                        step = abs(flat[other] - flat[pixel]) / (8 + 0.3 * abs(flat[pixel]))
                        gain *= 0 if other == pixel else 1 - max(near, 0) / (1 + step**4)
                        entry = following[entry]
            if gain <= 0:
                continue
            if heap and gain < -0.9 * heap[0][0]:
                heapq.heappush(heap, (-gain, candidate))
                continue
            rows[total] = candidate
        square = pixel // width // side * columns + pixel % width // side
        chosen[total] = pixel
        following[total] = first[square]
        first[square] = total
        total += 1
    return rows[len(taken) : total]
