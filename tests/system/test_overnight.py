"""Real worker processes that are killed, restarted, locked and asked about."""

import json
import socket
import subprocess
import sys
import urllib.request

import numpy as np
import pytest

import semwire
from semwire_node.cli import main
from semwire_node.instruments import sem
from tests.edge_node.test_class_free import COUNTS, ROCK, YX
from tests.system.processes import kill
from tests.system.test_wire import until

RNG = np.random.default_rng(0)


def measure(yx):
    return ROCK.measure(yx, RNG)


@pytest.mark.filterwarnings("ignore::semwire.HealthWarning")
def test_the_loop_goes_on_with_a_grid_while_the_worker_is_dead_and_loses_nothing(serve, tmp_path):
    spawned, measured = serve(), []

    def measure_and_kill(yx):
        if len(measured) < 300 <= len(measured) + len(yx):
            kill(spawned)
        measured.extend(map(tuple, yx.tolist()))
        return measure(yx)

    with semwire.connect(spawned.endpoint, spool_dir=tmp_path / "spool") as worker, worker.subscribe() as updates:
        field = sem.open_field(worker, ROCK, "night")
        until(updates, 1)
        done = field.acquire(lambda _: ROCK.image, measure_and_kill, budget=2000, batch=5, patience_s=0.5)
        assert (done.points, done.stopped_by, len(set(measured))) == (2000, "budget", 2000) and done.grid_points >= 1100
        assert len(list((tmp_path / "spool").iterdir())) == 1
        serve()
        final = field.close()
        assert final.points == 2000 and set(map(tuple, np.argwhere(final.measured).tolist())) == set(measured)
        np.testing.assert_array_equal(until(updates, final.revision).labels, final.labels)
    assert not list((tmp_path / "spool").iterdir())


def test_what_a_client_could_not_deliver_is_resent_once(serve, tmp_path, capsys):
    spawned = serve()
    with (
        pytest.raises(semwire.WorkerTimeout) as raised,
        semwire.connect(spawned.endpoint, spool_dir=tmp_path) as worker,
    ):
        field = sem.open_field(worker, ROCK, "night")
        field.add_points(YX[:10], COUNTS[:10])
        kill(spawned)
        field.add_points(YX[10:], COUNTS[10:])
        worker.timeout_s = 0.2
    (spool,) = tmp_path.glob("*.spool")
    assert f"semwire resend {spool}" in raised.value.__notes__[0]
    assert main(["resend", str(spool), "--endpoint", serve().endpoint]) == 0 and not spool.exists()
    with semwire.connect(spawned.endpoint) as worker:
        assert worker.run("night").field(ROCK.name).result().points == len(YX)


def test_the_loop_stops_by_error_time_or_lack_of_pixels(serve):
    with semwire.connect(serve().endpoint) as worker:
        run = worker.start_run("rules", pixel_um=3, channels=ROCK.channels)
        done = run.open_field("A", ROCK.shape).acquire(
            lambda f: sem.scan(f, ROCK), measure, budget=None, target_error=0.06, patience_s=30
        )
        assert done.stopped_by == "error" and done.estimate.high <= 0.06 and done.grid_points == 0
        assert run.open_field("B", ROCK.shape).acquire(lambda _: ROCK.image, measure, time_s=0).stopped_by == "time"
        field = run.open_field("C", ROCK.shape)
        field.set_mask(np.eye(*ROCK.shape))
        done = field.acquire(lambda _: ROCK.image, measure, budget=1.0, short_travel=True, patience_s=30)
        assert (done.stopped_by, done.points) == ("exhausted", 160)


def test_phases_saved_from_one_run_name_the_next_and_runs_can_be_reprocessed_and_deleted(serve, tmp_path, capsys):
    spawned, stored = serve(), ["--data-dir", str(tmp_path / "data")]
    with semwire.connect(spawned.endpoint) as worker:
        field = sem.open_field(worker, ROCK, "../../old")
        sem.scan(field, ROCK)
        field.add_points(YX, COUNTS)
        before, run = field.close(), worker.run("../../old")
        for entry in run.phases():
            run.rename(entry.phase, f"mine {entry.phase.id}")
        run.save_library(tmp_path / "mine.json")
    assert main(["runs", "list", *stored]) == 1
    spawned.process.terminate()
    assert spawned.process.wait() == 0
    assert main(["runs", "reprocess", "../../old", "new", *stored, "--library", str(tmp_path / "mine.json")]) == 0
    endpoint = ["--endpoint", serve().endpoint]
    with semwire.connect(spawned.endpoint) as worker:
        after = worker.run("new").field(ROCK.name).result()
    names = [np.vectorize(lambda key, r=r: r.classes[key].name)(r.labels) for r in (before, after)]
    expected = np.where(names[0] == "Background", names[0], np.char.add("mine ", before.labels.astype(str)))
    assert np.mean(names[1] == expected) > 0.995  # the library's entries are looked for first, which moves a few edges
    assert main(["runs", "delete", "../../old", *endpoint]) == 1
    assert main(["runs", "delete", "../../old", "--yes", *endpoint]) == 0
    capsys.readouterr()
    assert main(["runs", "list", "--json", *endpoint]) == 0
    assert [(run["name"], run["library"]) for run in json.loads(capsys.readouterr().out)] == [("new", "mine.json")]


def test_only_listed_keys_get_in_and_read_only_ones_change_nothing(serve, tmp_path):
    def key(name, *options, folder="keys"):
        out = tmp_path / f"{name}.key"
        assert main(["keys", name, "--keys-dir", str(tmp_path / folder), "--out", str(out), *options]) == 0
        return out

    writer, viewer, stranger = key("sem"), key("wall", "--read-only"), key("other", folder="elsewhere")
    # The stranger knows the worker's public key, which is no secret.
    stranger.write_text(
        json.dumps(json.loads(stranger.read_text()) | {"worker": json.loads(writer.read_text())["worker"]})
    )
    endpoint = serve(f"--keys-dir={tmp_path / 'keys'}").endpoint
    for refused in (None, stranger):
        with pytest.raises(semwire.WorkerTimeout, match="the key"):
            semwire.connect(endpoint, key=refused, timeout_s=0.5)
    with semwire.connect(endpoint, key=writer) as worker:
        sem.open_field(worker, ROCK, "locked")
    with semwire.connect(endpoint, key=viewer) as worker, worker.subscribe() as updates:
        assert worker.read_only and next(updates).run == "locked"
        for change in (lambda: worker.delete_run("locked"), lambda: worker.run("locked").field(ROCK.name).suggest(1)):
            with pytest.raises(semwire.InputError, match="wall is read-only"):
                change()
    assert main(["keys", "sem", "--revoke", "--keys-dir", str(tmp_path / "keys")]) == 0
    with pytest.raises(semwire.WorkerTimeout):
        semwire.connect(endpoint, key=writer, timeout_s=0.5)
    assert sys.platform == "win32" or writer.stat().st_mode & 0o077 == 0


def test_a_config_file_status_metrics_and_logs(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    config = tmp_path / "semwire.toml"
    config.write_text(f'endpoint = "tcp://127.0.0.1:*"\ndata_dir = "here"\nmodel = "demo"\nmetrics_port = {port}\n')
    command = [sys.executable, "-m", "semwire_node.cli", "serve", "--config", str(config), "--until-eof"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        endpoint = process.stdout.readline().split()[2]
        with semwire.connect(endpoint) as worker:
            field = sem.open_field(worker, ROCK, "counted")
            field.add_points(YX, COUNTS)
            field.result()
        assert main(["status", "--endpoint", endpoint]) == 0
        assert f"{len(YX)} points" in capsys.readouterr().out
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}/metrics"
        ) as page:
            assert f"semwire_points_total {len(YX)}.0" in page.read().decode()
        logged = [json.loads(line) for line in process.communicate()[1].splitlines() if line.startswith("{")]
    assert process.returncode == 0 and (tmp_path / "here" / "journal.sqlite").exists()
    assert [line["event"] for line in logged] == ["StartRun", "OpenField", "stopped"]
    config.write_text("[limits]\nopen_feilds = 3\n")
    assert main(["serve", "--config", str(config)]) == 1
    assert "limits.open_feilds: unknown key" in capsys.readouterr().err
