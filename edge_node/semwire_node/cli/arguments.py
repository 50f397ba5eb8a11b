"""The options of every `semwire` subcommand."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from semwire.link import DEFAULT_ENDPOINT

DEFAULT_MODEL = Path("class-free")
_SAMPLINGS = ("adaptive", "grid", "random", "segments")


def fraction(text: str) -> float:
    value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 < value <= 1:
        raise ArgumentTypeError(f"{text} is not above 0 and up to 1; write 3 in a hundred as 0.03 or 3%")
    return value


def natural(text: str) -> int:
    if int(text) < 0:
        raise ArgumentTypeError(f"{text} is negative")
    return int(text)


def parser() -> ArgumentParser:
    root = ArgumentParser(prog="semwire", description="Mineral maps from an image and a few EDS points.")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    demo = command("demo", "stream a simulated scan through a worker and write a picture")
    demo.add_argument("--headless", action="store_true", help="do not open the picture")
    demo.add_argument("--out", type=Path, default=Path("out/demo"), metavar="DIR", help="default %(default)s")

    serve = command("serve", "run a worker")
    serve.add_argument("--endpoint", default=DEFAULT_ENDPOINT, metavar="URL", help="default %(default)s")
    serve.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto", help="cuda fails without it")
    serve.add_argument("--threads", type=natural, default=1, help="for ONNX Runtime; default %(default)s")
    serve.add_argument("--until-eof", action="store_true", help="stop when standard input closes")

    replay = command("replay", "stream a stored map through a worker")
    replay.add_argument("file", type=Path, metavar="FILE")
    replay.add_argument("--fraction", type=fraction, default=0.03, help="of pixels; default %(default)s")
    replay.add_argument("--sampling", choices=_SAMPLINGS[:3], default="adaptive", help="default %(default)s")
    replay.add_argument("--endpoint", metavar="URL", help="use this worker instead of starting one")
    replay.add_argument("--run", metavar="NAME", help="the run to start or join; default: a new one")
    replay.add_argument("--offset", type=int, nargs=2, metavar=("DY", "DX"), help="of the points; default: estimated")
    replay.add_argument("--out", type=Path, required=True, metavar="DIR")

    evaluate = command("evaluate", "score a model on labelled maps")
    evaluate.add_argument("files", type=Path, nargs="+", metavar="FILE")
    evaluate.add_argument(
        "--fractions",
        type=fraction,
        nargs="+",
        default=[0.001, 0.01, 0.028, 0.111],
        help="default %(default)s",
    )
    evaluate.add_argument("--sampling", choices=_SAMPLINGS, nargs="+", default=_SAMPLINGS, help="default: all")
    evaluate.add_argument("--json", action="store_true", help="print JSON instead of a table")
    evaluate.add_argument(
        "--out",
        type=Path,
        default=Path("out/evaluate"),
        metavar="DIR",
        help="for the plot; default %(default)s",
    )

    resend = command("resend", "deliver input that a client spooled while its worker was away")
    resend.add_argument("spools", type=Path, nargs="+", metavar="SPOOL")
    resend.add_argument("--endpoint", default=DEFAULT_ENDPOINT, metavar="URL", help="default %(default)s")

    info = command("info", "describe a stored map")
    info.add_argument("file", type=Path, metavar="FILE")
    info.add_argument("--json", action="store_true")

    for subcommand in (serve, replay, evaluate):
        subcommand.add_argument("--model", type=Path, metavar="BUNDLE", help=f"default: the shipped {DEFAULT_MODEL}")
        subcommand.add_argument(
            "--library",
            type=Path,
            action="append",
            metavar="PATH",
            help="name phases from these spectra, formulas or saved phases, or `starter`; may be repeated",
        )
    for subcommand in (demo, replay, evaluate):
        subcommand.add_argument("--seed", type=natural, default=0)
    return root
