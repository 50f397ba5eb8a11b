"""Defects and strips as files: tables, a label image, and a picture."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np
import tifffile
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import semwire
from semwire.mineralogy import Table
from semwire_node.reports.pictures import plain_text
from semwire_node.reports.sheets import write_csv

PICTURE_LINES = 8000
_TILE_ROWS = 256


def defect_table(defects: Mapping[str, Sequence[semwire.Defect]], has_scale: bool = True) -> Table:
    """Of fields or strips, by their names."""
    every = list(chain.from_iterable(defects.values()))
    table = {"field": np.array(list(defects), str).repeat([len(each) for each in defects.values()])}
    table |= {"id": np.array([each.id for each in every]), "class": np.array([each.name for each in every], str)}
    boxes = np.array([each.box for each in every]).reshape(-1, 4).T
    if has_scale:
        for key in ("y_mm", "x_mm", "length_mm", "width_mm", "area_mm2"):
            table[key] = np.array([getattr(each, key) for each in every])
    else:
        top, left, bottom, right = boxes
        table |= {"y_px": (top + bottom) / 2, "x_px": (left + right) / 2, "length_px": bottom - top}
        table |= {"width_px": right - left, "area_px": np.array([each.area_px for each in every])}
    table["confidence"] = np.array([each.confidence for each in every])
    table |= dict(zip(("top_px", "left_px", "bottom_px", "right_px"), boxes, strict=True))
    return table | {"flags": np.array([str(each.flags) for each in every], str)}


def write_strip_tables(
    folder: Path, strips: Iterable[semwire.Strip], about: Mapping[str, str]
) -> dict[str, list[semwire.Defect]]:
    """Write `flags.csv`, with a row for each span of flagged lines, and give each strip's defects."""
    defects = dict[str, list[semwire.Defect]]()
    spans = list[tuple[str, int, int, str]]()
    for strip in strips:
        for band in strip.rows(planes=False):
            defects.setdefault(strip.name, []).extend(band.defects)
            edges = np.flatnonzero(np.diff(band.flags.astype(int), prepend=-1, append=-1))
            for start, stop in pairwise(edges):
                flags = str(semwire.Flag(int(band.flags[start])))
                first = band.region.rows.start + start
                if spans and spans[-1][::2] == (strip.name, first - 1) and spans[-1][3] == flags:
                    first = spans.pop()[1]
                if flags:
                    spans.append((strip.name, first, band.region.rows.start + stop - 1, flags))
    columns = ("field", "first_line", "last_line", "flags")
    write_csv(
        folder / "flags.csv", {key: np.array([span[i] for span in spans]) for i, key in enumerate(columns)}, about
    )
    return defects


def write_strip_labels(path: Path, strip: semwire.Strip, lines: int) -> None:
    """The strip is never in memory whole."""

    def tiles() -> Iterator[np.ndarray]:
        rows = chain.from_iterable(band.labels for band in strip.rows())
        while tile := list(islice(rows, _TILE_ROWS)):
            yield np.array(tile)

    tile = _TILE_ROWS, -(-strip.width // 16) * 16
    shape = lines, strip.width
    tifffile.imwrite(
        path, tiles(), shape=shape, dtype=np.int16, tile=tile, compression="zlib", compressionargs={"level": 1}
    )


def draw_defects(axes: Axes, defects: Iterable[semwire.Defect], colors: Mapping[int, str]) -> None:
    for defect in defects:
        top, left, bottom, right = defect.box
        box = Rectangle((left - 2.5, top - 2.5), right - left + 4, bottom - top + 4, fill=False, lw=1.2)
        axes.add_patch(box).set_edgecolor(colors[defect.label])


@plain_text
def save_strip(path: Path, title: str, strip: semwire.Strip, lines: range) -> None:
    """The last lines, cut into lanes that stand side by side."""
    lines = lines[-min(PICTURE_LINES, 12 * strip.width) :]
    step = -(-strip.width // 500)
    lanes = max(1, round((1.8 * len(lines) / strip.width) ** 0.5))
    length = -(-len(lines) // lanes)
    bands = list(strip.rows(lines.start, planes=False))
    colors = {key: phase.color for key, phase in bands[-1].classes.items()}
    figure = Figure((14, min(14, 1 + 13 * length / (lanes * strip.width))), dpi=110, layout="constrained")
    for axes, top in zip(figure.subplots(1, lanes, squeeze=False)[0], lines[::length], strict=False):
        bottom = min(top + length, lines.stop)
        parts = [strip.picture(y, min(bottom, y + 256 * step), step) for y in range(top, bottom, 256 * step)]
        image = np.concatenate(parts).astype(np.float32)
        shown = image / image.max(initial=1e-9) if image.shape[2] == 3 else image.mean(axis=2)
        axes.imshow(shown.clip(0), cmap="gray", extent=(-0.5, strip.width - 0.5, bottom - 0.5, top - 0.5))
        draw_defects(axes, (defect for band in bands for defect in band.defects), colors)
        axes.set(xticks=[], ylim=(top + length, top), xlim=(0, strip.width), frame_on=False)
        axes.tick_params(labelsize=8)
    figure.suptitle(f"{title}: lines {lines.start:,} to {lines.stop:,}, with defects boxed")
    figure.savefig(path)
