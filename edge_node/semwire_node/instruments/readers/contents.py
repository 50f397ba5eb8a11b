"""The one shape in which every reader gives what a file holds, and what the user may add to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from semwire.wire.messages import Channels
from semwire_node.instruments.readers.cubes import Cube

UM_PER_UNIT = {
    "m": 1e6, "inch": 25400.0, "cm": 1e4, "mm": 1e3, "µm": 1.0, "μm": 1.0, "um": 1.0, "micron": 1.0, "microns": 1.0,
    "nm": 1e-3, "å": 1e-4, "pm": 1e-6,
}  # fmt: skip
_SAME_EXTENT = 0.03
_MOST_LISTED = 30

PixelSize = tuple[float, float]
"""In µm, down and across."""


class Unreadable(Exception):
    """Its message is the cause, and goes on from "cannot use FILE:"."""


@dataclass(frozen=True)
class Given:
    """This is what the user knows of a file. It overrides what the file says."""

    image: Path | None = None
    pixel_um: float | None = None
    beam_kv: float | None = None
    channel_ev: float | None = None
    first_channel_ev: float | None = None
    map_number: int | None = None
    """From 1 on, in a file of several maps."""
    encoding: str | None = None
    simulate_spectra: bool = False
    """From the labels of a file that has no spectra."""

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> Given:
        return cls(**{each.name: options[each.name] for each in fields(cls) if each.name in options})


@dataclass
class Contents:
    """A single spectrum is a cube of one pixel, and an image alone has no cube."""

    cube: Cube | None = None
    channels: Channels | None = None
    """None for spectra whose energies the file does not give."""
    image: np.ndarray | None = None
    """It shows the cube's area, at any resolution."""
    pixel_um: PixelSize | None = None
    """Of the cube if there is one, and else of the image."""
    beam_kv: float | None = None
    is_mapped: np.ndarray | None = None
    """False where the file has nothing."""
    positions: np.ndarray | None = None
    """The only pixels that were measured, though all are specimen."""
    labels: np.ndarray | None = None
    classes: tuple[str, ...] = ()
    is_resin: np.ndarray | None = None
    colors: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)

    def leave_out(self, what: str, names: Sequence[str]) -> None:
        if names:
            self.notes.append(f"{what} left out: {listed(names)}")

    def take_image(self, picture: Contents, name: str, must_fit: bool = False) -> None:
        """Use it if it shows the cube's area. It gives the scale and the beam's energy where those are lacking."""
        assert self.cube is not None and picture.image is not None
        shape = np.array(self.cube.shape)
        own = shape * (self.pixel_um or 1.0)
        shown = np.multiply(picture.image.shape[:2], picture.pixel_um or 1.0)
        fits = any(_are_alike(each[0] / each[1], shown[0] / shown[1]) for each in (own, shape))
        problem = (
            f"is {picture.image.shape[0]} x {picture.image.shape[1]}, not the shape of a map of {shape[0]} x {shape[1]}"
        )
        if self.pixel_um and picture.pixel_um and not must_fit:
            fits = _are_alike(own, shown)
            problem = f"shows {shown[0]:.4g} x {shown[1]:.4g} µm, but the map {own[0]:.4g} x {own[1]:.4g}"
        if must_fit and not fits:
            raise Unreadable(f"the image {name} {problem}; crop it to the mapped area")
        if not fits:
            self.notes.append(f"the image {name} {problem}, and is left out")
            return
        self.image = picture.image
        self.notes += [f"{name}: {note}" for note in picture.notes]
        self.beam_kv = self.beam_kv or picture.beam_kv
        if picture.pixel_um and not self.pixel_um:
            self.pixel_um = pixel_size(*(shown / shape))


def _are_alike(one: np.ndarray | float, other: np.ndarray | float) -> bool:
    return bool(np.allclose(one, other, rtol=_SAME_EXTENT, atol=0))


def pixel_size(down: float | None, across: float | None, *, unit: str = "um") -> PixelSize | None:
    """Where only one is known, pixels are square."""
    per_unit = UM_PER_UNIT.get(unit.strip().casefold(), 0.0)
    known = [abs(float(size)) * per_unit for size in (down, across) if size and np.isfinite(size) and per_unit]
    return (known[0], known[-1]) if known else None


def listed(names: Sequence[str]) -> str:
    if len(names) <= _MOST_LISTED:
        return ", ".join(names)
    return f"{', '.join(names[: _MOST_LISTED - 1])}, and {len(names) - _MOST_LISTED + 1} more, up to {names[-1]}"


def choose_map(names: Sequence[str], given: Given, notes: list[str]) -> int:
    """The index of the one to read: the user's, or else the first."""
    numbered = [f"{number} ({name})" for number, name in enumerate(names, 1)]
    index = (given.map_number or 1) - 1
    if index >= len(names):
        raise Unreadable(f"--map is {index + 1} but it holds only {listed(numbered)}")
    if others := numbered[:index] + numbered[index + 1 :]:
        notes.append(f"this is {numbered[index]}; left out, and read with --map: {listed(others)}")
    return index


def companion(beside: Path, *names: str) -> Path | None:
    """The first of these files in the same folder, in any letter case."""
    files = {file.name.casefold(): file for file in sorted(beside.parent.iterdir(), reverse=True)}
    exact = (beside.parent / name for name in names if name and (beside.parent / name).is_file())
    return next(exact, None) or next((files[name.casefold()] for name in names if name.casefold() in files), None)
