"""The labelled maps, images and simulations that a training file names."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from semwire.errors import InputError
from semwire.wire.messages import Channels, EnergyAxis
from semwire_exporter.config import Config
from semwire_node.chemistry.detector import Detector
from semwire_node.instruments.grains import simulate_grains
from semwire_node.instruments.photons import EdsSettings
from semwire_node.instruments.readers import Given, read_map
from semwire_node.instruments.readers.pictures import read_labelled
from semwire_node.instruments.simulator import Recipe, simulate
from semwire_node.instruments.specimen import Specimen
from semwire_node.instruments.timber import simulate_timber

# Every element from carbon on has a line in this range, and common detectors cover it.
MODEL_AXIS = EnergyAxis(0.22, 0.04, 245)


def read_labelled_maps(config: Config, folder: Path) -> list[Specimen]:
    specimens = []
    for entry in config.maps:
        specimen = read_map(folder / entry.file, Given(simulate_spectra=True))
        if specimen.labels is None or specimen.labels.max() < 0:
            raise InputError("bad_file", f"{folder / entry.file} has no labels to train on")
        # The image moves into the frame of the points and labels.
        shift = (-entry.offset[0], -entry.offset[1], 0)[: specimen.image.ndim]
        specimens.append(replace(specimen, image=ndimage.shift(specimen.image, shift, order=0, mode="nearest")))
    return specimens


def describe_sources(config: Config) -> str:
    names = [Path(entry.file).stem for entry in config.maps] + [Path(entry.folder).name for entry in config.images]
    if config.spectra:
        names.append(Path(config.spectra).stem)
    if config.simulated or config.grains:
        names.append("simulated specimens")
    if config.timber:
        names.append("simulated timber")
    return ", ".join(names) + (f"; {config.credit}" if config.credit else "")


def load_specimens(config: Config, folder: Path) -> list[Specimen]:
    specimens = read_labelled_maps(config, folder)
    if simulated := config.simulated:
        rng = np.random.default_rng(config.seed)
        for _ in range(simulated.specimens):
            detector = Detector(rng.uniform(0.123, 0.145), rng.uniform(0.6, 1.5))
            eds = EdsSettings(
                EnergyAxis(0.0, 0.02, 1000),
                simulated.beam_kv,
                simulated.counts,
                rng.uniform(0, 0.3),
                detector,
            )
            recipe = Recipe(tuple(map(str, rng.permutation(simulated.common))), simulated.rare)
            # Seeds from 2**32 on are for training alone, so any small seed gives an unseen specimen.
            seed = int(rng.integers(1 << 32, 1 << 62))
            specimens.append(simulate(seed, (simulated.side_px,) * 2, recipe, eds))
    for entry in config.images:
        specimens += read_labelled(folder / entry.folder, config.classes or None)
    for number in range(config.timber.specimens if config.timber else 0):
        specimens.append(simulate_timber((config.seed + 1 << 32) + number, (384, 512), log=number % 4 != 3))
    for number in range(config.grains.specimens if config.grains else 0):
        specimens.append(simulate_grains((config.seed + 1 << 32) + number))
    if len({specimen.image[0, 0].size for specimen in specimens}) > 1:
        raise InputError("bad_file", "the training images differ in their number of channels")
    if any(
        each.image.dtype.kind == "f" and not -0.5 <= each.image.min() <= each.image.max() <= 1.5 for each in specimens
    ):
        raise InputError("bad_file", "float images must run from 0 to 1; divide by the detector's full scale")
    return specimens


def split_specimens(specimens: list[Specimen], held_out: float) -> tuple[np.ndarray, np.ndarray]:
    """The indices to train on, and evenly spaced others that choose the best weights."""
    if (total := len(specimens)) < 2:
        raise InputError("bad_file", "this model needs at least two images or maps, for one is held out")
    count = min(total - 1, max(1, round(held_out * total)))
    chosen = ((np.arange(count) + 0.5) * total / count).astype(int)
    return np.setdiff1d(np.arange(total), chosen), chosen


def shared_classes(specimens: list[Specimen]) -> tuple[tuple[str, ...], list[np.ndarray]]:
    """The classes that occur, and each specimen's labels as indices into them."""
    present = [{int(i): s.classes[i] for i in np.unique(s.labels) if i >= 0} for s in specimens]  # type: ignore[arg-type]
    occurring = {name for names in present for name in names.values()}
    classes = tuple(name for name in dict.fromkeys(name for s in specimens for name in s.classes) if name in occurring)
    labels = []
    for specimen, names in zip(specimens, present, strict=True):
        renumbered = np.full(len(specimen.classes) + 1, -1, np.int16)
        renumbered[list(names)] = [classes.index(name) for name in names.values()]
        labels.append(renumbered[specimen.labels])
    return classes, labels


def shared_channels(specimens: list[Specimen]) -> Channels:
    first = specimens[0].channels
    if isinstance(first, EnergyAxis):
        return MODEL_AXIS
    named = [specimen.channels for specimen in specimens if not isinstance(specimen.channels, EnergyAxis)]
    return tuple(name for name in first if all(name.casefold() in map(str.casefold, other) for other in named))
