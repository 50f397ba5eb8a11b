"""Discovery with no labels: on the real maps, and on scenes that are simulated from real spectra."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from semwire_exporter.materials import Materials
from semwire_node.assembly import build_engine
from semwire_node.evaluation.map_scores import evaluate
from semwire_node.evaluation.trials import NEAREST, OURS, WATERSHED, class_names, in_label_frame, score
from semwire_node.inference.bundle import Bundle
from semwire_node.instruments import textures
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.photons import drawn_from
from semwire_node.instruments.specimen import Specimen
from semwire_node.phases.counting import shares
from tests.benchmarks.report import read_map, timed
from tests.scenes import many_phases

TRAINING_MAPS = ("xminlearn/AS14_1", "xminlearn/ME_17_1")
LABELLED_MAPS = ("xminlearn/CELL1b_1", "xminlearn/CELL1b_3", "xminlearn/VQ4_31_03")
TEST_MAPS = (*LABELLED_MAPS, "tima/STA-237B")
# At commit 1ca66c4, on grids of 1%, 2.8% and 11.1%.
RELEASED_ERRORS = {
    "CELL1b_1": (8.7, 7.39, 6.3),
    "CELL1b_3": (5.1, 4.61, 3.9),
    "VQ4_31_03": (6.4, 5.04, 4.21),
    "STA-237B": (22.1, 18.6, 13.6),
}


def mapped(specimen, fraction, library=None, seed=0, kind="grid"):
    rng = np.random.default_rng(seed)
    field = LocalField(build_engine(Bundle("class-free"), library), specimen)
    field.measure(pattern(kind, specimen.shape, fraction, rng), rng)
    return field.close(), field.yx


def real_maps(report, data):
    for name in TEST_MAPS:
        evaluation = evaluate(Bundle("class-free"), read_map(data / f"{name}.npz"), [0.01, 0.028, 0.111], ["grid"])
        for trial, released in zip(evaluation.trials["grid"], RELEASED_ERRORS[evaluation.specimen], strict=True):
            what = f"{evaluation.specimen}{' (simulated spectra)' * name.startswith('tima')} at {trial.fraction:.1%}"
            ours, nearest, watershed = (100 * trial.scores[method].error for method in (OURS, NEAREST, WATERSHED))
            detail = f"nearest {nearest:.2f}%, watershed {watershed:.2f}%, 1ca66c4 {released}%, {trial.phases} phases"
            report.target(f"{what}, error", ours, "<=", min(nearest, watershed, released), "%", detail)
            report.target(f"{what}, calibration error", trial.calibration_error, "<", 0.05)
            if evaluation.specimen == "CELL1b_3" and round(trial.fraction, 3) == 0.028:
                report.target(f"{what}, error", ours, "<", 4.5, "%")


def separable_classes(specimen):
    """Those of 1% or more, of which a multinomial classifier trained on the labels recalls 70%."""
    yx = pattern("random", specimen.shape, 0.2, np.random.default_rng(0))
    counts = specimen.measure(yx, np.random.default_rng(0)).astype(float)
    truth = specimen.labels[yx[:, 0], yx[:, 1]]
    present, sizes = np.unique(truth[::2][truth[::2] >= 0], return_counts=True)
    models = shares(np.array([counts[::2][truth[::2] == label].sum(axis=0) for label in present]))
    said = present[(counts[1::2] @ np.log(models).T + np.log(sizes)).argmax(axis=1)]
    large = present[sizes >= 0.01 * sizes.sum()]
    return {specimen.classes[label] for label in large if np.mean(said[truth[1::2] == label] == label) >= 0.7}


def found_classes(specimen, result, yx):
    """Those of which half the points lie in phases that are mostly of that class."""
    labels = in_label_frame(result.labels, result.registration)[tuple(yx.T)]
    names = class_names(specimen, result, yx)
    found = set()
    for name in set(names.values()) & set(specimen.classes):
        is_true = np.isin(
            specimen.labels[tuple(yx.T)], [index for index, each in enumerate(specimen.classes) if each == name]
        )
        if np.isin(labels[is_true], [key for key in names if names[key] == name]).mean() >= 0.5:
            found.add(name)
    return found


def draws(report, data):
    for name in (*TRAINING_MAPS, *LABELLED_MAPS):
        specimen = read_map(data / f"{name}.npz")
        wanted = separable_classes(specimen)
        true_count = len({specimen.classes[label] for label in np.unique(specimen.labels) if label >= 0})
        missed, counts = [], []
        for seed in range(5):
            result, yx = mapped(specimen, 0.03, seed=seed, kind="random")
            missed += sorted(wanted - found_classes(specimen, result, yx))
            counts.append(len(np.unique(result.labels)))
        what = f"{specimen.name}{' (training)' * (name in TRAINING_MAPS)}, five draws of 3%"
        report.target(f"{what}: classes missed", len(missed), "<=", 0, "", f"{missed} of {sorted(wanted)}")
        report.target(f"{what}: the number of phases varies by", np.ptp(counts), "<=", 2, "", str(counts))
        report.target(f"{what}: most phases", max(counts), "<=", 1.5 * true_count)


def doses(report, data):
    """Phases are matched one to one by their pixels; one with no match differs by its whole share."""
    high = mapped(read_map(data / "bruker" / "P45_high.npz"), 1.0)[0]
    specimens = {dose: read_map(data / "bruker" / f"P45_{dose}.npz") for dose in ("high", "low", "verylow")}
    specimens["bcf"] = read_map(data / "vendor" / "bruker" / "P45_the_default_job.bcf")
    for dose, specimen in specimens.items():
        result = mapped(specimen, 1.0)[0]
        size = max(*high.classes, *result.classes) + 1
        table = np.zeros((2 * size, 2 * size))
        np.add.at(table, (high.labels, result.labels), 100 / high.labels.size)
        rows, columns = linear_sum_assignment(table, maximize=True)
        worst = np.abs(table.sum(axis=1)[rows] - table.sum(axis=0)[columns]).max()
        legend = ", ".join(f"{phase} {table[:, key].sum():.1f}" for key, phase in result.classes.items())
        report.target(f"Bruker map, {dose}: largest difference in a share", worst, "<=", 3, " points", legend)


def low_doses(report, data):
    """The test half of the measured minerals, on simulated rock with random greys."""
    measured = {
        each.material: each
        for each in Materials(data / "spectra" / "materials.npz").scored
        if each.kind == "mineral" and each.beam_kv == 15
    }
    for long_share, dose in ((0, 1000), (0, 30), (0, 10), (0.1, 10)):
        errors, counts = [], []
        for seed in range(5):
            rng = np.random.default_rng(seed)
            chosen = [measured[name] for name in rng.choice(sorted(measured), 7, replace=False)]
            labels = textures.rock((300, 300), len(chosen), 30, rng)[0]
            image = (rng.uniform(0.2, 0.8, len(chosen))[labels] + rng.normal(0, 0.02, labels.shape)).astype(np.float32)
            short, long = (
                drawn_from(labels, np.array([each.counts for each in chosen]), each, 0.2) for each in (dose, 1000)
            )

            def measure(yx, rng, short=short, long=long, long_share=long_share):
                return np.where(rng.random((len(yx), 1)) < long_share, long(yx, rng), short(yx, rng))

            specimen = Specimen("rock", image, chosen[0].axis, measure, beam_kv=15.0, labels=labels)
            specimen = replace(specimen, classes=tuple(each.material for each in chosen))
            trial = score(specimen, *mapped(specimen, 0.111), baselines=False)
            errors.append(100 * trial.scores[OURS].error)
            counts.append(trial.phases)
        what = f"7 minerals at {dose} counts a point" + f", and {long_share:.0%} at 1,000" * bool(long_share)
        report.figure(what, f"errors {np.round(errors, 1)}%, phases {counts}")


def two_hundred(report, data):
    for seed in range(3):
        specimen = many_phases(200, 600, seed)
        took_s, (result, yx) = timed(mapped, specimen, 0.111)
        trial = score(specimen, result, yx, baselines=False)
        detail = f"{trial.phases} phases, in {took_s:.0f} s"
        report.target("200 simulated phases: pixels right", 100 * (1 - trial.scores[OURS].error), ">=", 95, "%", detail)


PARTS = (real_maps, draws, doses, low_doses, two_hundred)
