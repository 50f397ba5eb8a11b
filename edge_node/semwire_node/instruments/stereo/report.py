"""A stereo pair's objects, as a table in metres and as a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import semwire
from semwire.mineralogy import Table
from semwire_node.instruments.stereo.camera import Shot, grey
from semwire_node.reports.defects import defect_table
from semwire_node.reports.pictures import plain_text


def object_table(objects: Mapping[str, Sequence[semwire.Defect]]) -> Table:
    table = defect_table(objects)
    table["height_mm"] = np.array([each.height_mm for found in objects.values() for each in found], float)
    metres = {
        "ahead_m": "y_mm",
        "right_m": "x_mm",
        "length_m": "length_mm",
        "width_m": "width_mm",
        "height_m": "height_mm",
    }
    rest = ("confidence", "flags", "top_px", "left_px", "bottom_px", "right_px")
    return (
        {"pair": table["field"], "id": table["id"]}
        | {name: table[key] / 1000 for name, key in metres.items()}
        | {key: table[key] for key in rest}
    )


@plain_text
def save_shot(path: Path, shot: Shot, result: semwire.Result) -> None:
    assert result.regions is not None
    height, width = result.regions.shape
    best = shot.matches.disparities[0]
    figure = Figure((15, min(13, 1.2 + 20.5 * height / width)), dpi=100, layout="constrained")
    axes = figure.subplot_mosaic([["objects", "plan"], ["disparity", "plan"]], width_ratios=(2.4, 1))
    colors = colormaps["tab10"](np.arange(len(result.defects) + 1) % 10)
    colors[:, 3] = 0.55
    colors[0, 3] = 0
    axes["objects"].imshow(grey(shot.pair.left), cmap="gray", vmin=0)
    axes["objects"].imshow(colors[result.regions], interpolation="nearest")
    axes["objects"].set_title(f"{shot.pair.name}: {len(result.defects)} objects")
    shown = axes["disparity"].imshow(
        best, cmap="turbo", vmin=0, vmax=np.percentile(best, 99.5), alpha=0.35 + 0.65 * shot.matches.confident
    )
    axes["disparity"].set_title("Best disparity in pixels; pale where it is not confident")
    figure.colorbar(shown, ax=axes["disparity"], pad=0.01)
    for each in result.defects:
        top, left, bottom, right = each.box
        ahead = each.y_mm / 1000
        aside = each.x_mm / 1000
        label = {
            "color": "white",
            "fontsize": 8,
            "ha": "center",
            "va": "center",
            "bbox": {"fc": "black", "lw": 0, "pad": 1},
        }
        axes["objects"].text((left + right) / 2, (top + bottom) / 2, str(each.id), label)
        corner = aside - each.width_mm / 2000, ahead - each.length_mm / 2000
        axes["plan"].add_patch(
            Rectangle(corner, each.width_mm / 1000, each.length_mm / 1000, color=colors[each.id, :3])
        )
        axes["plan"].annotate(str(each.id), (aside, ahead), (4, 4), textcoords="offset points", fontsize=8)
    axes["plan"].plot(0, 0, "k^")
    axes["plan"].set(xlabel="to the right, m", ylabel="ahead, m", aspect="equal", adjustable="datalim")
    axes["plan"].set_title(f"From above; the camera is {shot.ground.camera_height_m:.2f} m up")
    axes["plan"].grid(alpha=0.3)
    for name in ("objects", "disparity"):
        axes[name].set_axis_off()
    figure.savefig(path)
