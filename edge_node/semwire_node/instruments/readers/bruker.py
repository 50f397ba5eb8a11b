"""Bruker's maps (`.bcf`) and spectra (`.spx`)."""

import re
import tempfile
from pathlib import Path

from semwire_node.instruments.readers import signals
from semwire_node.instruments.readers.contents import Contents, Given, pixel_size


def read_bcf(path: Path, given: Given) -> Contents:
    """Each detector has a map of its own. Only the chosen one is decoded."""
    found = signals.load("bruker", path, lazy=True, index="all")
    chosen, notes = signals.choose_spectra(found, given)
    chosen["data"] = chosen["data"].to_delayed().item().compute(scheduler="synchronous")
    contents = signals.spectra_of(chosen)
    contents.notes += notes
    # The library gives a map its pixels' height for their width too.
    microscope = chosen["original_metadata"]["Microscope"]
    contents.pixel_um = pixel_size(microscope.get("DY"), microscope.get("DX"))
    signals.add_best_image(contents, [each for each in found if each["data"].ndim == 2])
    return contents


def read_spx(path: Path, given: Given) -> Contents:
    """Esprit writes numbers as Windows is set to, and the library reads only a path."""
    with tempfile.TemporaryDirectory(prefix="semwire-") as scratch:
        with_points = Path(scratch, "spectrum.spx")
        with_points.write_bytes(re.sub(rb"(>\s*-?\d+),(\d+(?:[Ee][-+]?\d+)?\s*<)", rb"\1.\2", path.read_bytes()))
        return signals.contents_of(signals.load("bruker", with_points), given)
