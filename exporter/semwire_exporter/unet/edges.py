"""Training a boundary U-Net on numbered regions, with a loss that weighs the pixels where its topology is wrong."""

from collections.abc import Iterable

import numpy as np
import torch
from skimage.measure import label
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


def _weights(odds: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """On the pixels of each topological error. A small one gets more on each pixel, for it counts as much."""
    gaps = TopologyErrors.of(odds > rng.uniform(0, _MOST_ROOM), truth).locate()[0]
    splits = TopologyErrors.of(odds > -rng.uniform(0, _MOST_ROOM), truth).locate()[1]
    errors = label(gaps + 2 * splits)
    return (errors > 0) * np.sqrt(_USUAL_ERROR_PX / np.bincount(errors.ravel()).clip(8))[errors]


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
        if schedule.topology_weight and self._step >= schedule.steps / 5:
            rng = np.random.default_rng(self._step)
            for weight, each, truth in zip(weights, odds.detach().cpu().numpy(), truths, strict=True):
                weight += schedule.topology_weight * _weights(each, truth, rng) / max(edges.sum(), 1)
        signs, weighted = (
            torch.as_tensor(each, dtype=odds.dtype, device=odds.device) for each in (1 - 2.0 * edges, weights)
        )
        return len(answers) * (softplus(signs * odds) * weighted).sum()

    def held_out_error(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
        """Topological errors, as a share of those and the true regions together."""
        errors = regions = 0
        for outputs, answers in pairs:
            truth = pieces(answers[0].cpu().numpy())
            errors += TopologyErrors.of((outputs[0, 1] > outputs[0, 0]).cpu().numpy(), truth).count
            regions += truth.max() + 1
        return float(errors / (errors + regions))
