"""Kills, floods and long nights, against real workers on loopback. All input is simulated."""

import multiprocessing
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import zmq

import semwire
from semwire.wire import messages as m
from semwire.wire.codec import Malformed, decode_reply, decode_request, encode
from semwire_node.arrays import slices
from semwire_node.inference.bundle import Bundle
from semwire_node.instruments import sem
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.simulator import simulate
from semwire_node.worker.process import spawn_worker
from tests.benchmarks.kills import kill_trial
from tests.benchmarks.report import timed
from tests.edge_node.mutation import mutation_trial
from tests.edge_node.state_machine import run_machine
from tests.protocol.vectors import EXAMPLES


def batches_of(specimen, fraction, size=50):
    rng = np.random.default_rng(0)
    return [
        (yx, specimen.measure(yx, rng))
        for yx in slices(rng.permutation(pattern("random", specimen.shape, fraction, rng)), size)
    ]


def send(run, name, specimen, batches, pause_s=0.0, origin=(0, 0)):
    field = run.open_field(name, specimen.shape, origin)
    sem.scan(field, specimen)
    for batch in batches:
        field.add_points(*batch)
        time.sleep(pause_s)
    return field


def start_run(worker, specimen, name="run"):
    return worker.start_run(name, pixel_um=3, channels=specimen.channels, beam_kv=25)


def kills(report, data):
    counts = kill_trial(1000, 4)
    detail = ", ".join(f"{counts[key]} {key}" for key in ("kills", "runs", "fields", "strips"))
    report.target("results that differ from an undisturbed run's", counts["wrong"], "<=", 0, "", detail)


def histories(report, data):
    seen = Counter()
    for seed in range(200):
        with tempfile.TemporaryDirectory() as folder:
            seen += run_machine(Bundle(("timber", "class-free")[seed % 2]), Path(folder), seed, 300)
    report.figure("200 random histories of 300 steps equal the model", str(dict(seen)))


def mutations(report, data):
    outcomes = Counter()
    for seed in range(20):
        with tempfile.TemporaryDirectory() as folder:
            outcomes += mutation_trial(Bundle(("timber", "class-free")[seed % 2]), Path(folder), seed, 50_000)
    report.figure(
        f"{outcomes.total():,} mutated requests: no crash, and no refusal changed anything", str(dict(outcomes))
    )


def many_fields(report, data):
    """Each field has spectra of its own, so that the model goes on renaming phases as in a real run."""
    specimens, rng = [simulate(seed, (48, 48)) for seed in range(20)], np.random.default_rng(0)
    seconds, memory_mb = [], []
    with spawn_worker() as spawned, semwire.connect(spawned.endpoint) as worker:
        run = start_run(worker, specimens[0])
        for count in range(3600):
            specimen = specimens[count % len(specimens)]
            yx = pattern("random", specimen.shape, 0.05, rng)
            batches = [(yx, specimen.measure(yx, rng))]
            seconds.append(timed(lambda *args: send(*args).close(), run, f"F{count}", specimen, batches)[0])
            memory_mb.append(psutil.Process(spawned.process.pid).memory_info().rss / 1e6)
    early, late = np.s_[200:600], np.s_[-400:]
    for what, values, unit in (("time", 1000 * np.array(seconds), "ms"), ("memory", np.array(memory_mb), "MB")):
        detail = f"{values[early].mean():.0f} {unit}, then {values[late].mean():.0f} {unit}"
        ratio = values[late].mean() / values[early].mean()
        report.target(f"{what} at fields 3,200 to 3,600 against 200 to 600", ratio, "<=", 1.1, "x", detail)


def long_night(report, data):
    specimens = [simulate(seed) for seed in range(5)]
    batches, memory_mb = [batches_of(specimen, 0.03, 500) for specimen in specimens], {}
    with tempfile.TemporaryDirectory() as folder:
        with spawn_worker(f"--data-dir={folder}") as spawned, semwire.connect(spawned.endpoint) as worker:
            run = start_run(worker, specimens[0])
            for count in range(1, 301):
                send(run, f"F{count}", specimens[count % 5], batches[count % 5]).close()
                memory_mb[count] = psutil.Process(spawned.process.pid).memory_info().rss / 1e6
            send(run, "open", specimens[0], batches[0]).result()
            spawned.process.kill()
        detail = f"{memory_mb[30]:.0f} MB, then {memory_mb[300]:.0f} MB"
        report.target("memory after field 300 against field 30", memory_mb[300] / memory_mb[30], "<=", 1.1, "x", detail)
        start = time.perf_counter()
        with spawn_worker(f"--data-dir={folder}") as spawned, semwire.connect(spawned.endpoint) as worker:
            ready_s = time.perf_counter() - start
            assert worker.run("run").field("open").result().points == 7500
            detail = f"listening after {ready_s:.2f} s"
            report.target("restart, to the open field's map", time.perf_counter() - start, "<=", 5, " s", detail)


def flood_trial(count):
    """Send damaged frames. Returns how many got no refusal, plus 1 if the worker's state changed."""
    specimen, rng = simulate(32, (64, 64)), np.random.default_rng(0)
    whole = [encode(message) for message in EXAMPLES if isinstance(message, m.Request)]

    def damaged():
        while True:
            frame = bytearray(whole[rng.integers(len(whole))] if rng.random() < 0.9 else rng.bytes(rng.integers(1, 99)))
            for position in rng.integers(len(frame), size=rng.integers(4)):
                frame[position] = rng.integers(256)
            frame = bytes(frame[: rng.integers(len(frame))] if rng.random() < 0.2 else frame)
            try:
                decode_request(frame)
            except Malformed:
                return frame

    with spawn_worker() as spawned, semwire.connect(spawned.endpoint) as worker, zmq.Context() as context:
        field = send(start_run(worker, specimen, "block-7"), "A1", specimen, batches_of(specimen, 0.05))
        before, unrefused = (field.close().revision, worker.runs()), 0
        with context.socket(zmq.DEALER) as raw:
            raw.rcvtimeo, raw.linger = 30_000, 0
            raw.connect(spawned.endpoint)
            for _ in range(count // 100):
                for _ in range(100):
                    raw.send(damaged())
                unrefused += sum(decode_reply(raw.recv()).code != "bad_message" for _ in range(100))
        return unrefused + (before != (field.result().revision, worker.runs()))


def flood(report, data):
    report.target("100,000 malformed messages: unrefused, or state changed", flood_trial(100_000), "<=", 0)


def follow(endpoint, ready, finished):
    with ExitStack() as stack:
        live, stalled = ([stack.enter_context(semwire.subscribe(endpoint)) for _ in range(n)] for n in (15, 5))
        ready.set()
        sums = set()
        while live:
            for updates in list(live):
                if (update := updates.poll(0.002)) and update.state == "closed":
                    sums.add(int(update.labels.sum(dtype=int)))
                    live.remove(updates)
        finished.put((sums, len(stalled)))


def crowd(report, data):
    specimen = simulate(33)
    batches, seconds = batches_of(specimen, 0.12), {False: [], True: []}
    processes = multiprocessing.get_context("spawn")
    for watched in (False, True) * 3:
        with tempfile.TemporaryDirectory() as folder:
            with spawn_worker(f"--data-dir={folder}") as spawned, semwire.connect(spawned.endpoint) as worker:
                run, ready, finished = start_run(worker, specimen), processes.Event(), processes.Queue()
                if watched:
                    processes.Process(target=follow, args=(spawned.endpoint, ready, finished), daemon=True).start()
                    assert ready.wait(60)
                took_s, result = timed(lambda run=run: send(run, "A1", specimen, batches).close())
                seconds[watched].append(took_s)
                assert not watched or finished.get(timeout=60) == ({int(result.labels.sum(dtype=int))}, 5)
            stored = sum(file.stat().st_size for file in Path(folder).glob("journal*"))
    alone_s, watched_s = np.median(seconds[False]), np.median(seconds[True])
    report.target(
        "20 subscribers, 5 stalled: ingest slows by",
        100 * (watched_s / alone_s - 1),
        "<",
        20,
        "%",
        "the rest converged",
    )
    report.target("journal on: spectra to a closed map", result.points / alone_s, ">=", 5000, "/s")
    report.target("journal on disk, image and map included", stored / result.points, "<=", 1000, " bytes a spectrum")


PARTS = (kills, histories, mutations, many_fields, long_night, flood, crowd)
