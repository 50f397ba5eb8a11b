"""Sending a file's map to a worker once, and whole.

A file may be read before it is complete. So what the worker holds under its name is compared with what it holds
now. A field that is only a part of that is replaced, and one that is another map is never touched.
"""

import enum
import itertools
import re
from collections.abc import Iterator

import numpy as np

import semwire
from semwire.errors import InputError
from semwire.wire.messages import AddPoints, AddTile, Channels, EnergyAxis
from semwire_node.instruments import sem
from semwire_node.instruments.specimen import Specimen

_NAME_CHARS = 190


class _Stored(enum.Enum):
    SAME = enum.auto()
    PART = enum.auto()
    OTHER = enum.auto()


def feed(worker: semwire.Worker, run_name: str, name: str, specimen: Specimen, fraction: float) -> str:
    """Says what it did."""
    rng = np.random.default_rng(0)
    points = specimen.fixed_points("grid", fraction, rng)
    name = name[:_NAME_CHARS]
    taken = set()
    notes = []
    for run, entry in list(_earlier_fields(worker, run_name, name)):
        stored = _compare(run, entry, specimen, len(points))
        if stored is _Stored.SAME:
            return f"{entry.name} is in run {run.name} already"
        if stored is _Stored.OTHER:
            taken.add(entry.name)
            continue
        notes.append(f"it replaces an incomplete copy in run {run.name}")
        if run.info().field_count == 1:  # the run's calibration may be that copy's alone
            worker.delete_run(run.name)
        else:
            run.field(entry).discard()
    if taken:
        notes.append(f"an earlier {name} was another map, and is kept")
    run = _run_for(worker, run_name, specimen)
    field = run.open_field(next(each for each in _numbered(name) if each not in taken), specimen.shape, live=False)
    sem.scan(field, specimen)
    for yx, counts in sem.measured(specimen, points, rng):
        field.add_points(yx, counts)
    result = field.close()
    done = f"{field.name}: {result.points:,} points, {len(result.classes)} phases, in run {run.name}"
    return "; ".join([done, *notes, *specimen.notes])


def _numbered(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2)))


def _is_numbered(candidate: str, name: str) -> bool:
    return bool(re.fullmatch(rf"{re.escape(name)}( \(\d+\))?", candidate))


def _run_for(worker: semwire.Worker, run_name: str, specimen: Specimen) -> semwire.Run:
    """A run has one calibration, so another starts a run of its own."""
    names = _numbered(run_name)
    while True:
        try:
            return sem.start_run(worker, specimen, next(names))
        except InputError as error:
            if error.code != "run_exists":
                raise


def _earlier_fields(
    worker: semwire.Worker, run_name: str, name: str
) -> Iterator[tuple[semwire.Run, semwire.FieldInfo]]:
    for run in (worker.run(info.name) for info in worker.runs() if _is_numbered(info.name, run_name)):
        yield from ((run, entry) for entry in run.info().fields if _is_numbered(entry.name, name) and not entry.strip)


def _compare(run: semwire.Run, entry: semwire.FieldInfo, specimen: Specimen, points: int) -> _Stored:
    """A part has no count that the file lacks: it is some of its rows, elements, sweeps or digits."""
    info = run.info()
    columns = _columns(info.channels, specimen.channels)
    if columns is None or entry.shape[0] > specimen.shape[0] or entry.shape[1] > specimen.shape[1]:
        return _Stored.OTHER
    # A file with no scale was once taken to have pixels of 1 µm.
    is_same = (info.pixel_um or 1, info.channels, info.beam_kv) == (
        specimen.pixel_um or 1,
        specimen.channels,
        specimen.beam_kv,
    )
    is_same = is_same and entry.state == "closed" and entry.shape == specimen.shape and entry.points >= points
    for write in run.field(entry).inputs():
        if isinstance(write, AddTile):
            top = write.origin[0]
            is_same = is_same and np.array_equal(
                write.image.squeeze(), specimen.image[top : top + len(write.image)].squeeze()
            )
        elif isinstance(write, AddPoints):
            counts = specimen.measure(write.yx.astype(int), np.random.default_rng(0))[:, columns]
            if (write.data > counts).any():
                return _Stored.OTHER
            is_same = is_same and np.array_equal(write.data, counts)
    return _Stored.SAME if is_same else _Stored.PART


def _columns(stored: Channels, present: Channels) -> list[int] | slice | None:
    """Where the stored channels are among the present ones."""
    if isinstance(stored, EnergyAxis) or isinstance(present, EnergyAxis):
        return slice(None) if type(stored) is type(present) and len(stored) == len(present) else None
    return [present.index(name) for name in stored] if set(stored) <= set(present) else None
