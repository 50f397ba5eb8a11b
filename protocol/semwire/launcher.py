"""Console entry points. They live here so that a bare install can say which extra is missing."""

import sys
from importlib import import_module


def _launch(module: str, extras: str) -> None:
    try:
        sys.exit(import_module(module).main())
    except ModuleNotFoundError as error:
        sys.exit(f"error: this command needs {error.name}; install semwire with its [{extras}] extra")


def node() -> None:
    _launch("semwire_node.cli", "cpu")


def exporter() -> None:
    _launch("semwire_exporter.cli", "cpu,train")
