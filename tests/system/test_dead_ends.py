"""Faults from which a worker or a client must find its way on."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import numpy as np
import pytest

import semwire
from semwire.wire import messages as m
from semwire_node.cli import main
from semwire_node.instruments import sem
from semwire_node.worker.process import spawn_worker
from tests.edge_node.test_class_free import COUNTS, ROCK, YX
from tests.edge_node.test_strips import LOG
from tests.system.processes import RawClient, kill, stop
from tests.system.test_lost_input import filled


def damage_page(journal, part, whole):
    """Overwrite a page that holds some of this snapshot: `whole`, or sparing what SQLite keeps there."""
    with closing(sqlite3.connect(journal)) as db:
        (data,) = db.execute("SELECT data FROM snapshots WHERE field = 'A' AND part = ?", (part,)).fetchone()
    content = bytearray(journal.read_bytes())
    at = content.index(data[100:140] if whole == "leaf" else data[len(data) // 2 :][:40])
    span = slice(at - at % 4096, at - at % 4096 + 4096) if whole else slice(at, at + 40)
    content[span] = b"\xa5" * (span.stop - span.start)
    journal.write_bytes(content)


@pytest.mark.parametrize(("part", "whole"), [("map", False), ("map", "overflow"), ("map", "leaf"), ("found", False)])
def test_a_field_with_a_damaged_snapshot_is_rebuilt_from_its_input(serve, tmp_path, part, whole):
    options = ["--model=demo", *(["--stage=split"] if part == "found" else [])]
    spawned = serve(*options)
    with semwire.connect(spawned.endpoint) as worker:
        run = sem.start_run(worker, ROCK, "run")
        for name in "AB":
            filled(run, name).close()
        before = run.field("A").result()
        spectra = [entry.spectrum for entry in run.phases()]
    stop(spawned)
    damage_page(tmp_path / "data" / "journal.sqlite", part, whole)
    for _ in range(2):  # the second worker finds what the first has mended
        spawned = serve(*options)
        with semwire.connect(spawned.endpoint, timeout_s=20) as worker, worker.subscribe(field="A") as updates:
            after = next(update for update in updates if not update.refining)
            assert (after.state, after.points, after.stages, after.error) == ("closed", len(YX), before.stages, None)
            np.testing.assert_array_equal(after.labels, before.labels)
            np.testing.assert_array_equal([entry.spectrum for entry in worker.run("run").phases()], spectra)
            filled(sem.start_run(worker, ROCK, "other"), "A").close()
            worker.delete_run("other")
        stop(spawned)


@pytest.mark.parametrize("key", ["missing", "revoked"])
def test_a_client_that_is_not_let_in_gives_up_in_time(serve, tmp_path, key):
    keys = ["--keys-dir", str(tmp_path / "keys")]
    main(["keys", "revoked", *keys, "--out", str(tmp_path / "revoked")])
    main(["keys", "revoked", "--revoke", *keys])
    options = f"{serve('--model=untrained', *keys).endpoint!r}, timeout_s=2.5"
    if key == "revoked":
        options += f", key={str(tmp_path / key)!r}"
    for call in (f"connect({options})", f"subscribe({options}).poll(30)"):
        ended = subprocess.run(
            [sys.executable, "-c", f"import semwire; semwire.{call}"], capture_output=True, timeout=60
        )
        assert b"WorkerTimeout" in ended.stderr and b"the key" in ended.stderr


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "data"
    disk.mkdir()
    if sys.platform != "linux" or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk]).returncode:
        pytest.skip("mounting a small disk takes root; test_journal.py fills one that is simulated")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("filled_by", ["input", "another program"])
def test_on_a_full_disk_the_worker_restarts_and_a_run_can_be_deleted(small_disk, serve, tmp_path, filled_by):
    spawned, noise = serve("--model=demo"), np.random.default_rng(0).integers(0, 256, (160, 200), np.uint8)
    with semwire.connect(spawned.endpoint, timeout_s=20, spool_dir=tmp_path) as worker:
        kept = filled(sem.start_run(worker, ROCK, "kept"), "A")
        large = sem.start_run(worker, ROCK, "large").open_field("A", ROCK.shape)
        with suppress(semwire.WorkerError):
            for _ in range(9999 if filled_by == "input" else 500):
                for top in range(0, 160, 16):  # small rows make deleting touch every page
                    large.add_tile((top, 0), noise[top : top + 16])
                worker.flush()
        kill(spawned)
        with suppress(OSError), (small_disk / "filler").open("wb", buffering=0) as filler:
            while filled_by == "another program":
                filler.write(bytes(4096))
        serve("--model=demo")
        kept.add_points(YX, COUNTS)
        with pytest.raises(semwire.WorkerError, match="cannot write its journal"):
            worker.flush()
        worker.delete_run("large")
        while True:
            with suppress(semwire.InputError):  # what waited for the deleted run
                assert kept.close().points == 2 * len(YX)
                break
        assert shutil.disk_usage(small_disk).free > 8e6


def test_a_run_whose_list_of_strips_passes_the_size_of_a_reply_can_be_read_and_deleted(serve):
    names = [f"{number:04}" + "\N{EVERGREEN TREE}" * 196 for number in range(5200)]
    endpoint = serve("--model=timber").endpoint
    with semwire.connect(endpoint) as worker, RawClient(endpoint) as raw:
        run = worker.start_run("shift", pixel_um=500)
        for start in range(0, len(names), 8):
            for name in names[start : start + 8]:
                raw.write(m.OpenStrip, "shift", name, 16)
                raw.write(m.CloseField, "shift", name)
            assert {type(reply) for reply in raw.replies(16)} == {m.Ack}
            assert run.strip(name).defects() == []
        assert [entry.name for entry in run.info().fields] == names
        assert main(["runs", "delete", "shift", "--yes", "--endpoint", endpoint]) == 0


def test_a_run_with_an_open_field_is_reported_under_another_kind_of_model(serve, tmp_path):
    spawned = serve()
    with semwire.connect(spawned.endpoint) as worker:
        run = sem.start_run(worker, ROCK, "run")
        filled(run, "A").close()
        filled(run, "B").result()
        worker.status()
    kill(spawned)
    assert main(["report", "run", "--endpoint", serve("--model=timber").endpoint, "--out", str(tmp_path)]) == 0
    assert "field B reflects only 0 of its" in (tmp_path / "about.csv").read_text("utf-8")


def test_a_run_with_no_channels_is_reported(serve, tmp_path):
    endpoint = serve("--model=timber").endpoint
    with semwire.connect(endpoint) as worker:
        field = worker.start_run("boards", pixel_um=500).open_field("A", LOG.shape)
        field.add_tile((0, 0), LOG.image)
        field.close()
    assert main(["report", "boards", "--endpoint", endpoint, "--out", str(tmp_path)]) == 0
    assert "Knot" in (tmp_path / "defects.csv").read_text("utf-8")


@pytest.mark.parametrize("trouble", ["no folder", "full disk"])
def test_kernels_run_though_they_cannot_be_cached(tmp_path, trouble):
    (tmp_path / "__pycache__").touch()
    (tmp_path / "adding.py").write_text("from semwire_node.arrays import kernel\n@kernel\ndef add(a): return a + 1\n")
    nowhere = str(tmp_path / "__pycache__" / "below a file")
    environment = os.environ | {"NUMBA_CACHE_DIR": nowhere, "HOME": nowhere, "XDG_CACHE_HOME": nowhere}
    code = "import adding; print(adding.add(1))"
    if trouble == "full disk":
        pytest.importorskip("resource")
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        code = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9)); {code}"
    ended = subprocess.run(
        [sys.executable, "-B", "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert ended.stdout == "2\n" and "NUMBA_CACHE_DIR" in ended.stderr


def test_the_node_works_without_its_stereo_folder(tmp_path, monkeypatch):
    import semwire_node

    # Times are kept, so the compiled kernels that are copied along stay valid.
    shutil.copytree(semwire_node.__path__[0], tmp_path / "semwire_node", ignore=shutil.ignore_patterns("stereo"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with spawn_worker("--model=untrained") as spawned, semwire.connect(spawned.endpoint) as worker:
        field = worker.start_run("pictures", pixel_um=1).open_field("A", ROCK.shape)
        field.add_tile((0, 0), ROCK.image)
        assert field.refine(["edges"]).regions.any()
        with pytest.raises(semwire.InputError, match="there is no stage 'obstacles'"):
            field.refine(["obstacles"])
    np.savez(tmp_path / "rock.npz", image=ROCK.image[:64], labels=ROCK.labels[:64], classes=ROCK.classes)
    subprocess.run(
        [sys.executable, "-m", "semwire_node.cli", "replay", "rock.npz", "--out", "."], cwd=tmp_path, check=True
    )
