"""Clients that write fields, strips, stages and deletions while their workers are killed. All input is simulated.

Each worker is a real process, forked from one that has its imports done, so that a restart is quick.
"""

import itertools
import multiprocessing
import os
import socket
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import semwire
from semwire_node.arrays import slices
from semwire_node.cli import main
from semwire_node.instruments import sem
from semwire_node.instruments.simulator import simulate
from semwire_node.instruments.timber import simulate_timber

PROCESSES = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
if sys.platform == "linux":
    PROCESSES.set_forkserver_preload([__name__, "semwire_node.cli.serve", "tests.benchmarks.warmed"])
ROCK, LOG = simulate(31, (96, 96)), simulate_timber(3, (900, 208))
PAUSE_S = 0.003


def serve(options, output):
    sys.stdout = open(output.fileno(), "w")  # noqa: SIM115
    main(["serve", *options])


class Victim:
    """A worker that comes back on the same port and journal."""

    def __init__(self, folder, *options):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.endpoint = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
        self._options = [f"--data-dir={folder}", f"--endpoint={self.endpoint}", "--log-level=error", *options]
        self.start()

    def start(self):
        self._output, theirs = PROCESSES.Pipe(duplex=False)
        self._process = PROCESSES.Process(target=serve, args=(self._options, theirs), daemon=True)
        self._process.start()
        theirs.close()
        assert os.read(self._output.fileno(), 5) == b"ready"

    def kill(self):
        assert self._process.is_alive()
        self._process.kill()
        self._process.join()


def send_field(run, name, specimen, stages):
    rng = np.random.default_rng(0)
    field = run.open_field(name, specimen.shape)
    sem.scan(field, specimen)
    for yx in slices(np.argwhere(rng.random(specimen.shape) < 0.05), 20):
        field.add_points(yx, specimen.measure(yx, rng))
        time.sleep(PAUSE_S)
    field.close()
    refined = field.refine(stages)
    stored = [each.data.sum(dtype=float) for each in field.inputs(semwire.AddPoints)]
    # Phases may be numbered otherwise, so labels are compared by where each is first met.
    _, first, inverse = np.unique(refined.labels, return_index=True, return_inverse=True)
    return refined.points, stored, first[inverse].tobytes(), refined.regions.tobytes(), refined.stages


def send_strip(run, name):
    strip = run.open_strip(name, LOG.shape[1], keep_lines=0, deadline_s=1e9)
    for top in range(0, LOG.shape[0], 30):
        strip.add_lines(top, LOG.image[top : top + 30])
        strip.add_profiles([top + 500], [0], [[1.0]])
        time.sleep(PAUSE_S)
    boxes = [defect.box for defect in strip.close()]
    return run.field_info(name).points, boxes, np.concatenate([band.labels for band in strip.rows()]).tobytes()


def shift(worker, with_strips, pulse):
    """One run from its start to its deletion. Gives all that the worker said of it."""
    specimen = LOG.crop("board", (0, 0), (96, 96)) if with_strips else ROCK
    run, said = sem.start_run(worker, specimen, "shift"), []
    for name in "AB":
        aborted = run.open_field(name, specimen.shape)
        sem.scan(aborted, specimen)
        aborted.discard()
        pulse()
        said.append(send_field(run, name, specimen, ["objects" if with_strips else "split"]))
        pulse()
        if with_strips:
            said.append(send_strip(run, f"strip {name}"))
            pulse()
    said.append([(entry.name, entry.state, entry.points) for entry in run.info().fields])
    said.append(sum(entry.points for entry in run.phases()))
    pulse()
    worker.delete_run("shift")
    return [*said, worker.runs()]


def lane(seed, kills):
    """Odd seeds serve timber, and so have strips too."""
    with_strips, rng, counts, moved = seed % 2 == 1, np.random.default_rng(seed), Counter(), threading.Event()
    with tempfile.TemporaryDirectory() as folder:
        victim = Victim(folder, *["--model=timber"] * with_strips)

        def keep_killing():
            for _ in range(kills):
                # Most kills wait until the client is under way again; the others hit the recovery.
                moved.clear()
                if rng.random() < 0.7:
                    assert moved.wait(120)
                time.sleep(rng.uniform(0, rng.choice([0.03, 0.3])))
                victim.kill()
                victim.start()
                counts["kills"] += 1

        with semwire.connect(victim.endpoint, timeout_s=300, spool_dir=folder) as worker, ThreadPoolExecutor(1) as pool:
            calm, killing = shift(worker, with_strips, lambda: None), pool.submit(keep_killing)
            while not killing.done():
                said = shift(worker, with_strips, moved.set)
                counts.update(runs=1, fields=2, strips=2 * with_strips)
                counts["wrong"] += sum(ours != theirs for ours, theirs in zip(said, calm, strict=True))
            killing.result()
        victim.kill()
    return counts


def kill_trial(kills, lanes):
    """How many kills, runs, fields and strips there were, and how many results differ from an undisturbed run's."""
    with ThreadPoolExecutor(lanes) as pool:
        return sum(pool.map(lane, range(lanes), itertools.repeat(kills // lanes)), Counter())
