"""A specimen as a microscope with a stage."""

import time
import zlib
from pathlib import Path

import numpy as np
from pydantic import Field

from semwire import Site
from semwire.errors import InputError
from semwire.wire.messages import MAX_DWELL_S, SETTLE_S
from semwire_node.instruments.dwelling import Dwelling
from semwire_node.instruments.readers import Given, read_map
from semwire_node.instruments.specimen import Specimen
from semwire_node.settings import Settings


class Playing(Settings):
    seed: int = Field(0, ge=0)
    settle_s: float = SETTLE_S
    max_dwell_s: float = MAX_DWELL_S
    """What a pixel's counts took."""
    real_time: bool = False
    """Whether a batch takes as long as it would under a beam."""


class MapSettings(Playing):
    file: Path
    pixel_um: float | None = Field(None, gt=0)


class PlayedSpecimen:
    def __init__(self, specimen: Specimen, settings: Playing) -> None:
        self.pixel_um = specimen.pixel_um
        self.channels = specimen.channels
        self.beam_kv = specimen.beam_kv
        self.notes = specimen.notes
        self.settle_s = settings.settle_s
        self.max_dwell_s = settings.max_dwell_s
        self.can_wait = not settings.real_time
        self._specimen = specimen
        self._settings = settings

    def view(self, site: Site) -> Specimen:
        shape = self._specimen.shape
        if min(site.origin) < 0 or (np.add(site.origin, site.shape) > shape).any():
            raise InputError(
                "outside_field",
                f"field {site.name} of {site.shape} at {site.origin} reaches outside the map of {shape}",
            )
        return self._specimen.crop(site.name, site.origin, site.shape)

    def move_to(self, site: Site) -> None:
        self._view = self.view(site)
        self._dwelling = Dwelling(self._view, self.seed_of(site), self.max_dwell_s)

    def scan(self) -> np.ndarray:
        return self._view.image

    def measure(self, yx: np.ndarray, dwell_s: np.ndarray) -> np.ndarray:
        end_s = time.perf_counter() + dwell_s.sum() + self.settle_s * len(yx)
        counts = self._dwelling(yx, dwell_s)
        if self._settings.real_time:
            time.sleep(max(end_s - time.perf_counter(), 0))
        return counts

    def seed_of(self, site: Site) -> int:
        return zlib.crc32(f"{self._settings.seed} {site.origin}".encode())


def _stored_map(settings: MapSettings, sites: list[Site], folder: Path) -> PlayedSpecimen:
    specimen = read_map(folder / settings.file, Given(pixel_um=settings.pixel_um, simulate_spectra=True))
    if specimen.positions is not None:
        raise InputError("bad_file", f"{settings.file} has spectra at only some pixels; use `semwire replay`")
    played = PlayedSpecimen(specimen, settings)
    for site in sites:
        played.view(site)
    return played


KIND = MapSettings, _stored_map
