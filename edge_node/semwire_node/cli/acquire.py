"""`semwire acquire`"""

import signal
import sys
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import Field
from tqdm import tqdm

import semwire
from semwire.errors import InputError
from semwire.wire.messages import AUDIT_SHARE
from semwire_node.cli.connection import reach_worker
from semwire_node.instruments.drivers import load_driver
from semwire_node.reports.report import write_report
from semwire_node.settings import Settings

_MOST_FIELDS = 100_000


class Grid(Settings):
    rows: int = Field(ge=1)
    columns: int = Field(ge=1)
    shape: tuple[int, int]
    overlap_px: int = Field(0, ge=0)


class Listed(Settings):
    name: str
    shape: tuple[int, int]
    origin: tuple[int, int]


class BlockFile(Settings):
    run: str
    beam_s: float = Field(gt=0)
    instrument: dict[str, Any]
    grid: Grid | None = None
    fields: list[Listed] = Field(default_factory=list)
    brighter_than: float | None = None
    audit_share: float = Field(AUDIT_SHARE, ge=0, le=1)
    short_travel: bool = False
    library: list[str] | None = None
    report: Path | None = None

    def sites(self, source: Path) -> list[semwire.Site]:
        if bool(self.grid) == bool(self.fields):
            raise InputError("bad_settings", f"{source}: give either a [grid] or some [[fields]]")
        if not (grid := self.grid):
            return [semwire.Site(each.name, each.shape, each.origin) for each in self.fields]
        if grid.rows * grid.columns > _MOST_FIELDS:
            raise InputError("too_large", f"{source}: the grid has over {_MOST_FIELDS:,} fields")
        return semwire.site_grid(grid.rows, grid.columns, grid.shape, grid.overlap_px)


def run(args: Namespace) -> None:
    block = BlockFile.from_toml(args.file)
    folder = args.file.parent
    sites = block.sites(args.file)
    settings = dict(block.instrument)
    if not isinstance(kind := settings.pop("type", None), str):
        raise InputError(
            "bad_settings", f"{args.file}: [instrument] needs a type: simulator, map, phenom or module:Class"
        )
    sys.path.append(str(folder))  # a lab's own driver may lie beside the file
    driver = load_driver(kind, settings, sites, args.file)
    notes = tuple(getattr(driver, "notes", ()))
    library = block.library and [each if each == "starter" else folder / each for each in block.library]
    with reach_worker(args) as worker:
        calibration: dict[str, Any] = {name: getattr(driver, name) for name in ("pixel_um", "channels", "beam_kv")}
        started = worker.start_run(block.run, library=library, **calibration)
        with (
            _interruption() as is_interrupted,
            tqdm(total=len(sites), unit=" fields", disable=None, leave=False) as bar,
        ):

            def show(state: semwire.BlockProgress) -> None:
                bar.set_postfix_str(f"{state.field}, {state.beam_s:.1f} of {block.beam_s:g} s", refresh=False)
                bar.update(state.fields_done - bar.n)

            done = started.acquire(
                driver,
                sites,
                beam_s=block.beam_s,
                brighter_than=block.brighter_than,
                audit_share=block.audit_share,
                short_travel=block.short_travel,
                patience_s=None if getattr(driver, "can_wait", False) else 0.0,
                progress=show,
                cancel=is_interrupted.is_set,
            )
        print(
            f"{block.run}: {done.fields_done} of {done.fields} fields, {done.points:,} points, "
            f"{done.beam_s:.4g} of {block.beam_s:g} s of beam time",
            *(f"note: {note}" for note in notes),
            sep="\n",
        )
        if done.stopped_by == "dead_detector":
            raise InputError(
                "bad_value", f"the detector gave nothing in field {done.field}; mend it and run this again"
            )
        if done.stopped_by == "cancelled":
            print("stopped; run the same command to go on")
            raise KeyboardInterrupt
        if block.report:
            write_report(started, folder / block.report, progress=True, notes=notes)
            print(f"wrote report.html with its tables in {folder / block.report}")


@contextmanager
def _interruption() -> Iterator[threading.Event]:
    """The first Ctrl-C lets the batch that is under the beam be delivered. A second one is the usual."""
    is_interrupted = threading.Event()

    def interrupt(number: int, frame: object) -> None:
        is_interrupted.set()
        signal.signal(signal.SIGINT, before)

    before = signal.signal(signal.SIGINT, interrupt)
    try:
        yield is_interrupted
    finally:
        signal.signal(signal.SIGINT, before)
