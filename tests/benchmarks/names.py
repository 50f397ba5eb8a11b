"""Names and compositions, on real spectra and maps. Nothing that is scored here was used in a fit."""

import csv
from collections import Counter, defaultdict

import numpy as np

from semwire_exporter.materials import Materials
from semwire_node.chemistry.atoms import NUMBER
from semwire_node.chemistry.formulas import composition_of, composition_of_analysis
from semwire_node.chemistry.minerals import mineral, minerals
from semwire_node.evaluation.trials import class_names
from semwire_node.instruments.photons import drawn_from
from semwire_node.instruments.readers import read, read_map
from semwire_node.instruments.readers.npz import energy_axis
from semwire_node.instruments.specimen import Specimen
from semwire_node.phases.library import Entry, Library
from tests.benchmarks.discovery import LABELLED_MAPS, TRAINING_MAPS, mapped

# What the table calls some materials.
CALLED = {
    "Cr2O3": "Eskolaite", "Fluorapatite": "Apatite", "Manganotantalite": "Tantalite",
    "MgAl2O4": "Spinel", "Obsidian": "Rhyolitic glass", "Orthoclase": "K-Feldspar", "Plagioclase": "Labradorite",
    "SrTiO3": "Tausonite", "Al2O3": "Corundum", "CaF2": "Fluorite", "Fe": "Iron", "MgO": "Periclase", "SiO2": "Quartz",
    "Zn": "Zinc", "microcline": "K-Feldspar", "chlorite": "Clinochlore", "calcite": "Dolomite",
}  # fmt: skip
# The classes of the labelled maps that are minerals, and a mineral or group for each.
CLASSES = {
    "AlSi": "Aluminosilicate", "Ap": "Apatite", "Bt": "Biotite", "Chl": "Chlorite", "Ep": "Epidote group",
    "FeOx": "Fe oxide", "Grt": "Garnet", "Ilm": "Ilmenite", "Kfs": "K-Feldspar", "Lct": "Leucite", "Pl": "Plagioclase",
    "Qtz": "Quartz", "Rt": "Rutile", "Wm": "White mica",
}  # fmt: skip
# These are not in the materials' analyses, but their peaks stand 2.5 to 20 times above the continuum.
PLAINLY_THERE = {"Chromite": {"Mg", "Al", "Fe"}, "Manganotantalite": {"Fe"}, "Uvarovite": {"Ti"}}
TO_A_FIELD = 5


def path_of(name):
    """From the widest group to this mineral or group."""
    for each in minerals().values():
        path = (*each.groups, each.name)
        if name.casefold() in map(str.casefold, path):
            return path[: list(map(str.casefold, path)).index(name.casefold()) + 1]
    return None


def verdict(phase, truth):
    """A name is right if it is the true one, a group that holds it, or a member of it. A sibling is wrong."""
    said = path_of(phase.name.split(",")[0].rstrip(" 0123456789"))
    if said is None:
        return "unnamed"
    true = path_of(truth)
    shared = min(len(said), len(true))
    return "right" if said[:shared] == true[:shared] else "wrong"


def in_one_field(spectra, axis, beam_kv, seed):
    """Each spectrum fills a stripe, and gets 200 points of 1,000 counts. Returns the phase of each."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(spectra)), 40)[None].repeat(80, axis=0)
    image = (rng.uniform(0.2, 0.8, len(spectra))[labels] + rng.normal(0, 0.01, labels.shape)).astype(np.float32)
    measure = drawn_from(labels, np.maximum(spectra, 0), 1000, 0)
    result = mapped(Specimen("stripes", image, axis, measure, beam_kv=beam_kv, offset=(0, 0)), 1 / 16, seed=seed)[0]
    return [result.classes[np.bincount(result.labels[labels == each]).argmax()] for each in range(len(spectra))]


def in_fields(measured, seed):
    """One random repeat of each material at each voltage, several to a field."""
    rng = np.random.default_rng(seed)
    repeats = defaultdict(list)
    for each in measured:
        repeats[each.beam_kv, each.material].append(each)
    for beam_kv in (15, 20):
        chosen = [rng.choice(repeats[key]) for key in repeats if key[0] == beam_kv]
        for group in np.array_split(rng.permutation(chosen), -(-len(chosen) // TO_A_FIELD)):
            phases = in_one_field(np.array([each.counts for each in group]), group[0].axis, beam_kv, seed)
            yield from zip(group, phases, strict=True)


def elements_of(each):
    """Where no analysis is given, those of the mineral's range; and a trace of a rock's usual ones may be real."""
    if each.wt_pct:
        return {symbol for key in each.wt_pct for symbol in NUMBER if composition_of(key)[NUMBER[symbol]]}
    corners = mineral(CALLED.get(each.material, each.material)).corners
    return {symbol for symbol in NUMBER if corners[:, NUMBER[symbol]].any()}


def halves(data):
    materials = Materials(data / "spectra" / "materials.npz")
    tuned_on = [each for each in materials.for_training if each.kind != "standard" and each.material != "C"]
    return {"test half": materials.scored, "half that was tuned on": tuned_on}


def mineral_names(report, data):
    for half, measured in halves(data).items():
        verdicts, strangers = Counter(), []
        for seed in range(5):
            for each, phase in in_fields([each for each in measured if each.kind == "mineral"], seed):
                outcome = verdict(phase, CALLED.get(each.material, each.material))
                verdicts[outcome, f"{each.material} as {phase.name}" * (outcome != "right")] += 1
                if extra := set(phase.elements) - elements_of(each) - PLAINLY_THERE.get(each.material, set()):
                    strangers.append(f"{'+'.join(sorted(extra))} in {each.material}")
        for outcome, relation, limit in (("right", ">=", 90), ("wrong", "<", 3)):
            share = 100 * sum(count for (own, _), count in verdicts.items() if own == outcome) / verdicts.total()
            others = {
                case: n for (own, case), n in verdicts.items() if own == ("unnamed" if outcome == "right" else "wrong")
            }
            report.target(
                f"minerals, {half}: {outcome}", share, relation, limit, "%", f"of {verdicts.total()}; {others}"
            )
        share = 100 * len(strangers) / verdicts.total()
        report.target(f"minerals, {half}: with an unlisted element", share, "<", 3, "%", str(dict(Counter(strangers))))


def deviations(cases):
    """For each element of 10 wt% or more: the relative error, that in standard deviations, and its name."""
    rows = []
    for material, wt_pct, phase in cases:
        true = 100 * composition_of_analysis(wt_pct) if not wt_pct.keys() <= NUMBER.keys() else None
        for symbol in NUMBER:
            amount = wt_pct.get(symbol, 0) if true is None else true[NUMBER[symbol]]
            if amount >= 10:
                error = (phase.wt_pct or {}).get(symbol, 0) - amount
                rows.append(
                    (error / amount, error / (phase.wt_pct_sd or {}).get(symbol, 1e-9), f"{symbol} in {material}")
                )
    return rows


def report_amounts(report, what, rows):
    relative, sigmas = np.abs([row[:2] for row in rows]).T
    worst = Counter(name for error, _, name in rows if abs(error) > 0.1)
    detail = f"of {len(rows)}; median {np.median(relative):.1%}; {np.mean(sigmas < 2):.0%} within 2 sd; {dict(worst)}"
    report.target(f"{what}: main elements within 10%", 100 * np.mean(relative <= 0.1), ">=", 90, "%", detail)


def amounts(report, data):
    for half, measured in halves(data).items():
        known = [each for each in measured if each.wt_pct and each.material != "Chromite"]  # listed as pure Cr2O3
        cases = [(each.material, each.wt_pct, phase) for seed in range(3) for each, phase in in_fields(known, seed)]
        report_amounts(report, f"minerals and glasses, {half}", deviations(cases))


def other_instruments(report, data):
    """Each spectrum is alone in its field. Weber's are powders on carbon tape, with no analyses."""
    with (data / "spectra" / "index.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    cases, verdicts = [], defaultdict(list)
    for row in rows:
        stored = read(data / "spectra" / row["file"])
        counts = stored.measure(np.zeros((1, 2), int), np.random.default_rng(0)).astype(float)
        (phase,) = in_one_field(counts, stored.channels, stored.beam_kv, 0)
        material = row["material"]
        listed = (part.strip("()").split(":") for part in row["composition_wt_pct"].split(",") if ":" in part)
        # The "sanbornite" is a glass.
        if material != "sanbornite":
            if wt_pct := {symbol: float(amount) for symbol, amount in listed}:
                cases.append((material, wt_pct, phase))
            if path_of(CALLED.get(material, material)):
                verdicts[verdict(phase, CALLED.get(material, material))].append(f"{material} as {phase.name}")
    report_amounts(report, "spectra of other sessions and instruments", deviations(cases))
    counts = ", ".join(f"{len(each)} {outcome}" for outcome, each in verdicts.items())
    report.figure("their minerals", f"{counts}; wrong: {verdicts['wrong']}; unnamed: {verdicts['unnamed']}")

    with np.load(data / "spectra" / "rough_pyrite.npz") as rough:
        spectra = rough["spectra"][rough["classes"][rough["labels"]] == "Pyrite"].astype(float)
        phases = [in_one_field(each[None], energy_axis(rough["channels"]), 15.0, 0)[0] for each in spectra]
    report_amounts(report, "rough pyrite", deviations([("pyrite", {"Fe": 46.55, "S": 53.45}, each) for each in phases]))
    report.figure("its names", str(dict(Counter(map(str, phases)))))


def map_names(report, data):
    """Each phase's name against the reference class that most of it has, over the phases whose class is a mineral."""
    for name in (*TRAINING_MAPS, *LABELLED_MAPS):
        specimen = read_map(data / f"{name}.npz")
        for fraction in (0.03, 0.111):
            shares, faults = [], Counter()
            for seed in range(5):
                result, yx = mapped(specimen, fraction, seed=seed, kind="random")
                areas = Counter()
                for key, label in class_names(specimen, result, yx).items():
                    if label in CLASSES:
                        outcome = verdict(result.classes[key], CLASSES[label])
                        areas[outcome] += np.mean(result.labels == key)
                        if outcome != "right" and np.mean(result.labels == key) > 0.01:
                            faults[f"{label} as {result.classes[key]}"] += 1
                shares.append([100 * areas[outcome] / areas.total() for outcome in ("right", "wrong")])
            right, wrong = np.transpose(shares)
            what = (
                f"{specimen.name}{' (training)' * (name in TRAINING_MAPS)}, the worst of five draws of {fraction:.0%}"
            )
            report.target(f"{what}: area rightly named", right.min(), ">=", 80, "%", f"median {np.median(right):.1f}%")
            report.target(f"{what}: area wrongly named", wrong.max(), "<", 5, "%", str(dict(faults)))


def spot_analyses(report, data):
    """Element windows. Every other spot is a standard; the rest are compared with the phases that they lie in."""
    for name in ("chloritoid", "granulite"):
        specimen = read_map(data / "microprobe" / f"{name}.npz")
        with np.load(data / "microprobe" / f"{name}.npz") as arrays:
            spots = arrays["spot_yx"].round().astype(int)
            analyses = [
                dict(zip(arrays["spot_oxides"].tolist(), np.nan_to_num(row).clip(0).tolist(), strict=True))
                for row in arrays["spot_wt_pct"]
            ]
        entries = [
            Entry(f"spot {n}", None, specimen.measure(spots[[n]], None)[0], specimen.channels, wt_pct=analyses[n])
            for n in range(0, len(spots), 2)
        ]
        result = mapped(specimen, 0.111, Library(entries, with_starter=True))[0]
        phases = [result.classes[result.labels[tuple(spot)]] for spot in spots]
        cases = [(phase.group, *rest, phase) for phase, *rest in zip(phases[1::2], analyses[1::2], strict=True)]
        report_amounts(report, f"{name}, from element windows", deviations(cases))
        result = mapped(specimen, 0.111)[0]
        report.figure(
            "its legend with no standards",
            ", ".join(f"{p} {np.mean(result.labels == key):.1%}" for key, p in result.classes.items()),
        )


PARTS = (mineral_names, amounts, other_instruments, map_names, spot_analyses)
