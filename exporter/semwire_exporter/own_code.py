"""A user's own model, as the command line names it."""

import pickle
import runpy
import sys
from pathlib import Path

import torch
from torch import nn

from semwire.errors import InputError


def load_model(source: str, weights: Path | None) -> nn.Module | Path:
    """`source` is an ONNX file, or `FILE.py:NAME` of a module, or of a class or function that makes one."""
    file, _, name = source.rpartition(":")
    if not file.lower().endswith(".py"):
        if source.lower().endswith(".py"):
            raise InputError("bad_value", f"say which model of the file to take, as in {source}:Net")
        if weights:
            raise InputError("bad_value", f"{source} is taken for an ONNX file, which holds its own weights")
        return Path(source)
    sys.path.insert(0, str(Path(file).resolve().parent))  # as `python FILE.py` would
    found = runpy.run_path(file).get(name)
    if not callable(found):
        raise InputError("bad_value", f"{file} has no class, function or module called {name}")
    if isinstance(found, type) and not weights:
        raise InputError("bad_value", f"{source} is a class, so it would have random weights; name a file of them")
    try:
        module = found if isinstance(found, nn.Module) else found()
    except TypeError as error:
        raise InputError(
            "bad_value", f"{source} is called with no arguments; name a function that gives them: {error}"
        ) from None
    if not isinstance(module, nn.Module):
        raise InputError("bad_value", f"{source} gives a {type(module).__name__}, not a torch module")
    if weights:
        try:
            module.load_state_dict(torch.load(weights, map_location="cpu", weights_only=True))
        except (pickle.UnpicklingError, RuntimeError, TypeError, EOFError, KeyError, IndexError) as error:
            cause = " ".join(str(error).split())[:400]
            raise InputError("bad_file", f"{weights} is not a saved state_dict of {source}: {cause}") from None
    return module
