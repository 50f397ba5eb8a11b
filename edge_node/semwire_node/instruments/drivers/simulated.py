"""A simulated block of any size. Each field is made when the stage gets there, so grains end at its edges."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from semwire import Site
from semwire_node.instruments.drivers.stored import PlayedSpecimen, Playing
from semwire_node.instruments.flaws import Flaws
from semwire_node.instruments.photons import EdsSettings
from semwire_node.instruments.simulator import Recipe, simulate
from semwire_node.instruments.specimen import Specimen


class SimulatorSettings(Playing):
    counts: float = Field(EdsSettings.counts, gt=0)
    """In a full dwell."""
    grain_px: float = Field(25.0, ge=2)
    particles: bool = True
    round_block: bool = False
    """Whether the fields outside the largest circle hold only resin."""
    flaws: Flaws | None = None


class SimulatedBlock(PlayedSpecimen):
    def __init__(self, settings: SimulatorSettings, sites: list[Site], folder: Path = Path()) -> None:
        self._block = settings
        self._eds = EdsSettings(counts=settings.counts)
        self._recipe = Recipe(grain_px=settings.grain_px, particles=settings.particles)
        corners = np.array([(site.origin, np.add(site.origin, site.shape)) for site in sites])
        self._centre = (corners.max(axis=(0, 1)) + corners.min(axis=(0, 1))) / 2
        self._radius_px = np.ptp(corners, axis=(0, 1)).min() / 2
        super().__init__(simulate(settings.seed, (32, 32), self._recipe, self._eds, settings.flaws), settings)

    def view(self, site: Site) -> Specimen:
        flaws = self._block.flaws
        away_px = np.hypot(*(site.origin + np.array(site.shape) / 2 - self._centre))
        if self._block.round_block and away_px > self._radius_px:
            flaws = Flaws.model_validate(dict(flaws or {}) | {"resin_share": 1.0})
        return replace(simulate(self.seed_of(site), site.shape, self._recipe, self._eds, flaws), name=site.name)


KIND = SimulatorSettings, SimulatedBlock
