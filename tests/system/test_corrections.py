"""Splitting, teaching and libraries, through a real worker. All scenes are simulated."""

import json

import msgpack
import numpy as np
import pytest

import semwire
from semwire.wire import messages as m
from semwire_node.chemistry.atoms import NUMBER
from semwire_node.chemistry.formulas import composition_of
from semwire_node.chemistry.minerals import mineral
from semwire_node.instruments import sem
from semwire_node.instruments.patterns import pattern
from semwire_node.worker.process import spawn_worker
from tests.edge_node.test_discovery import GRAINS, in_windows
from tests.scenes import painted
from tests.system.processes import RawClient, kill

# The two garnets are so alike that discovery takes them for one.
FORMULAS = "Fe2.5Mg0.3Mn0.2Al2Si3O12", "Fe2.2Mg0.3Mn0.5Al2Si3O12", "SiO2"
ROCK = painted(np.array([0, 0, 1, 2, 2])[GRAINS % 5], FORMULAS, noise=0.01)
OTHER = painted(ROCK.labels.T.copy(), FORMULAS, noise=0.01)


@pytest.fixture(scope="module")
def worker():
    with spawn_worker() as spawned, semwire.connect(spawned.endpoint) as connected:
        connected.endpoint = spawned.endpoint
        yield connected


def measured(run, name, specimen, close=True):
    rng = np.random.default_rng(0)
    field = run.open_field(name, specimen.shape)
    sem.scan(field, specimen)
    yx = pattern("grid", specimen.shape, 0.1, rng)
    field.add_points(yx, specimen.measure(yx, rng))
    return field.close() if close else field.result()


def overlap(result, key, truth):
    return ((result.labels == key) & truth).sum() / ((result.labels == key) | truth).sum()


def test_a_split_reaches_every_field_outlasts_a_kill_and_can_be_undone(serve):
    spawned = serve()
    with semwire.connect(spawned.endpoint) as worker:
        run = sem.start_run(worker, ROCK, "run")
        before = measured(run, "closed", ROCK)
        measured(run, "open", OTHER, close=False)
        assert sorted(map(str, before.classes.values())) == ["Almandine", "Quartz"]
        garnet = next(phase for phase in before.classes.values() if phase.name == "Almandine")
        part = run.split(garnet)
        kill(spawned)
        serve()
        results = run.field("closed").result(), run.field("open").result(), measured(run, "later", ROCK)
        for result, specimen in zip(results, (ROCK, OTHER, ROCK), strict=True):
            assert overlap(result, part, specimen.labels == 1) > 0.8
        assert results[0].state == "closed" and results[0].classes[part].name == "Almandine, more Mn"
        run.unsplit(part)
        after = run.field("closed").result()
        np.testing.assert_array_equal(after.labels, before.labels)
        assert [entry.phase.name for entry in run.phases()] == [phase.name for phase in before.classes.values()]
        with pytest.raises(semwire.InputError, match="did not come from a split"):
            run.unsplit(part)


def test_what_is_taught_holds_elsewhere_is_saved_and_can_be_undone(worker, tmp_path):
    run = sem.start_run(worker, ROCK, "taught")
    before = measured(run, "A", ROCK)
    measured(run, "B", OTHER)
    top = np.arange(160)[:, None] < 100
    silica = run.teach("A", (ROCK.labels == 2) & top, "Chert")
    assert before.classes[silica].name == "Quartz"
    garnet = run.teach(run.field("A"), (ROCK.labels == 1) & top, "Spessartine")
    result = run.field("B").result()
    assert (result.classes[silica].name, result.classes[garnet].name) == ("Chert", "Spessartine")
    assert result.classes[garnet].group == "Garnet" and overlap(result, garnet, OTHER.labels == 1) > 0.8

    run.save_library(tmp_path / "ore.json")
    saved = json.loads((tmp_path / "ore.json").read_text())["phases"]
    assert {each["name"] for each in saved if each.get("taught")} == {"Chert", "Spessartine"}
    later = measured(sem.start_run(worker, ROCK, "later", tmp_path / "ore.json"), "A", OTHER)
    by_name = {phase.name: phase for phase in later.classes.values()}
    assert by_name.keys() == {"Chert", "Spessartine", "Almandine"} and by_name["Spessartine"].density_g_cm3 == 4.19
    assert overlap(later, by_name["Spessartine"].id, OTHER.labels == 1) > 0.8

    run.unteach("spessartine")
    run.unteach("Chert")
    after = run.field("A").result()
    np.testing.assert_array_equal(after.labels, before.labels)
    assert list(map(str, after.classes.values())) == list(map(str, before.classes.values()))


def test_two_materials_that_differ_in_grey_alone_can_be_taught(worker):
    rock = painted(GRAINS % 2, ("SiO2", "SiO2"))
    rock.image[rock.labels == 1] -= 0.03
    run = sem.start_run(worker, rock, "greys")
    assert len(measured(run, "A", rock).classes) == 1
    for label, name in enumerate(("Quartz", "Opal")):
        run.teach("A", (rock.labels == label) & (np.arange(160) < 80), name)
    result = run.field("A").result()
    by_name = {phase.name: key for key, phase in result.classes.items()}
    assert overlap(result, by_name["Opal"], rock.labels == 1) > 0.95


def test_spot_analyses_give_element_windows_their_amounts(worker):
    rock = in_windows(("Quartz", "Almandine", "Biotite", "Labradorite", "Hornblende"))
    run = sem.start_run(worker, rock, "spots")
    assert all(phase.wt_pct is None for phase in measured(run, "A", rock).classes.values())
    true = {name: 100 * composition_of(mineral(name).formula) for name in rock.classes}
    for label in (1, 2, 3):
        analysis = {symbol: true[rock.classes[label]][NUMBER[symbol]] for symbol in rock.channels}
        run.teach("A", rock.labels == label, rock.classes[label], wt_pct=analysis)
    hornblende = next(entry.phase for entry in run.phases() if entry.phase.group == "Amphibole")
    for symbol in ("Si", "Fe", "Ca", "O"):
        assert hornblende.wt_pct[symbol] == pytest.approx(true["Hornblende"][NUMBER[symbol]], rel=0.08)


def test_bad_corrections_are_refused_and_change_nothing(worker, endpoint):
    run = sem.start_run(worker, ROCK, "refusals")
    revision = measured(run, "A", ROCK).revision
    everywhere = np.ones(ROCK.shape, bool)
    for call, cause in (
        (lambda: run.split(99), "no phase 99"),
        (lambda: run.teach("A", everywhere[:5], "x"), "the mask has shape"),
        (lambda: run.teach("A", ~everywhere, "x"), "no point of field A"),
        (lambda: run.teach("A", everywhere, "x", wt_pct={"Zz": 99}), "Zz is no element"),
        (lambda: run.unteach("x"), "has not been taught"),
    ):
        with pytest.raises(semwire.InputError, match=cause):
            call()
    assert run.field("A").result().revision == revision
    with semwire.connect(endpoint) as trained, pytest.raises(semwire.InputError, match="fixed classes"):
        sem.start_run(trained, ROCK, "no splitting").split(0)


def test_a_field_s_stages_run_again_after_a_correction(worker):
    run = sem.start_run(worker, ROCK, "stages")
    garnet = measured(run, "A", ROCK).labels[ROCK.labels == 0][0]
    run.field("A").refine(["split"])
    part = run.split(garnet)
    result = run.field("A").result()
    assert result.stages == ("split",) and part in result.labels


def test_remapping_leaves_the_room_to_open_fields(tmp_path):
    (tmp_path / "few.toml").write_text("[limits]\nopen_fields = 1\n")
    with spawn_worker(f"--config={tmp_path / 'few.toml'}") as spawned, semwire.connect(spawned.endpoint) as worker:
        run = sem.start_run(worker, ROCK, "run")
        results = [measured(run, name, ROCK) for name in "ABCD"]
        part = run.split(results[0].labels[ROCK.labels == 0][0])
        measured(run, "E", ROCK, close=False)
        assert part in [entry.phase.id for entry in run.phases()]


def test_a_run_brings_its_own_library_and_keeps_it(serve, tmp_path):
    table = tmp_path / "ore.csv"
    table.write_text('name,formula,group\nMy garnet,"(Fe,Mg,Mn)3Al2[SiO4]3",Heavies\n')
    spawned = serve()
    with semwire.connect(spawned.endpoint) as worker:
        run = sem.start_run(worker, ROCK, "own", table)
        phases = measured(run, "A", ROCK).classes.values()
        assert {(phase.name, phase.group) for phase in phases} == {("My garnet", "Heavies"), ("Unknown Si-O", None)}
        both = measured(sem.start_run(worker, ROCK, "both", [table, "starter"]), "A", ROCK)
        assert sorted(map(str, both.classes.values())) == ["My garnet", "Quartz"]
        table.unlink()
        kill(spawned)
        serve()
        assert "My garnet" in map(str, measured(sem.start_run(worker, ROCK, "own"), "B", OTHER).classes.values())
        assert run.info().library == "ore.csv"
        with pytest.raises(semwire.InputError, match="exists with another library"):
            sem.start_run(worker, ROCK, "own", "starter")
        with pytest.raises(semwire.InputError, match=r"cannot read .*ore\.csv"):
            sem.start_run(worker, ROCK, "new", table)
        table.write_text("name,formula\nGypsum,CaS04\n")
        with pytest.raises(semwire.InputError, match=r"^ore\.csv.*letter O"):
            sem.start_run(worker, ROCK, "new", table)


@pytest.mark.parametrize("name", ["../out.csv", "/out.csv", "a/../../out.csv", "..", "c:out.csv", "a\\b.csv", ""])
def test_a_sent_library_s_names_stay_names(worker, name):
    packed = np.frombuffer(msgpack.packb({name: b"name,formula\nQuartz,SiO2\n"}), np.uint8)
    with RawClient(worker.endpoint, f"raw {name}") as raw:
        raw.write(lambda *values: m.StartRun(*values, library=packed), "escape", 1.0, ("Si", "Fe"))
        assert "plain file names" in raw.replies(1)[0].message
