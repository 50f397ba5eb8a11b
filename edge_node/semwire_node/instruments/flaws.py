"""The ordinary flaws of a real SEM, for any specimen, simulated or stored."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from semwire.wire.messages import EnergyAxis, Registration
from semwire_node.chemistry.detector import Detector
from semwire_node.chemistry.emission import ASSUMED_KV, Spectrometer
from semwire_node.chemistry.formulas import composition_of
from semwire_node.chemistry.minerals import RESIN, mineral
from semwire_node.instruments import textures
from semwire_node.instruments.specimen import Specimen
from semwire_node.settings import Settings

# Of a mineral's counts. Element windows miss resin's carbon, and see only its continuum.
_RESIN_IN_WINDOWS = 0.06
_RESIN_IN_SPECTRA = 0.4
_RESIN_GREY = 0.25
_LETTER_PX = 3


class Flaws(Settings):
    """Drifts grow evenly with the points that are measured, and reach their size at `points`."""

    offset_px: tuple[float, float] = (0.0, 0.0)
    turn_deg: float = 0.0
    scale: float = Field(1.0, gt=0)
    drift_px: tuple[float, float] = (0.0, 0.0)
    axes: Literal["straight", "swapped", "mirrored"] = "straight"
    empty_share: float = Field(0.0, ge=0, le=1)
    dead_after: float | None = None
    """The share of `points` after which the detector gives nothing."""
    mapped_share: float = Field(1.0, ge=0, le=1)
    """Of the frame, about its centre. The rest gives nothing."""
    stray_counts: float = Field(0.0, ge=0)
    """The noise in a spectrum that should be empty, as with a blanked beam."""
    energy_ev: float = 0.0
    energy_drift_ev: float = 0.0
    resin_share: float = Field(0.0, ge=0, le=1)
    data_bar_px: int = Field(0, ge=0)
    second_channel: Literal["none", "noise", "inverted"] = "none"
    points: int = Field(7500, gt=0)

    def registration(self, shape: tuple[int, int]) -> Registration:
        """Where the beam really goes."""
        turn = np.radians(self.turn_deg)
        matrix = self.scale * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        matrix = matrix * (1, -1) if self.axes == "mirrored" else matrix
        centre = (np.array(shape) - 1) / 2
        down, right = centre - matrix @ centre + self.offset_px
        first, second = (matrix[:, ::-1] if self.axes == "swapped" else matrix).tolist()
        drift = (0.0, 0.0, 0.0), (float(self.points), *self.drift_px)
        return Registration((down, right), (tuple(first), tuple(second)), drift)


def with_flaws(specimen: Specimen, flaws: Flaws, seed: int = 0) -> Specimen:
    """The specimen as a flawed instrument gives it, from its first point on. Labels stay where the image has them."""
    rng = np.random.default_rng(seed)
    if flaws.resin_share:
        specimen = _in_resin(specimen, flaws.resin_share, rng)
    if flaws.data_bar_px:
        specimen = _with_data_bar(specimen, flaws.data_bar_px, rng)
    if flaws.second_channel != "none":
        image = specimen.image
        second = image.max() - image if flaws.second_channel == "inverted" else rng.permuted(image)
        specimen = replace(specimen, image=np.dstack([image, second]))
    registration = flaws.registration(specimen.shape)
    measured = 0

    def measure(yx: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        nonlocal measured
        times = measured + np.arange(len(yx))
        measured += len(yx)
        counts = specimen.measure(_reflected(registration.place(yx, times), specimen.shape), rng)
        if (flaws.energy_ev or flaws.energy_drift_ev) and isinstance(specimen.channels, EnergyAxis):
            shifts_ev = flaws.energy_ev + flaws.energy_drift_ev * np.minimum(times / flaws.points, 1)
            counts = _shifted(counts, shifts_ev / 1000 / specimen.channels.step_kev, rng)
        is_empty = rng.random(len(yx)) < flaws.empty_share
        if flaws.dead_after is not None:
            is_empty |= times >= flaws.dead_after * flaws.points
        is_empty |= (np.abs(2 * (yx + 0.5) / specimen.shape - 1) > flaws.mapped_share**0.5).any(axis=1)
        counts = counts.copy()
        counts[is_empty] = rng.poisson(flaws.stray_counts / counts.shape[1], counts[is_empty].shape)
        return counts

    return replace(specimen, measure=measure, notes=(*specimen.notes, "the instrument's flaws are simulated"))


def _reflected(yx: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Beyond the image there is more rock, for which its mirror image stands."""
    sides = np.array(shape)
    folded = yx % (2 * sides)
    return np.where(folded < sides, folded, 2 * sides - 1 - folded)


def _shifted(counts: np.ndarray, channels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each photon moves by a whole number of channels, which is the row's shift on average."""
    whole = np.floor(channels).astype(int)
    further = rng.binomial(counts, (channels - whole)[:, None])
    reach = np.abs(whole).max(initial=0) + 1
    moved = np.zeros((len(counts), counts.shape[1] + 2 * reach), np.int64)
    for row, start in enumerate(reach + whole):
        moved[row, start : start + counts.shape[1]] = counts[row] - further[row]
        moved[row, start + 1 : start + 1 + counts.shape[1]] += further[row]
    return moved[:, reach:-reach]


def _in_resin(specimen: Specimen, share: float, rng: np.random.Generator) -> Specimen:
    lobes = textures.smooth_noise(specimen.shape, max(specimen.shape) / 8, rng)
    is_resin = lobes <= np.quantile(lobes, share)
    noise = np.median(np.abs(np.diff(specimen.image.astype(float), axis=1)))
    grey = _RESIN_GREY * np.percentile(specimen.image, 5) + noise * rng.standard_normal(specimen.shape)
    image = np.where(is_resin, np.maximum(grey, 0), specimen.image).astype(specimen.image.dtype)
    dose = specimen.measure(rng.integers(0, specimen.shape, (200, 2)), rng).sum(axis=1).mean()
    if isinstance(specimen.channels, EnergyAxis):
        spectrometer = Spectrometer(specimen.channels.edges_kev, specimen.beam_kv or ASSUMED_KV, Detector())
        expected = _RESIN_IN_SPECTRA * spectrometer.shares(composition_of(mineral(RESIN).formula))
    else:
        expected = _RESIN_IN_WINDOWS * np.linspace(1.5, 0.5, len(specimen.channels)) / len(specimen.channels)

    def measure(yx: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        counts = specimen.measure(yx, rng).copy()
        on_resin = is_resin[yx[:, 0], yx[:, 1]]
        counts[on_resin] = rng.poisson(dose * expected, (on_resin.sum(), len(expected)))
        return counts

    classes = specimen.classes if RESIN in specimen.classes else (*specimen.classes, RESIN)
    labels = None if specimen.labels is None else np.where(is_resin, classes.index(RESIN), specimen.labels)
    return replace(specimen, image=image, measure=measure, labels=labels, classes=classes)


def _with_data_bar(specimen: Specimen, rows: int, rng: np.random.Generator) -> Specimen:
    """It is drawn over the bottom of the image, with blots for letters."""
    image = specimen.image.copy()
    rows = min(rows, len(image))
    blots = rng.random((rows // 2 // _LETTER_PX, specimen.shape[1] // 2 // _LETTER_PX)) < 0.4
    text = np.kron(blots, np.ones((_LETTER_PX, _LETTER_PX)))
    image[-rows:] = 0
    top = len(image) - rows + rows // 4
    image[top : top + len(text), : text.shape[1]] = text * specimen.image.max()
    labels = None if specimen.labels is None else specimen.labels.copy()
    if labels is not None:
        labels[-rows:] = -1
    return replace(specimen, image=image, labels=labels)
