"""Training a boundary U-Net on numbered regions, with a loss that weighs the pixels where its topology is wrong."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy import ndimage
from skimage.measure import label
from skimage.segmentation import watershed
from torch import Tensor
from torch.nn.functional import softplus

from semwire_exporter.unet.patches import PatchTask
from semwire_node.instruments.specimen import Specimen
from semwire_node.stages.topology import TopologyErrors, borders, pieces

CLASSES = ("Inside", "Boundary")
# Gaps are looked for at a stricter level of the log odds and splits at a laxer, so an edge must be right with room to
# spare. The room is drawn afresh each time, or the network learns to sit just at it.
_MOST_ROOM = 2.0
_USUAL_ERROR_PX = 50


def _pulls(odds: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Weights on the pixels of each topological error: positive towards an edge, and negative away from one."""
    import os

    strict, lax = (TopologyErrors.of(odds > sign * rng.uniform(0, _MOST_ROOM), truth) for sign in (1, -1))
    gaps, splits = strict.locate()[0], lax.locate()[1]
    if gaps.any() and os.environ["EP"] == "1":
        # The gap is closed along the network's own ridge, if that lies near the true boundary.
        near = ndimage.maximum_filter(borders(truth), 7)
        seeds = (truth + 1) * ~near
        seeds += (truth + 1) * (np.bincount(seeds.ravel(), minlength=truth.max() + 2) == 0)[truth + 1] * ~borders(truth)
        ridge = borders(watershed(odds, seeds, mask=truth >= 0) - 1)
        gaps = ridge & ndimage.maximum_filter(gaps, 7) & (strict._ours > 0)
    errors = label(gaps + 2 * (splits & ~gaps))
    return (gaps * 2.0 - (errors > 0)) * np.sqrt(_USUAL_ERROR_PX / np.bincount(errors.ravel()).clip(8))[errors]


class EdgeTask(PatchTask):
    def _read_labels(self, specimens: list[Specimen]) -> tuple[tuple[str, ...], list[np.ndarray]]:
        return CLASSES, [np.asarray(each.labels, np.int32) for each in specimens]

    def _answers(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        """Class-balanced cross-entropy; and, from a fifth of the training on, more of it on gaps and false splits."""
        odds, truths = outputs[:, 1] - outputs[:, 0], [pieces(each) for each in answers.cpu().numpy()]
        edges, known = np.stack(list(map(borders, truths))), np.stack(truths) >= 0
        weights = np.where(edges, 0.5 / max(edges.sum(), 1), known * 0.5 / max((known & ~edges).sum(), 1))
        schedule = self._config.training
        pulls = np.where(edges, weights, -weights)[None]
        if schedule.topology_weight and self._step >= schedule.steps / 5:
            rng, maps = np.random.default_rng(self._step), zip(odds.detach().cpu().numpy(), truths, strict=True)
            located = np.stack([_pulls(each, truth, rng) for each, truth in maps])
            pulls = np.stack([pulls[0], schedule.topology_weight * located / max(edges.sum(), 1)])
        pull = torch.as_tensor(pulls, dtype=odds.dtype, device=odds.device)
        return len(answers) * (softplus(-pull.sign() * odds) * pull.abs()).sum()

    def held_out_error(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
        """Topological errors, as a share of those and the true regions together."""
        errors = regions = 0
        for outputs, answers in pairs:
            truth = pieces(answers[0].cpu().numpy())
            errors += TopologyErrors.of((outputs[0, 1] > outputs[0, 0]).cpu().numpy(), truth).count
            regions += truth.max() + 1
        return float(errors / (errors + regions))
