"""The `semwire` command. Each subcommand is a module with `run(args)`, imported only when it is used."""

import gc
from importlib import import_module

from semwire_node.cli.arguments import parser
from semwire_node.cli.failures import run_command


def main(argv: list[str] | None = None) -> int:
    args = parser().parse_args(argv)
    gc.disable()  # imports make many objects and no garbage
    try:
        command = import_module(f"semwire_node.cli.{args.command}")
    finally:
        gc.enable()
    return run_command(command.run, args)
