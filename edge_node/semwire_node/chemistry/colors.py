"""Colours for classes."""

from collections.abc import Iterable
from functools import cache

import numpy as np

BACKGROUND = "#2b2b2b"
_FIRST = (
    "#4e9fe5", "#f2b134", "#d1495b", "#3aa876", "#9b6fd6", "#f08cc0", "#8a5a35", "#7fdbda",
    "#1f4e9c", "#c5dd4f", "#f26b21", "#1d6b52", "#d9c7f5", "#8c1c4b", "#f7e3af", "#7a8599",
)  # fmt: skip
_COUNT = 1000
_LEVELS = np.linspace(16, 248, 13).astype(int)
# Ottosson's Oklab, in which equal distances look about equally large.
_TO_CONES = np.array([[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.6300]])
_TO_LAB = np.array([[0.2105, 0.7936, -0.0041], [1.9780, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]])


def as_lab(colors: Iterable[str]) -> np.ndarray:
    rgb = np.frombuffer(bytes.fromhex("".join(color[1:] for color in colors)), np.uint8).reshape(-1, 3)
    return np.cbrt((rgb / 255) ** 2.2 @ _TO_CONES.T) @ _TO_LAB.T


@cache
def _all_colors() -> tuple[str, ...]:
    """Each is as far as can be from those before it, and from the black and white of pages."""
    choices = [f"#{red:02x}{green:02x}{blue:02x}" for red in _LEVELS for green in _LEVELS for blue in _LEVELS]
    places = as_lab(choices)
    taken = as_lab([*_FIRST, BACKGROUND, "#000000", "#ffffff"])
    room = ((places[:, None] - taken) ** 2).sum(axis=2).min(axis=1) * (places[:, 0] > 0.35)
    colors = list(_FIRST)
    while len(colors) < _COUNT:
        best = int(room.argmax())
        colors.append(choices[best])
        room = np.minimum(room, ((places - places[best]) ** 2).sum(axis=1))
    return tuple(colors)


def class_color(index: int) -> str:
    return _FIRST[index] if index < len(_FIRST) else _all_colors()[index % _COUNT]


def unused_color(used: set[str]) -> str:
    return next((color for color in map(class_color, range(_COUNT)) if color not in used), class_color(len(used)))
