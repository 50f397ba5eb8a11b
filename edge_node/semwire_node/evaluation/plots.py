"""Scores against the share of measured pixels, as a picture."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from semwire_node.evaluation.map_scores import Evaluation
from semwire_node.evaluation.saving import Saving, as_words
from semwire_node.evaluation.scorecard import Scorecard
from semwire_node.evaluation.scores import Scores
from semwire_node.evaluation.trials import OURS
from semwire_node.reports.pictures import plain_text

_CURVES = {"segments": "one point per BSE segment"}


@plain_text
def save_scores(path: Path, evaluations: Sequence[Evaluation]) -> None:
    columns = 3 + any(evaluation.saving for evaluation in evaluations)
    figure = Figure((5.3 * columns, 4.6 * len(evaluations)), dpi=100, layout="constrained")
    for row, evaluation in zip(figure.subfigures(len(evaluations), squeeze=False)[:, 0], evaluations, strict=True):
        simulated = [note for note in evaluation.notes if "simulated" in note]
        row.suptitle("; ".join([f"{evaluation.specimen}, model {evaluation.model}", *simulated]))
        errors, means, matrix, *rest = row.subplots(1, columns)
        if evaluation.saving:
            _draw_saving(rest[0], evaluation.saving)
        for sampling, trials in evaluation.trials.items():
            percent = [100 * trial.fraction for trial in trials]
            for method in trials[0].scores:
                label = _CURVES.get(sampling, sampling) if method == OURS else f"{sampling}, {method}"
                scores = [trial.scores[method] for trial in trials]
                style = "o-" if method == OURS else ":"
                errors.plot(percent, [100 * each.error for each in scores], style, markersize=4, label=label)
                means.plot(percent, [each.macro()["f1"] for each in scores], style, markersize=4, label=label)
        for axes, label in ((errors, "pixel error, %"), (means, "F1, mean over classes")):
            axes.set(xscale="log", xlabel="points, % of pixels", ylabel=label, ylim=0)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(LogFormatter())
            axes.grid(alpha=0.3)
        errors.legend(fontsize=8)
        sampling, trials = next(iter(evaluation.trials.items()))
        middle = trials[len(trials) // 2]
        _draw_confusion(matrix, middle.scores[OURS])
        matrix.set_title(f"% of each class, at {middle.fraction:.1%} {sampling} points", fontsize=10)
    figure.savefig(path)


def _draw_saving(axes: Axes, saving: Saving) -> None:
    goals = Scorecard.median_of(saving.dot_mapping)
    medians = np.array([Scorecard.median_of(cards) for cards in saving.adaptive.values()])
    for name, goal, values in zip(Scorecard._fields, goals, medians.T, strict=True):
        label = f"{name.replace('_', ' ')}: {as_words(saving.on([name]))}"
        axes.plot(list(saving.adaptive), values / max(goal, 1e-3), "o-", markersize=4, label=label)
    axes.axhline(1, color="black", lw=1)
    axes.set(xscale="log", xlabel="dot mapping's beam time over ours", ylabel="our error over dot mapping's", ylim=0)
    axes.set_xticks(list(saving.adaptive), [f"{ratio:g}" for ratio in saving.adaptive])
    axes.minorticks_off()
    axes.set_title(f"saving on all six: {as_words(saving.on())}", fontsize=10)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8)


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
