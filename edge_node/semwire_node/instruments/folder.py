"""A folder that an instrument writes maps into, as a source of fields."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import semwire
from semwire.errors import InputError
from semwire_node.arrays import slices
from semwire_node.instruments import sem
from semwire_node.instruments.readers import SUFFIXES, images, points, vendor
from semwire_node.instruments.specimen import Specimen

# Images and single spectra are no maps; they may belong to one.
_MAPS = set(SUFFIXES) - {*images.SUFFIXES, *vendor.SPECTRUM_SUFFIXES, ".img", ".map"} | {".hspy", *points.SUFFIXES}


class Folder:
    def __init__(self, path: Path, settle_s: float) -> None:
        os.listdir(path)
        self._path = path
        self._settle_s = settle_s
        self._seen: dict[Path, tuple[object, float]] = {}
        self._given: dict[Path, object] = {}

    @property
    def waiting(self) -> bool:
        return any(self._given.get(path) != state for path, (state, _) in self._seen.items())

    def finished(self, now_s: float) -> Iterator[Path]:
        """Maps that, with the files of the same name beside them, have stayed as they are for `settle_s`."""
        entries = sorted(entry for entry in self._path.iterdir() if not entry.name.startswith((".", "~")))
        states: dict[str, list[object]] = {}
        for entry in entries:
            try:
                files = sorted(entry.rglob("*")) if entry.is_dir() else [entry]
                states.setdefault(entry.stem, []).extend(
                    (file, file.stat().st_size, file.stat().st_mtime_ns) for file in files
                )
            except FileNotFoundError:  # renamed while we looked
                continue
        maps = [
            entry for entry in entries if entry.stem in states and (entry.suffix.lower() in _MAPS or entry.is_dir())
        ]
        for path in maps:
            if path not in self._seen or self._seen[path][0] != states[path.stem]:
                self._seen[path] = states[path.stem], now_s
        self._seen = {path: self._seen[path] for path in maps}
        for path, (state, since_s) in self._seen.items():
            if now_s - since_s >= self._settle_s and self._given.get(path) != state:
                self._given[path] = state
                yield path


def feed(worker: semwire.Worker, run_name: str, name: str, specimen: Specimen, fraction: float) -> str:
    """Send a map as field `name`, going on from wherever an earlier attempt stopped. Says what it did."""
    for number in itertools.count(1):  # a run has one calibration, so another starts a run of its own
        try:
            run = sem.start_run(worker, specimen, run_name if number == 1 else f"{run_name} ({number})")
            break
        except InputError as error:
            if error.code != "run_exists":
                raise
    try:
        earlier = run.field_info(name)
    except InputError as error:
        if error.code != "unknown_field":
            raise
        earlier = None
    if earlier and earlier.state != "open":
        return f"{name} is in run {run.name} already; rename it to send it again"
    field = run.field(earlier) if earlier else run.open_field(name, specimen.shape)
    rng = np.random.default_rng(0)
    sem.scan(field, specimen)
    for yx in slices(specimen.fixed_points("grid", fraction, rng)[earlier.points if earlier else 0 :], 1000):
        field.add_points(yx, specimen.measure(yx, rng))
    result = field.close()
    return "; ".join(
        [f"{name}: {result.points:,} points, {len(result.classes)} phases, in run {run.name}", *specimen.notes]
    )
