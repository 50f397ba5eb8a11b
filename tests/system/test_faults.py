"""Short versions of the fault benchmark."""

import sys

import numpy as np
import psutil
import pytest

import semwire
from semwire_node.instruments import sem
from semwire_node.worker.process import spawn_worker
from tests.benchmarks.faults import flood_trial
from tests.benchmarks.kills import kill_trial
from tests.edge_node.test_class_free import COUNTS, ROCK, YX

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="forks, or sets limits on another process")


@linux_only
def test_random_kills_change_nothing():
    counts = kill_trial(12, 2)
    assert counts["kills"] == 12 and counts["strips"] > 0 and counts["wrong"] == 0


def test_a_flood_of_malformed_messages_changes_nothing():
    assert flood_trial(3000) == 0


@linux_only
def test_under_a_memory_cap_large_fields_are_refused_and_small_ones_work(tmp_path):
    (tmp_path / "small.toml").write_text("[limits]\nmemory_mb = 700\n")
    with spawn_worker(f"--config={tmp_path / 'small.toml'}") as spawned, semwire.connect(spawned.endpoint) as worker:
        process = psutil.Process(spawned.process.pid)
        process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 400_000_000,) * 2)
        field = sem.open_field(worker, ROCK, "run")
        with pytest.raises(semwire.InputError, match=r"limits\.memory_mb"):
            worker.run("run").open_field("huge", (4096, 4096))
        sem.scan(field, ROCK)
        field.add_points(YX, COUNTS)
        assert (field.close().labels >= 0).all()


@linux_only
def test_a_disk_that_takes_no_more_is_reported_and_nothing_is_lost(tmp_path):
    with spawn_worker("--log-level=error") as spawned, semwire.connect(spawned.endpoint, spool_dir=tmp_path) as worker:
        field, process = sem.open_field(worker, ROCK, "run"), psutil.Process(spawned.process.pid)
        usual = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (200_000, usual[1]))
        field.add_points(YX, COUNTS)
        with pytest.raises(semwire.WorkerError, match="cannot write its journal"):
            worker.flush()
        process.rlimit(psutil.RLIMIT_FSIZE, usual)
        np.testing.assert_array_equal(np.argwhere(field.result().measured), YX)
        assert field.result().points == len(YX)
