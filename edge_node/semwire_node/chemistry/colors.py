"""Colours for classes."""

import colorsys

BACKGROUND = "#2b2b2b"
_DISTINCT = (
    "#4e9fe5", "#f2b134", "#d1495b", "#3aa876", "#9b6fd6", "#f08cc0", "#8a5a35", "#7fdbda",
    "#1f4e9c", "#c5dd4f", "#f26b21", "#1d6b52", "#d9c7f5", "#8c1c4b", "#f7e3af", "#7a8599",
)  # fmt: skip


def class_color(index: int) -> str:
    if index < len(_DISTINCT):
        return _DISTINCT[index]
    shade = colorsys.hls_to_rgb(index * 0.381966 % 1, (0.4, 0.6, 0.75)[index % 3], 0.7)
    return "#" + bytes(round(255 * part) for part in shade).hex()
