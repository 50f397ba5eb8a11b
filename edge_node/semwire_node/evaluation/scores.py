"""How far a map agrees with reference labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

NO_LABEL = "(none)"


@dataclass(frozen=True, eq=False)
class Scores:
    """`confusion[i, j]` counts the pixels of reference class `names[i]` that the map calls `names[j]`."""

    names: tuple[str, ...]
    confusion: np.ndarray

    @classmethod
    def of(
        cls, truth: np.ndarray, true_names: Sequence[str], labels: np.ndarray, label_names: dict[int, str]
    ) -> Scores:
        """Classes are matched by name in any letter case; pixels whose truth is -1 are left out."""
        spelling = {name.casefold(): name for name in (NO_LABEL, *label_names.values(), *true_names)}
        keys = list(dict.fromkeys(name.casefold() for name in (*true_names, *label_names.values(), NO_LABEL)))
        rows = np.array([keys.index(name.casefold()) for name in true_names])
        columns = np.full(max(label_names, default=0) + 2, keys.index(NO_LABEL))
        columns[list(label_names)] = [keys.index(name.casefold()) for name in label_names.values()]
        scored = truth >= 0
        pairs = rows[truth[scored]] * len(keys) + columns[labels[scored]]
        confusion = np.bincount(pairs, minlength=len(keys) ** 2).reshape(len(keys), -1)
        used = np.flatnonzero(confusion.sum(axis=0) + confusion.sum(axis=1))
        return cls(tuple(spelling[keys[i]] for i in used), confusion[np.ix_(used, used)])

    @property
    def error(self) -> float:
        return float(1 - self.confusion.trace() / max(self.confusion.sum(), 1))

    def per_class(self) -> dict[str, np.ndarray]:
        hits = self.confusion.diagonal()
        true = self.confusion.sum(axis=1)
        called = self.confusion.sum(axis=0)
        wholes = {"precision": called, "recall": true, "f1": (true + called) / 2, "iou": true + called - hits}
        return {name: hits / np.maximum(whole, 0.5) for name, whole in wholes.items()}

    def macro(self) -> dict[str, float]:
        """Plain means over the classes that the reference holds."""
        present = self.confusion.sum(axis=1) > 0
        return {name: float(values[present].mean()) for name, values in self.per_class().items()}

    def to_json(self) -> dict[str, Any]:
        return {
            "error": self.error,
            **self.macro(),
            "classes": list(self.names),
            "per_class": {name: values.tolist() for name, values in self.per_class().items()},
            "confusion": self.confusion.tolist(),
        }


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over 15 equal bins of confidence."""
    bins = np.minimum(confidence * 15, 14).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / max(len(right), 1))
