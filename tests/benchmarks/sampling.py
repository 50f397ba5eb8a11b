"""Adaptive sampling: what it saves, what it finds, how honest its estimate is, and how fast it answers."""

import time
import warnings

import numpy as np
from scipy import ndimage

from semwire_node.assembly import build_engine
from semwire_node.evaluation.map_scores import evaluate
from semwire_node.evaluation.trials import OURS, class_names, in_label_frame
from semwire_node.inference.bundle import Bundle
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.readers import read_map
from semwire_node.instruments.simulator import Recipe, simulate
from semwire_node.phases.counting import tempered
from tests.benchmarks.discovery import TEST_MAPS
from tests.benchmarks.report import timed
from tests.benchmarks.wire import scanned_field

FRESH_SEEDS = range(7000, 7020)


def saving(report, data):
    real = [read_map(data / f"{name}.npz") for name in TEST_MAPS]
    for kind, specimens in (("test maps", real), ("simulated", [simulate(seed) for seed in FRESH_SEEDS[:6]])):
        savings = []
        for specimen in specimens:
            evaluation = evaluate(Bundle("class-free"), specimen, [0.028], ["adaptive"])
            savings.append(evaluation.saving or 0)
            (trial,) = (t for t in evaluation.trials["adaptive"] if round(t.fraction, 3) == 0.028)
            ours, usual = trial.scores[OURS], evaluation.dot_mapping
            detail = f"saving {savings[-1]:.1f}x; error {ours.error:.2%} against {usual.error:.2%} on the grid"
            report.target(
                f"{specimen.name}: macro-F1 at 2.8%", ours.macro()["f1"], ">=", usual.macro()["f1"], "", detail
            )
        report.target(f"{kind}: median saving", np.median(savings), ">=", 5, "x")
        report.target(f"{kind}: least saving", min(savings), ">=", 2, "x")


def bright_grains(report, data):
    hit, named = [], []
    for seed in FRESH_SEEDS:
        rock = simulate(seed)
        field = LocalField(build_engine(Bundle("class-free")), rock)
        field.measure_adaptively(round(0.02 * rock.labels.size), np.random.default_rng(seed))
        result = field.close()
        names = class_names(rock, result, field.yx)
        for name in Recipe().rare:
            grains, count = ndimage.label(rock.labels == rock.classes.index(name), np.ones((3, 3)))
            for grain in (grains == number for number in range(1, count + 1)):
                if grain.sum() >= 4:
                    hit.append(result.measured[grain].any())
                    named.append(name in map(names.get, result.labels[grain].tolist()))
    detail = f"of {len(hit)} grains; {np.mean(hit):.1%} were hit by a point"
    report.target("bright grains in the map at 2%, simulated", 100 * np.mean(named), ">=", 99, "%", detail)


def full_eds_map(field, specimen, rng):
    """Every pixel's own spectrum, judged against the phases that the field has now."""
    view, bins = field.live.segmenter._view, field.live.segmenter._shared.registry.bins
    rows = np.array_split(np.argwhere(np.ones(specimen.shape, bool)), 1 + specimen.labels.size // 5000)
    found = [view.found.posterior(tempered(bins.apply(specimen.measure(yx, rng)))).argmax(axis=1) for yx in rows]
    return np.array(view.ids)[np.concatenate(found)].reshape(specimen.shape)


def audits(report, data):
    one, three, other, tima = (read_map(data / f"{name}.npz") for name in TEST_MAPS)
    corners = [(200, 200), (300, 500), (400, 600), (380, 100), (100, 620)]
    specimens = (
        [one, three] * 5
        + [other.crop("part", c, (400, 400)) for c in corners]
        + [tima.crop("part", (300 + y, 300 + x), (400, 400)) for y, x in corners]
    )
    specimens += [simulate(seed, (400, 400)) for seed in FRESH_SEEDS]
    held, halves = [], []
    for seed, specimen in enumerate(specimens):
        rng, field = np.random.default_rng(seed), LocalField(build_engine(Bundle("class-free")), specimen)
        field.suggest(0)
        field.live.sampler._rng = rng
        while not (estimate := field.live.sampler.estimate()) or estimate.audits < 300:
            field.measure(field.suggest(200), rng)
        result = field.result()
        estimate = field.live.sampler.estimate()
        error = np.mean(in_label_frame(result.labels, result.registration) != full_eds_map(field, specimen, rng))
        held.append(estimate.low <= error <= estimate.high)
        halves.append(100 * (estimate.high - estimate.low) / 2)
    detail = f"{sum(held[:20])} of 20 runs on test maps, {sum(held[20:])} of 20 simulated"
    report.target("the 95% interval holds the true error", 100 * np.mean(held), ">=", 90, "%", detail)
    report.target(
        "its largest half-width at 300 audits", max(halves), "<", 5, " points", f"median {np.median(halves):.1f}"
    )


def suggest_time(report, data):
    """At a TIMA's 500 spectra a second, from 1% on."""
    p99 = {}
    for side in (500, 2048):
        with scanned_field("class-free", side, 0.01) as (_, field, yx, measure):
            field.add_points(yx, measure(yx))
            yx, times = field.suggest(50), []
            for _ in range(200):
                counts = measure(yx)
                time.sleep(0.1)
                field.add_points(yx, counts)
                seconds, yx = timed(field.suggest, 50)
                times.append(1000 * seconds)
        p99[side] = np.percentile(times, 99)
        limit = 20 if side == 500 else 3 * p99[500]
        report.target(f"suggest(50) on {side}², p99", p99[side], "<", limit, " ms", f"median {np.median(times):.1f} ms")


def against_gpcam(report, data):
    """Take in 50 points and choose the next 50. gpCAM fits one value a point, with fixed hyperparameters."""
    try:
        from gpcam import GPOptimizer
    except ImportError:
        return report.figure("gpCAM", "not measured; pip install gpcam")
    rock, rng = simulate(FRESH_SEEDS[0]), np.random.default_rng(0)
    field = LocalField(build_engine(Bundle("class-free")), rock)
    for points in (250, 2500):
        field.measure_adaptively(points - 50, rng)
        yx = field.suggest(50)
        ours_s = timed(lambda yx=yx: (field.measure(yx, rng), field.suggest(50)))[0]
        x = field.yx.astype(float)
        y = rock.image[tuple(field.yx.T)] / 65535
        with warnings.catch_warnings(action="ignore"):
            peer = GPOptimizer(x[:-50], y[:-50], init_hyperparameters=np.array([y.var(), 20.0, 20.0]))
            bounds = np.array([[0.0, 499], [0, 499]])
            candidates = list(rng.uniform(*bounds.T, (2000, 2)))
            theirs_s = timed(lambda p=peer, x=x, y=y, c=candidates: (p.tell(x[-50:], y[-50:]), p.ask(c, n=50)))[0]
        text = f"{20 * ours_s:.2f} ms against gpCAM's {20 * theirs_s:.2f} ms, from 2,000 candidates"
        report.figure(f"decision time per point at {points} points", text)


PARTS = (saving, bright_grains, audits, suggest_time, against_gpcam)
