import socket

import numpy as np
import pytest
import zmq

import semwire
from semwire.wire import messages as m
from semwire.wire.codec import decode_reply, encode
from semwire_node.instruments import sem
from semwire_node.worker.process import spawn_worker
from tests.edge_node.test_engine import COUNTS, SPECIMEN, YX, filled, result
from tests.system.relay import Relay


def until(updates, revision):
    while (update := updates.poll(30)).revision < revision:
        pass
    return update


def test_early_slow_and_late_subscribers_hold_the_writers_map(endpoint, demo_bundle):
    with semwire.connect(endpoint) as worker, semwire.subscribe(endpoint, run="many") as slow:
        field = sem.open_field(worker, SPECIMEN, "many")
        first = until(slow, 1)
        for row in range(len(YX)):
            field.add_points(YX[row : row + 1], COUNTS[row : row + 1])
            if row % 40 == 0:
                assert field.result().points == row + 1
        last_write = field.add_tile((0, 0), SPECIMEN.image)
        assert field.result().reflects == {worker.client: last_write}
        final = field.close()
        with semwire.subscribe(endpoint, run="many") as late:
            for update in (until(slow, final.revision), until(late, final.revision)):
                assert update.state == "closed" and update.classes == final.classes
                np.testing.assert_array_equal(update.labels, final.labels)
                np.testing.assert_array_equal(update.confidence, final.confidence)
    assert (first.labels == -1).all()
    np.testing.assert_array_equal(final.labels, result(filled(demo_bundle)).labels)


def test_runs_and_fields_interleave_without_mixing(endpoint):
    with semwire.connect(endpoint) as one, semwire.connect(endpoint) as two:
        runs = [
            w.start_run(name, pixel_um=1, channels=SPECIMEN.channels)
            for w, name in ((one, "p"), (two, "q"), (two, "p"))
        ]
        fields = [run.open_field(name, SPECIMEN.shape) for run, name in zip(runs, "AAB", strict=True)]
        for row in range(30):
            fields[row % 3].add_points(YX[row : row + 1], COUNTS[row : row + 1])
        for index, field in enumerate(fields):
            np.testing.assert_array_equal(np.argwhere(field.result().measured), YX[index:30:3])


def test_input_larger_than_a_message_arrives_whole(endpoint):
    with semwire.connect(endpoint) as worker:
        field = sem.open_field(worker, SPECIMEN, "large")
        field.add_points(np.tile(YX, (30, 1)), np.tile(COUNTS.astype(np.int64) * 300, (30, 1)))
        assert field.result().points == 30 * len(YX)


def test_a_refusal_from_the_worker_is_raised_once_and_the_field_goes_on(endpoint, tmp_path):
    with semwire.connect(endpoint, spool_dir=tmp_path) as worker:
        field = sem.open_field(worker, SPECIMEN, "refused")
        field.add_tile((0, 0), np.zeros((4, 4, 3), np.uint8))
        with pytest.raises(semwire.InputError, match="3 channels"):
            field.result()
        field.add_points(YX, COUNTS)
        assert field.result().points == len(YX)
    with pytest.raises(semwire.InputError, match="3 channels"), semwire.connect(endpoint, spool_dir=tmp_path) as worker:
        sem.open_field(worker, SPECIMEN, "refused at exit").add_tile((0, 0), np.zeros((4, 4, 3), np.uint8))


def test_suggestions_weights_and_stored_input_through_the_client(endpoint):
    with semwire.connect(endpoint) as worker:
        field = sem.open_field(worker, SPECIMEN, "own loop")
        sem.scan(field, SPECIMEN)
        field.add_points(YX, COUNTS)
        run, labels = worker.run("own loop"), field.result().labels
        favourite = np.bincount(labels.ravel()).argsort()[-3]
        plain = field.suggest(30, audit_share=0, expire_s=1e-9)
        run.set_weight(favourite, 1000)
        weighted = field.suggest(30, audit_share=0, short_travel=True)
        assert np.sum(labels[tuple(weighted.T)] == favourite) > np.sum(labels[tuple(plain.T)] == favourite)
        assert not set(map(tuple, weighted.tolist())) & set(map(tuple, [*YX.tolist(), *field.suggest(99).tolist()]))
        (stored,) = field.inputs(m.AddPoints)
        np.testing.assert_array_equal(stored.data, COUNTS)


def test_another_beam_energy_is_reported(endpoint):
    with semwire.connect(endpoint) as worker, pytest.warns(UserWarning, match="15 kV"):
        worker.start_run("soft", pixel_um=1, channels=SPECIMEN.channels, beam_kv=15)


def test_garbage_is_answered_and_the_worker_goes_on(endpoint):
    with zmq.Context.instance().socket(zmq.DEALER) as raw:
        raw.rcvtimeo, raw.linger = 30_000, 0
        raw.connect(endpoint)
        for frames in ([b""], [b"\xff" * 99], [b"two", b"frames"], [encode(m.Ping(1))[:-1]]):
            raw.send_multipart(frames)
            assert decode_reply(raw.recv()).code == "bad_message"
        raw.send(encode(m.Hello(1, 99)))
        assert decode_reply(raw.recv()).code == "bad_version"
        raw.send(encode(m.Ping(7)))
        assert decode_reply(raw.recv()).ref == 7


@pytest.mark.parametrize("lost", ["requests", "replies"])
def test_a_broken_connection_loses_and_doubles_nothing(endpoint, lost):
    with (
        Relay(endpoint) as relay,
        semwire.connect(relay.endpoint) as worker,
        semwire.subscribe(relay.endpoint, run=lost) as updates,
    ):
        field = sem.open_field(worker, SPECIMEN, lost)
        until(updates, 1)
        relay.swallow = lost
        field.add_points(YX[:10], COUNTS[:10])
        assert relay.swallowed.wait(30)
        relay.cut()
        field.add_points(YX[10:], COUNTS[10:])
        final = field.close()
        assert final.points == until(updates, final.revision).points == len(YX)


def test_time_outs_say_what_they_waited_for():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(semwire.WorkerTimeout, match=r"0.1 s for a greeting .* never answered"):
            semwire.connect(address, timeout_s=0.1)
        with pytest.raises(TimeoutError, match="sign of life"), semwire.subscribe(address, timeout_s=0.1) as updates:
            next(updates)


def test_leaving_with_unacknowledged_data_raises(tmp_path):
    with spawn_worker("--model", "demo") as spawned:
        worker = semwire.connect(spawned.endpoint, timeout_s=1, spool_dir=tmp_path)
        field = sem.open_field(worker, SPECIMEN, "run")
        spawned.process.kill()
        spawned.process.wait()
        with pytest.raises(semwire.WorkerTimeout, match="acknowledgement of 1 writes"), worker:
            field.add_points(YX, COUNTS)
