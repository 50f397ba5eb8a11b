"""A real instrument's flaws, simulated on the real test maps. Points are adaptive and 3%, unless it says otherwise."""

import logging
from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import ndimage

from semwire import Registration
from semwire.mineralogy import Tables
from semwire_node.assembly import build_engine
from semwire_node.evaluation.trials import OURS, class_names, in_label_frame, score
from semwire_node.inference.bundle import Bundle
from semwire_node.instruments.flaws import Flaws, with_flaws
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.simulator import simulate
from tests.benchmarks.discovery import LABELLED_MAPS, TEST_MAPS
from tests.benchmarks.report import read_map
from tests.flawed import acquire, background_share, codes, error_of

# The same clean runs at commit 1ca66c4.
RELEASED_CLEAN_ERRORS = {
    ("test maps", "random"): 8.16,
    ("test maps", "adaptive"): 7.44,
    ("simulated fields", "random"): 3.25,
    ("simulated fields", "adaptive"): 1.59,
}
MOVES = {
    "an offset of (12, -15)": Flaws(offset_px=(12, -15)),
    "an offset of (-30, 30)": Flaws(offset_px=(-30, 30)),
    "a turn of 3°": Flaws(turn_deg=3),
    "a scale of 1.04": Flaws(scale=1.04),
    "a drift of 10 px": Flaws(drift_px=(6, -8)),
    "all together": Flaws(offset_px=(21, -21), turn_deg=-3, scale=0.96, drift_px=(8, 6)),
}


@cache
def bundle():
    logging.disable(logging.WARNING)
    return Bundle("class-free")


def engine():
    return build_engine(bundle())


@cache
def real_map(path):
    """The larger maps are cut to their middle."""
    specimen = read_map(path.with_suffix(".npz"))
    name = specimen.name + " (simulated spectra)" * (path.parent.name == "tima")
    return specimen.crop(name, tuple(max(0, (side - 512) // 2) for side in specimen.shape), (512, 512))


@cache
def clean_map(specimen):
    return acquire(engine(), specimen, sampling="adaptive").close()


def mapped_anew(specimen, seed, flaws=None, **sampling):
    """A stored map gives the same counts every time, so adaptive runs differ by their audits, which follow the name."""
    return acquire(engine(), replace(specimen, name=f"draw {seed}"), flaws, seed=seed, **sampling).close()


def ratios(specimen, flaws, cleans, **sampling):
    """Of the mean errors with and without the flaws: over the whole field, and where the beam can reach."""
    results = [mapped_anew(specimen, seed, flaws, **sampling) for seed in range(len(cleans))]
    beam = flaws.registration(specimen.shape).aim(np.argwhere(np.ones(specimen.shape)), flaws.points / 2)
    reached = ((beam >= 0) & (beam < specimen.shape)).all(axis=1).reshape(specimen.shape)
    errors = [
        [
            np.mean([error_of(specimen, each, cleans[0].registration, area) for each in maps])
            for maps in (results, cleans)
        ]
        for area in (None, reached)
    ]
    whole, within = (flawed / clean for flawed, clean in errors)
    concerns = {code for result in results for code in codes(result)}
    return whole, f"{within:.2f}x on the {reached.mean():.0%} that the beam can reach; concerns {sorted(concerns)}"


def registration(report, data):
    """Means of five draws of random points."""
    for specimen in (real_map(data / name) for name in TEST_MAPS):
        cleans = [mapped_anew(specimen, seed) for seed in range(5)]
        for what, flaws in MOVES.items():
            ratio, detail = ratios(specimen, flaws, cleans)
            report.target(f"{specimen.name}, random points, {what}: error", ratio, "<=", 1.15, "x", detail)


def adaptive_registration(report, data):
    """Means of three runs."""
    for specimen in (real_map(data / name) for name in TEST_MAPS):
        cleans = [mapped_anew(specimen, seed, sampling="adaptive") for seed in range(3)]
        for what, flaws in MOVES.items():
            ratio, detail = ratios(specimen, flaws, cleans, sampling="adaptive")
            report.target(f"{specimen.name}, {what}: error", ratio, "<=", 1.15, "x", detail)


def wrong_frames(report, data):
    specimens = [real_map(data / name) for name in TEST_MAPS]
    for specimen, other in zip(specimens, specimens[1:] + specimens[:1], strict=True):
        shape = np.minimum(specimen.shape, other.shape)
        foreign = replace(specimen.crop("foreign", (0, 0), shape), image=other.crop("", (0, 0), shape).image)
        cases = [(axes, specimen, Flaws(axes=axes)) for axes in ("swapped", "mirrored")]
        for what, given, flaws in (*cases, ("another field's image", foreign, None)):
            sampling = {"sampling": "adaptive", "share": 600 / given.labels.size}
            result = acquire(engine(), given, flaws, **sampling).result()
            is_right = False
            detail = f"concerns {codes(result)}"
            if flaws:
                frame = clean_map(specimen).registration
                clean = acquire(engine(), given, **sampling).result()
                is_right = np.allclose(result.registration.matrix, flaws.registration(given.shape).matrix, atol=0.05)
                ratio = error_of(given, result, frame) / error_of(given, clean, frame)
                detail += f"; put right: {is_right}; error {ratio:.2f}x a clean run's of as many points"
            caught = is_right or "misregistered" in codes(result)
            report.target(f"{specimen.name}, {what}: caught within 600 points", caught, ">=", 1, "", detail)


def shares_by_class(specimen, result):
    yx = np.clip(result.registration.aim(np.argwhere(result.measured), 0), 0, np.array(specimen.shape) - 1)
    names = class_names(specimen, result, yx)
    modal = Tables([result]).modal
    shares = dict.fromkeys(specimen.classes, 0.0)
    for key, share in zip(modal["phase"].tolist(), modal["area_pct"], strict=True):
        shares[names[key]] = shares.get(names[key], 0) + share
    return np.array([shares[name] for name in dict.fromkeys(specimen.classes)])


def empty_spectra(report, data):
    for specimen in (real_map(data / name) for name in TEST_MAPS):
        for what, flaws in (("half at random", Flaws(empty_share=0.5)), ("dead from halfway", Flaws(dead_after=0.5))):
            field = acquire(engine(), specimen, flaws, sampling="adaptive")
            result = field.result()
            good = field.live.inputs.yx[field.live.inputs.counts.doses[: len(field.live.inputs.yx)] > 0]
            result = field.close()
            alone = LocalField(engine(), specimen)
            alone.measure(good, np.random.default_rng(0))
            # Only the first map has audits, so both are compared without.
            shares = [shares_by_class(specimen, replace(each, audits=())) for each in (result, alone.close())]
            apart = np.abs(shares[0] - shares[1]).max() if codes(result) == ["empty_spectra"] else np.inf
            report.target(f"{specimen.name}, {what}: flagged, and shares off by", apart, "<=", 2, " points")


def resin(report, data):
    """With random points."""
    specimens = [real_map(data / name) for name in TEST_MAPS] + [read_map(data / "bruker" / "P45_low.npz")]
    for specimen in specimens:
        worst = 0
        for order in ((0.1, 0.5, 0.9, 1), (1, 0.9, 0.5, 0.1), (0.5, 1, 0.1, 0.9)):
            run = engine()
            fields = []
            for share in order:
                mounted = replace(with_flaws(specimen, Flaws(resin_share=share)), name=f"{share}")
                is_resin = (mounted.image != specimen.image) | (share == 1)
                fields.append((acquire(run, mounted), ndimage.median_filter(is_resin, 3)))
                fields[-1][0].close()
            own = acquire(engine(), specimen).close()
            holes = np.isin(own.labels, [key for key, phase in own.classes.items() if phase.is_background])
            for field, is_resin in fields:
                worst = max(worst, abs(background_share(field.result()) - (is_resin | holes).mean()))
        report.target(f"{specimen.name}, 10 to 100% resin in three orders: off by", 100 * worst, "<=", 2, " points")


def energy(report, data):
    """Each scan has the same points: 3% at random, or all."""
    drifts = Flaws(energy_ev=50), Flaws(energy_ev=-50), Flaws(energy_drift_ev=50)
    for dose, share in (("high", 0.03), ("high", 1), ("low", 1), ("verylow", 1)):
        specimen = read_map(data / "bruker" / f"P45_{dose}.npz")
        kept = []
        for flaws in (*drifts, Flaws()):
            run = engine()
            first = acquire(run, specimen, share=share).close()
            second = acquire(run, replace(specimen, name="again"), flaws, share=share).close()
            kept.append(100 * np.mean(first.labels == second.labels))
        what = f"Bruker map, {dose} dose, {share:.0%} points, 50 eV up, down or growing: pixels that keep their id"
        report.target(what, min(kept[:-1]), ">=", 97, "%", f"{kept[-1]:.1f}% with no drift")


def channels(report, data):
    """With random points. The added channels are simulated; the second glows on quartz, as CL does."""
    for specimen in (real_map(data / name) for name in LABELLED_MAPS[:2]):
        clean = acquire(engine(), specimen).close()
        alone = error_of(specimen, clean, clean.registration)
        is_quartz = in_label_frame(specimen.labels, Registration(tuple(-np.array(clean.offset))))
        is_quartz = is_quartz == specimen.classes.index("Qtz")
        glow = ndimage.gaussian_filter(is_quartz * 1.0, 0.6) + np.random.default_rng(0).normal(0, 0.15, specimen.shape)
        given = {second: with_flaws(specimen, Flaws(second_channel=second)) for second in ("noise", "inverted")}
        given["glowing"] = replace(specimen, image=np.dstack([specimen.image, glow]).astype(np.float32))
        for what, two in given.items():
            error = error_of(specimen, acquire(engine(), two).close(), clean.registration)
            relation = "<" if what == "glowing" else "<="
            report.target(
                f"{specimen.name}, {what} channel: error", round(100 * error, 2), relation, round(100 * alone, 2), "%"
            )


def clean_runs(report, data):
    """Fifty crops of the test maps and fifty simulated fields, of 300². A concern at any time counts."""
    whole = [read_map(data / f"{name}.npz") for name in TEST_MAPS]
    alarms = []
    errors = defaultdict(list)
    for seed in range(100):
        rng = np.random.default_rng(seed)
        if seed < 50:
            specimen = whole[seed % len(whole)]
            margin = 300 if specimen.shape[0] > 1500 else 0
            corner = rng.integers(margin, np.array(specimen.shape) - 300 - margin + 1)
            specimen = specimen.crop(specimen.name, tuple(corner), (300, 300))
        else:
            specimen = simulate(8000 + seed, (300, 300))
        run = engine()
        field = LocalField(run, specimen)
        raised = set()
        is_adaptive = seed % 2 == seed // 4 % 2
        for points in (200, 400, 600, 1200, 2700):
            if is_adaptive:
                field.measure_adaptively(points, rng)
            else:
                field.measure(rng.integers(0, 300, (points - len(field.yx), 2)), rng)
            raised |= set(codes(field.result()))
        result = field.close()
        kind = "test maps" if seed < 50 else "simulated fields", "adaptive" if is_adaptive else "random"
        errors[kind].append(100 * score(specimen, result, field.yx, baselines=False).scores[OURS].error)
        if raised := raised | set(codes(result)) | ({"unlabelled pixels"} if (result.labels < 0).any() else set()):
            alarms.append(f"{specimen.name}, seed {seed}: {sorted(raised)}")
    report.target("of 100 clean runs, those with a concern or a gap", len(alarms), "<=", 2, "", str(alarms))
    for kind, released in RELEASED_CLEAN_ERRORS.items():
        report.target("{}, {} points: mean error".format(*kind), np.mean(errors[kind]), "<=", released, "%")


PARTS = (registration, adaptive_registration, wrong_frames, empty_spectra, resin, energy, channels, clean_runs)
