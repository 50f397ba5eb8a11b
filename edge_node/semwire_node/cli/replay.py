"""`semwire replay`"""

import uuid
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import semwire
from semwire.errors import InputError
from semwire_node.cli.connection import reach_worker
from semwire_node.cli.replay_fields import picture_model, replay_fields
from semwire_node.cli.replay_strip import replay_strip
from semwire_node.cli.streaming import Sampling, stream, summary
from semwire_node.instruments import sem
from semwire_node.instruments.labelled import as_result
from semwire_node.instruments.readers import Given, as_name, read_map
from semwire_node.instruments.readers.pictures import camera_pictures
from semwire_node.instruments.replay import Replay
from semwire_node.instruments.specimen import Specimen
from semwire_node.registry import Registry
from semwire_node.reports.files import write_result
from semwire_node.reports.report import write_map_report, write_report

_SOURCES = Registry[Callable[[Namespace], Replay | None]](
    "source", {"stereo": "semwire_node.instruments.stereo.replay:find"}
)
_TRIED_FRACTION = 0.03
_FOR_SPECTRA = {
    "fraction": "--fraction", "sampling": "--sampling", "beam_s": "--beam-s", "library": "--library",
    "model": "--model", "stages": "--stage", "endpoint": "--endpoint", "data_dir": "--data-dir", "run": "--run",
}  # fmt: skip


def run(args: Namespace) -> None:
    replay = _SOURCES["stereo"](args) if args.right or "stereo" in _SOURCES else None
    replay = replay or _find_pictures(args)
    if replay is None:
        return _replay_map(args)
    if args.report:
        raise InputError("bad_value", "--report is for mineral maps; pictures get their tables without it")
    worker_args = Namespace(**vars(args) | {"stages": None}) if replay.sends_stages else args
    with _new_run(worker_args, replay.run_name, replay.model) as (worker, name):
        replay.play(worker, name)


def _find_pictures(args: Namespace) -> Replay | None:
    files = camera_pictures(args.file)
    if not files:
        return None
    name = as_name(args.file.resolve().name)
    if args.fields or args.stages:
        return Replay(name, picture_model(args.stages), partial(replay_fields, files=files, args=args))
    return Replay(name, "timber", partial(replay_strip, files=files, args=args))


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
    specimen = read_map(args.file, Given.among(vars(args)))
    result = _map_spectra(specimen, args) if specimen.channels else _take_labels(specimen, args)
    write_result(args.out, specimen, result)
    print(summary(specimen, result))
    report = ", and report.html with its tables," if args.report else ""
    print(f"wrote labels.tif, classes.csv and map.png{report} in {args.out}")


def _map_spectra(specimen: Specimen, args: Namespace) -> semwire.Result:
    specimen = replace(specimen, offset=tuple(args.offset) if args.offset else specimen.offset)
    title = as_name(specimen.name if specimen.sources is None else f"{specimen.name} (simulated spectra)")
    # A running worker gets the library with the run.
    sent_library = args.library if args.endpoint else None
    args.library = None if args.endpoint else args.library
    fraction = args.fraction or (_TRIED_FRACTION if args.sampling else 1.0)
    sampling = Sampling(args.sampling or "adaptive", fraction, args.seed, args.beam_s, args.dwell_s)
    with _new_run(args, title) as (worker, name):
        sem.start_run(worker, specimen, name, sent_library, args.encoding)
        result = stream(worker, name, specimen, sampling, args.endpoint and args.stages)
        if args.report:
            write_report(worker.run(name), args.out, progress=True, notes=specimen.notes)
    return result


def _take_labels(specimen: Specimen, args: Namespace) -> semwire.Result:
    if given := [option for name, option in _FOR_SPECTRA.items() if vars(args)[name]]:
        raise InputError(
            "bad_value",
            f"{args.file} holds a phase map and no spectra, so it is reported as it is and needs no worker; "
            f"leave out {given[0]}, or add --simulate-spectra",
        )
    result = as_result(specimen)
    args.out.mkdir(parents=True, exist_ok=True)
    if args.report:
        write_map_report(result, args.out, specimen.notes)
    return result
