"""SEM images as TIFF or PNG, with their scale read and their info strip cut off."""

import re
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from semwire_node.instruments.readers.cubes import wire_image
from semwire_node.instruments.specimen import Specimen

SUFFIXES = (".tif", ".tiff", ".png")
UM_PER_UNIT = {"m": 1e6, "mm": 1e3, "µm": 1.0, "μm": 1.0, "um": 1.0, "micron": 1.0, "nm": 1e-3, "pm": 1e-6}
_TESCAN_TAG = 50431


def read_pixels(path: Path) -> np.ndarray:
    """(h, w), or (h, w, 3) if the picture has colours."""
    with Image.open(path) as picture:
        pixels = np.array(picture.convert("RGB") if picture.mode in ("P", "RGBA", "LA") else picture)
    if pixels.ndim == 3 and np.mean(pixels[..., 0] != pixels[..., 2]) < 0.01:
        return pixels[..., 1]
    return pixels


def read_image(path: Path) -> Specimen:
    pixels = read_pixels(path)
    pixel_um = 0.0
    beam_kv = None
    rows = None
    header = path.with_name(f"{path.stem}-{path.suffix[1:]}.hdr")  # Tescan's, beside a PNG
    tescan = header.read_bytes() if header.exists() else b""
    if path.suffix.lower() != ".png":
        with tifffile.TiffFile(path) as file:
            tags = file.pages.first.tags
            tescan = tags.valueof(_TESCAN_TAG, tescan)
            if zeiss := file.sem_metadata:
                _, size, unit = zeiss.get("ap_image_pixel_size") or zeiss["ap_pixel_size"]
                pixel_um = size * UM_PER_UNIT[unit]
                beam_kv = zeiss.get("ap_actualkv", (0, None))[1]
            elif fei := file.fei_metadata:
                pixel_um = fei["Scan"]["PixelWidth"] * 1e6
                rows = fei["Image"]["ResolutionY"]
                beam_kv = fei.get("Beam", {}).get("HV", 0) / 1000 or None
            elif unit := (file.imagej_metadata or {}).get("unit"):
                pixel_um = UM_PER_UNIT.get(unit.replace("\\u00B5", "µ"), 0.0) / file.pages.first.resolution[0]
    if keys := dict(re.findall(rb"\b(PixelSizeX|ImageStripSize|HV)=([-+.\deE]+)", tescan)):
        pixel_um = float(keys.get(b"PixelSizeX", 0)) * 1e6
        beam_kv = float(keys.get(b"HV", 0)) / 1000 or None
        rows = len(pixels) - int(keys.get(b"ImageStripSize", 0))
    rows = rows or _strip_top(pixels)
    notes = (f"an info strip of {len(pixels) - rows} rows was cut off",) if rows < len(pixels) else ()
    return Specimen(path.stem, wire_image(pixels[:rows]), pixel_um=pixel_um, beam_kv=beam_kv, notes=notes)


def _strip_top(pixels: np.ndarray) -> int:
    """Where a drawn strip starts: from a ruled row on, mostly one flat colour with lettering, under a noisy picture."""
    grey = pixels.reshape(*pixels.shape[:2], -1)[..., 0]
    flat = (grey[:, 1:] == grey[:, :-1]).mean(axis=1) if grey.shape[1] >= 200 else np.zeros(len(grey))
    for top in range(len(grey) * 3 // 4, len(grey) - 10):
        if (
            flat[top] > 0.98
            and flat[top - 5 : top].max() < 0.7
            and 0.7 < flat[top:].mean() < 0.99
            and flat[top:-3].min() > 0.5
        ):
            return top
    return len(grey)
