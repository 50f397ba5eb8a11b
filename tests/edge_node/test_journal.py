"""Restarts, with the worker's logic in this process. Dropping a dispatcher unsaved is what a kill does."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from semwire import InputError
from semwire.wire import messages as m
from semwire.wire.codec import decode_request, encode
from semwire_node.engine.schedule import Room
from semwire_node.worker.journal.journal import Journal
from tests.edge_node.in_memory import exchange, live_part, restarted, result, started
from tests.edge_node.test_class_free import COUNTS, ROCK, YX, same_partition


def acquisition(fields=("A1", "A2")):
    makers = [(m.StartRun, "run", 3.0, ROCK.channels, "counts", 25.0)]
    for name in fields:
        makers += [(m.OpenField, "run", name, ROCK.shape), (m.AddTile, "run", name, (0, 0), ROCK.image)]
        makers += [(m.AddPoints, "run", name, YX[rows], COUNTS[rows]) for rows in np.array_split(np.arange(len(YX)), 6)]
        makers.append((m.CloseField, "run", name))
    return [kind("c", seq, *values) for seq, (kind, *values) in enumerate(makers, 1)]


@pytest.fixture
def worker(default_bundle, tmp_path):
    return started(default_bundle, tmp_path)


@pytest.mark.parametrize("seed", range(3))
def test_kills_at_any_moment_lose_and_double_nothing(worker, default_bundle, tmp_path, seed):
    calm, rng, writes = started(default_bundle, tmp_path / "calm"), np.random.default_rng(seed), acquisition()
    highest = 0
    for index, write in enumerate(writes):
        exchange(calm, b"writer", write)
        replies = worker.deliver(b"writer", *writes[max(0, index - 2) : index + 1])
        assert all(isinstance(reply, m.Ack) for reply in replies)
        for _ in range(rng.integers(40)):
            for member, revised in worker.advance(20_000).items():
                if member.address.field == "A1":
                    assert revised.revision > highest
                    highest = revised.revision
        if rng.random() < 0.5:
            worker = restarted(worker)
        if isinstance(write, m.CloseField):
            result(worker, write.field)
    for name in ("A1", "A2"):
        ours, expected = result(restarted(worker) if name == "A2" else worker, name), result(calm, name)
        assert (ours.state, ours.points) == ("closed", len(YX)) and same_partition(ours.labels, expected.labels)
        np.testing.assert_array_equal(ours.confidence, expected.confidence)


def test_names_merges_and_refusals_survive_a_kill(worker):
    writes = acquisition(["A1"])
    exchange(worker, b"writer", *writes)
    first, second, third = list(result(worker).classes)[:3]
    edits = (
        m.RenamePhase("d", 1, "run", first, "mine"),
        m.MergePhases("d", 2, "run", second, third),
        m.CloseField("d", 3, "run", "B"),
    )
    replies = exchange(worker, b"editor", *edits)
    before, worker = result(worker), restarted(worker)
    assert exchange(worker, b"editor", *edits) == replies and replies[2].code == "unknown_field"
    after = result(worker)
    assert after.classes == before.classes and after.classes[first].name == "mine" and after.revision >= before.revision
    np.testing.assert_array_equal(after.labels, before.labels)
    assert not worker.engine.roster.in_memory


def test_an_idle_field_leaves_memory_stays_readable_and_goes_on(worker, default_bundle, tmp_path):
    writes, calm = acquisition(["A1"]), started(default_bundle, tmp_path / "calm")
    exchange(calm, b"writer", *writes)
    exchange(worker, b"writer", *writes[:6])
    before = result(worker)
    worker.engine.set_time(1e9)
    worker.park_idle()
    exchange(worker, b"nobody")
    assert not worker.engine.roster.in_memory
    worker = restarted(worker)
    np.testing.assert_array_equal(result(worker).labels, before.labels)
    assert not worker.engine.roster.in_memory and result(worker).points == before.points
    exchange(worker, b"writer", *writes[6:])
    np.testing.assert_array_equal(result(worker).confidence, result(calm).confidence)


def test_an_abandoned_field_leaves_nothing_to_the_next(worker, default_bundle, tmp_path):
    calm, writes = started(default_bundle, tmp_path / "calm"), acquisition(["A1"])
    odd = np.roll(COUNTS, 150, axis=1)
    at = ("run", "aborted")
    exchange(
        worker,
        b"w",
        writes[0],
        m.OpenField("e", 1, *at, ROCK.shape),
        m.AddTile("e", 2, *at, (0, 0), ROCK.image),
        m.AddPoints("e", 3, *at, YX, odd),
    )
    for each in (worker, calm):
        exchange(each, b"writer", *writes)
    assert same_partition(result(worker).labels, result(calm).labels)
    np.testing.assert_array_equal(result(worker).confidence, result(calm).confidence)


def test_a_failed_field_stays_failed_after_a_restart(worker):
    writes = acquisition(["A1"])
    exchange(worker, b"writer", *writes[:3])
    live_part(worker.engine).inputs.take_batch = lambda: 1 / 0
    exchange(worker, b"writer", writes[3])
    worker = restarted(worker)
    refused, change = exchange(worker, b"writer", writes[4], m.Subscribe(1))
    assert refused.code == "field_failed" and change.state == "failed" and "ZeroDivisionError" in change.error
    assert len(exchange(worker, b"reader", m.GetInputs(1, "run", "A1"))[0].sizes) == 2


def test_a_full_disk_refuses_and_later_takes_the_same_write(worker):
    writes = acquisition(["A1"])
    exchange(worker, b"writer", *writes[:3])
    worker.journal._db.execute("PRAGMA max_page_count = 1")
    assert [(r.code, r.seq) for r in exchange(worker, b"writer", *writes[3:5])] == [("disk_full", 4), ("disk_full", 5)]
    assert result(worker).points == 0
    worker.journal._db.execute("PRAGMA max_page_count = 1000000")
    assert exchange(worker, b"writer", *writes[3:]) == [m.Ack(write.seq) for write in writes[3:]]
    assert result(restarted(worker)).points == len(YX)


def test_deleting_a_run_frees_its_space_and_its_name(worker):
    exchange(worker, b"writer", *acquisition())
    exchange(worker, b"viewer", m.Subscribe(1, field="A1"))
    size = worker.journal.size_bytes
    again = m.StartRun("d", 2, "run", 1.0, ("Si", "Fe")), m.OpenField("d", 3, "run", "A1", (4, 4))
    *_, change = exchange(worker, b"editor", m.DeleteRun("d", 1, "run"), *again)
    assert change.state == "deleted" and worker.journal.size_bytes < size / 10
    worker = restarted(worker)
    runs, inputs = (exchange(worker, b"r", query)[0] for query in (m.ListRuns(1, "run"), m.GetInputs(2, "run", "A1")))
    assert runs.runs[0].fields == (
        m.FieldInfo("A1", (4, 4), (0, 0), "open", 0, False, m.identity_of(again[1])),
    ) and not len(inputs.sizes)


def test_under_another_model_old_runs_are_readable_and_take_no_input(worker, demo_bundle, default_bundle):
    exchange(worker, b"writer", *acquisition()[:-1])
    before, mask = result(worker), m.SetMask("e", 1, "run", "A2", np.packbits(ROCK.labels >= 0))
    worker.deliver(b"writer", mask)
    worker = restarted(worker, demo_bundle)
    assert result(worker).classes == before.classes
    assert f"only 0 of its {len(YX):,} points" in result(worker, "A2").error
    (refused,) = exchange(worker, b"writer", m.AddPoints("d", 1, "run", "A2", YX, COUNTS))
    assert "read-only" in refused.message
    worker = restarted(worker, default_bundle)
    mapped = result(worker, "A2")
    assert (mapped.points, mapped.error, mapped.reflects["e"]) == (len(YX), None, 1)
    worker.stop()
    np.testing.assert_array_equal(result(restarted(worker, demo_bundle), "A2").labels, mapped.labels)


def test_a_folder_in_use_or_of_a_newer_format_is_refused(worker, tmp_path):
    with pytest.raises(InputError, match="another worker"):
        Journal(tmp_path, "demo")
    worker.journal.close()
    with closing(sqlite3.connect(worker.journal.path)) as db:
        db.execute("PRAGMA user_version = 3")
    with pytest.raises(InputError, match="format version 3"):
        Journal(tmp_path, "demo")


def test_limits_are_named(default_bundle, tmp_path):
    worker = started(default_bundle, tmp_path, room=Room(2, 200e6), subscribers=1)
    shapes = [(100, 100), (2048, 2048), (100, 100), (100, 100)]
    opens = [m.OpenField("c", 2 + i, "run", f"F{i}", shape) for i, shape in enumerate(shapes)]
    _, _, large, _, third = exchange(worker, b"writer", acquisition()[0], *opens)
    assert "limits.memory_mb" in large.message and "limits.open_fields" in third.message
    exchange(worker, b"one", m.Subscribe(1))
    assert "limits.subscribers" in exchange(worker, b"two", m.Subscribe(1))[0].message


numbers = st.integers(-3, 14) | st.sampled_from([2**31, -(2**40)])
floats = st.sampled_from([0.0, 0.5, 3.0, -1.0, 1e300, float("nan"), float("inf")])
pairs, runs, names = (
    st.tuples(numbers, numbers),
    st.sampled_from(["r", "r", "r", "", "../x"]),
    st.sampled_from(["f", "f", "g"]),
)
arrays = st.builds(
    lambda shape, dtype, seed, scale: (np.random.default_rng(seed).random(shape) * scale).astype(dtype),
    st.sampled_from([(3, 2), (3, 2), (1, 2), (0, 2), (5, 5), (2, 2, 3), (4,), (18,)]),
    st.sampled_from(["uint8", "uint16", "int64", "float32"]), st.integers(0, 9), st.sampled_from([0, 9, 9, 200]),
)  # fmt: skip
requests = st.one_of(
    st.tuples(st.just(m.StartRun), runs, floats, st.sampled_from([("a", "b"), (), m.EnergyAxis(0, 0.5, 2)])),
    st.tuples(st.just(m.OpenField), runs, names, pairs, pairs),
    st.tuples(st.just(m.AddTile), runs, names, st.just((0, 0)) | pairs, arrays),
    st.tuples(st.just(m.AddPoints), runs, names, arrays, arrays),
    st.tuples(st.just(m.SetMask), runs, names, arrays),
    st.tuples(st.just(m.CloseField), runs, names),
    st.tuples(st.just(m.MergePhases), runs, numbers, st.none() | numbers),
    st.tuples(st.just(m.SetWeight), runs, numbers, floats),
    st.tuples(st.just(m.Suggest), runs, names, numbers, floats, floats),
    st.tuples(st.just(m.Suggest), runs, names, numbers),
    st.tuples(st.just(m.GetResult), runs, names, numbers),
    st.tuples(st.just(m.GetPhases), runs),
)


@settings(max_examples=150)
@given(st.lists(requests, min_size=5, max_size=25))
def test_any_sequence_of_requests_is_answered_and_never_breaks_the_worker(default_bundle, tmp_path_factory, drawn):
    worker, seq = started(default_bundle, tmp_path_factory.mktemp("fuzz")), 0
    for kind, *values in [(m.StartRun, "r", 1.0, ("a", "b")), (m.OpenField, "r", "f", (12, 12)), *drawn]:
        seq += issubclass(kind, m.Write)
        request = decode_request(encode(kind("c", seq, *values) if issubclass(kind, m.Write) else kind(1, *values)))
        (reply,) = exchange(worker, b"peer", request)
        assert not isinstance(reply, m.Refusal) or reply.code not in ("internal", "field_failed"), reply
    worker.journal.close()
