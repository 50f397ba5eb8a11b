"""Ways in which input could be lost, doubled or mixed, through real workers."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

import semwire
from semwire.wire import messages as m
from semwire_node.cli import main
from semwire_node.inference.bundle import SHIPPED
from semwire_node.instruments import sem
from tests.edge_node.test_class_free import COUNTS, ROCK, YX
from tests.edge_node.test_strips import LOG, whole
from tests.system.processes import RawClient, kill, paused, stop
from tests.system.relay import Relay

WIDTH = LOG.shape[1]


def limited(tmp_path, **limits):
    path = tmp_path / "limits.toml"
    path.write_text("[limits]\n" + "".join(f"{key} = {value}\n" for key, value in limits.items()))
    return f"--config={path}"


def filled(run, name):
    field = run.open_field(name, ROCK.shape)
    sem.scan(field, ROCK)
    field.add_points(YX, COUNTS)
    return field


def test_lines_that_share_a_batch_with_the_deletion_of_their_run_s_name_are_kept(serve):
    spawned = serve("--model=timber")
    with semwire.connect(spawned.endpoint) as worker, RawClient(spawned.endpoint) as raw:
        raw.write(m.StartRun, "shift", 500.0, ())
        raw.replies(1)
        with paused(spawned):
            raw.write(m.DeleteRun, "shift")
            raw.write(m.StartRun, "shift", 500.0, ())
            raw.write(m.OpenStrip, "shift", "S", WIDTH)
            raw.write(m.AddLines, "shift", "S", 0, LOG.image[:16])
        assert {type(reply) for reply in raw.replies(4)} == {m.Ack}
        np.testing.assert_array_equal(worker.run("shift").strip("S").picture(0, 16), LOG.image[:16])


def test_a_call_to_a_paused_worker_is_held_whole_or_not_at_all(serve, tmp_path):
    spawned, rows = serve("--model=demo"), np.arange(15_000) % len(YX)
    counts = COUNTS + np.uint8(1)  # too dense to be sent sparse, so that the call overflows the write window
    with semwire.connect(spawned.endpoint, spool_dir=tmp_path) as worker:
        field, taken = sem.open_field(worker, ROCK, "run"), 0
        with paused(spawned):
            worker.timeout_s = 0.3
            for _ in range(2):
                with suppress(semwire.WorkerTimeout):
                    field.add_points(YX[rows], counts[rows])
                    taken += len(rows)
            worker.timeout_s = 60
        assert field.result().points == taken == len(rows)


def test_a_call_that_passes_the_memory_limit_is_refused_whole_and_kept(serve, tmp_path):
    spawned, rng = serve(limited(tmp_path, memory_mb=500)), np.random.default_rng(0)
    counts = rng.poisson(100_000 / 3000, (1000, 3000)).astype(np.uint8).repeat(10, axis=0)
    yx = np.argwhere(np.ones((100, 100)))
    with semwire.connect(spawned.endpoint, spool_dir=tmp_path / "spool") as worker:
        field = worker.start_run("run", pixel_um=1, channels=ROCK.channels).open_field("A", (300, 300))
        field.add_points(yx, counts)
        with pytest.raises(semwire.InputError, match=r"limits\.memory_mb") as refused:
            worker.flush()
        assert field.result().points == 0
    (spool,) = (tmp_path / "spool").iterdir()
    assert f"semwire resend {spool}" in "".join(refused.value.__notes__)
    stop(spawned)
    with semwire.connect(serve().endpoint) as worker:
        worker.resend(spool)
        assert worker.run("run").info().points == len(yx)


@pytest.mark.parametrize("later_writes", [5, 250])
def test_spooled_writes_that_were_refused_are_delivered_once_there_is_room(serve, tmp_path, later_writes):
    spawned = serve("--model=demo")
    with semwire.connect(spawned.endpoint) as worker:
        run = sem.start_run(worker, ROCK, "run")
        run.open_field("waiting", ROCK.shape)
    stop(spawned)
    spawned = serve("--model=demo", limited(tmp_path, open_fields=1))
    with Relay(spawned.endpoint) as relay, semwire.connect(spawned.endpoint) as worker:
        worker.run("run").open_field("busy", ROCK.shape)
        cut_off = semwire.connect(relay.endpoint, spool_dir=tmp_path / "spool")
        waiting, busy = (cut_off.run("run").field(name) for name in ("waiting", "busy"))
        relay.swallow = "replies"
        waiting.add_points(YX[:7], COUNTS[:7])
        for row in range(later_writes):
            last = busy.add_points(YX[row : row + 1], COUNTS[row : row + 1])
        while worker.run("run").info().points < later_writes:
            pass
        with pytest.raises(semwire.WorkerTimeout):
            cut_off.close(0.01)
        with RawClient(spawned.endpoint, cut_off.client) as same_client:  # it went on, as a spooling loop does
            same_client.seqs = iter(range(last + 1, 1000))
            for _ in range(10):
                same_client.write(m.SetWeight, "run", 0, 1.0)
            same_client.replies(10)
        (spool,) = (tmp_path / "spool").iterdir()
        resend = ["resend", str(spool), "--endpoint", spawned.endpoint]
        assert main(resend) == 1 and spool.exists()
        worker.run("run").field("busy").close()
        shutil.copy(spool, tmp_path / "copy")
        assert main(resend) == 0 and not spool.exists()
        worker.resend(tmp_path / "copy")
        assert [entry.points for entry in worker.run("run").info().fields] == [7, later_writes]


def test_an_old_handle_never_reaches_the_run_or_field_that_took_its_name(endpoint):
    with semwire.connect(endpoint) as one, semwire.connect(endpoint) as other:
        old_run = sem.start_run(one, ROCK, "reused")
        old_field = filled(old_run, "A")
        old_field.result()
        other.delete_run("reused")
        new_field = sem.start_run(other, ROCK, "reused").open_field("A", ROCK.shape)
        for call in (
            lambda: (old_field.add_points(YX, COUNTS), one.flush()),
            old_field.result,
            lambda: old_field.suggest(1),
            lambda: old_run.open_field("B", ROCK.shape),
            lambda: old_run.rename(0, "Mine"),
            old_run.phases,
            old_run.info,
        ):
            with pytest.raises(semwire.InputError, match="another has taken its name"):
                call()
        assert new_field.result().points == 0 and other.run("reused").info().field_count == 1


def test_a_subscriber_that_comes_back_gets_all_of_a_strip_that_took_the_name(serve):
    spawned = serve("--model=timber")
    with (
        Relay(spawned.endpoint) as relay,
        semwire.connect(spawned.endpoint) as worker,
        semwire.subscribe(relay.endpoint) as updates,
    ):
        worker.start_run("shift", pixel_um=500).open_strip("S", WIDTH).add_lines(0, LOG.image)
        while next(updates).region.rows.stop < 1000:
            pass
        relay.swallow = "replies"
        worker.delete_run("shift")
        strip = worker.start_run("shift", pixel_um=500).open_strip("S", WIDTH)
        strip.add_lines(0, LOG.image)
        defects = strip.close()
        relay.cut()
        bands = [next(updates)]
        while bands[-1].state == "open":
            bands.append(next(updates))
    assert [defect for band in bands for defect in band.defects][-len(defects) :] == defects
    assert sum(len(band.flags) for band in bands) >= len(whole(heights=None)[0])


def test_a_discarded_field_leaves_the_run_and_can_be_done_again(serve):
    spawned = serve()
    with semwire.connect(spawned.endpoint) as worker, worker.subscribe(field="B") as updates:
        run = sem.start_run(worker, ROCK, "run")
        filled(run, "A").close()
        aborted = run.open_field("B", ROCK.shape, (0, 500))
        sem.scan(aborted, ROCK)
        aborted.add_points(YX[:5], COUNTS[:5])
        assert run.tables().summary["fields"] == 2
        aborted.discard()
        assert run.tables().summary["fields"] == 1 and sum(each.points for each in run.phases()) == len(YX)
        assert next(update for update in updates if update.state != "open").state == "deleted"
        again = filled(run, "B")
        with pytest.raises(semwire.InputError, match="another has taken its name"):
            aborted.discard()
        kill(spawned)
        serve()
        assert again.close().points == len(YX) and sum(isinstance(each, m.AddPoints) for each in again.inputs()) == 1


def test_a_run_keeps_its_library_through_a_restart_with_another(serve, tmp_path):
    formulas = {"Quartz": "SiO2", "Albite": "NaAlSi3O8", "Calcite": "CaCO3", "Pyrite": "FeS2"}

    def library(word):
        path = tmp_path / "minerals.csv"
        path.write_text("name,formula\n" + "".join(f"{word} {name},{formula}\n" for name, formula in formulas.items()))
        return f"--library={path}"

    def words(result):
        return {phase.name.split()[0] for phase in result.classes.values() if phase.status == "library"}

    spawned = serve(library("first"))
    with semwire.connect(spawned.endpoint) as worker:
        run = sem.start_run(worker, ROCK, "old")
        assert words(filled(run, "A").close()) == {"first"}
        stop(spawned)
        serve(library("second"))
        assert words(filled(run, "B").close()) == {"first"}
        with pytest.warns(UserWarning, match="keeps the library that it began with"):
            sem.start_run(worker, ROCK, "old")
        assert words(filled(sem.start_run(worker, ROCK, "new"), "A").close()) == {"second"}


def test_a_run_takes_no_input_under_another_bundle_with_the_same_classes(serve, tmp_path):
    other = shutil.copytree(SHIPPED / "demo", tmp_path / "demo")
    manifest = json.loads((other / "manifest.json").read_text())
    manifest["network"]["image_offset"][0] += 0.1
    (other / "manifest.json").write_text(json.dumps(manifest))
    spawned = serve("--model=demo")
    with semwire.connect(spawned.endpoint) as worker:
        run = sem.start_run(worker, ROCK, "run")
        closed, left_open = filled(run, "A"), filled(run, "B")
        before = closed.close(), left_open.result()
        stop(spawned)
        serve(f"--model={other}")
        with pytest.raises(semwire.InputError, match=r"read-only .* other weights of model demo"):
            run.open_field("C", ROCK.shape)
        for result in before:
            np.testing.assert_array_equal(run.field(result.field).result().labels, result.labels)


@pytest.mark.parametrize("first_call", ["write", "query"])
def test_a_journal_that_has_gone_back_in_time_names_the_missing_writes_and_goes_on(serve, tmp_path, capfd, first_call):
    spawned, wal = serve("--model=demo"), tmp_path / "data" / "journal.sqlite-wal"
    with semwire.connect(spawned.endpoint, timeout_s=20, spool_dir=tmp_path) as worker:
        field = sem.open_field(worker, replace(ROCK, name="A1"), "run")
        kept = field.add_points(YX[:10], COUNTS[:10])
        worker.flush()
        size = wal.stat().st_size
        for row in range(10, 13):
            field.add_points(YX[row : row + 1], COUNTS[row : row + 1])
        assert field.result().points == 13
        kill(spawned)
        with wal.open("r+b") as file:
            file.truncate(size)
        serve("--model=demo")
        (logged,) = (json.loads(line) for line in capfd.readouterr().err.splitlines() if "back in time" in line)
        assert logged["missing"] == [{"client": worker.client, "run": "run", "first": kept + 1, "last": kept + 3}]
        if first_call == "write":
            field.add_points(YX[20:25], COUNTS[20:25])
        with pytest.raises(semwire.WorkerError, match=f"writes {kept + 1} to {kept + 3}, to run/A1,"):
            field.result()
        if first_call == "query":
            field.add_points(YX[20:25], COUNTS[20:25])
        np.testing.assert_array_equal(np.argwhere(field.close().measured), YX[np.r_[:10, 20:25]])
        assert worker.status()["writes_lost"] == 3


def test_input_to_a_worker_that_revokes_the_key_is_spooled(serve, tmp_path):
    keys = ["--keys-dir", str(tmp_path / "keys")]
    main(["keys", "sem", *keys, "--out", str(tmp_path / "sem.key")])
    main(["keys", "next", *keys, "--out", str(tmp_path / "next.key")])
    endpoint = serve("--model=demo", *keys).endpoint
    with (
        pytest.raises(semwire.InputError, match="revoked"),
        semwire.connect(endpoint, key=tmp_path / "sem.key", spool_dir=tmp_path / "spool") as worker,
    ):
        field = sem.open_field(worker, ROCK, "run")
        main(["keys", "sem", "--revoke", *keys])
        with suppress(semwire.InputError):
            while worker.status():
                pass
        field.add_points(YX, COUNTS)
    with semwire.connect(endpoint, key=tmp_path / "next.key") as worker:
        worker.resend(*(tmp_path / "spool").iterdir())
        assert worker.run("run").info().points == len(YX)
