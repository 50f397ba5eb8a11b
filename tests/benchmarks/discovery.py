"""The class-free model on the test maps, with no labels; and libraries on simulated and measured spectra."""

import csv
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from semwire_node.arrays import complete
from semwire_node.assembly import build_engine
from semwire_node.chemistry.minerals import mineral, minerals
from semwire_node.chemistry.xray import Detector
from semwire_node.evaluation.map_scores import evaluate
from semwire_node.evaluation.trials import NEAREST, OURS, WATERSHED
from semwire_node.inference.bundle import Bundle
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.photons import EdsSettings
from semwire_node.instruments.readers import read_map
from semwire_node.instruments.readers.libraries import read_library
from semwire_node.instruments.simulator import Recipe, simulate
from semwire_node.phases.elements import estimate_shift, read_composition
from semwire_node.phases.library import Library, distances, starter, starter_entries

TEST_MAPS = ("xminlearn/CELL1b_1", "xminlearn/CELL1b_3", "xminlearn/VQ4_31_03", "tima/STA-237B")
ERROR_TARGETS = {"CELL1b_1": 7.5, "CELL1b_3": 4.5}
# The groups of measured materials that the mineral table has under another name. The rest are glasses and metals.
GROUPS = {"chlorite": "chlorite", "pigeonite": "pyroxene", "palygorskite": "clay", "vermiculite": "clay"}
GROUPS |= {"SiO2": "silica", "Al2O3": "oxide", "CaF2": "halide"}
GROUPS |= {f"{element}P5O14": "phosphate" for element in ("Ce", "La", "Nd", "Pr", "Sm", "Y")}


def mapped(specimen, fraction, library=None):
    rng, field = np.random.default_rng(0), LocalField(build_engine(Bundle("class-free"), library), specimen)
    field.measure(pattern("grid", specimen.shape, fraction, rng), rng)
    return field.close()


def real_maps(report, data):
    for name in TEST_MAPS:
        evaluation = evaluate(Bundle("class-free"), read_map(data / f"{name}.npz"), [0.01, 0.028, 0.111], ["grid"])
        for trial in evaluation.trials["grid"]:
            what = f"{evaluation.specimen}{' (simulated spectra)' * name.startswith('tima')} at {trial.fraction:.1%}"
            ours, nearest, watershed = (100 * trial.scores[method].error for method in (OURS, NEAREST, WATERSHED))
            detail = f"nearest {nearest:.2f}%, watershed {watershed:.2f}%, {trial.phases} phases, offset {trial.offset}"
            report.target(f"{what}, error against baselines", ours, "<=", min(nearest, watershed), "%", detail)
            report.target(f"{what}, calibration error", trial.calibration_error, "<", 0.05)
            if evaluation.specimen in ERROR_TARGETS and round(trial.fraction, 3) == 0.028:
                report.target(f"{what}, error", ours, "<", ERROR_TARGETS[evaluation.specimen], "%")
                report.target(f"{what}, phases", trial.phases, "<=", 2 * evaluation.true_phases)


def left_out(report, data):
    """Each starter mineral in turn is in a rock of five and missing from the library."""
    rng, names = np.random.default_rng(2027), [entry.name for entry in starter_entries()]
    flagged, false_alarms, missed = [], [], []
    for seed, name in enumerate(names):
        others = rng.choice([other for other in names if other != name], 4, replace=False).tolist()
        detector = Detector(rng.uniform(0.123, 0.145), rng.uniform(0.7, 1.4), rng.uniform(30, 40))
        eds = EdsSettings(detector=detector, miscalibration_kev=rng.choice([-0.03, 0, 0.03]))
        rock = simulate(9000 + seed, (200, 200), Recipe((name, *others), (), grain_px=18), eds)
        result = mapped(rock, 0.03, Library([entry for entry in starter_entries() if entry.name != name]))
        unknown = np.isin(result.labels, [key for key, p in result.classes.items() if p.status == "unknown"])
        flagged.append(unknown[result.measured & (rock.labels == 0)].mean())
        false_alarms.append(unknown[result.measured & (rock.labels > 0)].mean())
        missed += [name] * bool(flagged[-1] < 0.5)
    detail = f"mean over {len(names)} minerals; taken for another: {', '.join(missed)}"
    report.target("left-out mineral flagged unknown, simulated", 100 * np.mean(flagged), ">=", 90, "%", detail)
    report.target("known points flagged, simulated", 100 * np.mean(false_alarms), "<", 2, "%")


def doses(report, data):
    high, low = (read_map(data / "bruker" / f"P45_{dose}.npz") for dose in ("high", "low"))
    for fraction in (1.0, 0.111):
        results = [mapped(replace(specimen, image=high.image), fraction) for specimen in (high, low)]
        table = np.zeros([max(result.classes) + 1 for result in results])
        np.add.at(table, tuple(result.labels for result in results), 1)
        agreement = table[linear_sum_assignment(table, maximize=True)].sum() / table.sum()
        counts = " and ".join(str(len(result.classes)) for result in results)
        report.figure(
            f"Bruker, 5,549 against 101 counts, {fraction:.0%} points", f"{agreement:.1%} agree; {counts} phases"
        )


def names(report, data):
    with (data / "spectra" / "index.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    ranks, wrong = [], []
    for row in rows:
        material = row["material"]
        if group := GROUPS.get(material) or (material.casefold() in minerals() and mineral(material).group):
            (spectrum,) = read_library([data / "spectra" / row["file"]]).entries
            shift = complete(estimate_shift(spectrum.counts, spectrum.channels))
            signatures = complete(starter().signatures(spectrum.channels, spectrum.beam_kv))
            signature = read_composition(spectrum.counts, spectrum.channels, shift).signature
            best = [starter().entries[i].name for i in np.argsort(distances(signature, signatures, spectrum.channels))]
            ranks.append([mineral(name).group for name in best].index(group))
            wrong += [f"{material} as {best[0]}"] * (ranks[-1] > 0)
    ranks = np.array(ranks)
    text = f"top-1 {(ranks < 1).sum()}, top-3 {(ranks < 3).sum()} of {len(ranks)}; missed: {', '.join(wrong)}"
    report.figure(f"mineral group of measured spectra ({len(rows) - len(ranks)} have none in the library)", text)


PARTS = (real_maps, left_out, doses, names)
