"""The one shape in which stored and simulated maps reach the rest of the program."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from semwire.wire.messages import Channels
from semwire_node.instruments.patterns import pattern

Measure = Callable[[np.ndarray, np.random.Generator], np.ndarray]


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
    pixel_um: float = 1.0
    """0 from a reader that found no scale, until `scaled` has been through it."""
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

    @property
    def shape(self) -> tuple[int, int]:
        return self.image.shape[0], self.image.shape[1]

    def scaled(self, pixel_um: float | None) -> "Specimen":
        notes = self.notes
        if not (pixel_um or self.pixel_um) and self.shape != (1, 1):
            notes += ("the file gives no pixel size; 1 µm is assumed",)
        return replace(self, pixel_um=pixel_um or self.pixel_um or 1.0, notes=notes)

    def fixed_points(self, name: str, fraction: float, rng: np.random.Generator) -> np.ndarray:
        """A pattern, or all the points there are."""
        return pattern(name, self.shape, fraction, rng) if self.positions is None else self.positions

    def crop(self, name: str, corner: tuple[int, int], shape: tuple[int, int]) -> "Specimen":
        window = tuple(slice(start, start + side) for start, side in zip(corner, shape, strict=True))
        labels = None if self.labels is None else self.labels[window]

        def measure(yx: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            return self.measure(yx + np.array(corner), rng)

        sources = None if self.sources is None else self.sources[window]
        return replace(self, name=name, image=self.image[window], labels=labels, measure=measure, sources=sources)
