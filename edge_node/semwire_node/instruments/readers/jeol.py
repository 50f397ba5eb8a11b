"""A JEOL map (`.pts`), which is a stream of events. RosettaSciIO reads its header, and would make a dense cube."""

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from semwire.wire.messages import EnergyAxis
from semwire_node.arrays import kernel
from semwire_node.instruments.readers import signals
from semwire_node.instruments.readers.contents import Contents, Given
from semwire_node.instruments.readers.cubes import Cube

# An event is 16 bits: its kind, and a value under `_RANGE`. Positions fill that range, whatever the map's size.
_RANGE = 4096
_COLUMN, _ROW, _PHOTON = 0x8, 0x9, 0xB
_EVENTS_START = struct.Struct("<28xI")
_EVENTS_AT_ONCE = 1 << 23


class Sweeps(NamedTuple):
    counts: sparse.csr_array
    """(pixels, channels)"""
    whole: int
    last_rows: int
    """How far one more got, before the scan was stopped. It counts only if none is whole."""


def read_pts(path: Path, given: Given) -> Contents:
    (signal,) = signals.load("jeol", path, frame_list=[0], cutoff_at_kV=0.1, SI_dtype=np.uint32, only_valid_data=False)
    contents = signals.spectra_of(signal)
    assert contents.cube is not None and isinstance(contents.channels, EnergyAxis)
    shape = contents.cube.shape
    sweeps = count_events(_events(path), shape)
    contents.cube = Cube.of_rows(sweeps.counts, shape)
    contents.channels = EnergyAxis(contents.channels.offset_kev, contents.channels.step_kev, _RANGE)
    if sweeps.last_rows:
        fate = "is left out" if sweeps.whole else "is all that there is"
        contents.notes.append(
            f"sweep {sweeps.whole + 1} stopped after {sweeps.last_rows} of {shape[0]} rows, and {fate}"
        )
    beside = [file for file in sorted(path.parent.iterdir()) if file.suffix.lower() == ".img"]
    own = [file for file in beside if view_of(file) == view_of(path)]
    signals.add_best_image(contents, [picture for file in own for picture in signals.load("jeol", file)])
    return contents


def view_of(path: Path) -> str:
    """The files of one view are named like View000_0000006.pts."""
    return (path.stem.rpartition("_")[0] or path.stem).casefold()


def _events(path: Path) -> Iterator[np.ndarray]:
    with path.open("rb") as file:
        file.seek(*_EVENTS_START.unpack(file.read(_EVENTS_START.size)))
        while len(events := np.fromfile(file, "<u2", _EVENTS_AT_ONCE)):
            yield events


def count_events(parts: Iterable[np.ndarray], shape: tuple[int, int]) -> Sweeps:
    size = shape[0] * shape[1], _RANGE
    finished = sparse.csr_array(size, dtype=np.uint32)
    current = sparse.csr_array(size, dtype=np.uint32)
    beam = np.zeros(3, np.int64)
    for events in parts:
        sweeps_before = beam[2]
        pixels, channels, last_start = _photons(events, *shape, beam)
        earlier, later = (
            sparse.csr_array((np.ones(len(pixels[part]), np.uint32), (pixels[part], channels[part])), size)
            for part in (np.s_[:last_start], np.s_[last_start:])
        )
        if beam[2] > sweeps_before:
            finished += current + earlier
            current = later
        else:
            current += later
    rows = min(int(beam[0]) // (_RANGE // shape[0]) + 1, shape[0])
    if rows == shape[0]:
        return Sweeps(finished + current, int(beam[2]) + 1, 0)
    return Sweeps(finished if beam[2] else current, int(beam[2]), rows)


@kernel
def _photons(events: np.ndarray, height: int, width: int, beam: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Each photon's pixel and channel, and the first of the last sweep. `beam` holds y, x and the sweeps so far."""
    pixels = np.empty(len(events), np.int32)
    channels = np.empty(len(events), np.int32)
    count = 0
    last_start = 0
    for event in events:
        kind = event // _RANGE
        value = event % _RANGE
        if kind == _ROW:
            if value < beam[0]:
                beam[2] += 1
                last_start = count
            beam[0] = value
        elif kind == _COLUMN:
            beam[1] = value
        elif kind == _PHOTON:
            row = beam[0] // (_RANGE // height)
            column = beam[1] // (_RANGE // width)
            pixels[count] = row * width + column
            channels[count] = value
            count += row < height and column < width
    return pixels[:count], channels[:count], last_start
