"""What the release at 1ca66c4 stored opens whole, and its client and examples work. `record.py` made the archive."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.nn import GATConv

import semwire
from semwire_node.worker.process import spawn_worker


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("1ca66c4.zip"), tmp_path)
    return tmp_path


@pytest.fixture
def seen(old):
    return dict(np.load(old / "seen.npz"))


def points(run):
    return {entry.name: entry.points for entry in run.info().fields}


def test_a_killed_mineral_journal_opens_whole_and_takes_its_spools_once(old, seen):
    count, names = len(seen["yx"]), json.loads((old / "names.json").read_text())
    with spawn_worker(f"--data-dir={old / 'minerals'}") as spawned, semwire.connect(spawned.endpoint) as worker:
        run = worker.run("block")
        closed, idle = (run.field(name).result() for name in ("closed", "idle"))
        assert {str(key): phase.name for key, phase in closed.classes.items()} == names
        assert (closed.state, closed.stages, idle.state) == ("closed", ("split",), "open")
        for ours, key in ((closed.labels, "closed"), (closed.regions, "regions"), (idle.labels, "idle")):
            np.testing.assert_array_equal(ours, seen[key])
        np.testing.assert_array_equal(next(run.field("idle").inputs(semwire.AddPoints)).data, seen["counts"])
        assert points(run) == {"closed": count, "idle": count, "open": count + 305}
        # One spool begins with three writes whose refusal that release had forgotten. The other never arrived.
        for spool in list((old / "spools").iterdir()) * 2:
            worker.resend(shutil.copy(spool, old / "copy"))
        assert points(run) == {"closed": count, "idle": count + 3, "open": count + 312}
    with spawn_worker(f"--data-dir={old / 'minerals'}") as spawned, semwire.connect(spawned.endpoint) as worker:
        final = worker.run("block").field("open").close()
        assert final.points == count + 312 and (final.labels >= 0).all()


def test_that_journal_is_read_only_under_another_library(old, seen):
    options = f"--data-dir={old / 'minerals'}", f"--library={old / 'library.json'}"
    with spawn_worker(*options) as spawned, semwire.connect(spawned.endpoint) as worker:
        run = worker.run("block")
        np.testing.assert_array_equal(run.field("closed").result().labels, seen["closed"])
        with pytest.raises(semwire.InputError, match="made with model class-free and library starter"):
            run.open_field("more", (4, 4))
        new = worker.start_run("new", pixel_um=3, beam_kv=25, channels=run.info().channels)
        field = new.open_field("A", seen["image"].shape)
        field.add_tile((0, 0), seen["image"])
        field.add_points(seen["yx"], seen["counts"])
        assert "Mine" in [phase.name for phase in field.close().classes.values()]


def test_a_killed_timber_journal_opens_whole_with_its_keys_and_its_strip_goes_on(old, seen):
    options = f"--data-dir={old / 'timber'}", "--model=timber", f"--keys-dir={old / 'keys'}"
    with spawn_worker(*options) as spawned, semwire.connect(spawned.endpoint, key=old / "sem.key") as worker:
        run = worker.run("shift")
        board = run.field("board").result()
        np.testing.assert_array_equal(board.labels, seen["board"])
        assert board.stages == ("objects",) and board.defects
        run.strip("open").add_lines(450, seen["log"][450:])
        for strip in map(run.strip, ("closed", "open")):
            assert [list(defect.box) for defect in strip.close()] == seen["defect boxes"].tolist()
            assert np.mean(np.concatenate([band.labels for band in strip.rows()]) == seen["strip"]) > 0.999


@pytest.mark.parametrize("name", ["gat", "unet"])
@pytest.mark.filterwarnings("ignore:model unet looks at the image alone")
def test_its_bundles_give_the_same_maps(old, seen, name):
    with spawn_worker(f"--model={old / name}") as spawned, semwire.connect(spawned.endpoint) as worker:
        field = worker.start_run("run", pixel_um=1, channels=("Si", "Fe")).open_field("A", seen["image"].shape)
        field.add_tile((0, 0), seen["image"])
        field.add_points(seen["yx"], seen["counts"][:, [174, 640]])
        np.testing.assert_allclose(field.close().confidence, seen[f"{name} confidence"], atol=0.005)


OLD_CLIENT = """
import sys, numpy as np, semwire
assert "client" in semwire.__file__
endpoint, folder = sys.argv[1:]
seen = np.load(folder + "/seen.npz")
with semwire.connect(endpoint) as worker, worker.subscribe(run="old") as updates:
    theirs = worker.run("new")
    assert len(list(theirs.field("A").inputs())) == 2 and theirs.tables().grain_spectra([0])
    run = worker.start_run("old", pixel_um=3, beam_kv=25, channels=theirs.info().channels)
    field = run.open_field("A", seen["image"].shape)
    field.acquire(lambda _: seen["image"], lambda yx: seen["counts"][: len(yx)], budget=100, patience_s=30)
    run.rename(next(iter(field.result().classes)), "Mine")
    final = field.close()
    assert final.points == 100 and field.refine(["split"]).regions.any() and run.phases()
    assert next(each for each in updates if each.state == "closed").classes == final.classes
    worker.delete_run("new")
    assert [run.name for run in worker.runs()] == ["old"]
"""


def test_its_client_works_beside_the_present_one(old, seen):
    with spawn_worker() as spawned:
        with semwire.connect(spawned.endpoint) as worker:
            run = worker.start_run("new", pixel_um=3, beam_kv=25, channels=semwire.EnergyAxis(0, 0.01, 3000))
            field = run.open_field("A", seen["image"].shape)
            field.add_tile((0, 0), seen["image"])
            field.add_points(seen["yx"], seen["counts"])
        command = [sys.executable, "-c", OLD_CLIENT, spawned.endpoint, old]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(old / "client")}, check=True)


def test_its_manual_s_examples_run(old, monkeypatch):
    from semwire_exporter.onnx_files import export_module
    from semwire_node.instruments.stereo.rendering import render

    examples = json.loads((old / "examples.json").read_text())
    monkeypatch.chdir(old / "spools")

    def run(page, endpoint="", index=None, **given):
        """In the names that the earlier examples left, and those that the page takes for granted."""
        names.update(given)
        for code in examples[page] if index is None else [examples[page][index]]:
            exec(code.replace("tcp://127.0.0.1:5555", endpoint), names)

    def report(frame):
        assert len(frame["name"])

    names = {}
    with spawn_worker() as spawned, semwire.connect(spawned.endpoint) as worker:
        run("README.md", spawned.endpoint)
        sem, rng = names["sem"], names["rng"]
        worker.delete_run("block-7")
        yx = np.argwhere(rng.random(sem.shape) < 0.01)
        run("client.md", spawned.endpoint, 0, bse=sem.image, yx=yx, counts=sem.measure(yx, rng))
        block = worker.run("block-7")
        run("phases.md", run=block)
        run("reports.md", pandas=type("pandas", (), {"DataFrame": report}))
        run("stages.md", field=block.field("A1"))
        for name in ("A1 again", "A1 once more"):
            block.open_field(name, sem.shape).close()
        run("stage-consensus.md", first=block.field("A1"))
        assert len(examples["client.md"]) == 2
        examples["client.md"][1] += "    break"
        run("client.md", spawned.endpoint, 1)
        other = worker.start_run("other", pixel_um=3, channels=sem.channels)
        run("sampling.md", index=0, run=other, scan=lambda _: sem.image, measure=lambda yx: sem.measure(yx, rng))
        names["field"] = other.open_field("A2", (50, 50))
        names["field"].add_tile((0, 0), sem.image[:50, :50])
        run("sampling.md", index=1, inside=np.ones((50, 50)), gold=0)
    with spawn_worker("--model=timber") as spawned:
        run("strips.md", spawned.endpoint)
    with spawn_worker("--model=untrained") as spawned, semwire.connect(spawned.endpoint) as worker:
        run("stereo.md", pair=render(1000).pair, worker=worker)
        assert names["objects"]
    run("stage-persistence.md", values=rng.random((9, 9)))
    Path("embedding.onnx").write_bytes(export_module(torch.nn.Linear(1536, 3), torch.rand(4, 1536)).SerializeToString())
    run("training.md", index=0, module_or_onnx_file=torch.nn.Conv2d(3, 2, 3, padding=1))
    run("training.md", index=1, torch=torch, conv1=GATConv(4, 4), conv2=GATConv(4, 2))
    assert len(examples) == 11
