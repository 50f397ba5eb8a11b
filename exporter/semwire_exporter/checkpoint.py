"""A training run on disk: its best weights, and all that is needed to resume it."""

import pickle
from pathlib import Path
from typing import Any

import torch

from semwire.errors import InputError
from semwire.wire.messages import Channels
from semwire_exporter.config import Config
from semwire_node.settings import Settings

FORMAT_VERSION = 2


class DataFacts(Settings):
    """What the training data decided, and the bundle must record."""

    channels: Channels
    classes: tuple[str, ...]
    beam_kv: float | None
    image_offset: tuple[float, ...]
    image_scale: tuple[float, ...]
    value_scale: float | None = None
    """The usual size of a point's values; None for counts."""


class Checkpoint(Settings):
    format_version: int = FORMAT_VERSION
    config: Config
    data: DataFacts | None
    """None for a class-free model."""
    step: int
    weights: dict[str, Any]
    optimizer: dict[str, Any]
    best_error: float
    best_weights: dict[str, Any]
    samples: Any = None
    """Some training patches, by which a U-Net is quantised."""


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".part")
    torch.save(checkpoint.model_dump(), draft)
    draft.replace(path)


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError:
        saved = None
    if not isinstance(saved, dict) or saved.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            "bad_file", f"{path} is not a checkpoint of `semwire-export train`, up to version {FORMAT_VERSION}"
        )
    if saved["format_version"] == 1 and saved["config"]["model"]["type"] == "gat":
        saved["config"]["model"]["architecture"] = "thesis"
    saved["format_version"] = FORMAT_VERSION
    return Checkpoint.parse(saved, path)
