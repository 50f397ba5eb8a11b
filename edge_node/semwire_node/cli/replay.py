"""`semwire replay`"""

import uuid
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import semwire
from semwire.errors import InputError
from semwire_node.cli.connection import reach_worker
from semwire_node.cli.replay_fields import picture_model, replay_fields
from semwire_node.cli.replay_stereo import replay_pairs
from semwire_node.cli.replay_strip import replay_strip
from semwire_node.cli.streaming import stream, summary
from semwire_node.instruments.readers import read_map
from semwire_node.instruments.readers.pictures import camera_pictures
from semwire_node.instruments.stereo.pairs import find_pairs
from semwire_node.reports.files import write_result
from semwire_node.reports.report import write_report


def run(args: Namespace) -> None:
    calibration = {"focal_px": args.focal_px, "baseline_m": args.baseline_m, "centre_px": args.centre_px}
    pairs = find_pairs(args.file, args.right, calibration, args.calibration)
    files = [] if pairs else camera_pictures(args.file)
    if args.report and (pairs or files):
        raise InputError("bad_value", "--report is for mineral maps; pictures get their tables without it")
    if pairs:
        if any(stage["type"] != "obstacles" for stage in args.stages or ()):
            raise InputError("bad_value", "a stereo pair takes only the stage obstacles")
        first, args.obstacles, args.stages = pairs[0](), (args.stages or [{}])[-1], None
        with _new_run(args, args.file.resolve().stem, "untrained") as (worker, name):
            replay_pairs(worker, name, first, pairs[1:], args)
    elif files and (args.fields or args.stages):
        with _new_run(args, args.file.resolve().name, picture_model(args.stages)) as (worker, name):
            replay_fields(worker, name, files, args)
    elif files:
        with _new_run(args, args.file.resolve().name, "timber") as (worker, name):
            replay_strip(worker, name, files, args)
    else:
        _replay_map(args)


@contextmanager
def _new_run(args: Namespace, name: str, model: str | None = None) -> Iterator[tuple[semwire.Worker, str]]:
    """A worker, by default with this model, and a name for the run."""
    args.model = args.model or (None if args.endpoint else model)
    args.out.mkdir(parents=True, exist_ok=True)
    with reach_worker(args, own_by_default=True) as worker:
        if any(run.name == name for run in worker.runs()):
            name += f" {uuid.uuid4().hex[:6]}"
        yield worker, args.run or name


def _replay_map(args: Namespace) -> None:
    specimen = replace(read_map(args.file, args.image, args.pixel_um), offset=args.offset and tuple(args.offset))
    title = specimen.name + " (simulated spectra)" * any("simulated" in note for note in specimen.notes)
    with _new_run(args, title) as (worker, name):
        result = stream(worker, name, specimen, args.sampling, args.fraction, args.seed, args.endpoint and args.stages)
        if args.report:
            write_report(worker.run(name), args.out, progress=True, notes=specimen.notes)
    write_result(args.out, specimen, result)
    print(summary(specimen, result))
    print(
        f"wrote labels.tif, classes.csv and map.png{', and report.html with its tables,' * args.report} in {args.out}"
    )
