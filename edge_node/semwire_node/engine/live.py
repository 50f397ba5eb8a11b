"""The part of a field that is in memory only while the field is being worked on.

A pass takes all input that is waiting, computes in slices, and is painted whole, so nobody sees half
a pass. After each painting the sampler, if anyone has asked for suggestions, surveys what changed.
"""

from collections.abc import Generator

import numpy as np

from semwire.messages import AddPoints, AddTile, FieldWrite, OpenField, SetMask, StartRun
from semwire_node.arrays import Work, slices
from semwire_node.channels import ChannelMap
from semwire_node.engine.legend import Legend
from semwire_node.engine.published import PublishedMap
from semwire_node.inference.classfree.greys import positions
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.model import Model, Patch
from semwire_node.sampling.sampler import Sampler

PhaseSums = dict[int, tuple[int, np.ndarray]]
"""For each class, before merges, its number of measured pixels and their summed data."""


class LiveField:
    def __init__(self, start: StartRun, model: Model, opening: OpenField) -> None:
        self.inputs = FieldInputs(opening.shape, start.kind, len(start.channels))
        self.patches: list[Patch] = []
        self.segmenter = model.segmenter(self.inputs, self.patches)
        self.map = PublishedMap(opening.shape)
        self.sampler: Sampler | None = None
        self.surveyed = -1
        """The revision that the sampler has seen."""
        self._channels = len(start.channels)
        self._painted_yx, self._painted_offset = self.inputs.yx, self.segmenter.offset

    def record(self, write: FieldWrite) -> None:
        """Take in a write that has been checked."""
        if isinstance(write, AddTile):
            self.inputs.add_tile(write.origin, write.image)
        elif isinstance(write, AddPoints):
            self.inputs.add_points(write.yx, write.data)
        elif isinstance(write, SetMask):
            self.inputs.set_mask(write.bits)

    def paint(self, revision: int) -> None:
        for patch in self.patches:
            self.map.paint(patch, revision)
        self.patches.clear()
        yx, offset, marked = self.segmenter.graph.yx, self.segmenter.offset, len(self._painted_yx)
        if offset != self._painted_offset:
            self.map.clear_measured(revision)
            marked = 0
        self.map.mark_measured(positions(yx[marked:], offset, self.map.shape), revision)
        self._painted_yx, self._painted_offset = yx, offset

    def survey(self, legend: Legend, revision: int, measurements: int) -> Work:
        assert self.sampler is not None
        changed, self.surveyed = self.map.changed_blocks(self.surveyed), revision
        yield from self.sampler.survey(self.segmenter, changed, legend.priorities(), legend.lookup(), measurements)

    def phase_sums(self) -> Generator[int, None, PhaseSums]:
        labels = self.map.labels[positions(self._painted_yx, self._painted_offset, self.map.shape)]
        channels, sums = ChannelMap.identity(self._channels), {}
        for key in np.unique(labels[labels >= 0]).tolist():
            members, total = np.flatnonzero(labels == key).astype(np.int32), np.zeros(self._channels)
            for part in slices(members, 1000):
                total += self.inputs.data.total(part, channels)
                yield 20 * len(part)
            sums[key] = len(members), total
        return sums
