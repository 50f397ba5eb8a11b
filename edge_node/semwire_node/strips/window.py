"""Some rows of a strip, segmented from the writes around them. It shares no state, so any thread may run it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from semwire.maps.defects import Flag
from semwire.wire.messages import AddLines, AddProfiles, OpenStrip
from semwire_node.inference.inputs import FieldInputs, full_scale
from semwire_node.inference.trained import TrainedModel
from semwire_node.inference.windowed import WindowedNetwork
from semwire_node.stages.run_lengths import RunLengths

BRIDGE_LINES = 8
"""A dropped line is stood in for by the nearest one that came, if that is no further off."""


class Segmented(NamedTuple):
    runs: RunLengths
    flags: np.ndarray


def assemble(writes: Sequence[AddLines], lines: range, blank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The image of these lines, and how often each came. The first to come counts; `blank` stands for none."""
    image = np.empty((len(lines), *blank.shape), blank.dtype)
    times = np.zeros(len(lines), np.int32)
    for write in reversed(writes):
        start = max(write.line, lines.start)
        stop = min(write.line + len(write.image), lines.stop)
        if start < stop:
            rows = np.s_[start - lines.start : stop - lines.start]
            image[rows] = write.image[start - write.line : stop - write.line].reshape(-1, *blank.shape)
            times[rows] += 1
    image[times == 0] = blank
    return image, times


def segment(
    model: TrainedModel,
    strip: OpenStrip,
    dtype: np.dtype,
    rows: range,
    around: range,
    halo: int,
    lines: Sequence[AddLines],
    profiles: Sequence[AddProfiles],
) -> Segmented:
    """`around` is the rows with their halo, and `lines` reach `BRIDGE_LINES` further."""
    grey = np.tile(np.multiply(model.network.image_offset, full_scale(dtype)).astype(dtype), (strip.width, 1))
    image, times = assemble(lines, range(around.start - BRIDGE_LINES, around.stop + BRIDGE_LINES), grey)
    lost = times == 0
    if lost[BRIDGE_LINES:-BRIDGE_LINES].any() and not lost.all():
        away, (nearest,) = ndimage.distance_transform_edt(lost, return_indices=True)
        bridged = lost & (away <= BRIDGE_LINES)
        lost = away > BRIDGE_LINES
        image[bridged] = image[nearest[bridged]]
    image, times, lost = (each[BRIDGE_LINES:-BRIDGE_LINES] for each in (image, times, lost))
    flags = Flag.DROPPED.value * (times == 0) | Flag.STOPPED.value * (times > 1)
    side = halo * strip.wrap
    if side:
        image = np.pad(image, ((0, 0), (side, side), (0, 0)), "wrap")
    points = None
    if model.takes_points:
        lit = np.zeros(len(around), bool)
        if profiles:
            points = FieldInputs((len(image), image.shape[1]), "values", profiles[0].values.shape[2]), model.channels
            yx, values = map(
                np.concatenate, zip(*(_points(each, strip, around, side) for each in profiles), strict=True)
            )
            points[0].add_points(yx, values)
            lit[yx[:, 0]] = True
        reach = int(model.bundle.manifest.graph.reach_px or 0)
        flags |= Flag.NO_HEIGHTS.value * ~ndimage.maximum_filter1d(lit, 2 * reach + 1)
    network = WindowedNetwork.of(model.bundle, image, points)
    inner = slice(rows.start - around.start, rows.stop - around.start)
    labels, confidence = network.classify((inner, slice(side, side + strip.width)))
    labels[lost[inner]] = -1
    confidence[lost[inner]] = 0
    return Segmented(RunLengths.of(labels, confidence), flags[inner].astype(np.uint8))


def _points(write: AddProfiles, strip: OpenStrip, around: range, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The profiles' points in a window that has `side` wrapped columns on either hand."""
    y = write.lines + strip.laser_offset[0] - around.start
    x = write.x + strip.laser_offset[1]
    turns = -(-side // strip.width)
    x = (x % strip.width + strip.width * np.arange(-turns, turns + 1)[:, None]).ravel() + side if side else x
    profiles = np.flatnonzero((y >= 0) & (y < len(around)))
    columns = np.flatnonzero((x >= 0) & (x < strip.width + 2 * side))
    values = write.values[profiles][:, columns % len(write.x)]
    profile, column = np.nonzero(~np.isnan(values).any(axis=2))
    return np.stack([y[profiles][profile], x[columns][column]], axis=1).astype(np.int32), values[profile, column]
