"""The `semwire-export` command."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from semwire_exporter.config import Config
from semwire_exporter.convert import convert_checkpoint
from semwire_exporter.training import train
from semwire_exporter.unet.convert import convert_unet
from semwire_exporter.xray.calibration import calibrate, read_standards, write_table
from semwire_node.cli.failures import run_command


def _train(args: Namespace) -> None:
    state = train(Config.from_toml(args.config), args.data or args.config.parent, args.out, args.resume, args.unet)
    print(f"wrote {args.out}; its best weights have a held-out error of {state.best_error:.2%}")


def _convert(args: Namespace) -> None:
    converted = convert_checkpoint(args.checkpoint, args.out, args.precision)
    print(f"wrote {args.out}; in float32 its outputs are within {converted.difference:.1e} of torch's")
    if converted.trade:
        print(converted.trade)


def _unet(args: Namespace) -> None:
    converted = convert_unet(
        args.file, args.out, classes=args.classes, image_offset=args.image_offset, image_scale=args.image_scale
    )
    print(f"wrote {args.out}; streamed in tiles, its outputs are within {converted.difference:.1e} of a whole image's")


def _calibrate(args: Namespace) -> None:
    standards = read_standards(args.spectra)
    write_table(calibrate(standards), args.out)
    print(f"wrote {args.out}, fitted to {len(standards)} spectra of standards")


def main(argv: list[str] | None = None) -> int:
    parser = ArgumentParser(prog="semwire-export", description="Train a model and turn it into a bundle.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    training = commands.add_parser("train", help="train from a TOML file")
    training.add_argument("config", type=Path, metavar="CONFIG")
    training.add_argument("--out", type=Path, required=True, metavar="CHECKPOINT")
    training.add_argument("--data", type=Path, metavar="DIR", help="where the maps are; default: beside CONFIG")
    training.add_argument("--resume", action="store_true", help="go on from the checkpoint at --out")
    training.add_argument("--unet", type=Path, metavar="CHECKPOINT", help="start from this U-Net")
    training.set_defaults(run=_train)
    converting = commands.add_parser("convert", help="write a checkpoint as a bundle, checked against torch")
    converting.add_argument("checkpoint", type=Path, metavar="CHECKPOINT")
    converting.add_argument("--out", type=Path, required=True, metavar="BUNDLE")
    converting.add_argument(
        "--precision",
        choices=("float32", "int8", "float16"),
        default="float32",
        help="of a U-Net, if it is faster here",
    )
    converting.set_defaults(run=_convert)
    wrapping = commands.add_parser("unet", help="write your own U-Net, from an ONNX file, as a bundle")
    wrapping.add_argument("file", type=Path, metavar="ONNX")
    wrapping.add_argument("--out", type=Path, required=True, metavar="BUNDLE")
    wrapping.add_argument("--classes", nargs="+", required=True, metavar="NAME", help="the background first")
    wrapping.add_argument("--image-offset", type=float, nargs="+", default=[0.0], metavar="X", help="for each channel")
    wrapping.add_argument("--image-scale", type=float, nargs="+", default=[1.0], metavar="X", help="for each channel")
    wrapping.set_defaults(run=_unet)
    calibrating = commands.add_parser("calibrate", help="fit the node's X-ray table to spectra of standards")
    calibrating.add_argument("spectra", type=Path, metavar="NPZ")
    calibrating.add_argument("--out", type=Path, required=True, metavar="TABLE")
    calibrating.set_defaults(run=_calibrate)
    args = parser.parse_args(argv)
    return run_command(args.run, args)
