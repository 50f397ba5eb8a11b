"""Scoring one map against a specimen's reference labels."""

from dataclasses import dataclass

import numpy as np

from semwire.maps.mirror import Result
from semwire.wire.messages import Registration
from semwire_node.evaluation.baselines import bse_watershed, nearest_point
from semwire_node.evaluation.scores import NO_LABEL, Scores, calibration_error
from semwire_node.instruments.specimen import Specimen

OURS = "semwire"
NEAREST = "nearest point"
WATERSHED = "BSE watershed"


@dataclass(frozen=True)
class Trial:
    fraction: float
    points: int
    phases: int
    offset: tuple[int, int]
    calibration_error: float
    scores: dict[str, Scores]
    """By method."""


def in_label_frame(plane: np.ndarray, registration: Registration) -> np.ndarray:
    """Maps are in the image's frame, but reference labels share the points'."""
    if registration.is_identity:
        return plane
    yx = registration.place(np.indices(plane.shape).reshape(2, -1).T, 0)
    return plane[tuple(np.clip(yx, 0, np.array(plane.shape) - 1).T)].reshape(plane.shape)


def class_names(specimen: Specimen, result: Result, yx: np.ndarray) -> dict[int, str]:
    """A trained class keeps its name. A discovered phase takes the commonest true label among its points."""
    assert specimen.labels is not None
    truth = specimen.labels[yx[:, 0], yx[:, 1]]
    found = in_label_frame(result.labels, result.registration)[yx[:, 0], yx[:, 1]]
    names = {}
    for key, phase in result.classes.items():
        votes = np.bincount(truth[(found == key) & (truth >= 0)])
        names[key] = (
            phase.name if phase.status == "trained" else specimen.classes[votes.argmax()] if len(votes) else NO_LABEL
        )
    return names


def score(specimen: Specimen, result: Result, yx: np.ndarray, baselines: bool = True) -> Trial:
    """Our map, and the baselines' from the same point labels and the same registration."""
    truth = specimen.labels
    names = class_names(specimen, result, yx)
    assert truth is not None
    maps = {OURS: result.labels}
    if baselines:
        in_image = np.argwhere(result.measured)
        at_points = result.labels[result.measured]
        maps[NEAREST] = nearest_point(specimen.shape, in_image, at_points)
        maps[WATERSHED] = bse_watershed(specimen.image, in_image, at_points)
    maps = {method: in_label_frame(labels, result.registration) for method, labels in maps.items()}
    scores = {method: Scores.of(truth, specimen.classes, labels, names) for method, labels in maps.items()}
    spelling = {name.casefold(): index for index, name in enumerate(specimen.classes)}
    meaning = np.full(max(names, default=0) + 2, -2)
    meaning[list(names)] = [spelling.get(name.casefold(), -2) for name in names.values()]
    scored = truth >= 0
    confidence = in_label_frame(result.confidence, result.registration)[scored]
    gap = calibration_error(confidence, (meaning[maps[OURS]] == truth)[scored])
    phases = int((np.bincount(result.labels.ravel() + 1)[1:] > 0).sum())
    return Trial(len(yx) / truth.size, len(yx), phases, result.offset, gap, scores)
