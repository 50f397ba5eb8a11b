"""One worker with several models."""

import json
import shutil

import numpy as np
import pytest

import semwire
from semwire_node.cli import main
from semwire_node.inference.bundle import SHIPPED
from semwire_node.instruments import sem
from semwire_node.instruments.simulator import simulate
from semwire_node.instruments.timber import simulate_timber
from tests.system.processes import kill

ROCK = simulate(3, (48, 48))
SETTINGS = {"pixel_um": 1, "channels": ROCK.channels}


def install(folder, name, first_class):
    shutil.copytree(SHIPPED / "demo", folder, dirs_exist_ok=True)
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["network"]["classes"][0]["name"] = first_class
    (folder / "manifest.json").write_text(json.dumps(manifest | {"name": name}))


def first_class_of(run, name):
    rng = np.random.default_rng(0)
    field, yx = run.open_field(name, ROCK.shape), rng.integers(0, 48, (30, 2))
    sem.scan(field, ROCK)
    field.add_points(yx, ROCK.measure(yx, rng))
    return field.close().classes[0].name


def test_a_run_chooses_its_model_and_keeps_it(serve, tmp_path, capsys):
    spawned, models = serve("--model=demo", "--model=timber"), tmp_path / "data" / "models"
    with semwire.connect(spawned.endpoint, timeout_s=300) as worker:
        assert worker.model == "demo" and worker.models() == ("demo", "timber")
        usual = first_class_of(worker.start_run("default", **SETTINGS), "A")
        board = simulate_timber(1, (256, 384), log=False)
        field = worker.start_run("boards", pixel_um=1, model="timber").open_field("A", board.shape)
        field.add_tile((0, 0), board.image)
        field.close()
        assert field.refine().regions.any()
        with pytest.raises(semwire.InputError, match="stage"):
            worker.run("default").field("A").refine()
        with pytest.raises(semwire.InputError, match="exists with model timber, not demo"):
            worker.start_run("boards", pixel_um=1, model="demo")
        with pytest.raises(semwire.InputError, match="no model 'mine', only demo, timber"):
            worker.start_run("first", **SETTINGS, model="mine")

        install(models / "new", "mine", "First")
        first = worker.start_run("first", **SETTINGS, model="mine")
        shutil.copytree(models / "new", tmp_path / "kept")
        install(models / "new", "mine", "Second")
        assert first_class_of(worker.start_run("second", **SETTINGS, model="mine"), "A") == "Second"
        assert first_class_of(first, "A") == "First"

        install(models / "torn", "torn", "Third")
        (models / "torn" / "embedding.onnx").unlink()
        with pytest.raises(semwire.InputError, match="model torn is not whole"):
            worker.start_run("third", **SETTINGS, model="torn")
    assert main(["runs", "reprocess", "default", "copy", "--model=mine", f"--endpoint={spawned.endpoint}"]) == 0
    assert main(["status", f"--endpoint={spawned.endpoint}"]) == 0
    assert "models   demo, timber, mine, torn" in capsys.readouterr().out
    kill(spawned)

    with semwire.connect(serve(f"--model={tmp_path / 'kept'}", "--model=demo").endpoint, timeout_s=300) as worker:
        kept = {name: first_class_of(worker.start_run(name, **SETTINGS), "B") for name in ("default", "first", "copy")}
        assert kept == {"default": usual, "first": "First", "copy": "Second"}
        with pytest.raises(semwire.InputError, match="both called mine"):
            worker.start_run("fourth", **SETTINGS, model="mine")
        with pytest.raises(semwire.InputError, match=r"read-only .* model timber"):
            worker.start_run("boards", pixel_um=1)
