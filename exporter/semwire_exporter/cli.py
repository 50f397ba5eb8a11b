"""The `semwire-export` command."""

import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path

from semwire.errors import InputError
from semwire.wire.messages import EnergyAxis
from semwire_exporter.config import Config
from semwire_exporter.convert import convert_checkpoint
from semwire_exporter.gat.convert import convert_gat
from semwire_exporter.own_code import load_model
from semwire_exporter.training import train
from semwire_exporter.unet.convert import convert_unet
from semwire_exporter.xray.calibration import calibrate, read_standards, write_table
from semwire_node.cli.failures import run_command
from semwire_node.graph.joint import GraphSettings


def _train(args: Namespace) -> None:
    state = train(Config.from_toml(args.config), args.data or args.config.parent, args.out, args.resume, args.unet)
    print(f"wrote {args.out}; its best weights have a held-out error of {state.best_error:.2%}")


def _convert(args: Namespace) -> None:
    converted = convert_checkpoint(args.checkpoint, args.out, args.precision)
    print(f"wrote {args.out}; in float32 its outputs are within {converted.difference:.1e} of torch's")
    if converted.trade:
        print(converted.trade)


def _gat(args: Namespace) -> None:
    module = load_model(args.model, args.weights)
    if isinstance(module, Path):
        raise InputError(
            "bad_value", f"{args.model} is not FILE.py:NAME; a graph network's layers cannot be told from its ONNX file"
        )
    difference = convert_gat(
        module,
        load_model(args.embedding, args.embedding_weights),
        args.out,
        channels=args.channels or EnergyAxis(args.axis[0], args.axis[1], int(args.axis[2])),
        classes=args.classes,
        kind=args.kind,
        beam_kv=args.beam_kv,
        image_offset=args.image_offset,
        image_scale=args.image_scale,
        graph={"lift": args.lift, "k": args.k, "reach_px": args.reach_px},
    )
    print(f"wrote {args.out}; streamed point by point, its logits are within {difference:.1e} of the module's")


def _unet(args: Namespace) -> None:
    converted = convert_unet(
        load_model(args.model, args.weights),
        args.out,
        classes=args.classes,
        image_offset=args.image_offset,
        image_scale=args.image_scale,
    )
    print(f"wrote {args.out}; streamed in tiles, its outputs are within {converted.difference:.1e} of a whole image's")


def _calibrate(args: Namespace) -> None:
    standards = read_standards(args.spectra)
    write_table(calibrate(standards), args.out)
    print(f"wrote {args.out}, fitted to {len(standards)} spectra of standards")


def _add_own_model(parser: ArgumentParser, sources: str) -> None:
    parser.add_argument("model", metavar="MODEL", help=f"{sources} of a module, or of what makes one")
    parser.add_argument("--weights", type=Path, metavar="FILE", help="its state_dict, from torch.save")
    parser.add_argument("--out", type=Path, required=True, metavar="BUNDLE")
    parser.add_argument("--classes", nargs="+", required=True, metavar="NAME", help="in the order of its outputs")
    parser.add_argument("--image-offset", type=float, nargs="+", default=[0.0], metavar="X", help="for each channel")
    parser.add_argument("--image-scale", type=float, nargs="+", default=[1.0], metavar="X", help="for each channel")


def _add_own_graph_network(parser: ArgumentParser) -> None:
    _add_own_model(parser, "FILE.py:NAME")
    parser.add_argument("--embedding", required=True, metavar="MODEL", help="an ONNX file, or FILE.py:NAME")
    parser.add_argument("--embedding-weights", type=Path, metavar="FILE")
    channels = parser.add_mutually_exclusive_group(required=True)
    channels.add_argument("--channels", nargs="+", metavar="NAME", help="what the embedding takes, by name")
    channels.add_argument(
        "--axis", type=float, nargs=3, metavar=("OFFSET_KEV", "STEP_KEV", "COUNT"), help="or by energy"
    )
    parser.add_argument("--kind", choices=("counts", "values"), default="counts")
    parser.add_argument("--beam-kv", type=float, metavar="KV")
    parser.add_argument("--k", type=int, default=GraphSettings.k, help="how many points each pixel joins")
    parser.add_argument("--lift", type=float, default=GraphSettings.lift, metavar="PX")
    parser.add_argument("--reach-px", type=float, metavar="PX")
    parser.set_defaults(run=_gat)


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
    wrapping = commands.add_parser("unet", help="write your own U-Net as a bundle")
    _add_own_model(wrapping, "an ONNX file, or FILE.py:NAME")
    wrapping.set_defaults(run=_unet)
    _add_own_graph_network(commands.add_parser("gat", help="write your own graph network as a bundle"))
    calibrating = commands.add_parser("calibrate", help="fit the node's X-ray table to spectra of standards")
    calibrating.add_argument("spectra", type=Path, metavar="NPZ")
    calibrating.add_argument("--out", type=Path, required=True, metavar="TABLE")
    calibrating.set_defaults(run=_calibrate)
    args = parser.parse_args(argv)
    # torch-geometric reads its layers' signatures in a way that Python warns of, which a user can do nothing about.
    warnings.filterwarnings("ignore", "Failing to pass a value to the 'type_params'", DeprecationWarning)
    return run_command(args.run, args)
