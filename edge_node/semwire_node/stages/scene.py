"""What a stage takes and gives: a field's image and map, and the regions and objects made of it so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from semwire.mineralogy.regions import Regions, components
from semwire.wire.messages import Phase
from semwire_node.stages.topology import borders

_THINNEST_PX = 3


@dataclass(frozen=True, eq=False)
class Scene:
    image: np.ndarray
    """(h, w, c), as `unit_image` gives it."""
    labels: np.ndarray
    confidence: np.ndarray
    """From 0 to 255."""
    classes: Mapping[int, Phase]
    pixel_um: float | None = None
    repeats: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The labels of the other fields that a stage names."""
    regions: np.ndarray | None = None
    """(h, w) int32 numbers from 1 on; 0 is background."""
    defects: np.ndarray | None = None
    diagram: np.ndarray | None = None

    @property
    def background(self) -> np.ndarray:
        return np.isin(self.labels, [key for key, phase in self.classes.items() if phase.is_background])

    def parted(self, regions: np.ndarray, diagram: np.ndarray) -> Scene:
        """With its classes cut along these regions. A sliver that this leaves joins a neighbour of its own class."""
        pieces = Regions.of(regions.astype(np.int64) << 16 | self.labels.astype(np.uint16))
        first = np.r_[pieces.first, pieces.second]
        second = np.r_[pieces.second, pieces.first]
        count = len(pieces.area)
        solid = np.zeros(count, bool)
        solid[pieces.numbers[~ndimage.maximum_filter(borders(pieces.numbers), _THINNEST_PX)]] = True
        joins = ~solid[first] & (pieces.label[first] & 0xFFFF == pieces.label[second] & 0xFFFF)
        order = np.argsort(pieces.area[second[joins]] + solid[second[joins]] * regions.size)
        host = np.arange(count)
        host[first[joins][order]] = second[joins][order]
        numbers = (1 + components(count, np.arange(count), host))[pieces.numbers] * ~self.background
        used = np.bincount(numbers.ravel()) > 0
        used[0] = False
        return replace(self, regions=used.cumsum(dtype=np.int32)[numbers], defects=None, diagram=diagram)


def majority(regions: np.ndarray, maps: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each region's commonest label over these maps, and its share."""
    pairs, votes = np.unique(
        [regions.astype(np.int64) << 16 | each.astype(np.uint16) for each in maps], return_counts=True
    )
    # In rising order of votes, so that each region's commonest label is written last.
    order = np.argsort(votes, kind="stable")
    labels = np.zeros(regions.max() + 1, np.int16)
    most = np.zeros(len(labels))
    labels[pairs[order] >> 16] = pairs[order].astype(np.int16)
    most[pairs[order] >> 16] = votes[order]
    return labels, most / np.maximum(np.bincount(pairs >> 16, votes), 1)
