"""A Phenom project (`.elid`): images, each followed by its spots, lines and maps."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from semwire_node.instruments.readers import signals
from semwire_node.instruments.readers.contents import Contents, Given, Unreadable, pixel_size
from semwire_node.instruments.readers.signals import Signal

_EDGES = 4


def read_elid(path: Path, given: Given) -> Contents:
    return contents_of(_load(path), given)


def contents_of(found: list[Signal], given: Given) -> Contents:
    if all(map(_is_image, found)):
        return signals.contents_of(found, given)
    chosen, notes = signals.choose_spectra(found, given)
    contents = signals.spectra_of(chosen)
    contents.notes += notes
    detectors = chosen["original_metadata"]["acquisition"]["scan"]["detectors"]
    contents.beam_kv = abs(detectors["EDS"]["high_tension"]) / 1000
    if "edges" in chosen:
        place = next(i for i, each in enumerate(found) if each is chosen)
        _place_on(contents, signals.picture_of(next(filter(_is_image, found[place::-1]))), chosen["edges"])
    return contents


def _is_image(signal: Signal) -> bool:
    return signal["axes"][-1]["name"] == "x"


def _place_on(contents: Contents, picture: Contents, edges: list[float]) -> None:
    """The map's left, top, right and bottom count from the image's centre, in units of its longer side."""
    assert contents.cube is not None and picture.image is not None
    shape = np.array(picture.image.shape)
    (top, left), (bottom, right) = corners = np.reshape(edges, (2, 2))[:, ::-1] * shape.max() + shape / 2
    contents.pixel_um = pixel_size(*(corners[1] - corners[0]) * (picture.pixel_um or 0) / contents.cube.shape)
    part = picture.image[max(round(top), 0) : round(bottom), max(round(left), 0) : round(right)]
    if part.size and corners.min() > -1 and (corners[1] < shape + 1).all():
        contents.image = part
    else:
        contents.notes.append("the map reaches outside its image, which is left out")


def _load(path: Path) -> list[Signal]:
    """RosettaSciIO reads past a map's rectangle, and gives it the whole image's width. So its reader is extended."""
    library = import_module("rsciio.phenom._api")
    if library.IsGZip(path):
        raise Unreadable("it is from before version 3.8 of Phenom's Element Identification, which cannot be read")

    class Reader(library.ElidReader):  # type: ignore[name-defined]
        numbers: list[float] | None = None

        def _read_CommonAnalysis(self, *arguments: Any) -> Any:
            common = super()._read_CommonAnalysis(*arguments)
            self.numbers = []
            return common

        def _read_float64(self) -> float:
            number = super()._read_float64()
            if self.numbers is not None and len(self.numbers) < _EDGES:
                self.numbers.append(number)
            return number

        def _read_MapAnalysis(self, *arguments: Any) -> Signal:
            return super()._read_MapAnalysis(*arguments) | {"edges": self.numbers}

    return Reader(str(path)).dictionaries
