"""How a concern reaches people, through a real worker. The specimen and the instrument's flaws are simulated."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import semwire
from semwire_node.cli import main
from semwire_node.instruments import sem
from semwire_node.instruments.flaws import Flaws, with_flaws
from semwire_node.instruments.simulator import simulate
from tests.edge_node.test_screening import RECIPE, ROCK
from tests.system.processes import kill, paused


def acquire(field, specimen, **options):
    rng = np.random.default_rng(0)
    options = {"patience_s": 60} | options
    return field.acquire(lambda field: specimen.image, lambda yx: specimen.measure(yx, rng), **options)


def test_a_dead_detector_stops_the_loop_and_everyone_hears_of_it(serve, tmp_path, capfd):
    spawned = serve("--log-level=info")
    dying = with_flaws(ROCK, Flaws(dead_after=0.5, points=1000))
    with semwire.connect(spawned.endpoint) as worker, warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        field = sem.open_field(worker, dying, "run")
        done = acquire(field, dying, budget=0.1)
        assert done.stopped_by == "dead_detector" and 800 <= done.points <= 1000 and done.estimate is None
        (concern,) = field.close().health
        assert [each.code for each in worker.run("run").tables().health] == [concern.code] == ["empty_spectra"]
        (warning,) = heard
        assert warning.category is semwire.HealthWarning and warning.filename == __file__
        logged = [json.loads(line) for line in capfd.readouterr().err.splitlines() if "empty_spectra" in line]
        assert [entry["field"] for entry in logged] == [field.name]
    kill(spawned)
    spawned = serve()
    with semwire.subscribe(spawned.endpoint, run="run") as updates:
        assert next(updates).health == (concern,)
    assert main(["status", "--endpoint", spawned.endpoint]) == 0
    assert f"empty_spectra in 1 fields, most lately run/{field.name}: {concern}" in capfd.readouterr().out
    with pytest.warns(semwire.HealthWarning):
        assert main(["report", "run", "--endpoint", spawned.endpoint, "--out", str(tmp_path / "out")]) == 0
    for name in ("report.html", "about.csv"):
        assert "spectra are empty" in (tmp_path / "out" / name).read_text("utf-8")
    assert "Quartz" in (tmp_path / "out" / "composition.csv").read_text("utf-8")


@pytest.mark.filterwarnings("ignore::semwire.HealthWarning")
def test_the_loop_stops_on_a_dead_detector_without_the_worker_and_goes_on_if_told_to(serve):
    spawned = serve()
    with semwire.connect(spawned.endpoint) as worker:
        dead = with_flaws(ROCK, Flaws(empty_share=1))
        field = sem.open_field(worker, dead, "run")
        with paused(spawned):
            assert acquire(field, dead, patience_s=0.01).stopped_by == "dead_detector"
        assert acquire(field, dead, budget=500, dead_points=None).points == 500
        assert acquire(field, ROCK, budget=600).stopped_by == "budget"
        assert np.mean(field.close().labels >= 0) > 0.99


def test_target_error_does_not_stop_a_loop_whose_spectra_are_of_another_field(serve):
    wrong = replace(simulate(43, ROCK.shape, replace(RECIPE, grain_px=70)), image=ROCK.image)
    with semwire.connect(serve().endpoint) as worker, pytest.warns(semwire.HealthWarning, match="do not fit"):
        done = acquire(sem.open_field(worker, wrong, "run"), wrong, budget=1500, target_error=0.5, audit_share=0.3)
    assert (done.stopped_by, done.estimate) == ("budget", None)


def test_images_come_as_users_have_them(serve):
    grey = ROCK.image // 256
    palette = Image.fromarray(255 - grey.astype(np.uint8), "P")
    palette.putpalette(np.repeat(np.arange(256)[::-1], 3).astype(np.uint8).tobytes())
    images = [grey.astype(np.uint8), grey / 255.0, grey.astype(np.int16) - 100, grey.astype(int), palette]
    images += [Image.fromarray(grey.astype(np.uint8)).convert(mode) for mode in ("L", "RGBA", "F")]
    maps = []
    with semwire.connect(serve().endpoint) as worker:
        for number, image in enumerate(images):
            field = sem.open_field(worker, ROCK, f"run {number}")
            acquire(field, replace(ROCK, image=image), budget=1)
            yx = np.argwhere(np.ones((32, 40))) * 5
            field.add_points(yx, ROCK.measure(yx, np.random.default_rng(0)))
            result = field.close()
            maps.append(np.array([result.classes[key].name for key in range(len(result.classes))])[result.labels])
    assert min(np.mean(each == maps[0]) for each in maps) > 0.995


def test_exclusions_and_a_turn_survive_a_kill_and_reach_grains_and_lessons(serve):
    spawned = serve()
    turned = with_flaws(ROCK, Flaws(turn_deg=3, offset_px=(9, -12)))
    scratch = np.zeros(ROCK.shape, bool)
    scratch[70:80] = True
    with semwire.connect(spawned.endpoint) as worker:
        field = sem.open_field(worker, turned, "run")
        field.exclude(scratch)
        acquire(field, turned, budget=1500)
        with pytest.raises(semwire.InputError, match="mask has shape"):
            field.exclude(scratch[1:])
    kill(spawned)
    with semwire.connect(serve().endpoint) as worker:
        run = worker.run("run")
        result = run.field(field.name).close()
        np.testing.assert_array_equal(result.labels < 0, scratch)
        assert not result.registration.is_shift and np.abs(np.subtract(result.offset, (9, -12))).max() <= 1
        assert sum(len(grains) for grains, _ in run.tables().grain_points()) >= 0.97 * result.measured.sum()
        (pyrite,) = (key for key, phase in result.classes.items() if phase.name == "Pyrite")
        assert run.teach(field.name, result.labels == pyrite, "Ore") == pyrite


def test_the_demo_takes_flaws(tmp_path, capsys):
    assert main(["demo", "--headless", "--out", str(tmp_path), "--flaw", "turn=2"]) == 1
    assert "turn: unknown key" in capsys.readouterr().err
