"""Everything the class-free model derives from one field under one set of field-wide estimates."""

from dataclasses import dataclass

import numpy as np

from semwire_node.arrays import Work, grown, slices
from semwire_node.inference.bundle import Block
from semwire_node.inference.classfree.evidence import TOP, Beliefs, beliefs_of
from semwire_node.inference.classfree.greys import GreyTable, grey_table
from semwire_node.inference.greyscale import GreyImage, Scale
from semwire_node.inference.inputs import positions
from semwire_node.phases.discovery import Found

_SLICE_PIXELS = 4096


class ImageView:
    def __init__(self, scanned: np.ndarray, scale: Scale, block: Block) -> None:
        self.scale = scale
        self.picture = GreyImage.empty(scanned)
        self.features = np.zeros((scanned.size, block.output_shapes[0][1]), np.float32)
        self._block = block

    def load(self, image: np.ndarray, window: tuple[slice, slice]) -> Work:
        self.picture.load(image, self.scale, window)
        for part in slices(self.picture.around(window), _SLICE_PIXELS):
            self.features[part] = self._block(self.picture.prepare(part))[0]
            yield 3 * len(part)


def _no_beliefs() -> Beliefs:
    return Beliefs(np.zeros((0, TOP), np.int16), np.zeros((0, TOP), np.float32))


@dataclass
class PhaseView:
    """Phases are numbered by their row in `found.phases` here; `ids` gives the run's id of each."""

    found: Found
    ids: list[int]
    offset: tuple[int, int]

    def __post_init__(self) -> None:
        self.raw = _no_beliefs()
        """From each point's own counts."""
        self.pooled = _no_beliefs()
        """After messages from the points around it."""
        self.table: GreyTable

    def believe(self, points: np.ndarray, counts: np.ndarray) -> None:
        """Judge these points by their tempered counts alone."""
        rows = int(points.max()) + 1
        self.raw, self.pooled = (
            Beliefs(grown(b.phases, rows), grown(b.chances, rows)) for b in (self.raw, self.pooled)
        )
        beliefs = beliefs_of(self.found.posterior(counts))
        for held in (self.raw, self.pooled):
            held.phases[points], held.chances[points] = beliefs

    def tabulate(self, picture: GreyImage, yx: np.ndarray, points: np.ndarray, beside: np.ndarray) -> None:
        """Relate grey to phase from these points and the points `beside` them."""
        at = positions(yx[points], self.offset, picture.scanned.shape)
        seen, labels = picture.scanned[at], self.raw.phases[:, 0]
        self.table = grey_table(picture.bins[at][seen], labels[points[seen]], labels[beside[seen]], len(self.ids))
