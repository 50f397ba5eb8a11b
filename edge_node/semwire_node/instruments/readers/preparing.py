"""From what a file holds to a specimen: counts with their energies, an image on their grid, and square pixels."""

from dataclasses import replace

import numpy as np
from skimage.transform import resize_local_mean

from semwire.wire.checks import check_channels
from semwire.wire.messages import Channels, EnergyAxis
from semwire_node.instruments.labelled import with_simulated_spectra
from semwire_node.instruments.readers.contents import Contents, Given, PixelSize, Unreadable
from semwire_node.instruments.readers.cubes import Cube
from semwire_node.instruments.readers.values import count_spectra
from semwire_node.instruments.specimen import NO_SCALE, Specimen, wire_image

# Pixels whose sides differ by less are taken as square ones of the same area.
_NEARLY_SQUARE = 0.01
_MOST_STRETCH = 16
# A margin with no counts was never mapped if it would otherwise have had this many.
_MISSED_COUNTS = 50


def as_specimen(name: str, contents: Contents, given: Given, image: Contents | None) -> Specimen:
    """`image` is what the user's own holds."""
    if image:
        if image.image is None or contents.cube is None:
            raise Unreadable("--image must be a picture, and goes with a map of spectra or a table of points")
        assert given.image is not None
        contents.take_image(image, given.image.name, must_fit=True)
    if given.pixel_um:
        contents.pixel_um = given.pixel_um, given.pixel_um
    specimen = _mapped(name, contents, given) if contents.cube else _without_spectra(name, contents)
    excluded = None if contents.is_mapped is None or contents.is_mapped.all() else ~contents.is_mapped
    if not contents.pixel_um and specimen.shape != (1, 1):
        contents.notes.append(NO_SCALE)
    specimen = replace(
        specimen,
        pixel_um=None,
        beam_kv=given.beam_kv or contents.beam_kv or None,
        labels=contents.labels,
        classes=contents.classes,
        colors=contents.colors,
        is_resin=contents.is_resin,
        excluded=excluded,
        notes=tuple(contents.notes),
    )
    if contents.pixel_um and specimen.shape != (1, 1):
        specimen = _with_square_pixels(specimen, contents.pixel_um)
    if given.simulate_spectra and specimen.labels is not None and not specimen.channels:
        return with_simulated_spectra(specimen)
    return specimen


def _without_spectra(name: str, contents: Contents) -> Specimen:
    assert contents.image is not None
    return Specimen(name, wire_image(contents.image))


def _mapped(name: str, contents: Contents, given: Given) -> Specimen:
    assert contents.cube is not None
    channels = _channels(contents.channels, contents.cube.depth, given)
    check_channels(channels)
    if contents.cube.shape == (1, 1):
        return Specimen(name, wire_image(contents.cube.totals), channels, contents.cube)
    if contents.cube.dtype.kind == "f":
        count_spectra(contents)
    cube = contents.cube
    if contents.positions is None and not _reaches_every_edge(cube):
        _leave_out_margins(contents, cube.totals)
    if cube.shape[0] == 1:
        contents.notes.append("it is a line scan, mapped as one row of square pixels, so shares are of its length")
    if contents.image is not None and contents.positions is None and not np.ptp(contents.image):
        contents.notes.append("the image is blank, and is left out")
        contents.image = None
    if contents.image is None:
        contents.notes.append("there is no image of the mapped area, so total counts stand in for it; give --image")
        stand_in = wire_image(cube.totals / max(cube.totals.max(), 1))
        return Specimen(name, stand_in, channels, cube, offset=(0, 0), positions=contents.positions)
    image = contents.image
    if image.shape[:2] != cube.shape:
        contents.notes.append(f"the image was resampled from {image.shape[0]} x {image.shape[1]} to the spectra's grid")
        image = _resized(image, cube.shape)
    return Specimen(name, wire_image(image), channels, cube, positions=contents.positions)


def _channels(found: Channels | None, count: int, given: Given) -> Channels:
    if found is not None and not isinstance(found, EnergyAxis):
        if given.channel_ev or given.first_channel_ev is not None:
            raise Unreadable("its channels are element windows, which have no energy axis to give")
        return found
    if found is None and not given.channel_ev:
        raise Unreadable(
            "it gives no energies for its channels; give --channel-ev, and --first-channel-ev unless that is 0"
        )
    axis = found or EnergyAxis(0.0, 1.0, count)
    return EnergyAxis(
        axis.offset_kev if given.first_channel_ev is None else given.first_channel_ev / 1000,
        given.channel_ev / 1000 if given.channel_ev else axis.step_kev,
        count,
    )


def _reaches_every_edge(cube: Cube) -> bool:
    """A quick look at the top and bottom rows, which spares most maps from being read twice."""
    rows = np.stack([cube.read_rows(top, top + 1).any(axis=1) for top in (0, cube.shape[0] - 1)])
    return bool(rows.any(axis=1).all() and rows[:, [0, -1]].any(axis=0).all())


def _leave_out_margins(contents: Contents, totals: np.ndarray) -> None:
    is_mapped = np.ones(totals.shape, bool) if contents.is_mapped is None else contents.is_mapped
    has_counts = (totals > 0) & is_mapped
    if not has_counts.any():
        raise Unreadable("it has no counts at all")
    rows, columns = (np.flatnonzero(has_counts.any(axis=axis)) for axis in (1, 0))
    box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    is_inside = np.zeros(totals.shape, bool)
    is_inside[box] = True
    if np.sum(is_mapped & ~is_inside) * totals[has_counts].sum() / is_inside.sum() > _MISSED_COUNTS:
        contents.is_mapped = is_mapped & is_inside
        contents.notes.append(
            f"only rows {rows[0]} to {rows[-1]} and columns {columns[0]} to {columns[-1]} have counts; "
            "the rest was not mapped, and is left out"
        )


def _resized(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    resized = resize_local_mean(image, shape, preserve_range=True, channel_axis=2 if image.ndim == 3 else None)
    return np.round(resized).astype(image.dtype) if image.dtype.kind == "u" else resized


def _with_square_pixels(specimen: Specimen, pixel_um: PixelSize) -> Specimen:
    """Rows or columns are repeated along the longer side of a pixel. The whole area stays as it is."""
    down, across = pixel_um
    finer = min(pixel_um)
    if max(pixel_um) > _MOST_STRETCH * finer:
        raise Unreadable(f"its pixels would be {down:.4g} by {across:.4g} µm; give --pixel-um")
    if down == across or max(pixel_um) < (1 + _NEARLY_SQUARE) * finer:
        return replace(specimen, pixel_um=across if np.isclose(down, across) else (down * across) ** 0.5)
    height, width = specimen.shape
    shape = round(height * down / finer), round(width * across / finer)
    side_um = (height * down * width * across / (shape[0] * shape[1])) ** 0.5
    note = (
        f"its pixels are {down:.4g} µm high and {across:.4g} wide, so its {height} x {width} were stretched to "
        f"{shape[0]} x {shape[1]} square ones; each spectrum counts once"
    )
    return replace(specimen.stretched(shape), pixel_um=side_um, notes=(*specimen.notes, note))
