"""Scoring a model on labelled maps at several shares of measured pixels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from semwire.errors import InputError
from semwire.mirror import Result
from semwire_node.engine import Engine
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.manifest import GatNetwork
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.specimen import Specimen
from semwire_node.phases.library import Library
from semwire_node.reports.baselines import bse_watershed, nearest_point
from semwire_node.reports.scores import NO_LABEL, Scores, calibration_error

OURS, NEAREST, WATERSHED = "semwire", "nearest point", "BSE watershed"


@dataclass(frozen=True)
class Trial:
    fraction: float
    points: int
    phases: int
    offset: tuple[int, int]
    calibration_error: float
    scores: dict[str, Scores]
    """By method."""


@dataclass(frozen=True)
class Evaluation:
    specimen: str
    model: str
    sampling: str
    true_phases: int
    notes: tuple[str, ...]
    trials: list[Trial]

    def to_json(self) -> dict[str, Any]:
        trials = [
            vars(trial) | {"scores": {method: scores.to_json() for method, scores in trial.scores.items()}}
            for trial in self.trials
        ]
        return vars(self) | {"trials": trials}

    def table(self) -> str:
        lines = [f"{self.specimen}: model {self.model}, {self.sampling} points; means over classes"]
        lines += [f"note: {note}" for note in self.notes]
        lines.append(f"{'points':>8} {'count':>8}  {'method':<14}{'error':>8} precision  recall     F1    IoU")
        for trial in self.trials:
            for method, scores in trial.scores.items():
                macro = scores.macro()
                lines.append(
                    f"{trial.fraction:8.1%} {trial.points:8}  {method:<14}{scores.error:8.2%}"
                    f"{macro['precision']:10.3f}{macro['recall']:8.3f}{macro['f1']:7.3f}{macro['iou']:7.3f}"
                )
            lines.append(
                f"{'':19}{trial.phases} phases for {self.true_phases} true ones; offset {trial.offset}; "
                f"calibration error {trial.calibration_error:.3f}"
            )
        return "\n".join(lines)


def in_label_frame(plane: np.ndarray, offset: tuple[int, int]) -> np.ndarray:
    """Maps are in the image's frame, but reference labels share the points'."""
    rows, columns = (
        np.clip(np.arange(side) + shift, 0, side - 1) for side, shift in zip(plane.shape, offset, strict=True)
    )
    return plane[np.ix_(rows, columns)]


def class_names(specimen: Specimen, result: Result, yx: np.ndarray) -> dict[int, str]:
    """A trained class keeps its name. A discovered phase takes the commonest true label among its points."""
    assert specimen.labels is not None
    truth, found = specimen.labels[yx[:, 0], yx[:, 1]], in_label_frame(result.labels, result.offset)[yx[:, 0], yx[:, 1]]
    names = {}
    for key, phase in result.classes.items():
        votes = np.bincount(truth[(found == key) & (truth >= 0)])
        names[key] = (
            phase.name if phase.status == "trained" else specimen.classes[votes.argmax()] if len(votes) else NO_LABEL
        )
    return names


def score(specimen: Specimen, result: Result, yx: np.ndarray, baselines: bool = True) -> Trial:
    """Our map, and the baselines' from the same point labels and the same offset."""
    truth, names = specimen.labels, class_names(specimen, result, yx)
    assert truth is not None
    maps = {OURS: result.labels}
    if baselines:
        in_image = np.argwhere(result.measured)
        at_points = result.labels[result.measured]
        maps[NEAREST] = nearest_point(specimen.shape, in_image, at_points)
        maps[WATERSHED] = bse_watershed(specimen.image, in_image, at_points)
    maps = {method: in_label_frame(labels, result.offset) for method, labels in maps.items()}
    scores = {method: Scores.of(truth, specimen.classes, labels, names) for method, labels in maps.items()}
    spelling = {name.casefold(): index for index, name in enumerate(specimen.classes)}
    meaning = np.full(max(names, default=0) + 2, -2)
    meaning[list(names)] = [spelling.get(name.casefold(), -2) for name in names.values()]
    scored = truth >= 0
    confidence = in_label_frame(result.confidence, result.offset)[scored]
    gap = calibration_error(confidence, (meaning[maps[OURS]] == truth)[scored])
    phases = int((np.bincount(result.labels.ravel() + 1)[1:] > 0).sum())
    return Trial(len(yx) / truth.size, len(yx), phases, result.offset, gap, scores)


def evaluate(
    bundle: Bundle, specimen: Specimen, fractions: list[float], sampling: str, seed: int, library: Library | None = None
) -> Evaluation:
    truth = specimen.labels
    if truth is None or truth.max() < 0:
        raise InputError("bad_file", f"{specimen.name} has no labels to score against; use `semwire replay`")
    trials = []
    for fraction in fractions:
        rng = np.random.default_rng(seed)
        yx, field = pattern(sampling, specimen.shape, fraction, rng), LocalField(Engine(bundle, library), specimen)
        field.measure(yx, rng)
        trials.append(replace(score(specimen, field.close(), yx), fraction=fraction))
    present, notes, network = np.unique(truth[truth >= 0]), specimen.notes, bundle.manifest.network
    if isinstance(network, GatNetwork):
        known = {entry.name.casefold() for entry in network.classes}
        if foreign := [i for i in present if specimen.classes[i].casefold() not in known]:
            share = np.isin(truth, foreign).sum() / (truth >= 0).sum()
            listed = ", ".join(specimen.classes[i] for i in foreign)
            notes += (f"the model has no class for {listed} ({share:.2%} of labelled pixels); they count as errors",)
    else:
        notes += ("each discovered phase is named by the commonest true label among its measured points",)
    return Evaluation(specimen.name, bundle.manifest.name, sampling, len(present), notes, trials)
