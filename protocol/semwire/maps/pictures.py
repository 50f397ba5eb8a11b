"""Maps in colour, and as the picture that a notebook shows."""

import base64
import struct
import zlib
from collections.abc import Mapping
from html import escape

import numpy as np

from semwire.wire.messages import Phase


def palette(classes: Mapping[int, Phase]) -> np.ndarray:
    """(n, 3) uint8, to be indexed by labels; the last row, for -1, is white."""
    colors = np.full((max(classes, default=0) + 2, 3), 255, np.uint8)
    for key, phase in classes.items():
        colors[key] = list(bytes.fromhex(phase.color[1:]))
    return colors


def colour(labels: np.ndarray, classes: Mapping[int, Phase]) -> np.ndarray:
    return palette(classes)[labels]


def areas(labels: np.ndarray, classes: Mapping[int, Phase]) -> dict[int, int]:
    counts = np.bincount(labels.ravel() + 1, minlength=max(classes, default=0) + 2)
    return {key: int(counts[key + 1]) for key in classes}


def _png(rgb: np.ndarray) -> bytes:
    """The bare client has no imaging library, and an unfiltered PNG is three chunks."""
    height, width, _ = rgb.shape
    rows = np.pad(rgb.reshape(height, -1), ((0, 0), (1, 0))).tobytes()
    chunks = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


def as_html(caption: str, labels: np.ndarray, classes: Mapping[int, Phase]) -> str:
    step = -(-max(labels.shape) // 1024)
    picture = base64.b64encode(_png(colour(labels[::step, ::step], classes))).decode()
    labelled = np.count_nonzero(labels >= 0)
    legend = "".join(
        f'<div><span style="color:{escape(classes[key].color)}">■</span> {key}: {escape(classes[key].name)}, '
        f"{pixels / labelled:.2%}</div>"
        for key, pixels in sorted(areas(labels, classes).items(), key=lambda item: -item[1])
        if pixels
    )
    return (
        f'<div>{escape(caption)}</div><div style="display:flex;gap:1em;align-items:flex-start">'
        f'<img alt="phase map" style="width:480px;image-rendering:pixelated" src="data:image/png;base64,{picture}">'
        f"<div>{legend}</div></div>"
    )
