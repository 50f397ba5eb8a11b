"""The labelled maps that a training file names."""

from dataclasses import replace
from pathlib import Path

from scipy import ndimage

from semwire.errors import InputError
from semwire_exporter.config import Config
from semwire_node.instruments.readers import read_map
from semwire_node.instruments.specimen import Specimen


def read_labelled_maps(config: Config, folder: Path) -> list[Specimen]:
    specimens = []
    for entry in config.maps:
        specimen = read_map(folder / entry.file)
        if specimen.labels is None or specimen.labels.max() < 0:
            raise InputError("bad_file", f"{folder / entry.file} has no labels to train on")
        # The image moves into the frame of the points and labels.
        shift = (-entry.offset[0], -entry.offset[1], 0)[: specimen.image.ndim]
        specimens.append(replace(specimen, image=ndimage.shift(specimen.image, shift, order=0, mode="nearest")))
    return specimens


def describe_sources(config: Config) -> str:
    names = [Path(entry.file).stem for entry in config.maps] + ["simulated specimens"] * bool(config.simulated)
    return ", ".join(names) + (f"; {config.credit}" if config.credit else "")
