"""The one shape in which stored and simulated maps reach the rest of the program."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from semwire.wire.messages import Channels
from semwire_node.instruments.patterns import pattern

Measure = Callable[[np.ndarray, np.random.Generator], np.ndarray]

NO_SCALE = "no pixel size is known, so lengths and areas are in pixels; give --pixel-um"
_PLANES = ("image", "labels", "sources", "is_resin", "excluded", "repeats")


def wire_image(image: np.ndarray) -> np.ndarray:
    """In a type that a worker takes."""
    return image.astype(image.dtype.name if image.dtype.name in ("uint8", "uint16") else np.float32, copy=False)


def _no_spectra(yx: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.zeros((len(yx), 0), np.uint8)


@dataclass(frozen=True, eq=False)
class Specimen:
    """An image on which points can be measured. A single spectrum is one pixel; an image alone has no channels."""

    name: str
    image: np.ndarray
    channels: Channels = ()
    measure: Measure = _no_spectra
    """(n, 2) pixels to (n, channels) counts or values."""
    pixel_um: float | None = None
    beam_kv: float | None = None
    labels: np.ndarray | None = None
    """(h, w) indices into `classes`; -1 is left out of training and scores."""
    classes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What a reader of any result must know, such as what is simulated."""
    offset: tuple[int, int] | None = None
    """Where points lie against the image, if that is known."""
    positions: np.ndarray | None = None
    """The only pixels that can be measured, if not all can."""
    kind: str = "counts"
    sources: np.ndarray | None = None
    """Where spectra are made from labels: the class whose spectrum each pixel gives. One past the last is resin."""
    colors: tuple[str, ...] = ()
    """The vendor's, of the `classes`."""
    is_resin: np.ndarray | None = None
    """Beside `labels`: where the vendor found no specimen."""
    excluded: np.ndarray | None = None
    """Where the file has nothing."""
    repeats: np.ndarray | None = None
    """Where a pixel gives another's spectrum, for the map was stretched."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.image.shape[0], self.image.shape[1]

    def has_own_spectrum(self) -> np.ndarray:
        has_one = np.full(self.shape, self.positions is None)
        if self.positions is not None:
            has_one[tuple(self.positions.T)] = True
        for lacking in (self.excluded, self.repeats):
            if lacking is not None:
                has_one &= ~lacking
        return has_one

    def fixed_points(self, name: str, fraction: float, rng: np.random.Generator) -> np.ndarray:
        """A pattern, in scan order. A fraction of 1, or a table of points, gives all that there are."""
        has_one = self.has_own_spectrum()
        if fraction == 1 or self.positions is not None:
            return np.argwhere(has_one)
        yx = pattern(name, self.shape, fraction, rng)
        return yx if self.excluded is None else yx[~self.excluded[tuple(yx.T)]]

    def crop(self, name: str, corner: tuple[int, int], shape: tuple[int, int]) -> Specimen:
        window = tuple(slice(start, start + side) for start, side in zip(corner, shape, strict=True))

        def measure(yx: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            return self.measure(yx + np.array(corner), rng)

        positions = self.positions
        if positions is not None:
            positions = positions - corner
            positions = positions[((positions >= 0) & (positions < shape)).all(axis=1)]
        return replace(self, name=name, measure=measure, positions=positions, **self._planes(window))

    def stretched(self, shape: tuple[int, int]) -> Specimen:
        """To more rows or columns."""
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(self.shape, shape, strict=True)
        )
        middles = [(2 * np.arange(old) + 1) * new // (2 * old) for old, new in zip(self.shape, shape, strict=True)]
        repeats = np.ones(shape, bool)
        repeats[np.ix_(*middles)] = False

        def measure(yx: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            return self.measure(np.stack([rows[yx[:, 0]], columns[yx[:, 1]]], axis=1), rng)

        positions = self.positions
        if positions is not None:
            positions = np.stack([middles[axis][positions[:, axis]] for axis in range(2)], axis=1)
        planes = self._planes(np.ix_(rows, columns))
        planes["repeats"] = repeats
        return replace(self, measure=measure, positions=positions, **planes)

    def _planes(self, where: tuple[Any, ...]) -> dict[str, Any]:
        return {name: plane[where] for name in _PLANES if (plane := getattr(self, name)) is not None}
