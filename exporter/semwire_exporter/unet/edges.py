"""Training a boundary U-Net on numbered regions, with a loss that weighs the pixels on which its topology turns."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from semwire_exporter.unet.critical import critical_pixels
from semwire_exporter.unet.patches import PatchTask
from semwire_node.instruments.specimen import Specimen
from semwire_node.stages.topology import TopologyErrors, borders, pieces

CLASSES = ("Inside", "Boundary")


class EdgeTask(PatchTask):
    def _read_labels(self, specimens: list[Specimen]) -> tuple[tuple[str, ...], list[np.ndarray]]:
        return CLASSES, [np.asarray(each.labels, np.int32) for each in specimens]

    def _answers(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        """Class-balanced cross-entropy; and, from a fifth of the training on, more of it on the critical pixels."""
        odds = outputs[:, 1] - outputs[:, 0]
        truths = [pieces(each) for each in answers.cpu().numpy()]
        edges = np.stack(list(map(borders, truths)))
        known = np.stack(truths) >= 0
        schedule = self._config.training
        per_edge = 0.5 / max(edges.sum(), 1)
        pulls = [np.where(edges, per_edge, known * -0.5 / max((known & ~edges).sum(), 1))]
        if schedule.topology_weight and self._step >= schedule.steps / 5:
            critical = np.stack(list(map(critical_pixels, odds.detach().cpu().numpy(), truths, strict=True)))
            pulls.append(schedule.topology_weight * per_edge * critical)
        pull = torch.as_tensor(np.stack(pulls), dtype=odds.dtype, device=odds.device)
        return len(answers) * (softplus(-pull.sign() * odds) * pull.abs()).sum()

    def held_out_error(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
        """Topological errors, as a share of those and the true regions together."""
        errors = regions = 0
        for outputs, answers in pairs:
            truth = pieces(answers[0].cpu().numpy())
            errors += TopologyErrors.of((outputs[0, 1] > outputs[0, 0]).cpu().numpy(), truth).count
            regions += truth.max() + 1
        return float(errors / (errors + regions))
