"""How well a trained model finds defects in labelled pictures: by pixel, and one by one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage, special
from skimage.measure import label

from semwire_node.inference.manifest import DefectRule

_MARGINS = np.linspace(-20, 20, 4001)
MATCH_IOU = 0.25


@dataclass(frozen=True, eq=False)
class Detection:
    """A defect is a connected region of any class after the first."""

    rule: DefectRule
    both: int
    either: int
    histograms: np.ndarray
    """(2, bins): clear and defect pixels, by the log odds of a defect."""
    found: np.ndarray
    """A row for each region of the map: its pixels and its peak confidence."""
    pairs: np.ndarray
    """(2, n) regions and true defects that overlap; `pair_iou` says by how much."""
    pair_iou: np.ndarray
    true: int

    @classmethod
    def of(cls, pictures: Iterable[tuple[np.ndarray, np.ndarray]], rule: DefectRule) -> Detection:
        """From (classes, h, w) logits and (h, w) true labels."""
        histograms = np.zeros((2, len(_MARGINS) - 1), np.int64)
        both = 0
        either = 0
        true = 0
        found = []
        pairs = []
        ious = []
        regions = 0
        for logits, truth in pictures:
            labels = logits.argmax(axis=0)
            defect = truth > 0
            odds = (np.logaddexp.reduce(logits[1:]) - logits[0]).clip(_MARGINS[0], _MARGINS[-1])
            histograms += [
                np.histogram(odds[side], len(_MARGINS) - 1, (_MARGINS[0], _MARGINS[-1]))[0]
                for side in (truth == 0, defect)
            ]
            both = both + int(((labels > 0) & defect).sum())
            either = either + int(((labels > 0) | defect).sum())
            (ours, count), (theirs, true_count) = (label(each, return_num=True) for each in (labels, truth * defect))
            overlap = np.zeros((count + 1, true_count + 1), np.int64)
            np.add.at(overlap, (ours[(ours > 0) | defect], theirs[(ours > 0) | defect]), 1)
            iou = (overlap / np.maximum(overlap.sum(1, keepdims=True) + overlap.sum(0) - overlap, 1))[1:, 1:]
            sure = special.softmax(logits[:, ours > 0], axis=0).max(axis=0, initial=0)
            peaks = ndimage.maximum(sure, ours[ours > 0], np.arange(1, count + 1)) if count else np.zeros(0)
            pairs.append(np.argwhere(iou > 0) + np.array([regions, true]))
            found.append(np.c_[overlap[1:].sum(axis=1), np.floor(255 * peaks + 0.5)])
            ious.append(iou[iou > 0])
            regions = regions + count
            true = true + true_count
        return cls(
            rule, both, either, histograms, np.concatenate(found), np.concatenate(pairs).T, np.concatenate(ious), true
        )

    @property
    def iou(self) -> float:
        return self.both / max(self.either, 1)

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """False and true positive rates, from the strictest threshold on."""
        counts = np.pad(self.histograms[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0)))
        false, true = counts / np.maximum(counts[:, -1:], 1)
        return false, true

    @property
    def auroc(self) -> float:
        return float(np.trapezoid(*self.roc()[::-1]))

    def per_defect(self, rule: DefectRule | None = None, least_iou: float = 0.0) -> tuple[float, float]:
        """Precision and recall of the listed defects. One is right, and finds a true one, if their IoU is over this."""
        listed = (rule or self.rule).admits(self.found[:, 0], self.found[:, 1])
        ours, theirs = self.pairs[:, listed[self.pairs[0]] & (self.pair_iou > least_iou)]
        return len(set(ours)) / listed.sum() if listed.any() else 1.0, len(set(theirs)) / max(self.true, 1)

    def curve(self) -> np.ndarray:
        """Rows of `min_confidence`, precision and recall."""
        rules = (self.rule.model_copy(update={"min_confidence": level / 255}) for level in range(127, 256))
        return np.array([(rule.min_confidence, *self.per_defect(rule)) for rule in rules])

    def to_json(self) -> dict[str, Any]:
        precision, recall = self.per_defect()
        close_precision, close_recall = self.per_defect(least_iou=MATCH_IOU)
        false, true = self.roc()
        return {
            "iou": self.iou,
            "auroc": self.auroc,
            "defects": self.true,
            "precision": precision,
            "recall": recall,
            f"at_iou_{MATCH_IOU}": {"precision": close_precision, "recall": close_recall},
            "roc": {"false_positive_rate": false[::20].tolist(), "true_positive_rate": true[::20].tolist()},
            "by_min_confidence": self.curve().tolist(),
        }

    def __str__(self) -> str:
        precision, recall = self.per_defect()
        close = self.per_defect(least_iou=MATCH_IOU)
        return (
            f"defect pixels: IoU {self.iou:.3f}, AUROC {self.auroc:.4f}\n"
            f"{self.true} defects: precision {precision:.3f}, recall {recall:.3f} by any overlap; "
            f"{close[0]:.3f} and {close[1]:.3f} at an IoU over {MATCH_IOU}"
        )
