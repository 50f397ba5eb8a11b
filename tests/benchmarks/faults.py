"""Kills, floods and long nights, against real workers on loopback. All input is simulated."""

import multiprocessing
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import zmq

import semwire
from semwire.wire import messages as m
from semwire.wire.codec import Malformed, decode_reply, decode_request, encode
from semwire_node.arrays import slices
from semwire_node.instruments import sem
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.simulator import simulate
from semwire_node.worker.process import spawn_worker
from tests.benchmarks.report import timed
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


def kill_trial(kills):
    """Acquire fields while the worker is killed. Returns the fields, and how many differ from a calm run's."""
    specimen, rng, done = simulate(31, (200, 200)), np.random.default_rng(0), threading.Event()
    batches = batches_of(specimen, 0.06, 20)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        spawned = stack.enter_context(spawn_worker(f"--data-dir={folder}"))
        options = f"--data-dir={folder}", f"--endpoint={spawned.endpoint}"

        def keep_killing(victim):
            for _ in range(kills):
                time.sleep(rng.uniform(0.2, 2.0))
                victim.process.kill()
                victim.process.wait()
                victim = stack.enter_context(spawn_worker(*options))
            done.set()

        with semwire.connect(spawned.endpoint, timeout_s=120) as worker:
            run, results = start_run(worker, specimen), []
            killer = threading.Thread(target=keep_killing, args=(spawned,))
            killer.start()
            while not done.is_set():
                results.append(send(run, f"F{len(results)}", specimen, batches, 0.004).close())
            killer.join()
            stored, calm, wrong = sum(entry.spectrum for entry in run.phases()), start_run(worker, specimen, "calm"), 0
            for index, ours in enumerate(results):
                theirs = send(calm, f"F{index}", specimen, batches).close()
                pairs = len(np.unique(ours.labels.astype(int) << 16 | theirs.labels))
                same = pairs == len(np.unique(ours.labels)) == len(np.unique(theirs.labels))
                wrong += not (same and ours.points == theirs.points and (ours.confidence == theirs.confidence).all())
    counted = (stored == len(results) * sum(counts.sum(axis=0) for _, counts in batches)).all()
    return len(results), wrong + (not counted)


def kills(report, data):
    fields, wrong = kill_trial(100)
    report.target("100 kills: fields whose input or map differs", wrong, "<=", 0, "", f"of {fields} fields")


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
            stored = sum(file.stat().st_size for file in Path(folder).iterdir())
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


PARTS = (kills, long_night, flood, crowd)
