"""Stored maps: `.npz` files with `image`, and a `cube` of counts or mineral `labels` or both."""

import zipfile
from pathlib import Path

import numpy as np
from scipy import ndimage

from semwire.wire.messages import Channels, EnergyAxis
from semwire_node.chemistry.minerals import RESIN, mineral, minerals
from semwire_node.instruments.photons import EdsSettings, simulated_eds
from semwire_node.instruments.readers.cubes import Cube, wire_image
from semwire_node.instruments.specimen import Measure, Specimen


def read_npz(path: Path) -> Specimen:
    with zipfile.ZipFile(path), np.load(path) as archive:
        return from_arrays(path.stem, dict(archive), [])


def from_arrays(name: str, arrays: dict[str, np.ndarray], notes: list[str]) -> Specimen:
    eds = EdsSettings(spill=0.0)  # stored labels come from pixels much larger than the beam's reach
    if "image" not in arrays or not ({"cube", "channels"} <= set(arrays) or {"labels", "classes"} <= set(arrays)):
        raise ValueError(
            f"a map needs image, with cube and channels or with labels and classes; it has {', '.join(arrays)}"
        )
    image = arrays["image"]
    for key, axes in (("image", (2, 3)), ("cube", (3,)), ("labels", (2,)), ("mask", (2,))):
        if key in arrays and (arrays[key].ndim not in axes or arrays[key].shape[:2] != image.shape[:2]):
            raise ValueError(f"{key} has shape {arrays[key].shape}, which does not fit an image of {image.shape}")
    labels = arrays.get("labels")
    classes = tuple(map(str, arrays.get("classes", ())))
    if labels is not None:
        if labels.dtype.kind not in "iu" or not -1 <= labels.min() <= labels.max() < len(classes):
            raise ValueError(f"labels must be integers from -1 to {len(classes) - 1}, one for each of classes")
        labels = labels.astype(np.int16)
    beam_kv = float(arrays["beam_kv"]) if "beam_kv" in arrays else None
    sources = None
    if "cube" in arrays:
        channels = _channels(arrays.get("channels", np.zeros(0)), arrays["cube"].shape[2])
        measure: Measure = Cube(arrays["cube"], image.shape[:2])
    else:
        assert labels is not None
        channels = eds.axis
        beam_kv = eds.beam_kv
        measure, sources = _simulate(labels, classes, arrays.get("mask"), eds, notes)
    pixel_um = float(arrays.get("pixel_um", 0.0))
    image = wire_image(image)
    return Specimen(name, image, channels, measure, pixel_um, beam_kv, labels, classes, tuple(notes), sources=sources)


def _channels(described: np.ndarray, count: int) -> Channels:
    if described.shape != (count,):
        raise ValueError(f"the cube has {count} channels but channels describes {described.size}")
    if described.dtype.kind in "US":
        return tuple(described.astype(str).tolist())
    return energy_axis(described)


def energy_axis(described: np.ndarray) -> EnergyAxis:
    count = len(described)
    step = float(described[-1] - described[0]) / max(count - 1, 1)
    axis = EnergyAxis(round(float(described[0]), 6), round(step, 9), count)
    if step <= 0 or np.abs(axis.centres_kev - described).max() > step / 10:
        raise ValueError("channels must be names, or evenly rising energies in keV")
    return axis


def _simulate(
    labels: np.ndarray,
    classes: tuple[str, ...],
    mask: np.ndarray | None,
    eds: EdsSettings,
    notes: list[str],
) -> tuple[Measure, np.ndarray]:
    """Spectra from the labels' formulas. Classes that have no formula become unlabelled in `labels`."""
    known = [i for i, name in enumerate(classes) if name.casefold() in minerals()]
    lacking = (labels >= 0) & ~np.isin(labels, known)
    if lacking.sum() == (labels >= 0).sum():
        raise ValueError("it has no spectra, and none of its classes is a mineral whose formula is known")
    notes.append(f"the spectra are simulated from the labels, {eds.counts:g} counts each")
    for index, pixels in zip(*np.unique(labels[lacking], return_counts=True), strict=True):
        share = 100 * pixels / (labels >= 0).sum()
        notes.append(f"no formula for {classes[index]} ({share:.3g}% of labelled pixels); it is left out of scores")
    labels[lacking] = -1
    # An unlabelled pixel inside the specimen gives the spectrum of the nearest labelled one.
    nearest = ndimage.distance_transform_edt(labels < 0, return_distances=False, return_indices=True)
    phases = np.searchsorted(known, labels[tuple(nearest)]).astype(np.int16)
    if mask is not None:
        phases[~mask.astype(bool)] = len(known)
    formulas = [mineral(name).formula for name in (*(classes[i] for i in known), RESIN)]
    return simulated_eds(phases, formulas, eds), np.array([*known, len(classes)], np.int16)[phases]
