"""A Thermo Fisher Phenom, through its proprietary PyPhenom package.

It has never been run on a real one. The calls are those that public programs make, and are tested against a stand-in.
"""

import importlib
from pathlib import Path

import numpy as np
from pydantic import Field

from semwire import EnergyAxis, Site
from semwire.errors import InputError
from semwire_node.settings import Settings

_METRES_A_UM = 1e-6
# A spot ends by its time, never by its counts.
_MOST_COUNTS = 10**9


class PhenomSettings(Settings):
    pixel_um: float = Field(gt=0)
    beam_kv: float = Field(gt=0)
    """As it is set on the instrument."""
    corner_mm: tuple[float, float]
    """The stage's (x, y) when the run's pixel (0, 0) lies in the middle of the picture."""
    stage_signs: tuple[int, int] = (1, -1)
    """Which way the stage's x runs along the columns, and its y down the rows."""
    offset_kev: float = 0.0
    step_kev: float = 0.01
    channel_count: int = 2048
    frames: int = Field(4, ge=1)
    settle_s: float = 0.05
    max_dwell_s: float = 1.0


class Phenom:
    notes = ("the Phenom driver has never been run on a real instrument",)

    def __init__(self, settings: PhenomSettings, sites: list[Site], folder: Path = Path()) -> None:
        try:
            self._ppi = importlib.import_module("PyPhenom")
        except ImportError:
            raise InputError("bad_settings", "the Phenom driver needs Thermo Fisher's PyPhenom package") from None
        self.pixel_um = settings.pixel_um
        self.beam_kv = settings.beam_kv
        self.channels = EnergyAxis(settings.offset_kev, settings.step_kev, settings.channel_count)
        self.settle_s = settings.settle_s
        self.max_dwell_s = settings.max_dwell_s
        self._settings = settings
        self._phenom = self._ppi.Phenom()

    def move_to(self, site: Site) -> None:
        settings = self._settings
        pixel_m = settings.pixel_um * _METRES_A_UM
        row, column = np.add(site.origin, np.divide(site.shape, 2)).tolist()
        x_m, y_m = np.divide(settings.corner_mm, 1000) + np.multiply(settings.stage_signs, (column, row)) * pixel_m
        self._phenom.SetHFW(site.shape[1] * pixel_m)
        self._phenom.MoveTo(float(x_m), float(y_m))
        self._shape = site.shape

    def scan(self) -> np.ndarray:
        height, width = self._shape
        return np.asarray(self._phenom.SemAcquireImage(width, height, self._settings.frames).image)

    def measure(self, yx: np.ndarray, dwell_s: np.ndarray) -> np.ndarray:
        height, width = self._shape
        analyzer = self._ppi.Application.ElementIdentification.EdsJobAnalyzer(self._phenom)
        analyzer.preset = self._phenom.LoadPulseProcessorSettings().spot
        jobs = []
        for (row, column), seconds in zip(yx.tolist(), dwell_s.tolist(), strict=True):
            position = self._ppi.Position(column / width - 0.5, (row / height - 0.5) * height / width)
            jobs.append(analyzer.AddSpot(position, maxTime=seconds, maxCounts=_MOST_COUNTS))
        analyzer.Wait()
        return np.array([job.spotSpectrum.spectrum.data for job in jobs])


KIND = PhenomSettings, Phenom
