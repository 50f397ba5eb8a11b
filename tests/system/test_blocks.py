"""Planned dwells and whole blocks, through real workers. The specimens are simulated, and the Phenom is a stand-in."""

import asyncio
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import semwire
from semwire_node.cli import main
from semwire_node.instruments import sem
from semwire_node.instruments.drivers.stored import PlayedSpecimen, Playing
from semwire_node.instruments.dwelling import Dwelling
from semwire_node.instruments.flaws import Flaws, with_flaws
from semwire_node.instruments.simulator import Recipe, simulate
from semwire_node.worker.process import spawn_worker
from tests.edge_node.test_screening import IN_WINDOWS, ROCK
from tests.system.processes import kill, paused

SITES = semwire.site_grid(2, 2, (80, 100))
BLOCK_FILE = """
run = "{run}"
beam_s = 0.6
report = "out"

[grid]
rows = 1
columns = 2
shape = [80, 100]

[instrument]
{instrument}
"""


@pytest.fixture(scope="module")
def shared():
    with spawn_worker() as spawned:
        yield spawned


@pytest.fixture
def worker(shared):
    with semwire.connect(shared.endpoint) as connection:
        yield connection


class Metered(PlayedSpecimen):
    """It keeps its own account of the beam."""

    def __init__(self, specimen):
        super().__init__(specimen, Playing())
        self.spent_s = {}
        self.scans = 0

    def move_to(self, site):
        super().move_to(site)
        self.site = site

    def scan(self):
        self.scans += 1
        return super().scan()

    def measure(self, yx, dwell_s):
        self.spent_s[self.site.name] = self.spent_s.get(self.site.name, 0) + dwell_s.sum() + self.settle_s * len(yx)
        return super().measure(yx, dwell_s)


def test_a_loop_of_ones_own_plans_and_its_dwells_are_stored(worker):
    field = sem.open_field(worker, ROCK, "own loop")
    sem.scan(field, ROCK)
    measure = Dwelling(ROCK, 0)
    total_s = 0
    for _ in range(12):
        yx, dwell_s = field.plan(100)
        field.add_points(yx, measure(yx, dwell_s), dwell_s=dwell_s)
        total_s += dwell_s.sum()
    assert np.median(dwell_s) < 0.0005 and field.close().dwell_s == pytest.approx(total_s)
    assert sum(write.dwell_s.sum() for write in field.inputs(semwire.AddPoints)) == pytest.approx(total_s)


def test_the_loop_keeps_to_its_beam_time_and_audits_survive_a_restart(serve):
    spawned = serve()
    with semwire.connect(spawned.endpoint) as worker:
        field = sem.open_field(worker, ROCK, "run")
        measure = Dwelling(ROCK, 0)
        done = field.acquire(lambda _: ROCK.image, measure, beam_s=1.0, patience_s=30)
        assert done.stopped_by == "budget" and 0.997 < done.beam_s <= 1 and not done.grid_points
        before = field.result()
        assert before.dwell_s + 50e-6 * before.points == pytest.approx(done.beam_s)
        kill(spawned)
        serve()
        field = worker.run("run").field(ROCK.name)
        assert field.result().estimate.audits >= before.estimate.audits >= 25
        field.acquire(None, measure, beam_s=0.5, patience_s=None)  # the detector refuses a pixel that is used up
        assert field.close().estimate.audits > before.estimate.audits + 8


def test_late_answers_use_the_reserve_and_a_long_silence_is_a_concern_that_keeps_the_audits(shared, worker):
    field = sem.open_field(worker, ROCK, "late")
    rng = np.random.default_rng(0)
    pause = paused(shared)
    batches = []

    def measure(yx):
        batches.append(yx)
        if len(batches) == 8:
            pause.__enter__()
        return ROCK.measure(yx, rng)

    try:
        with pytest.warns(semwire.HealthWarning, match="plain grid"):
            done = field.acquire(lambda _: ROCK.image, measure, budget=2000, patience_s=0.3)
    finally:
        pause.__exit__(None, None, None)
    assert done.reserve_points > 300 and done.grid_points > 500
    result = field.close()
    assert [each.code for each in result.health] == [each.code for each in done.health] == ["not_adaptive"]
    assert result.estimate.audits > 100 and result.measured.sum() == 2000


def test_a_block_shares_its_budget_and_spends_little_on_resin(worker):
    resin = with_flaws(ROCK, Flaws(resin_share=1))
    is_resin = np.zeros(ROCK.shape, bool)
    is_resin[:80, :100] = is_resin[80:, :100] = True

    def measure(yx, rng):
        return np.where(is_resin[tuple(yx.T)][:, None], resin.measure(yx, rng), ROCK.measure(yx, rng))

    instrument = Metered(replace(ROCK, image=np.where(is_resin, resin.image, ROCK.image), measure=measure))
    run = sem.start_run(worker, ROCK, "block")
    heard = []
    done = run.acquire(instrument, SITES, beam_s=2.0, patience_s=None, progress=heard.append)
    spent_s = instrument.spent_s
    assert (done.stopped_by, done.fields_done) == ("done", 4) and heard[-1] == done
    assert 1.3 < sum(spent_s.values()) == pytest.approx(done.beam_s) and done.beam_s <= 2
    assert max(spent_s["r1c1"], spent_s["r2c1"]) < 0.2 * min(spent_s["r1c2"], spent_s["r2c2"])
    assert [state.beam_s for state in heard] == sorted(state.beam_s for state in heard)
    assert run.tables().summary["background_pct"] == pytest.approx(50, abs=2)
    assert run.acquire(instrument, SITES, beam_s=2.0).beam_s == pytest.approx(done.beam_s) and instrument.scans == 4
    with pytest.raises(semwire.InputError, match="another name"):
        run.acquire(instrument, semwire.site_grid(2, 2, (50, 50)), beam_s=2.0)


CRASHING = """
import os, signal, sys
import semwire
from tests.system.test_blocks import IN_WINDOWS, SITES, Metered, sem

class Crashing(Metered):
    def measure(self, yx, dwell_s):
        so_far_s = self.spent_s.get(SITES[1].name, 0)
        if so_far_s > 0.1:
            os.kill(int(sys.argv[2]), signal.SIGSTOP)
        if so_far_s > 0.25:
            worker._session._outbox.start_spooling()
            print(sum(self.spent_s.values()), flush=True)
            os._exit(1)
        return super().measure(yx, dwell_s)

worker = semwire.connect(sys.argv[1], spool_dir=sys.argv[3])
sem.start_run(worker, IN_WINDOWS, "night").acquire(Crashing(IN_WINDOWS), SITES, beam_s=3.0)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it stops the worker with a signal")
@pytest.mark.filterwarnings("ignore::semwire.HealthWarning")
def test_a_block_goes_on_after_its_program_and_its_worker_crash_and_spends_nothing_twice(serve, tmp_path):
    spawned = serve()
    spools = tmp_path / "spools"
    command = [sys.executable, "-c", CRASHING, spawned.endpoint, str(spawned.process.pid), str(spools)]
    first_s = float(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    assert list(spools.glob("*.spool"))
    kill(spawned)
    with semwire.connect(serve().endpoint, spool_dir=spools) as worker:
        run = worker.run("night")
        instrument = Metered(IN_WINDOWS)
        done = run.acquire(instrument, SITES, beam_s=3.0, patience_s=None)
        assert SITES[0].name not in instrument.spent_s and instrument.scans == 2 and not list(spools.iterdir())
        # Only the batch that was on its way to the worker can be lost.
        assert 0 <= first_s + sum(instrument.spent_s.values()) - done.beam_s + 1e-6 < 0.11 and done.beam_s <= 3
        dwells_s = np.zeros(SITES[1].shape)
        for write in run.field(SITES[1].name).inputs(semwire.AddPoints):
            np.add.at(dwells_s, tuple(write.yx.T), write.dwell_s)
        assert dwells_s.max() < 0.00201 and done.fields_done == 4


def test_a_block_runs_under_asyncio_is_cancelled_with_its_task_and_goes_on(worker):
    run = sem.start_run(worker, IN_WINDOWS, "async")
    instrument = Metered(IN_WINDOWS)

    async def cancel_then_finish():
        threads = set()
        has_begun = asyncio.Event()

        def progress(state):
            threads.add(threading.get_ident())
            has_begun.set()

        task = asyncio.create_task(run.acquire_async(instrument, SITES, beam_s=1.5, progress=progress, patience_s=None))
        await has_begun.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert threads == {threading.get_ident()} and run.info().open_fields <= 1 and instrument.scans < 4
        return await run.acquire_async(Metered(IN_WINDOWS), SITES, beam_s=1.5, patience_s=None)

    assert asyncio.run(cancel_then_finish()).stopped_by == "done"


def test_a_second_thread_gets_a_clear_error_and_the_loop_is_unharmed(worker):
    field = sem.open_field(worker, IN_WINDOWS, "threads")
    dwelling = Dwelling(IN_WINDOWS, 0)
    errors = []
    with ThreadPoolExecutor(1) as other:

        def measure(yx, dwell_s):
            errors.append(other.submit(worker.runs).exception())
            if len(errors) == 3:
                assert worker.runs()  # the loop's own thread may
            return dwelling(yx, dwell_s)

        done = field.acquire(lambda _: IN_WINDOWS.image, measure, beam_s=0.3, patience_s=30)
        assert {error.code for error in errors} == {"wrong_thread"} and not done.grid_points
        assert other.submit(field.close).result().points == done.points


def test_a_bright_phase_search_names_every_bright_grain_and_measures_little_else(worker):
    rock = simulate(27, (160, 200), Recipe(("Quartz", "Albite", "Calcite"), ("Zircon", "Gold"), 30, False))
    is_bright = np.isin(rock.labels, (3, 4))
    instrument = Metered(rock)
    run = sem.start_run(worker, rock, "bright")
    done = run.acquire(instrument, SITES, beam_s=5.0, brighter_than=26_000, patience_s=None)
    names = np.empty(rock.shape, object)
    for site in SITES:
        result = run.field(site.name).result()
        lookup = {key: phase.name for key, phase in result.classes.items()}
        (top, left), (height, width) = site.origin, site.shape
        names[top : top + height, left : left + width] = np.vectorize(lookup.get, [object])(result.labels)
    grains, count = ndimage.label(is_bright)
    for grain in (grains == number for number in range(1, count + 1)):
        assert grain.sum() < 4 or rock.classes[rock.labels[grain][0]] in names[grain]
    assert count >= 2 and done.beam_s < 0.3 and np.mean(names == None) > 0.9 and not done.health  # noqa: E711


def block_file(folder, run, instrument):
    (folder / "block.toml").write_text(BLOCK_FILE.format(run=run, instrument=instrument))
    return str(folder / "block.toml")


def test_the_command_runs_the_simulator_a_stored_map_and_a_labs_own_driver(shared, tmp_path, capsys):
    yx = np.argwhere(np.ones(ROCK.shape))
    cube = IN_WINDOWS.measure(yx, np.random.default_rng(0)).reshape(*ROCK.shape, -1)
    np.savez(tmp_path / "map.npz", image=ROCK.image, cube=cube, channels=IN_WINDOWS.channels, pixel_um=3)
    (tmp_path / "our_sem.py").write_text(
        "from tests.system.test_blocks import *\ndef connect(port):\n    return PlayedSpecimen(ROCK, Playing())\n"
    )
    drivers = 'type = "simulator"', 'type = "map"\nfile = "map.npz"', 'type = "our_sem:connect"\nport = 7'
    for number, instrument in enumerate(drivers):
        assert main(["acquire", block_file(tmp_path, f"cli {number}", instrument), "--endpoint", shared.endpoint]) == 0
        assert "2 of 2 fields" in capsys.readouterr().out and (tmp_path / "out" / "contacts.csv").exists()
    for instrument, cause in (
        ('type = "tima"', "there are simulator, map, phenom"),
        ('type = "simulator"\ngrain = 3', "grain: unknown key"),
        ('type = "our_sem:connect"', "port"),
        ('type = "phenom"\npixel_um = 1\nbeam_kv = 15\ncorner_mm = [0, 0]', "PyPhenom"),
    ):
        assert main(["acquire", block_file(tmp_path, "bad", instrument), "--endpoint", shared.endpoint]) == 1
        assert cause in capsys.readouterr().err


def phenom_stand_in(specimen):
    """Its stage's origin lies under the specimen's top left pixel, and its y runs up."""
    nested = types.SimpleNamespace
    measure = Dwelling(specimen, 0, 1.0)
    stage = nested()

    def pixel(x_m, y_m):
        return np.round(np.array([-y_m, x_m]) / (specimen.pixel_um * 1e-6)).astype(int)

    def scan(width, height, frames):
        top, left = pixel(stage.x_m, stage.y_m) - (height // 2, width // 2)
        return nested(image=specimen.image[top : top + height, left : left + width])

    def add_spot(position, maxTime, maxCounts):
        yx = pixel(stage.x_m + position[0] * stage.width_m, stage.y_m - position[1] * stage.width_m)
        return nested(spotSpectrum=nested(spectrum=nested(data=measure(yx[None], np.array(maxTime))[0])))

    phenom = nested(
        SetHFW=lambda width_m: vars(stage).update(width_m=width_m),
        MoveTo=lambda x_m, y_m: vars(stage).update(x_m=x_m, y_m=y_m),
        SemAcquireImage=scan,
        LoadPulseProcessorSettings=lambda: nested(spot=None),
    )
    analysis = nested(EdsJobAnalyzer=lambda _: nested(AddSpot=add_spot, Wait=lambda: None))
    return nested(
        Phenom=lambda: phenom, Position=lambda x, y: (x, y), Application=nested(ElementIdentification=analysis)
    )


@pytest.mark.filterwarnings("ignore::semwire.HealthWarning")
def test_the_phenom_driver_maps_a_stand_in(shared, worker, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "PyPhenom", phenom_stand_in(ROCK))
    settings = 'type = "phenom"\npixel_um = 3\nbeam_kv = 25\ncorner_mm = [0, 0]\nchannel_count = 3000'
    file = block_file(tmp_path, "phenom", settings)
    (tmp_path / "block.toml").write_text((tmp_path / "block.toml").read_text().replace("0.6", "300"))
    assert main(["acquire", file, "--endpoint", shared.endpoint]) == 0
    assert "never been run on a real" in capsys.readouterr().out
    result = worker.run("phenom").field("r1c2").result()
    is_quartz = np.isin(result.labels, [key for key, phase in result.classes.items() if phase.name == "Quartz"])
    assert np.mean(is_quartz == (ROCK.labels[:80, 100:] == 0)) > 0.95 and result.offset == (0, 0)


def test_counts_that_were_measured_are_delivered_when_the_instrument_fails(worker):
    field = sem.open_field(worker, IN_WINDOWS, "failing")
    dwelling = Dwelling(IN_WINDOWS, 0)
    sizes = []

    def measure(yx, dwell_s):
        if len(sizes) == 5:
            raise OSError("the vacuum failed")
        sizes.append(len(yx))
        return dwelling(yx, dwell_s)

    with pytest.raises(OSError, match="vacuum"):
        field.acquire(lambda _: IN_WINDOWS.image, measure, beam_s=5.0)
    assert field.result().points == sum(sizes)
