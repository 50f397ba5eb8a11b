"""Everything the class-free model derives from one field under one set of field-wide estimates."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from semwire_node.arrays import Work, grown, slices
from semwire_node.graph.joint import JointGraph
from semwire_node.inference.bundle import Block
from semwire_node.inference.classfree.company import in_company
from semwire_node.inference.classfree.evidence import TOP, Beliefs, beliefs_of
from semwire_node.inference.classfree.greys import GreyTable, grey_table
from semwire_node.inference.greyscale import GreyImage, Scale
from semwire_node.inference.inputs import positions
from semwire_node.phases.corrections import Division, share_by_grey
from semwire_node.phases.counting import Mixture
from semwire_node.phases.found import Found
from semwire_node.phases.pooling import Read

_SLICE_PIXELS = 4096
_CROSS = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))


class ImageView:
    def __init__(self, scanned: np.ndarray, scale: Scale, block: Block) -> None:
        self.scale = scale
        self.planes = GreyImage.empty(scanned)
        self.features = np.zeros((scanned.size, block.output_shapes[0][1]), np.float32)
        self._block = block

    def load(self, image: np.ndarray, window: tuple[slice, slice]) -> Work:
        self.planes.load(image, self.scale, window)
        for part in slices(self.planes.around(window), _SLICE_PIXELS):
            self.features[part] = self._block(self.planes.prepare(part))[0]
            yield 3 * len(part)

    def smooth_at(self, yx: np.ndarray, offset: tuple[int, int]) -> np.ndarray:
        return self.planes.smooth[positions(yx, offset, self.planes.smooth.shape)]

    def roughness_at(self, yx: np.ndarray, offset: tuple[int, int]) -> np.ndarray:
        """The log of how far the pixels there stray from the smoothed image."""
        strays = np.zeros(len(yx), np.float32)
        for down, right in _CROSS:
            at = positions(yx, (offset[0] + down, offset[1] + right), self.planes.grey.shape)
            strays += np.abs(self.planes.grey[at] - self.planes.smooth[at])
        return np.log1p(strays)

    def as_share(self, grey: float) -> float:
        """Of the image's full scale."""
        return self.scale.median + grey * self.scale.noise


class SortedPoints:
    """These are a field's points as they were at one time, with their order by coordinate."""

    def __init__(self, graph: JointGraph, image: ImageView, read: Read, total: Read) -> None:
        self.yx = graph.yx
        self.image = image
        self.read = read
        """Gives binned counts."""
        self.total = total
        """Gives summed counts on all channels."""
        pixels = self.yx[:, 0] * graph.shape[1] + self.yx[:, 1]
        self.order = np.argsort(pixels).astype(np.int32)
        around = graph.nearest.points[pixels[self.order]]
        self.around = np.where(around < 0, self.order[:, None], around)
        """(n, k): the nearest points of each of `order`, itself first."""

    @cached_property
    def around_ranks(self) -> np.ndarray:
        """`around`, as places in `order`."""
        ranks = np.empty_like(self.order)
        ranks[self.order] = np.arange(len(self.order))
        return ranks[self.around]

    def looks(self, offset: tuple[int, int]) -> Generator[int, None, np.ndarray]:
        looks = []
        for part in slices(self.yx[self.order], 4 * _SLICE_PIXELS):
            looks.append(np.stack([self.image.smooth_at(part, offset), self.image.roughness_at(part, offset)], axis=1))
            yield len(part)
        return np.concatenate(looks)


def _no_beliefs() -> Beliefs:
    return Beliefs(np.zeros((0, TOP), np.int16), np.zeros((0, TOP), np.float32))


@dataclass
class PhaseView:
    """Phases are numbered as in `found` here; `ids` gives the run's id of each."""

    found: Found
    ids: list[int]
    offset: tuple[int, int]
    grey_divisions: list[Division]

    def __post_init__(self) -> None:
        self.raw = _no_beliefs()
        """From each point's own counts; and, for those that a fit has seen, which phases are common nearby."""
        self.pooled = _no_beliefs()
        """After messages from the points around it."""
        self.table: GreyTable
        self._doses = np.zeros(0, np.float32)
        self.spectra = self.found.phases()

    def add_phase(self, key: int, founder: Mixture) -> None:
        self.found = self.found.joined(founder, np.array([self.found.phase_count]))
        self.spectra = self.spectra.join(founder)
        self.ids = [*self.ids, key]

    def believe(self, points: np.ndarray, counts: np.ndarray, image: ImageView, yx: np.ndarray) -> None:
        """Judge these points by their tempered counts; and by their grey only where a user has taught that."""
        rows = int(points.max()) + 1
        self.raw = Beliefs(grown(self.raw.phases, rows), grown(self.raw.chances, rows))
        self.pooled = Beliefs(grown(self.pooled.phases, rows), grown(self.pooled.chances, rows))
        self._doses = grown(self._doses, rows)
        self._doses[points] = counts.sum(axis=1)
        posterior = self.found.posterior(counts)
        for division in self.grey_divisions:
            greys = image.scale.median + image.scale.noise * image.smooth_at(yx[points], self.offset)
            share_by_grey(posterior, self.ids, division, greys)
        beliefs = beliefs_of(posterior)
        for held in (self.raw, self.pooled):
            held.phases[points], held.chances[points] = beliefs

    def lean_on_company(self, points: SortedPoints) -> None:
        """Once every point has been judged by its counts."""
        beliefs = self.raw.phases[points.order], self.raw.chances[points.order]
        greys = points.image.smooth_at(points.yx[points.order], self.offset)
        beliefs = in_company(beliefs, self._doses[points.order], points.around_ranks, greys, points.image.scale.spread)
        for held in (self.raw, self.pooled):
            held.phases[points.order], held.chances[points.order] = beliefs

    def tabulate(self, points: SortedPoints) -> None:
        """Relate grey to phase. Points of a batch that are yet to be judged have no say."""
        planes = points.image.planes
        self.raw = Beliefs(*(grown(part, len(points.order)) for part in self.raw))
        at = positions(points.yx[points.order], self.offset, planes.scanned.shape)
        counted = planes.scanned[at] & (self.raw.chances[points.order, 0] > 0)
        labels, beside = self.raw.phases[points.around[counted, :2], 0].T
        self.table = grey_table(planes.bins[at][counted], labels.copy(), beside, len(self.ids))
