"""The `semwire` command. Each subcommand is a module with `run(args)`, imported only when it is used."""

from importlib import import_module

from semwire_node.cli.arguments import parser
from semwire_node.cli.failures import run_command


def main(argv: list[str] | None = None) -> int:
    args = parser().parse_args(argv)
    return run_command(import_module(f"semwire_node.cli.{args.command}").run, args)
