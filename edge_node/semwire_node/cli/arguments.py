"""The options of every `semwire` subcommand."""

import re
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from semwire.client.link import DEFAULT_ENDPOINT
from semwire.wire.messages import MAX_DWELL_S

_SAMPLINGS = ("adaptive", "grid", "random", "segments")
_DEFAULT = "default %(default)s"


def fraction(text: str) -> float:
    value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 < value <= 1:
        raise ArgumentTypeError(f"{text} is not above 0 and up to 1; write 3 in a hundred as 0.03 or 3%")
    return value


def positive(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def natural(text: str) -> int:
    if int(text) < 0:
        raise ArgumentTypeError(f"{text} is negative")
    return int(text)


def ordinal(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"{text} is under 1")
    return int(text)


def stage(text: str) -> dict[str, str]:
    kind, *settings = re.split(r",(?=\w+=)", text)
    if not kind.isalpha():
        raise ArgumentTypeError(f"{text} is not a name with settings, like split,lifetime=0.1")
    return {"type": kind} | dict(setting.split("=", 1) for setting in settings)


class _Once(Action):
    """This action refuses a second value, where argparse would keep the last in silence."""

    def __call__(self, parser: ArgumentParser, args: Namespace, value: object, option: str | None = None) -> None:
        if getattr(args, self.dest) is not None:
            parser.error(f"{option} was given twice, and this command maps with one model")
        setattr(args, self.dest, value)


def _model(command: ArgumentParser, library: bool = True, several: bool = False) -> None:
    if several:
        summary = "may be repeated, and the first is the default; default: the shipped class-free model"
    else:
        summary = "or the name of one that a running worker offers; default: class-free, and for pictures timber"
    command.add_argument("--model", type=Path, action="append" if several else _Once, metavar="BUNDLE", help=summary)
    if library:
        summary = "name phases from these spectra, formulas or saved phases, or `starter`; may be repeated"
        command.add_argument("--library", type=Path, action="append", metavar="PATH", help=summary)
        _encoding(command)


def _encoding(command: ArgumentParser) -> None:
    command.add_argument("--encoding", metavar="NAME", help="of text files that are not UTF-8, such as cp1252")


def _file_facts(command: ArgumentParser, image: bool = True) -> None:
    facts = command.add_argument_group("what a file lacks, or has wrong")
    if image:
        facts.add_argument("--image", type=Path, metavar="FILE", help="a BSE image of the mapped area")
    facts.add_argument("--pixel-um", type=positive, help="the side of a square pixel")
    facts.add_argument("--beam-kv", type=positive)
    facts.add_argument("--channel-ev", type=positive, help="the width of a spectrum's channels")
    facts.add_argument("--first-channel-ev", type=float, help="the energy of the first")
    facts.add_argument("--map", dest="map_number", type=ordinal, metavar="N", help="of a file's maps; default 1")


def _worker(command: ArgumentParser, default: str = DEFAULT_ENDPOINT, stored: bool = False) -> None:
    command.add_argument("--endpoint", metavar="URL", help=f"of a running worker; default: {default}")
    command.add_argument("--key", type=Path, metavar="FILE", help="for a worker that needs one")
    if stored:
        command.add_argument("--data-dir", type=Path, metavar="DIR", help="use this journal, with no worker running")


def parser() -> ArgumentParser:
    root = ArgumentParser(prog="semwire", description="Live segmentation from an image and a few point measurements.")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    demo = command("demo", "map a simulated specimen adaptively, live in the dashboard")
    demo.add_argument("--headless", action="store_true", help="no page: map one field at full speed and end")
    demo.add_argument("--timber", action="store_true", help="find knots on a simulated log under a line camera instead")
    demo.add_argument(
        "--flaw", dest="flaws", action="append", default=[], metavar="NAME=VALUE", help="of the SEM, like turn_deg=2"
    )
    demo.add_argument("--port", type=natural, default=0, help="of the page; default: a free one")
    demo.add_argument("--out", type=Path, default=Path("out/demo"), metavar="DIR", help=_DEFAULT)

    serve = command("serve", "run a worker")
    serve.add_argument("--config", type=Path, metavar="FILE", help="TOML; the options below override it")
    serve.add_argument("--endpoint", metavar="URL", help=f"default {DEFAULT_ENDPOINT}")
    serve.add_argument("--data-dir", type=Path, metavar="DIR", help="for the journal; default ~/.semwire/data")
    serve.add_argument("--keys-dir", type=Path, metavar="DIR", help="admit only these keys; needed off loopback")
    _model(serve, several=True)
    serve.add_argument("--device", choices=("auto", "cpu", "cuda"), help="cuda fails unless the GPU works")
    serve.add_argument("--threads", type=int, help="for large updates of one field; default 1")
    serve.add_argument("--metrics-port", type=int, metavar="PORT", help="serve Prometheus metrics on loopback")
    serve.add_argument("--log-level", choices=("debug", "info", "warning", "error"))
    serve.add_argument("--until-eof", action="store_true", help="stop when standard input closes")

    replay = command("replay", "stream a stored map, a folder of pictures, or stereo pairs through a worker")
    replay.add_argument("file", type=Path, metavar="FILE")
    replay.add_argument("--out", type=Path, required=True, metavar="DIR")
    replay.add_argument(
        "--fraction", type=fraction, help="of pixels, to try a sparse scan; default: all, or 3%% with --sampling"
    )
    replay.add_argument("--beam-s", type=positive, help="plan dwells for this much beam time, in place of --fraction")
    replay.add_argument("--dwell-s", type=positive, default=MAX_DWELL_S, help=f"of the file's pixels; {_DEFAULT}")
    replay.add_argument("--sampling", choices=_SAMPLINGS[:3], help="of a --fraction; default adaptive")
    replay.add_argument("--simulate-spectra", action="store_true", help="from the labels of a file that has none")
    replay.add_argument("--offset", type=int, nargs=2, metavar=("DY", "DX"), help="of the points; default: estimated")
    replay.add_argument(
        "--run", metavar="NAME", help="the run to start or join; default: a new one, named after the file"
    )
    replay.add_argument("--fields", action="store_true", help="make a field of each picture, as --stage also does")
    replay.add_argument("--report", action="store_true", help="also write what `semwire report` does")
    stereo = replay.add_argument_group("for stereo pairs")
    stereo.add_argument("--right", type=Path, metavar="FILE", help="the right picture, if FILE is the left")
    stereo.add_argument("--calibration", type=Path, metavar="FILE", help="TOML; default: calibration.toml beside them")
    stereo.add_argument("--focal-px", type=positive)
    stereo.add_argument("--baseline-m", type=positive)
    stereo.add_argument("--centre-px", type=float, nargs=2, metavar=("Y", "X"), help="default: the image's middle")
    stereo.add_argument("--disparities", type=natural, default=128, help=f"how many to search; {_DEFAULT}")
    _model(replay)
    _worker(replay, "start one", stored=True)

    evaluate = command(
        "evaluate", "score a model on labelled maps, with each way of sampling, or on pictures and masks"
    )
    evaluate.add_argument("files", type=Path, nargs="+", metavar="FILE")
    evaluate.add_argument("--fractions", type=fraction, nargs="+", default=[0.001, 0.01, 0.028, 0.111], help=_DEFAULT)
    evaluate.add_argument("--sampling", choices=_SAMPLINGS, nargs="+", default=_SAMPLINGS, help="default: all")
    evaluate.add_argument("--out", type=Path, default=Path("out/evaluate"), metavar="DIR", help=_DEFAULT)
    evaluate.add_argument("--seeds", type=natural, default=5, help=f"of the saving, or 0 for none; {_DEFAULT}")
    evaluate.add_argument("--ratios", type=positive, nargs="+", help="of beam times to try; default 1 2 3 5 10 20 30")
    evaluate.add_argument("--spectra", type=Path, metavar="NPZ", help="measured spectra for maps that have only labels")
    _model(evaluate)

    acquire = command("acquire", "run a whole block on an instrument, or go on with one")
    acquire.add_argument("file", type=Path, metavar="BLOCK.toml")
    _worker(acquire, stored=True)

    info = command("info", "describe a map, spectrum or image file")
    info.add_argument("file", type=Path, metavar="FILE")

    dashboard = command("dashboard", "serve a page that follows a worker")
    dashboard.add_argument("--host", default="127.0.0.1", help=f"any other needs TLS; {_DEFAULT}")
    dashboard.add_argument("--port", type=natural, default=8555, help=_DEFAULT)
    dashboard.add_argument("--certificate", type=Path, metavar="PEM", help="serve over TLS, to holders of a token")
    dashboard.add_argument("--private-key", type=Path, metavar="PEM", help="of the certificate")
    _worker(dashboard)

    watch = command("watch", "feed maps to a worker as an instrument finishes writing them")
    watch.add_argument("folder", type=Path, metavar="DIR")
    watch.add_argument("--run", metavar="NAME", help="default: the folder's name")
    watch.add_argument("--fraction", type=fraction, default=1.0, help="of pixels, on a grid; default: all")
    watch.add_argument(
        "--settle-s", type=positive, default=5.0, help=f"a file is finished after this long unchanged; {_DEFAULT}"
    )
    watch.add_argument("--once", action="store_true", help="stop when the files that are there are done")
    _worker(watch)

    report = command("report", "write a run's tables, map, spectra and HTML report")
    report.add_argument("run", metavar="RUN")
    report.add_argument("--out", type=Path, required=True, metavar="DIR")
    report.add_argument("--grain-spectra", action="store_true", help="also sum each grain's spectrum; reads all input")
    _worker(report, stored=True)

    status = command("status", "show a worker's rates, backlog, memory and disk")
    _worker(status)

    actions = command("runs", "list, delete or reprocess stored runs").add_subparsers(dest="action", required=True)
    listing = actions.add_parser("list", help="list the runs")
    delete = actions.add_parser("delete", help="delete a run and all its input")
    delete.add_argument("run", metavar="RUN")
    delete.add_argument("--yes", action="store_true", help="really do it")
    reprocess = actions.add_parser("reprocess", help="map a run's input again, as a new run")
    reprocess.add_argument("run", metavar="RUN")
    reprocess.add_argument("new_run", metavar="NEW_RUN")
    _model(reprocess)
    for action in (listing, delete, reprocess):
        _worker(action, stored=True)

    resend = command("resend", "deliver input that a client spooled while its worker was away")
    resend.add_argument("spools", type=Path, nargs="+", metavar="SPOOL")
    _worker(resend)

    keys = command("keys", "make a client's key, revoke one, or with no name list them")
    keys.add_argument("name", nargs="?", metavar="NAME")
    keys.add_argument("--read-only", action="store_true", help="for dashboards")
    keys.add_argument("--revoke", action="store_true")
    keys.add_argument("--keys-dir", type=Path, metavar="DIR", help="default ~/.semwire/keys")
    keys.add_argument("--out", type=Path, metavar="FILE", help="default NAME.key")

    capacity = command("capacity", "measure how many spectra a second this machine sustains")
    capacity.add_argument("--disk", type=Path, metavar="DIR", help="a folder on the journal's disk; default ~/.semwire")
    _model(capacity, library=False)

    for each in (serve, replay, evaluate):
        summary = "refine each closed field, like `split` or `regions,model=BUNDLE`; may be repeated"
        each.add_argument(
            "--stage", dest="stages", type=stage, action="append", metavar="NAME[,KEY=VALUE]", help=summary
        )
    for each in (replay, info, watch):
        _file_facts(each, image=each is not watch)
    for each in (info, watch):
        _encoding(each)
    for each in (demo, replay, evaluate):
        each.add_argument("--seed", type=natural, default=0)
    for each in (evaluate, info, status, listing):
        each.add_argument("--json", action="store_true", help="print JSON")
    return root
