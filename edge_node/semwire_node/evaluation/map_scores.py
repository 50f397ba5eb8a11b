"""Scoring a model on labelled maps, for each way of choosing points and several shares of measured pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from semwire.errors import InputError
from semwire_node.assembly import build_engine
from semwire_node.evaluation.baselines import bse_segments
from semwire_node.evaluation.saving import Saving
from semwire_node.evaluation.trials import OURS, Trial, in_label_frame, score
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.manifest import TrainedNetwork
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.specimen import Specimen
from semwire_node.phases.library import Library

SAMPLINGS = ("adaptive", "grid", "random", "segments")


@dataclass(frozen=True)
class Evaluation:
    specimen: str
    model: str
    true_phases: int
    notes: tuple[str, ...]
    trials: dict[str, list[Trial]]
    """By sampling."""
    saving: Saving | None = None

    def to_json(self) -> dict[str, Any]:
        trials = {
            sampling: [vars(t) | {"scores": {name: s.to_json() for name, s in t.scores.items()}} for t in trials]
            for sampling, trials in self.trials.items()
        }
        saving = {"saving": self.saving and self.saving.on(), "scorecard": self.saving and self.saving.to_json()}
        return vars(self) | {"trials": trials} | saving

    def table(self) -> str:
        lines = [f"{self.specimen}: model {self.model}, {self.true_phases} true phases; means over classes"]
        lines += [f"note: {note}" for note in self.notes]
        lines.append(
            "sampling  points    count  method           error precision  recall     F1    IoU phases    ECE  offset"
        )
        for sampling, trials in self.trials.items():
            for trial in trials:
                for method, scores in trial.scores.items():
                    macro = scores.macro()
                    ours = f"{trial.phases:7}{trial.calibration_error:7.3f}  {trial.offset}" if method == OURS else ""
                    lines.append(
                        f"{sampling:<9}{trial.fraction:7.2%} {trial.points:8}  {method:<14}{scores.error:8.2%}"
                        f"{macro['precision']:10.3f}{macro['recall']:8.3f}{macro['f1']:7.3f}{macro['iou']:7.3f}{ours}"
                    )
        if self.saving:
            lines += ["", self.saving.table()]
        return "\n".join(lines)


def evaluate(
    bundle: Bundle,
    specimen: Specimen,
    fractions: Sequence[float],
    samplings: Sequence[str] = SAMPLINGS,
    seed: int = 0,
    library: Library | None = None,
) -> Evaluation:
    truth = specimen.labels
    if truth is None or truth.max() < 0:
        raise InputError("bad_file", f"{specimen.name} has no labels to score against; use `semwire replay`")

    def new_field() -> tuple[LocalField, np.random.Generator]:
        return LocalField(build_engine(bundle, library), specimen), np.random.default_rng(seed)

    def fixed(sampling: str, fraction: float) -> Trial:
        field, rng = new_field()
        if sampling == "segments":
            segments, yx = bse_segments(specimen.image, round(fraction * truth.size))
        else:
            yx = pattern(sampling, specimen.shape, fraction, rng)
        field.measure(yx, rng)
        result = field.close()
        if sampling == "segments":  # as vendors do it: each segment takes its point's label
            result = replace(
                result, labels=in_label_frame(result.labels, result.registration)[yx[:, 0], yx[:, 1]][segments]
            )
        return score(specimen, result, yx, baselines=sampling == "grid")

    trials = {}
    for sampling in sorted(samplings, key=lambda each: each != "adaptive"):
        if sampling == "adaptive":
            field, rng = new_field()
            trials[sampling] = [_going_on(specimen, field, fraction, rng) for fraction in sorted(fractions)]
        else:
            trials[sampling] = [fixed(sampling, fraction) for fraction in sorted(fractions)]
    present = np.unique(truth[truth >= 0])
    return Evaluation(specimen.name, bundle.manifest.name, len(present), _notes(bundle, specimen, present), trials)


def _going_on(specimen: Specimen, field: LocalField, fraction: float, rng: np.random.Generator) -> Trial:
    field.measure_adaptively(max(1, round(fraction * specimen.shape[0] * specimen.shape[1])), rng)
    return score(specimen, field.result(), field.yx, baselines=False)


def _notes(bundle: Bundle, specimen: Specimen, present: np.ndarray) -> tuple[str, ...]:
    network = bundle.manifest.network
    truth = specimen.labels
    assert truth is not None
    if not isinstance(network, TrainedNetwork):
        return (*specimen.notes, "each discovered phase is named by the commonest true label among its measured points")
    known = {entry.name.casefold() for entry in network.classes}
    if not (foreign := [i for i in present if specimen.classes[i].casefold() not in known]):
        return specimen.notes
    share = np.isin(truth, foreign).sum() / (truth >= 0).sum()
    listed = ", ".join(specimen.classes[i] for i in foreign)
    return (
        *specimen.notes,
        f"the model has no class for {listed} ({share:.2%} of labelled pixels); they count as errors",
    )
