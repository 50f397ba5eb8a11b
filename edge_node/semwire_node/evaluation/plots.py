"""Scores against the share of measured pixels, as a picture."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from semwire_node.evaluation.map_scores import Evaluation
from semwire_node.evaluation.scores import Scores
from semwire_node.evaluation.trials import OURS
from semwire_node.reports.pictures import plain_text

_CURVES = {"segments": "one point per BSE segment"}


@plain_text
def save_scores(path: Path, evaluations: Sequence[Evaluation]) -> None:
    figure = Figure((16, 4.6 * len(evaluations)), dpi=100, layout="constrained")
    for row, evaluation in zip(figure.subfigures(len(evaluations), squeeze=False)[:, 0], evaluations, strict=True):
        simulated = [note for note in evaluation.notes if "simulated" in note]
        row.suptitle("; ".join([f"{evaluation.specimen}, model {evaluation.model}", *simulated]))
        errors, means, matrix = row.subplots(1, 3)
        for sampling, trials in evaluation.trials.items():
            percent = [100 * trial.fraction for trial in trials]
            for method in trials[0].scores:
                label = _CURVES.get(sampling, sampling) if method == OURS else f"{sampling}, {method}"
                scores = [trial.scores[method] for trial in trials]
                style = "o-" if method == OURS else ":"
                errors.plot(percent, [100 * each.error for each in scores], style, markersize=4, label=label)
                means.plot(percent, [each.macro()["f1"] for each in scores], style, markersize=4, label=label)
        if evaluation.dot_mapping:
            saving = f"saving {evaluation.saving:.1f}x" if evaluation.saving else "no saving"
            errors.axhline(
                100 * evaluation.dot_mapping.error, color="black", lw=1, label=f"dot mapping at 11.1%: {saving}"
            )
        for axes, label in ((errors, "pixel error, %"), (means, "F1, mean over classes")):
            axes.set(xscale="log", xlabel="points, % of pixels", ylabel=label, ylim=0)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.grid(alpha=0.3)
        errors.legend(fontsize=8)
        sampling, trials = next(iter(evaluation.trials.items()))
        middle = trials[len(trials) // 2]
        _draw_confusion(matrix, middle.scores[OURS])
        matrix.set_title(f"% of each class, at {middle.fraction:.1%} {sampling} points", fontsize=10)
    figure.savefig(path)


def _draw_confusion(axes: Axes, scores: Scores) -> None:
    sizes = scores.confusion.sum(axis=0) + scores.confusion.sum(axis=1)
    largest = np.argsort(-sizes)[:12]
    shares = 100 * scores.confusion / np.maximum(scores.confusion.sum(axis=1, keepdims=True), 1)
    shares = shares[np.ix_(largest, largest)]
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
    names = [scores.names[i] for i in largest]
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", fontsize=8)
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.set(xlabel="map", ylabel="reference")
    for (row, column), share in np.ndenumerate(shares):
        if share >= 0.5:
            ink = "white" if share > 60 else "black"
            axes.text(column, row, f"{share:.0f}", ha="center", va="center", fontsize=7, color=ink)
