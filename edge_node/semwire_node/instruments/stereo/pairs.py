"""Rectified pairs on disk, and their calibration."""

import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from semwire.errors import InputError
from semwire_node.instruments.readers.pictures import child, picture_files, read_picture
from semwire_node.instruments.specimen import wire_image
from semwire_node.instruments.stereo.ground import Calibration
from semwire_node.settings import read_toml

CALIBRATION = "calibration.toml"


@dataclass(frozen=True, eq=False)
class Pair:
    name: str
    left: np.ndarray
    right: np.ndarray
    calibration: Calibration


def _holds_pair(path: Path) -> bool:
    if path.suffix.lower() != ".npz" or not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return "right.npy" in archive.namelist()


def find_pairs(
    path: Path, right: Path | None, given: Mapping[str, Any], file: Path | None = None
) -> list[Callable[[], Pair]]:
    """A reader for each pair at `path`; none if it holds something else.

    Calibration comes from `given`, then from `file` or a calibration.toml beside the pairs, then from an .npz itself.
    """
    sources: list[tuple[Path, Path | None]]
    if right:
        sources = [(path, right)]
    elif path.is_dir() and (lefts := child(path, "left")) and (rights := child(path, "right")):
        left_of, right_of = ({each.stem.casefold(): each for each in picture_files(side)} for side in (lefts, rights))
        if (lone := left_of.keys() ^ right_of.keys()) or not left_of:
            raise InputError(
                "bad_file",
                f"left/ and right/ in {path} must hold pictures of the same names; "
                f"{min(lone, default='each')} has no partner",
            )
        sources = [(left, right_of[stem]) for stem, left in left_of.items()]
    else:
        sources = [(each, None) for each in (sorted(path.iterdir()) if path.is_dir() else [path]) if _holds_pair(each)]
    beside = (path if path.is_dir() else path.parent) / CALIBRATION
    written = read_toml(file or beside) if sources and (file or beside.exists()) else {}
    known = written | {key: value for key, value in given.items() if value is not None}
    return [partial(_read_pair, left, right, known) for left, right in sources]


def _read_pair(path: Path, right: Path | None, known: dict[str, Any]) -> Pair:
    if right:
        images = [read_picture(path), read_picture(right)]
    else:
        try:
            with np.load(path) as arrays:
                images = [wire_image(arrays[key]) for key in ("image", "right")]
                known = {key: arrays[key].tolist() for key in Calibration.model_fields if key in arrays} | known
        except (KeyError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(
                "bad_file", f"cannot use {path} as a pair of the arrays image and right: {error}"
            ) from None
    if any(image.ndim not in (2, 3) or not image.size or not np.isfinite(image).all() for image in images):
        raise InputError("bad_file", f"the images of {path} must be (h, w) or (h, w, c), of finite numbers")
    height, width = images[0].shape[:2]
    other = images[1].shape[:2]
    if (height, width) != other:
        raise InputError(
            "bad_shape",
            f"the left image of {path} is {height} x {width} but the right is {other[0]} x {other[1]}; "
            "a rectified pair has one size",
        )
    if missing := [key for key in ("focal_px", "baseline_m") if key not in known]:
        raise InputError(
            "bad_value",
            f"{path} has no calibration for {' and '.join(missing)}; give --focal-px and --baseline-m, or put focal_px "
            f"and baseline_m in a {CALIBRATION} beside it",
        )
    calibration = Calibration.parse(
        {"centre_px": ((height - 1) / 2, (width - 1) / 2)} | known, f"the calibration of {path}"
    )
    return Pair(path.stem, images[0], images[1], calibration)
