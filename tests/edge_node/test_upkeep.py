"""Disk space, writers' records, damage and faults, with the worker's logic in this process."""

import threading
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import pytest

import semwire
from semwire import Band, Flag
from semwire.maps.mirror import Mirror
from semwire.wire import messages as m
from semwire_node.engine.roster import Roster
from semwire_node.engine.schedule import Room
from semwire_node.engine.target import Target
from semwire_node.fields.target import FieldTarget
from semwire_node.routes import check_routes
from semwire_node.strips.target import StripTarget
from semwire_node.worker.journal.reserve import DiskReserve
from semwire_node.worker.server import Server
from semwire_node.worker.writers import EXPIRY_S, Writers
from tests.edge_node.in_memory import exchange, restarted, result, started, status_of
from tests.edge_node.test_class_free import COUNTS, ROCK, YX
from tests.edge_node.test_journal import acquisition
from tests.edge_node.test_strips import HEIGHT, Line


@pytest.fixture
def worker(demo_bundle, tmp_path):
    return started(demo_bundle, tmp_path)


def codes(replies):
    return [getattr(reply, "code", None) for reply in replies]


def test_a_request_with_no_route_is_an_error():
    @dataclass(frozen=True)
    class Forgotten(m.Query):
        pass

    with pytest.raises(ImportError, match="Forgotten has no line"):
        check_routes((*m.REQUESTS, Forgotten))


@pytest.mark.parametrize("kind", [FieldTarget, StripTarget])
def test_a_live_partfers_the_protocol_and_nothing_else(kind):
    def public(each):
        return {name for name in vars(each) if not name.startswith("_")}

    assert public(kind) == public(Target) and len(public(Target)) == 6


def test_a_refusal_stands_through_a_kill_though_the_limit_is_gone(demo_bundle, tmp_path):
    worker = started(demo_bundle, tmp_path, room=Room(1))
    start, first = acquisition()[:2]
    exchange(worker, b"w", start, first)
    second = m.OpenField("c", 3, "run", "A2", (4, 4))
    assert codes(worker.deliver(b"w", second)) == ["too_large"]
    worker = restarted(worker)
    assert codes(exchange(worker, b"w", second)) == ["too_large"] and list(worker.engine.run("run").members) == ["A1"]


def test_a_full_disk_takes_a_deletion_from_among_the_input_that_it_refuses(worker):
    writes = acquisition(["A1"])
    exchange(worker, b"w", *writes[:3], m.StartRun("d", 1, "old", 1.0, ROCK.channels))
    with mock.patch.object(DiskReserve, "free_bytes", 0):
        assert codes(exchange(worker, b"w", writes[3], m.DeleteRun("d", 2, "old"))) == ["disk_full", None]
    assert not (worker.journal.path.parent / "reserve").exists() and list(worker.engine.runs) == ["run"]
    assert codes(exchange(worker, b"w", writes[3])) == [None] and (worker.journal.path.parent / "reserve").exists()


def test_another_error_of_sqlite_is_not_called_a_full_disk(worker):
    start = acquisition()[0]
    worker.journal._db.execute("PRAGMA query_only = ON")
    (refused,) = exchange(worker, b"w", start)
    assert refused.code == "journal_failed" and "readonly" in refused.message and "free space" not in refused.message
    worker.journal._db.execute("PRAGMA query_only = OFF")
    assert codes(exchange(worker, b"w", start)) == [None]


def test_commits_get_past_a_drive_s_cache_on_macos(worker):
    settings = [worker.journal._db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("synchronous", "fullfsync")]
    assert settings == [2, 1]


def test_a_writer_is_forgotten_at_its_goodbye_or_when_it_is_old_and_its_runs_are_gone(worker):
    def remembered():
        worker.sequencer.save(everything=True)
        return sorted(client for client, _ in worker.journal.writers())

    starts = [m.StartRun(client, 1, f"run of {client}", 1.0, ROCK.channels) for client in ("left", "gone", "living")]
    exchange(worker, b"w", *starts, m.DeleteRun("gone", 2, "run of gone"), m.Goodbye("left"))
    worker.sequencer.writers.expire()
    assert remembered() == ["gone", "living"]
    worker.sequencer.writers = Writers(worker.journal, worker.engine.runs, lambda: 2e9 + 100 * EXPIRY_S)
    worker.sequencer.writers.expire()
    assert remembered() == ["living"] and worker.journal.reply("gone", 1) is None


def test_a_resend_after_a_broken_connection_is_not_taken_for_a_loss(worker):
    writes = acquisition(["A1"])
    exchange(worker, b"first", *writes[:3])
    assert exchange(worker, b"second", *writes[4:6]) == exchange(worker, b"third", *writes[4:6]) == []
    assert exchange(worker, b"third", *writes[3:6]) == [m.Ack(4), m.Ack(5), m.Ack(6)]


def test_a_fault_in_starting_stages_stays_in_its_field(worker):
    exchange(worker, b"w", *acquisition())
    with mock.patch.object(worker.journal, "inputs", side_effect=ZeroDivisionError):
        exchange(worker, b"w", m.Refine("d", 1, "run", "A1", ({"type": "split"},)))
    assert status_of(worker.engine).state == "failed" and result(worker, "A2").points == len(YX)


def test_a_discarded_repeat_is_not_replaced_by_the_next_of_its_name(worker):
    exchange(worker, b"w", *acquisition())
    worker.held_jobs = []
    exchange(worker, b"w", m.Refine("d", 1, "run", "A2", ({"type": "split"},)))
    successor = [m.DiscardField("d", 3, "run", "A2"), m.OpenField("d", 4, "run", "A2", ROCK.shape)]
    consensus = m.Refine("d", 2, "run", "A1", ({"type": "consensus", "fields": ("A2",)},))
    exchange(worker, b"w", consensus, *successor, m.CloseField("d", 5, "run", "A2"))
    worker.held_jobs.pop().run()
    assert "another has taken its name" in result(worker).error


@pytest.mark.parametrize("part", ["marks", "runs"])
def test_a_strip_s_damaged_rows_come_as_unknown_and_never_as_clear(tmp_path, part):
    line = Line(tmp_path, ())
    line.scan(0, HEIGHT, 300, laser=False)
    before = line.close()
    second = f"SELECT rowid FROM snapshots WHERE part LIKE '{part}%' ORDER BY part LIMIT 1 OFFSET 1"
    line.worker.journal._db.execute(f"UPDATE snapshots SET data = x'00' WHERE rowid = ({second})")
    after = Band(exchange(line.worker, b"viewer", m.Subscribe(1))[0])
    lost = after.flags == Flag.DROPPED
    assert "are damaged" in after.error and 0 < lost.sum() < 700 and (after.labels[lost] == -1).all()
    np.testing.assert_array_equal(after.labels[~lost], before.labels[~lost])


@pytest.mark.parametrize("killed", [False, True])
def test_a_stored_field_shows_what_the_model_has_renamed_since(default_bundle, tmp_path, killed):
    worker, mirror = started(default_bundle, tmp_path), Mirror()
    start, opening, tile, *_ = acquisition(["A1"])
    faint = np.random.default_rng(0).binomial(COUNTS[::40], 0.1)
    exchange(worker, b"w", start, opening, tile, m.AddPoints("c", 4, "run", "A1", YX[::40], faint))
    before = mirror.apply(exchange(worker, b"w", m.CloseField("c", 5, "run", "A1"), m.GetResult(1, "run", "A1"))[1])
    later = [replace(write, client="d") for write in acquisition(["A2"])]
    exchange(worker, b"w", *later)
    worker = restarted(worker) if killed else worker
    after = mirror.apply(*exchange(worker, b"r", m.GetResult(2, "run", "A1", mirror.revision)))
    (phases,) = exchange(worker, b"r", m.GetPhases(3, "run"))
    assert after.revision > before.revision and after.classes != before.classes
    assert set(after.classes.values()) <= set(phases.classes)


def test_only_the_engine_thread_looks_at_the_engine(worker):
    threads, server = set(), Server("tcp://127.0.0.1:*", None)
    busy = Roster.busy.fget

    def watched(roster):
        threads.add(threading.current_thread().name)
        return busy(roster)

    with mock.patch.object(Roster, "busy", property(watched)):
        serving = threading.Thread(target=server.serve, args=(worker, worker.bundle), name="socket")
        serving.start()
        try:
            with semwire.connect(server.endpoint) as client:
                field = client.start_run("run", pixel_um=1, channels=ROCK.channels).open_field("A", ROCK.shape)
                field.add_points(YX, COUNTS)
                field.close()
        finally:
            server.stop()
            serving.join()
            server.close()
    assert threads == {"engine"}
