import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

import semwire
from semwire_node.cli import main
from semwire_node.worker.process import spawn_worker
from tests.edge_node.test_engine import SPECIMEN

SIMULATE = "--simulate-spectra"
ROOT = Path(__file__).parents[2]


@pytest.fixture
def stored(tmp_path):
    np.savez(tmp_path / "rock.npz", image=SPECIMEN.image, labels=SPECIMEN.labels, classes=SPECIMEN.classes, pixel_um=2)
    return str(tmp_path / "rock.npz")


def test_the_demo_runs_without_torch(tmp_path):
    script = "import sys; sys.modules['torch'] = None; from semwire.launcher import node; node()"
    command = [sys.executable, "-c", script, "demo", "--headless"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "simulated" in printed and float(re.search(r"([\d.]+)% of pixels match", printed)[1]) > 90
    assert (tmp_path / "out/demo/map.png").read_bytes().startswith(b"\x89PNG")


def test_replay_writes_the_map_and_its_classes(stored, tmp_path, capsys):
    assert main(["replay", stored, SIMULATE, "--fraction", "20%", "--library", "starter", "--out", str(tmp_path)]) == 0
    assert "spectra are simulated" in capsys.readouterr().out
    labels = tifffile.imread(tmp_path / "labels.tif")
    rows = list(csv.DictReader((tmp_path / "classes.csv").read_text("utf-8").splitlines()))
    assert labels.shape == SPECIMEN.shape and sum(int(row["pixels"]) for row in rows) == labels.size
    names = {int(row["id"]): row["name"].replace("Background", "Resin") for row in rows}
    assert np.mean(np.vectorize(names.get)(labels) == np.array(SPECIMEN.classes)[SPECIMEN.labels]) > 0.8


def test_replay_twice_to_one_worker(stored, tmp_path, endpoint):
    assert [main(["replay", stored, SIMULATE, "--endpoint", endpoint, "--out", str(tmp_path)]) for _ in range(2)] == [
        0,
        0,
    ]


@pytest.mark.parametrize("budget", ["--fraction=1", "--fraction=5%", "--beam-s=0.3"])
def test_a_stored_file_gives_one_answer_for_one_seed(stored, tmp_path, budget):
    files = []
    for out in (tmp_path / "a", tmp_path / "b"):
        assert main(["replay", stored, SIMULATE, budget, "--out", str(out)]) == 0
        files.append(((out / "classes.csv").read_bytes(), tifffile.imread(out / "labels.tif").tobytes()))
    assert files[0] == files[1]


def test_evaluate_gives_json_and_a_plot(stored, tmp_path, capsys):
    saving = "--seeds", "1", "--ratios", "3", "100"
    assert main(["evaluate", stored, "--fractions", "0.01", "0.1", "--json", "--out", str(tmp_path), *saving]) == 0
    (evaluation,) = json.loads(capsys.readouterr().out)
    sparse, dense = (trial["scores"]["semwire"] for trial in evaluation["trials"]["grid"])
    assert set(evaluation["trials"]) == {"adaptive", "grid", "random", "segments"} and evaluation["saving"] < 100
    assert evaluation["scorecard"]["savings"]["pixels"] == 3
    assert dense["error"] < sparse["error"] and np.sum(dense["confusion"]) == SPECIMEN.labels.size
    assert (tmp_path / "scores.png").exists()


def test_info(stored, capsys):
    assert main(["info", stored, "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["kind"], facts["pixel_um"], facts["classes"]) == ("phase map", 2, list(SPECIMEN.classes))


def test_mistakes_get_one_line(stored, tmp_path, endpoint, capsys):
    (tmp_path / "cut.npz").write_bytes(Path(stored).read_bytes()[:500])
    for command, cause in [
        (["info", str(tmp_path / "cut.npz")], "cut short"),
        (["info", str(tmp_path / "gone.npz")], "gone.npz"),
        (["serve", "--model", str(tmp_path)], "not a bundle"),
        (["serve", "--endpoint", endpoint], "in use"),
        (["serve", "--endpoint", "tcp://*:5555"], "loopback"),
    ]:
        assert main(command) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line


def test_the_readme_client_runs(capsys):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    with spawn_worker() as spawned:
        exec(code.replace("tcp://127.0.0.1:5555", spawned.endpoint), {})
    printed = capsys.readouterr().out
    assert "Quartz" in printed and "Estimate(" in printed


def test_a_large_map_goes_as_several_fields(stored, tmp_path, endpoint, monkeypatch):
    monkeypatch.setattr("semwire_node.cli.streaming._PART_SIDE", 48)
    options = ["--endpoint", endpoint, "--run", "parts", "--fraction", "0.2", "--out", str(tmp_path)]
    assert main(["replay", stored, SIMULATE, *options]) == 0
    with semwire.connect(endpoint) as worker:
        run = worker.run("parts")
        assert [field.origin for field in run.info().fields] == [(0, 0), (0, 40), (32, 0), (32, 40)]
        last = run.field(run.info().fields[-1]).result()
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "labels.tif")[32:, 40:], last.labels)


def test_a_command_that_maps_with_one_model_refuses_a_second(capsys):
    with pytest.raises(SystemExit):
        main(["capacity", "--model=demo", "--model=timber"])
    assert "--model was given twice" in capsys.readouterr().err
