"""A worker process over loopback TCP, with simulated 3000-channel spectra of 1,000 counts."""

import threading
import time
from contextlib import contextmanager

import numpy as np
import psutil

import semwire
from semwire_node.arrays import slices
from semwire_node.instruments import sem
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.simulator import simulate
from semwire_node.worker.process import spawn_worker

MODELS = ("demo", "class-free")


@contextmanager
def watching(endpoint):
    """A list that a subscriber fills with (arrival time, points reflected)."""
    seen, stop = [], threading.Event()

    def follow():
        with semwire.subscribe(endpoint) as updates:
            while not stop.is_set():
                if update := updates.poll(0.05):
                    seen.append((time.perf_counter(), update.points))

    thread = threading.Thread(target=follow)
    thread.start()
    try:
        yield seen
    finally:
        stop.set()
        thread.join()


def wait_for(seen, points):
    deadline = time.perf_counter() + 300
    while not seen or seen[-1][1] < points:
        assert time.perf_counter() < deadline
        time.sleep(0.001)
    return seen[-1][0]


@contextmanager
def scanned_field(model, side, fraction):
    rng, specimen = np.random.default_rng(1), simulate(77, (side, side))
    yx = rng.permutation(pattern("random", specimen.shape, fraction, rng))
    with (
        spawn_worker("--model", model) as spawned,
        semwire.connect(spawned.endpoint, timeout_s=600) as worker,
    ):
        field = sem.open_field(worker, specimen, "run")
        sem.scan(field, specimen)
        field.result()
        yield spawned, field, yx, lambda part: specimen.measure(part, rng)


def throughput(report, data):
    for model in MODELS:
        for order in ("random", "scan"):
            with (
                scanned_field(model, 500, 0.12) as (spawned, field, yx, measure),
                watching(spawned.endpoint) as seen,
            ):
                yx = yx[np.lexsort(yx.T[::-1])] if order == "scan" else yx
                batches = [(part, measure(part)) for part in slices(yx, 50)]
                start = time.perf_counter()
                for batch in batches:
                    field.add_points(*batch)
                rate = len(yx) / (wait_for(seen, len(yx)) - start)
            report.target(f"{model}: spectra to a subscriber, in {order} order", rate, ">=", 5000, "/s")


def delays_ms(spawned, field, yx, counts, rate):
    """From sending each of these single points, at this rate, to a subscriber's update that reflects it."""
    before, sent = field.result().points, []
    with watching(spawned.endpoint) as seen:
        wait_for(seen, before)
        start = time.perf_counter()
        for n in range(len(yx)):
            time.sleep(max(0, start + n / rate - time.perf_counter()))
            sent.append(time.perf_counter())
            field.add_points(yx[n : n + 1], counts[n : n + 1])
        wait_for(seen, before + len(yx))
    arrived, reflected = np.array(seen).T
    delays = 1000 * (arrived[np.searchsorted(reflected, before + np.arange(len(yx)) + 1)] - sent)
    return delays, len(sent) / (sent[-1] - sent[0])


def latency(report, data):
    for model in MODELS:
        with scanned_field(model, 500, 0.04) as (spawned, field, yx, measure):
            counts, first = measure(yx), len(yx) // 2
            field.add_points(yx[:first], counts[:first])
            delays, rate = delays_ms(spawned, field, yx[first:], counts[first:], 1000)
        detail = f"median {np.median(delays):.1f} ms, {rate:.0f} points/s"
        report.target(f"{model}: single points at 1000/s, p99", np.percentile(delays, 99), "<", 20, " ms", detail)


def highest_rate(report, data):
    """Each rate gets 400 points on a fresh field that holds 2%, and the median p99 of three tries counts."""
    with scanned_field("demo", 500, 0.0216) as (spawned, _, yx, measure), semwire.connect(spawned.endpoint) as worker:
        counts, rock, rates = measure(yx), simulate(77, (500, 500)), [0.0]
        for step in range(20):
            tries = []
            for _ in range(3):
                worker.delete_run("run")
                field = sem.open_field(worker, rock, "run")
                sem.scan(field, rock)
                field.add_points(yx[:-400], counts[:-400])
                delays, rate = delays_ms(spawned, field, yx[-400:], counts[-400:], 50 * 2 ** (step / 3))
                tries.append((np.percentile(delays, 99), rate))
            p99, rate = np.median(tries, axis=0)
            report.figure(f"{rate:.0f} single points/s", f"p99 {p99:.1f} ms")
            if p99 >= 20:
                break
            rates.append(rate)
    report.figure("demo: the highest rate of single points with a p99 under 20 ms", f"{max(rates):.0f}/s")


def peak_memory_mb(pid):
    if psutil.LINUX:
        with open(f"/proc/{pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6
    info = psutil.Process(pid).memory_info()
    return getattr(info, "peak_wset", info.rss) / 1e6


def memory(report, data):
    for model in MODELS:
        for side, limit_mb in ((500, 500), (2048, 1500)):
            with scanned_field(model, side, 0.12) as (spawned, field, yx, measure):
                start = time.perf_counter()
                for part in slices(yx, 500):
                    field.add_points(part, measure(part))
                field.close()
                detail = f"{len(yx):,} spectra simulated, sent and mapped in {time.perf_counter() - start:.1f} s"
                used_mb = peak_memory_mb(spawned.process.pid)
            report.target(f"{model}: peak worker memory at {side}², 12%", used_mb, "<=", limit_mb, " MB", detail)


def start_up(report, data):
    def start(model):
        with spawn_worker("--model", model) as spawned, semwire.connect(spawned.endpoint):
            return time.perf_counter()

    for model in MODELS:
        start(model)
        seconds = np.median([-time.perf_counter() + start(model) for _ in range(5)])
        report.target(f"{model}: serve, start to ready", seconds, "<=", 2, " s")
