"""SEM images, with their scale read and their info strip cut off."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from semwire_node.instruments.readers.contents import Contents, Given, Unreadable
from semwire_node.instruments.readers.image_tags import Tags, tags_beside, tags_of

SUFFIXES = (".tif", ".tiff", ".png", ".bmp", ".jpg", ".jpeg")
MOST_PIXELS = 1 << 30
# Pillow's own limit is for pictures from the web, and refuses a mosaic.
Image.MAX_IMAGE_PIXELS = None
# A grey picture may have coloured lettering on this share of its pixels.
_LETTERING = 0.01
_LEAST_STRIP_WIDTH = 200
_LARGEST_SCALE_STEP = 40
_ONE_TINT = 0.02


def read_image(path: Path, given: Given) -> Contents:
    picture = read_tagged(path)
    assert picture.image is not None
    pixels = picture.image
    if pixels.ndim == 3 and np.mean(pixels.max(axis=2) != pixels.min(axis=2)) < _LETTERING:
        pixels = pixels[..., 1]
    is_known = np.isfinite(pixels)
    if not is_known.all():
        pixels = np.where(is_known, pixels, np.min(pixels, where=is_known, initial=np.inf) if is_known.any() else 0)
        picture.notes.append(f"{np.sum(~is_known):,} pixels have no value, and are taken as the darkest")
    picture.image = pixels
    cut_strip(picture, strip_top(pixels))
    return picture


def read_tagged(path: Path, as_values: bool = False) -> Contents:
    """The pixels as they are, less a strip that the tags declare."""
    notes = []
    tags = Tags()
    if path.suffix.lower() in (".tif", ".tiff"):
        with tifffile.TiffFile(path) as file:
            tags = tags_of(file)
            if others := sum(page is not None and not page.aspage().is_reduced for page in file.pages) - 1:
                notes.append(f"{others} more pages of the file are left out")
    tags = tags_beside(path) or tags
    pixels = read_pixels(path, as_values)
    picture = Contents(image=pixels, pixel_um=tags.pixel_um, beam_kv=tags.beam_kv, notes=notes)
    cut_strip(picture, tags.rows or len(pixels) - tags.strip_rows)
    return picture


def cut_strip(picture: Contents, top: int) -> None:
    assert picture.image is not None
    if 0 < top < len(picture.image):
        picture.notes.append(f"an info strip of {len(picture.image) - top} rows was cut off")
        picture.image = picture.image[:top]


def read_pixels(path: Path, as_values: bool = False) -> np.ndarray:
    """(h, w), or (h, w, 3) if it is stored in colours. What is transparent is dark.

    `as_values` gives the indices into a palette that is a colour scale, for those are the values that it shows.
    """
    if path.suffix.lower() in (".tif", ".tiff"):
        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            _check_size(page.imagelength, page.imagewidth)
            # Pillow has the common codecs, and tifffile the types that Pillow lacks or cuts to 8 bits.
            if page.bitspersample > 32 or (page.bitspersample > 8 and page.samplesperpixel > 1):
                planes = np.moveaxis(page.asarray(), page.axes.index("S"), -1) if "S" in page.axes else page.asarray()
                return planes[..., :3] if planes.ndim == 3 else planes
    with Image.open(path) as picture:
        _check_size(picture.height, picture.width)
        if picture.mode in ("L", "RGB", "I", "F") or picture.mode.startswith("I;16"):
            return np.asarray(picture)
        if as_values and picture.mode == "P" and _is_colour_scale(picture):
            return np.asarray(picture)
        coloured = picture.convert("RGBA")
        pixels = np.asarray(Image.alpha_composite(Image.new("RGBA", picture.size, "black"), coloured))[..., :3]
        return pixels[..., 0] if picture.mode in ("1", "LA") else pixels


def _is_colour_scale(picture: Image.Image) -> bool:
    """Its colours follow each other in small steps, which those of a palette that was fitted to a picture do not."""
    palette = np.reshape(picture.getpalette() or [], (-1, 3))[: int(np.asarray(picture).max()) + 1]
    spreads = np.linalg.svdvals(palette)
    if spreads[1:].sum() <= _ONE_TINT * spreads[0]:
        return False  # its brightness is the value, in whatever order it is kept
    steps = np.abs(np.diff(palette, axis=0)).max(axis=1, initial=0)
    return bool(steps.any() and steps.max() <= min(3 * np.median(steps[steps > 0]), _LARGEST_SCALE_STEP))


def _check_size(height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise Unreadable(f"it has {height} x {width} pixels, over the limit of {MOST_PIXELS}; cut it into parts")


def strip_top(pixels: np.ndarray) -> int:
    """Where a drawn strip starts: from a ruled row on, mostly one flat colour with lettering, under a noisy picture."""
    first = max(len(pixels) * 3 // 4 - 5, 0)
    grey = pixels[first:].max(axis=2) if pixels.ndim == 3 else pixels[first:]
    if grey.shape[1] < _LEAST_STRIP_WIDTH:
        return len(pixels)
    flat = (grey[:, 1:] == grey[:, :-1]).mean(axis=1)
    for top in range(5, len(grey) - 10):
        is_ruled = flat[top] > 0.98 and flat[top - 5 : top].max() < 0.7
        if is_ruled and 0.7 < flat[top:].mean() < 0.99 and flat[top:-3].min() > 0.5:
            return first + top
    return len(pixels)
