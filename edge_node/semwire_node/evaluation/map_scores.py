"""Scoring a model on labelled maps, for each way of choosing points and several shares of measured pixels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from semwire.errors import InputError
from semwire_node.assembly import build_engine
from semwire_node.evaluation.baselines import bse_segments
from semwire_node.evaluation.scores import Scores
from semwire_node.evaluation.trials import NEAREST, OURS, WATERSHED, Trial, in_label_frame, score
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.manifest import TrainedNetwork
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.specimen import Specimen
from semwire_node.phases.library import Library

SAMPLINGS = ("adaptive", "grid", "random", "segments")
DOT_MAPPING = 1 / 9
"""The share of pixels that labs measure today: a grid with a step of 3."""
# The adaptive curve is also taken here, so that the saving is read off closely spaced points.
_LADDER = (0.0025, 0.005, 0.007, 0.01, 0.014, 0.02, 0.028, 0.04, 0.056, 0.08, DOT_MAPPING)


@dataclass(frozen=True)
class Evaluation:
    specimen: str
    model: str
    true_phases: int
    notes: tuple[str, ...]
    trials: dict[str, list[Trial]]
    """By sampling."""
    dot_mapping: Scores | None
    """The better of nearest point and BSE watershed on an 11.1% grid; given if sampling was adaptive."""

    @property
    def saving(self) -> float | None:
        """11.1% over the adaptive share that reaches the error of `dot_mapping`; None if none did."""
        if self.dot_mapping is None:
            return None
        goal = self.dot_mapping.error
        before = None
        for trial in self.trials["adaptive"]:
            error = trial.scores[OURS].error
            if error <= goal:
                worse = before or trial
                fractions = np.log([trial.fraction, worse.fraction])
                return DOT_MAPPING / float(np.exp(np.interp(goal, [error, worse.scores[OURS].error], fractions)))
            before = trial
        return None

    def to_json(self) -> dict[str, Any]:
        trials = {
            sampling: [vars(t) | {"scores": {name: s.to_json() for name, s in t.scores.items()}} for t in trials]
            for sampling, trials in self.trials.items()
        }
        dot_mapping = self.dot_mapping.to_json() if self.dot_mapping else None
        return vars(self) | {"trials": trials, "dot_mapping": dot_mapping, "saving": self.saving}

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
        if self.dot_mapping:
            saving = f"{self.saving:.1f}x" if self.saving else "none"
            lines.append(
                f"saving: {saving}, against {self.dot_mapping.error:.2%} error from dot mapping on an 11.1% grid"
            )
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
    dot_mapping = None
    for sampling in samplings:
        if sampling != "adaptive":
            trials[sampling] = [fixed(sampling, fraction) for fraction in sorted(fractions)]
    if "adaptive" in samplings:
        done = [trial for trial in trials.get("grid", ()) if abs(trial.fraction - DOT_MAPPING) < 0.001]
        usual = (done[0] if done else fixed("grid", DOT_MAPPING)).scores
        dot_mapping = min(usual[NEAREST], usual[WATERSHED], key=lambda scores: scores.error)
        trials = {"adaptive": list(_adaptive(specimen, new_field, fractions, dot_mapping.error)), **trials}
    present = np.unique(truth[truth >= 0])
    return Evaluation(
        specimen.name, bundle.manifest.name, len(present), _notes(bundle, specimen, present), trials, dot_mapping
    )


def _adaptive(
    specimen: Specimen,
    new_field: Callable[[], tuple[LocalField, np.random.Generator]],
    fractions: Sequence[float],
    goal: float,
) -> Iterator[Trial]:
    """One acquisition, scored on the way: at each fraction up to 11.1%, and on the ladder until `goal` is met."""
    field, rng = new_field()
    reached = False
    asked = {round(fraction, 4) for fraction in fractions if fraction <= DOT_MAPPING}
    for fraction in sorted(asked | {step for step in _LADDER if not any(abs(step / f - 1) < 0.02 for f in asked)}):
        if fraction in asked or not reached:
            field.measure_adaptively(max(1, round(fraction * specimen.shape[0] * specimen.shape[1])), rng)
            trial = score(specimen, field.result(), field.yx, baselines=False)
            reached |= trial.scores[OURS].error <= goal
            yield trial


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
