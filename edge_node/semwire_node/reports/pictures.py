"""Pictures of maps."""

from pathlib import Path
from textwrap import shorten

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from PIL import Image
from skimage.segmentation import find_boundaries

from semwire.maps.mirror import Result
from semwire.maps.pictures import areas, colour
from semwire_node.inference.inputs import unit_image
from semwire_node.instruments.specimen import Specimen
from semwire_node.stages.topology import borders

_LEGEND_ROWS = 18
_LINE_SLENDERNESS = 4
_MOST_NOTES = 5
_NOTE_CHARS = 200
# Names come from users; a dollar sign in one is not mathematics.
plain_text = matplotlib.rc_context({"text.parse_math": False})


def aspect_of(shape: tuple[int, ...]) -> float:
    """A line scan is drawn as a band, and anything else with square pixels."""
    return max(shape[1] / _LINE_SLENDERNESS, 1) if shape[0] == 1 else 1


def add_scale_bar(axes: Axes, width_px: int, step: int, pixel_um: float | None) -> None:
    """The picture shows every `step`-th pixel."""
    shown = step * (pixel_um or 1)
    decade = 10 ** np.floor(np.log10(width_px * shown / 5))
    length = max(factor * decade for factor in (1, 2, 5) if factor * decade <= width_px * shown / 5)
    label = f"{length:g} px"
    if pixel_um:
        label = f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
    thickness = width_px / 200 / float(axes.get_aspect())
    axes.add_artist(
        AnchoredSizeBar(axes.transData, length / shown, label, "lower left", pad=0.4, size_vertical=thickness)
    )


@plain_text
def save_map(path: Path, specimen: Specimen, result: Result) -> None:
    height, width = specimen.shape
    labelled = np.count_nonzero(result.labels >= 0)
    figure = Figure((15, min(9, max(4.6, 1.2 + 4 * height / width))), dpi=110, layout="compressed")
    left, middle, right = figure.subplots(1, 3)
    image = unit_image(specimen.image)
    step = -(-max(height, width) // 1500)
    grey = image[::step, ::step, 0]
    low, high = np.percentile(grey, [0.5, 99.5])
    aspect = aspect_of(grey.shape)
    shown = image[::step, ::step].clip(0, 1) if image.shape[2] == 3 else grey
    left.imshow(shown, cmap="gray", vmin=low, vmax=high, aspect=aspect)
    left.set_title("Image")
    add_scale_bar(left, grey.shape[1], step, result.pixel_um)
    colors = colour(result.labels[::step, ::step], result.classes)
    if result.regions is not None:
        regions = result.regions[::step, ::step]
        colors = (
            colors if result.classes else np.random.default_rng(0).integers(70, 240, (regions.max() + 1, 3))[regions]
        )
        colors[find_boundaries(regions, mode="inner")] = 0
    middle.imshow(colors, interpolation="nearest", aspect=aspect)
    title = "Map"
    if result.points:
        title += f" from {result.points:,} points ({result.measured.mean():.1%} of pixels)"
    if result.stages:
        title += f"\nafter {', '.join(result.stages)}"
    middle.set_title(title)
    if not (result.points or result.stages) and specimen.labels is not None:
        right.remove()  # a vendor's map has no confidence
    elif result.diagram is None:
        sureness = right.imshow(result.confidence[::step, ::step], cmap="cividis", vmin=0, vmax=1, aspect=aspect)
        figure.colorbar(sureness, ax=right)
        right.set_title("Confidence")
        right.set_axis_off()
    else:
        right.plot(*result.diagram.T, ".")
        right.axline((0, 0), slope=1, color="grey", lw=1)
        right.set(title="Persistence diagram", xlabel="birth", ylabel="death", box_aspect=min(height / width, 1))
    for axes in (left, middle):
        axes.set_axis_off()
    largest = sorted(
        ((pixels, key) for key, pixels in areas(result.labels, result.classes).items() if pixels), reverse=True
    )
    handles = [
        Patch(color=result.classes[key].color, label=f"{result.classes[key].name}  {pixels / labelled:.2%}")
        for pixels, key in largest[:_LEGEND_ROWS]
    ]
    if len(largest) > _LEGEND_ROWS:
        handles.append(Patch(color="none", label=f"and {len(largest) - _LEGEND_ROWS} more"))
    if handles:
        figure.legend(handles=handles, loc="outside right center", frameon=False, fontsize=9)
    figure.suptitle(specimen.name)
    if specimen.notes:
        figure.supxlabel("\n".join(shorten(note, _NOTE_CHARS) for note in specimen.notes[:_MOST_NOTES]), fontsize=9)
    figure.savefig(path, bbox_inches="tight")


def save_overlay(path: Path, image: np.ndarray, result: Result) -> None:
    """The image, tinted by every class but the first and with its regions outlined."""
    pixels = unit_image(image)
    pixels = (255 * (pixels if pixels.shape[2] == 3 else pixels[..., [0] * 3]).clip(0, 1)).astype(np.uint8)
    tinted = result.labels > 0
    pixels[tinted] = pixels[tinted] // 2 + colour(result.labels[tinted], result.classes) // 2
    if result.regions is not None:
        pixels[borders(result.regions)] = (255, 40, 40)
    Image.fromarray(pixels).save(path, quality=90)
