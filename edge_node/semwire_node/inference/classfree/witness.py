"""The class-free model's account of its points."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from semwire_node.arrays import slices
from semwire_node.inference.classfree.image import ImageView
from semwire_node.inference.classfree.placement import Placement
from semwire_node.inference.classfree.view import PhaseView
from semwire_node.inference.classfree.voting import Voting
from semwire_node.inference.witness import Appraisal, HeldOut
from semwire_node.phases.counting import distance, shares, tempered
from semwire_node.phases.pooling import Read

_SLICE_POINTS = 500
# A hole shows within a few counts.
_HOLE_CONTRAST = 0.5


@dataclass(frozen=True)
class PointWitness:
    """It holds until the segmenter next works."""

    placed: Placement
    image: ImageView
    view: PhaseView
    voting: Voting
    read: Read
    counts_for_a_name: float

    def held_out(self, points: np.ndarray) -> HeldOut:
        said, confidence = self.voting.without_own((self.placed.graph, self.image, self.view), points)
        return HeldOut(said, 1 - confidence, np.array(self.view.ids)[self.view.raw.phases[points, 0]])

    def appraise(self, classes: int) -> Generator[int, None, Appraisal]:
        view = self.view
        points = len(self.placed.sources)
        rows = view.raw.phases[:points, 0]
        models = shares(view.spectra.sums).astype(np.float32)
        totals = view.spectra.sums.sum(axis=1)
        misfits = view.misfits[:points]
        misfits[self.placed.is_hole[:points]] = 0
        for part in slices(np.flatnonzero(np.isnan(misfits)), _SLICE_POINTS):
            misfits[part] = distance(tempered(self.read(part)), models[rows[part]], totals[rows[part]])[1]
            yield 15 * len(part)
        ids = np.array(view.ids)
        apart = -np.log(np.clip(np.sqrt(models) @ np.sqrt(models).T, 1e-3, 1))
        lacking = np.zeros(classes + 1)
        counted = np.maximum(np.bincount(rows, view.doses[:points], len(ids)), totals)
        lacking[ids] = np.maximum(1 - counted / self.counts_for_a_name, 0)
        if view.hole is not None:
            apart[view.hole] = apart[:, view.hole] = _HOLE_CONTRAST
            lacking[ids[view.hole]] = 0
        contrasts = np.full((classes + 1, classes + 1), _HOLE_CONTRAST, np.float32)
        contrasts[np.ix_(ids, ids)] = apart
        rivals = np.zeros_like(contrasts)
        rivals[np.ix_(ids, ids)] = view.table.confusion()
        return Appraisal(ids[rows], view.doses[:points], misfits, contrasts, rivals, lacking)
