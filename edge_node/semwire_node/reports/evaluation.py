"""Scoring a model on labelled maps at several shares of measured pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from semwire.errors import InputError
from semwire.messages import AddPoints, AddTile, CloseField, OpenField, StartRun
from semwire.mirror import Mirror, Result
from semwire_node.arrays import slices
from semwire_node.engine import Engine
from semwire_node.inference.bundle import Bundle
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.specimen import Specimen
from semwire_node.reports.baselines import nearest_point
from semwire_node.reports.scores import Scores

OURS = "semwire"


@dataclass(frozen=True)
class Trial:
    fraction: float
    points: int
    scores: dict[str, Scores]
    """By method."""


@dataclass(frozen=True)
class Evaluation:
    specimen: str
    model: str
    sampling: str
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
        return "\n".join(lines)


def segment(bundle: Bundle, specimen: Specimen, yx: np.ndarray, rng: np.random.Generator) -> Result:
    """The map that a worker would give for these points, from an engine in this process."""
    engine, address = Engine(bundle), ("local", 0, "run", "field")
    engine.apply(StartRun(*address[:3], specimen.pixel_um, specimen.channels, beam_kv=specimen.beam_kv))
    engine.apply(OpenField(*address, specimen.shape))
    engine.apply(AddTile(*address, (0, 0), specimen.image))
    for part in slices(yx, 2000):
        engine.apply(AddPoints(*address, part, specimen.measure(part, rng)))
    engine.apply(CloseField(*address))
    engine.finish()
    field = engine.field("run", "field")
    field.raise_failure()
    return Mirror().apply(field.change(0))


def evaluate(bundle: Bundle, specimen: Specimen, fractions: list[float], sampling: str, seed: int) -> Evaluation:
    truth = specimen.labels
    if truth is None or truth.max() < 0:
        raise InputError("bad_file", f"{specimen.name} has no labels to score against; use `semwire replay`")
    trials = []
    for fraction in fractions:
        rng = np.random.default_rng(seed)
        yx = pattern(sampling, specimen.shape, fraction, rng)
        result = segment(bundle, specimen, yx, rng)
        names = {phase.id: phase.name for phase in result.classes.values()}
        at_points = result.labels[yx[:, 0], yx[:, 1]]
        maps = {OURS: result.labels, "nearest point": nearest_point(specimen.shape, yx, at_points)}
        scores = {method: Scores.of(truth, specimen.classes, labels, names) for method, labels in maps.items()}
        trials.append(Trial(fraction, len(yx), scores))
    known = {entry.name.casefold() for entry in bundle.manifest.network.classes}
    foreign = [i for i in np.unique(truth[truth >= 0]) if specimen.classes[i].casefold() not in known]
    notes = specimen.notes
    if foreign:
        share = np.isin(truth, foreign).sum() / (truth >= 0).sum()
        listed = ", ".join(specimen.classes[i] for i in foreign)
        notes += (f"the model has no class for {listed} ({share:.2%} of labelled pixels); they count as errors",)
    return Evaluation(specimen.name, bundle.manifest.name, sampling, notes, trials)
