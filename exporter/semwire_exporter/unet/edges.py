"""Training a boundary U-Net on numbered regions, with a loss that weighs the pixels where its topology is wrong."""

from collections.abc import Iterable

import numpy as np
import torch
from skimage.measure import label
from torch import Tensor
from torch.nn.functional import softplus

from semwire_exporter.unet.patches import PatchTask
from semwire_node.instruments.specimen import Specimen
from semwire_node.stages.topology import TopologyErrors, borders

CLASSES = ("Inside", "Boundary")
# Gaps are looked for at the stricter level and splits at the laxer, so an edge must be right with room to spare.
_LEVELS = (-1.0, 1.0)


def _pieces(regions: Tensor) -> np.ndarray:
    """A patch can cut a region in two, and each piece is then a region."""
    return label(regions.cpu().numpy(), background=-1, connectivity=1) - 1


class EdgeTask(PatchTask):
    def _read_labels(self, specimens: list[Specimen]) -> tuple[tuple[str, ...], list[np.ndarray]]:
        return CLASSES, [np.asarray(each.labels, np.int32) for each in specimens]

    def _answers(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        """Class-balanced cross-entropy; and, from a fifth of the training on, more of it on gaps and false splits."""
        odds, truths = outputs[:, 1] - outputs[:, 0], list(map(_pieces, answers))
        edges, known = np.stack(list(map(borders, truths))), np.stack(truths) >= 0
        weights = np.where(edges, 0.5 / max(edges.sum(), 1), known * 0.5 / max((known & ~edges).sum(), 1))
        schedule = self._config.training
        if schedule.topology_weight and self._step >= schedule.steps / 5:
            for weight, each, truth in zip(weights, odds.detach().cpu().numpy(), truths, strict=True):
                wrong = (
                    TopologyErrors.of(each > _LEVELS[1], truth).locate()[0],
                    TopologyErrors.of(each > _LEVELS[0], truth).locate()[1],
                )
                weight += schedule.topology_weight * (wrong[0] | wrong[1]) / max(edges.sum(), 1)
        signs, weighted = (
            torch.as_tensor(each, dtype=odds.dtype, device=odds.device) for each in (1 - 2.0 * edges, weights)
        )
        return len(answers) * (softplus(signs * odds) * weighted).sum()

    def held_out_error(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
        """Topological errors, as a share of those and the true regions together."""
        errors = regions = 0
        for outputs, answers in pairs:
            truth = _pieces(answers[0])
            errors += TopologyErrors.of((outputs[0, 1] > outputs[0, 0]).cpu().numpy(), truth).count
            regions += truth.max() + 1
        return float(errors / (errors + regions))
