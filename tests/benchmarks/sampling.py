"""Adaptive sampling: what it saves, what it finds, how honest its intervals are, and whether it keeps up."""

import os
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy import ndimage

import semwire
from semwire.wire.messages import MAX_DWELL_S, SETTLE_S, Timing
from semwire_node.assembly import build_engine
from semwire_node.evaluation.marking import Marker
from semwire_node.evaluation.saving import DOT_MAPPING, Trials, as_words
from semwire_node.evaluation.scorecard import Scorecard
from semwire_node.evaluation.trials import in_label_frame
from semwire_node.inference.bundle import Bundle
from semwire_node.instruments import sem
from semwire_node.instruments.drivers.stored import PlayedSpecimen, Playing
from semwire_node.instruments.dwelling import Dwelling
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.real_spectra import with_real_spectra
from semwire_node.instruments.simulator import Recipe, simulate
from semwire_node.phases.counting import tempered
from semwire_node.worker.process import spawn_worker
from tests.benchmarks.discovery import TEST_MAPS
from tests.benchmarks.report import read_map, timed
from tests.benchmarks.wire import scanned_field

FRESH_SEEDS = range(7000, 7020)
SEEDS = range(5)
TENTH_S_A_PIXEL = DOT_MAPPING * (MAX_DWELL_S + SETTLE_S) / 10


def in_parallel(work, items):
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(work, items))


@contextmanager
def connected():
    with spawn_worker("--log-level=error") as spawned, semwire.connect(spawned.endpoint, timeout_s=600) as worker:
        yield worker


@cache
def specimen_of(data, name):
    """STA-237B gets measured spectra."""
    specimen = read_map(data / f"{name}.npz")
    return specimen if specimen.sources is None else with_real_spectra(specimen, data / "spectra" / "materials.npz")


def scorecards(data, name):
    """The larger maps are cut to their middle. Plain grids get a tenth of dot mapping's time."""
    specimen = specimen_of(data, name)
    specimen = specimen.crop(specimen.name, tuple(np.subtract(specimen.shape, (400, 512)) // 2), (400, 512))
    with connected() as worker:
        trials = Trials(worker, specimen)
        grids = {}
        for step in (2, 3, 4, 6):
            yx = pattern("grid", specimen.shape, step**-2, None)
            dwell_s = trials.dot_mapping_s / 10 / len(yx) - SETTLE_S
            grids[step] = Scorecard.median_of(trials.marker.score(trials.plain(yx, dwell_s, seed)) for seed in SEEDS)
        return trials.saving(SEEDS), grids


def saving(report, data):
    savings = []
    for name, (found, grids) in zip(TEST_MAPS, in_parallel(partial(scorecards, data), TEST_MAPS), strict=True):
        report.figure(name, "\n" + found.table())
        savings.append(found.on())
        ours = np.array(Scorecard.median_of(found.adaptive[10]))
        step, grid = min(grids.items(), key=lambda each: np.log(each[1]).sum())
        detail = f"step {step}: {np.round(100 * np.array(grid), 2)}; adaptive wins on {(ours < grid).sum()} of 6"
        ratio = np.exp(np.log(ours / grid).mean())
        report.target(f"{name}: geometric mean of the six, over the best plain grid's", ratio, "<", 1, "x", detail)
    *real, drawn = savings
    report.target("real counts: median saving on all six", np.median(real), ">=", 10, "x", str([*map(as_words, real)]))
    report.target("real counts: least saving", min(real), ">=", 3, "x")
    report.target("STA-237B with measured spectra: saving", drawn, ">=", 10, "x")


def bright_in_a_run(first_seed):
    """For each grain, whether any of its pixels has a phase of its name."""
    recipe = Recipe(rare=("Zircon", "Monazite", "Gold", "Barite", "Galena", "Cassiterite"))
    engine = build_engine(Bundle("class-free"))
    fields = []
    for seed in range(first_seed, first_seed + 12):
        rock = simulate(seed, (250, 250), recipe)
        field = LocalField(engine, rock)
        beam_s = TENTH_S_A_PIXEL * rock.labels.size
        field.measure_for(beam_s, Dwelling(rock, seed), Timing(beam_s=beam_s))
        field.close()
        fields.append((rock, field))
    outcomes = []
    for rock, field in fields:
        result = field.result()
        for name in recipe.rare:
            right = [key for key, phase in result.classes.items() if phase.name == name]
            grains, count = ndimage.label(rock.labels == rock.classes.index(name), np.ones((3, 3)))
            for grain in (grains == number for number in range(1, count + 1)):
                if grain.sum() >= 4:
                    outcomes.append((name, bool(np.isin(result.labels[grain], right).any())))
    return outcomes


def bright_grains(report, data):
    outcomes = [each for run in in_parallel(bright_in_a_run, range(7100, 7196, 12)) for each in run]
    missed = [name for name, is_named in outcomes if not is_named]
    share = 100 - 100 * len(missed) / len(outcomes)
    report.target("bright grains found and named, simulated", share, ">=", 99, "%", f"of {len(outcomes)}; not {missed}")


def full_eds_map(segmenter, specimen, rng):
    """Every pixel's own spectrum, judged against the phases that the field has now."""
    view, bins = segmenter._view, segmenter._shared.registry.bins
    rows = np.array_split(np.argwhere(np.ones(specimen.shape, bool)), 1 + specimen.labels.size // 5000)
    found = [view.found.posterior(tempered(bins.apply(specimen.measure(yx, rng)))).argmax(axis=1) for yx in rows]
    return np.array(view.ids)[np.concatenate(found)].reshape(specimen.shape)


def one_interval_run(data, seed):
    """A crop of 250². Of five runs, three have real counts, one measured spectra, and one is simulated."""
    rng = np.random.default_rng(seed)
    if seed % 5 < len(TEST_MAPS):
        whole = specimen_of(data, TEST_MAPS[seed % 5])
        margin = 300 if whole.shape[0] > 1500 else 0
        specimen = whole.crop(f"{seed}", tuple(rng.integers(margin, np.array(whole.shape) - 249 - margin)), (250, 250))
    else:
        specimen = replace(simulate(7300 + seed, (250, 250)), name=f"{seed}")
    engine = build_engine(Bundle("class-free"))
    field = LocalField(engine, specimen)
    pixels = specimen.labels.size
    if seed >= 100:
        field.measure(pattern("grid", specimen.shape, 0.028, rng), rng)
    elif seed % 2:
        field.measure_for(TENTH_S_A_PIXEL * pixels, Dwelling(specimen, seed), Timing(beam_s=TENTH_S_A_PIXEL * pixels))
    else:
        while len(field.yx) < 0.04 * pixels:
            field.measure(field.suggest(max(100, len(field.yx) // 5)), rng)
    segmenter = field.live.segmenter
    result = field.close()
    # Phases of one exact name are shown as one.
    shown_as = np.vectorize(engine.run("run").scope.classes.shown_as)
    full_map = shown_as(full_eds_map(segmenter, specimen, rng))
    error = np.mean(in_label_frame(result.labels, result.registration) != full_map)
    modal = Marker(specimen).tables(result).modal
    true = np.bincount(specimen.labels[specimen.labels >= 0], minlength=len(specimen.classes) + 1)
    true = 100 * true / true.sum()
    columns = [
        true[modal["phase"]],
        *(modal[name] for name in ("area_low_pct", "area_high_pct", "area_pct", "map_pct")),
    ]
    return result.estimate, error, np.array(columns), int((true > 0.1).sum())


def intervals(report, data):
    runs = in_parallel(partial(one_interval_run, data), range(125))
    held = [bool(estimate and estimate.low <= error <= estimate.high) for estimate, error, _, _ in runs[:100]]
    halves = [50 * (estimate.high - estimate.low) for estimate, *_ in runs[:100] if estimate]
    misses = [100 * abs(estimate.error - error) for estimate, error, *_ in runs[:100] if estimate]
    detail = (
        f"{len(halves)} have one; median half-width {np.median(halves):.1f} points, and miss {np.median(misses):.1f}"
    )
    report.target("runs whose interval holds the error against a full EDS map", sum(held), ">=", 92, "", detail)
    kinds = {"real counts": (0, 1, 2), "measured spectra": (3,), "simulated": (4,)}
    groups = {kind: [run for seed, run in enumerate(runs[:100]) if seed % 5 in rests] for kind, rests in kinds.items()}
    for kind, group in (groups | {"all kinds on a grid, with no audits": runs[100:]}).items():
        true, low, high, best, mapped = np.hstack([run[2] for run in group])
        is_counted = np.maximum(true, best) > 0.1
        holds = 100 * np.mean(((low <= true) & (true <= high))[is_counted])
        detail = (
            f"of {is_counted.sum()}; median half-width {np.median((high - low)[is_counted]) / 2:.2f} points, and miss "
            f"{np.median(abs(best - true)[is_counted]):.2f}; {sum(run[3] for run in group) - (true > 0.1).sum()} "
            "classes over 0.1% have no phase"
        )
        report.target(f"{kind}: intervals that hold the reference's share", holds, ">=", 92, "%", detail)
        errors = [abs(shares - true).sum() / 2 / len(group) for shares in (best, mapped)]
        report.target(
            f"{kind}: modal error of the reported shares, against the map's", errors[0], "<=", errors[1], " points"
        )


@contextmanager
def busy_core(is_on):
    process = subprocess.Popen([sys.executable, "-c", "while True: pass" if is_on else ""])
    try:
        yield
    finally:
        process.kill()
        process.wait()


def in_real_time(worker, name, rock, **budget):
    """The loop's account, and the share of its time in which the beam was idle."""
    instrument = PlayedSpecimen(rock, Playing(real_time=True))
    instrument.move_to(semwire.Site(name, rock.shape))
    spans = []

    def measure(yx, dwell_s=None):
        seconds, counts = timed(instrument.measure, yx, np.full(len(yx), MAX_DWELL_S) if dwell_s is None else dwell_s)
        spans.append(seconds)
        return counts

    field = sem.open_field(worker, rock, name)
    with warnings.catch_warnings(action="ignore"):
        done = field.acquire(lambda _: rock.image, measure, **budget)
        result = field.close()
    return done, 1 - sum(spans) / done.seconds, Marker(rock).score(result).pixels


def keeping_up(report, data):
    """Simulated fields of 500², with default settings, under a beam that takes its time."""
    beam_s = TENTH_S_A_PIXEL * 500**2
    with connected() as worker:
        for is_busy in (False, True):
            for what, budget in (("planned dwells", {"beam_s": beam_s}), ("100 ms batches", {"budget": 0.015})):
                what += ", with another process filling a core" * is_busy
                with busy_core(is_busy):
                    runs = [
                        in_real_time(worker, f"{what} {seed}", simulate(seed), **budget) for seed in FRESH_SEEDS[:3]
                    ]
                points = sum(done.points for done, _, _ in runs)
                detail = (
                    f"{sum(done.reserve_points for done, _, _ in runs) / points:.0%} from the reserve; "
                    f"{points / sum(done.seconds for done, _, _ in runs):.0f} points/s; pixel errors "
                    f"{[round(100 * error, 2) for _, _, error in runs]}%"
                )
                unplanned = 100 * sum(done.grid_points for done, _, _ in runs) / points
                report.target(f"{what}: not adaptive", unplanned, "<", 5, "%", detail)
                idle = 100 * np.mean([idle for _, idle, _ in runs])
                report.target(f"{what}: the beam idles", idle, "<", 2, "%")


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


PARTS = (saving, bright_grains, intervals, keeping_up, suggest_time, against_gpcam)
