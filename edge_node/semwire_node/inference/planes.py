"""The way from an image to a block's input, and from coarse logits to a label for each pixel."""

import numpy as np

from semwire_node.arrays import inlined, kernel
from semwire_node.inference.manifest import ByteInput

Window = tuple[slice, slice]


def coarser(window: Window, factor: int) -> Window:
    rows, columns = (slice(span.start // factor, -(-span.stop // factor)) for span in window)
    return rows, columns


def widened(window: Window, margin: int, shape: tuple[int, ...]) -> Window:
    rows, columns = (
        slice(max(0, span.start - margin), min(side, span.stop + margin))
        for span, side in zip(window, shape, strict=True)
    )
    return rows, columns


def within(window: Window, outer: Window) -> Window:
    """The window, counted from the corner of another."""
    rows, columns = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(window, outer, strict=True))
    return rows, columns


def scaled(image: np.ndarray, window: Window, gain: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """(channels, h, w) float32 of an (h, w, channels) image; 0 where the window runs past it."""
    rows, columns = window
    return _scaled(image, rows.start, rows.stop, columns.start, columns.stop, gain, bias)


def as_bytes(image: np.ndarray, window: Window, gain: np.ndarray, bias: np.ndarray, layout: ByteInput) -> np.ndarray:
    """What `scaled` gives, as a block with this input takes it."""
    rows, columns = window
    channels = image.shape[2]
    part = image[window]
    height = rows.stop - rows.start
    width = columns.stop - columns.start
    packed = np.full((height, (width + layout.group) * channels), layout.zero, np.uint8)
    gain, bias = (np.tile(each, part.shape[1]) for each in (gain / layout.step, bias / layout.step + layout.zero + 0.5))
    if part.size:
        _quantise(
            image.reshape(len(image), -1),
            rows.start,
            columns.start * channels,
            gain,
            bias,
            packed[: len(part)],
            layout.left * channels,
        )
    return packed.reshape(height, -1, layout.group * channels)


def enlarged(planes: np.ndarray, factor: int, window: Window) -> np.ndarray:
    """A window of (channels, h, w) planes, after bilinear enlargement."""
    near = widened(coarser(window, factor), 1, planes.shape[1:])
    planes = planes[:, *near]
    for span, source in zip(window[::-1], near[::-1], strict=True):
        first = span.start - source.start * factor
        planes = _stretch(np.ascontiguousarray(planes), factor, first, span.stop - span.start).swapaxes(1, 2)
    return planes


def classify(logits: np.ndarray, factor: int, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """The int16 labels of a window of the enlarged logits, and their probabilities as 0 to 255."""
    rows, columns = window
    wide = _stretch(np.ascontiguousarray(logits), factor, columns.start, columns.stop - columns.start)
    return _classify(wide, factor, rows.start, rows.stop - rows.start)


@kernel
def _scaled(
    image: np.ndarray, top: int, bottom: int, left: int, right: int, gain: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    height, width, channels = image.shape
    planes = np.empty((channels, bottom - top, right - left), np.float32)
    count = min(right, width) - left
    planes[:, max(0, height - top) :] = 0
    planes[:, :, count:] = 0
    for y in range(top, min(bottom, height)):
        row = image[y, left : left + count].reshape(-1)
        if channels == 3:  # with a step that the compiler knows, it loads many pixels at once
            red = planes[0, y - top]
            green = planes[1, y - top]
            blue = planes[2, y - top]
            gain_r, gain_g, gain_b = gain
            bias_r, bias_g, bias_b = bias
            for x in range(count):
                red[x] = np.float32(row[3 * x]) * gain_r + bias_r
                green[x] = np.float32(row[3 * x + 1]) * gain_g + bias_g
                blue[x] = np.float32(row[3 * x + 2]) * gain_b + bias_b
        else:
            for c in range(channels):
                for x in range(count):
                    planes[c, y - top, x] = np.float32(row[channels * x + c]) * gain[c] + bias[c]
    return planes


@kernel
def _quantise(
    image: np.ndarray, top: int, left: int, gain: np.ndarray, bias: np.ndarray, packed: np.ndarray, margin: int
) -> None:
    for y in range(len(packed)):
        row = image[top + y, left:]
        out = packed[y, margin:]
        for x in range(len(gain)):
            out[x] = np.int32(min(max(np.float32(row[x]) * gain[x] + bias[x], np.float32(0)), np.float32(255)))


@inlined
def _between(position: int, factor: int, size: int) -> tuple[int, int, np.float32]:
    """The two coarse pixels around a fine one, and the weight of the second."""
    at = min(max((position + 0.5) / factor - 0.5, 0.0), size - 1.0)
    return int(at), min(int(at) + 1, size - 1), np.float32(at - int(at))


@kernel
def _stretch(planes: np.ndarray, factor: int, first: int, count: int) -> np.ndarray:
    low = np.empty(count, np.uint32)
    high = np.empty(count, np.uint32)
    weight = np.empty(count, np.float32)
    for x in range(count):
        low[x], high[x], weight[x] = _between(first + x, factor, planes.shape[2])
    wide = np.empty((*planes.shape[:2], count), np.float32)
    for c in range(len(planes)):
        for y in range(planes.shape[1]):
            row = planes[c, y]
            out = wide[c, y]
            for x in range(count):
                out[x] = row[low[x]] + (row[high[x]] - row[low[x]]) * weight[x]
    return wide


@kernel
def _classify(wide: np.ndarray, factor: int, first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    classes, height, width = wide.shape
    labels = np.zeros((count, width), np.int16)
    confidence = np.empty((count, width), np.uint8)
    logits = np.empty((classes, width), np.float32)
    best = np.empty(width, np.float32)
    odds = np.empty(width, np.float32)
    for y in range(count):
        low, high, weight = _between(first + y, factor, height)
        best[:] = -1e30
        odds[:] = 0
        label = labels[y]
        level = confidence[y]
        for c in range(classes):
            above = wide[c, low]
            below = wide[c, high]
            row = logits[c]
            for x in range(width):
                row[x] = above[x] + (below[x] - above[x]) * weight
            for x in range(width):
                label[x] = np.int16(c) if row[x] > best[x] else label[x]
                best[x] = max(best[x], row[x])
        for c in range(classes):
            row = logits[c]
            for x in range(width):
                # (1 - d / 1024) ** 1024 is within 0.0003 of exp(-d) and, unlike it, runs on many pixels at once.
                share = np.float32(1) - min(best[x] - row[x], np.float32(20)) * np.float32(1 / 1024)
                for _ in range(10):
                    share *= share
                odds[x] += share
        for x in range(width):
            level[x] = np.uint8(np.int32(np.float32(255) / odds[x] + np.float32(0.5)))
    return labels, confidence
