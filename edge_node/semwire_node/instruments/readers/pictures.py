"""Folders of camera pictures, alone or as `images/` and `masks/` whose files share their names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from semwire.errors import InputError
from semwire_node.instruments.readers.elements import elements_in
from semwire_node.instruments.specimen import Specimen, wire_image

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")


def child(folder: Path, name: str) -> Path | None:
    return next((entry for entry in folder.iterdir() if entry.name.casefold() == name and entry.is_dir()), None)


def picture_files(folder: Path) -> list[Path]:
    """The pictures of a folder, or of its `images/`, in natural order: 2 comes before 10."""
    files = (child(folder, "images") or folder).iterdir()
    return sorted(
        (file for file in files if file.suffix.lower() in SUFFIXES and not file.name.startswith(".")),
        key=lambda file: [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", file.stem.casefold())],
    )


def has_masks(path: Path) -> bool:
    return path.is_dir() and child(path, "masks") is not None


def camera_pictures(path: Path) -> list[Path]:
    """The folder's pictures, unless it is no folder or holds an SEM's maps."""
    if not path.is_dir() or (path / "fields.xml").exists():
        return []
    files = picture_files(path)
    # Element maps are counts, so they are never JPEG, and no two are of one element.
    names = [file.stem for file in path.iterdir() if file.suffix.lower() not in (".jpg", ".jpeg")]
    symbols = {named.symbol for named in elements_in(names) if named}
    return [] if len(symbols) > 1 and 3 * len(symbols) >= len(files) else files


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as opened:
            yield opened
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError("bad_file", f"cannot read {path} as a picture: {error}") from None


def picture_width(path: Path) -> int:
    with _opened(path) as picture:
        return picture.width


def read_picture(path: Path, *, indexed: bool = False) -> np.ndarray:
    """(h, w) or (h, w, 3). If `indexed`, a palette gives its indices, not its colours."""
    with _opened(path) as picture:
        coloured = picture.mode in ("RGBA", "CMYK") or (picture.mode == "P" and not indexed)
        pixels = np.array(
            picture.convert("RGB") if coloured else picture.convert("L") if picture.mode in ("1", "LA") else picture
        )
    return pixels if indexed else wire_image(pixels)


def read_labelled(folder: Path, classes: Mapping[str, Sequence[int]] | None) -> Iterator[Specimen]:
    """Each picture with its mask. `classes` gives each class's mask values; with None, the values are kept."""
    masks = child(folder, "masks")
    if not masks or not (files := picture_files(folder)):
        raise InputError("bad_file", f"{folder} must hold pictures in images/ and their masks in masks/")
    mask_of = {file.stem.casefold(): file for file in picture_files(masks)}
    for file in files:
        if not (mask_file := mask_of.get(file.stem.casefold())):
            raise InputError("bad_file", f"{file} has no mask of the same name in {masks}")
        image = read_picture(file)
        mask = read_picture(mask_file, indexed=True)
        if mask.ndim == 3 and (mask == mask[..., :1]).all():
            mask = mask[..., 0]
        if mask.shape != image.shape[:2] or mask.dtype.kind == "f":
            raise InputError(
                "bad_file",
                f"{mask_file} is {mask.dtype} {mask.shape}; it needs one whole number for each of "
                f"{image.shape[0]} x {image.shape[1]} pixels",
            )
        labels = mask.astype(np.int32) if classes is None else _as_classes(mask, classes, mask_file)
        yield Specimen(file.stem, image, labels=labels, classes=tuple(classes or ()))


def _as_classes(mask: np.ndarray, classes: Mapping[str, Sequence[int]], file: Path) -> np.ndarray:
    labels = np.full(mask.shape, -1, np.int16)
    if len(classes) == 2:  # black and white
        labels[mask == 255] = 1
    for index, values in enumerate(classes.values()):
        labels[np.isin(mask, values)] = index
    if (labels < 0).any():
        known = "; ".join(f"{name} is {', '.join(map(str, values))}" for name, values in classes.items())
        raise InputError("bad_file", f"{file} holds the value {mask[labels < 0][0]}, which is no class ({known})")
    return labels
