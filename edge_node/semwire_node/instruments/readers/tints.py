"""The values in an element map that was saved as a picture for people to look at."""

import numpy as np

from semwire_node.instruments.readers.contents import Unreadable

# A tinted pixel lies within this many levels of its tint, which rounding allows.
_ROUNDING = 2.5
# Labels and scale bars take up to these shares of all pixels, and of those that are not black.
_MOST_LETTERING = (0.05, 0.3)
# In a map that was stretched, this share of the well-filled levels have an empty one above them, or more.
_COMBED = 0.3
_FEWEST_A_LEVEL = 20


def intensities(pixels: np.ndarray, name: str) -> tuple[np.ndarray, str]:
    """With the reason to doubt that they are counts, if there is one. Pixels under lettering are NaN."""
    if pixels.ndim == 3 and (pixels == pixels[..., :1]).all():
        pixels = pixels[..., 0]
    if pixels.ndim == 2:
        return pixels, "scaled for display" if _is_stretched(pixels) else ""
    values = pixels.max(axis=2).astype(np.float32)
    hues = pixels[values > 0] / values[values > 0, None]
    is_coloured = hues.min(axis=1) < 1
    # Dim pixels show their hue poorly.
    brightness = values[values > 0][is_coloured]
    tint = np.median(hues[is_coloured][brightness >= np.median(brightness)], axis=0)
    for hue in (tint, np.ones(3)):
        is_off = np.abs(pixels - values[..., None] * hue).max(axis=2) > _ROUNDING
        if is_off.sum() <= min(_MOST_LETTERING[0] * is_off.size, _MOST_LETTERING[1] * len(hues)):
            return np.where(is_off, np.nan, values), "the brightness of a tinted picture"
    colours = np.unique(pixels.reshape(-1, 3), axis=0).astype(int)
    if (np.diff(colours[np.argsort(colours.sum(axis=1))], axis=0) >= 0).all():
        return pixels.sum(axis=2, dtype=np.float32), "the brightness of a coloured picture"
    raise Unreadable(f"{name} is in false colours, whose order is not known; export the map as counts, or in one tint")


def _is_stretched(pixels: np.ndarray) -> bool:
    if pixels.dtype.kind != "u" or pixels.dtype.itemsize > 2:
        return False
    if pixels.max() == np.iinfo(pixels.dtype).max:
        return True
    filled = np.bincount(pixels.ravel(), minlength=int(pixels.max()) + 2)
    levels = np.flatnonzero(filled > _FEWEST_A_LEVEL)
    return len(levels) > 2 and bool(np.mean(filled[levels + 1] == 0) > _COMBED)
