"""Sequence numbers and credit, with the worker's logic joined to its peers in memory."""

import numpy as np
import pytest

from semwire.maps.mirror import Mirror
from semwire.wire import limits
from semwire.wire import messages as m
from tests.edge_node.in_memory import exchange, shown, started, status_of
from tests.edge_node.test_engine import COUNTS, SPECIMEN, YX


def point(seq, row=0):
    return m.AddPoints("c", seq, "run", "A1", YX[row : row + 1], COUNTS[row : row + 1])


@pytest.fixture
def dispatcher(demo_bundle, tmp_path):
    dispatcher = started(demo_bundle, tmp_path)
    exchange(
        dispatcher,
        b"writer",
        m.StartRun("c", 1, "run", 1.0, SPECIMEN.channels),
        m.OpenField("c", 2, "run", "A1", SPECIMEN.shape),
        m.AddTile("c", 3, "run", "A1", (0, 0), SPECIMEN.image),
    )
    return dispatcher


def test_resent_writes_count_once_and_wait_for_lost_ones(dispatcher):
    assert exchange(dispatcher, b"writer", point(4), point(6)) == [m.Ack(4)]
    assert exchange(dispatcher, b"reconnected", point(4), point(5), point(6)) == [m.Ack(4), m.Ack(5), m.Ack(6)]
    (change,) = exchange(dispatcher, b"reconnected", m.GetResult(9, "run", "A1"))
    assert (change.ref, change.points, change.reflects) == (9, 3, {"c": 6})


def test_a_resent_bad_write_is_refused_again(dispatcher):
    bad = m.CloseField("c", 4, "run", "nowhere")
    first, second = exchange(dispatcher, b"writer", bad, bad)
    assert first == second and (first.code, first.seq) == ("unknown_field", 4)


def test_a_stalled_subscriber_gets_two_changes_and_then_one_merged(dispatcher):
    changes = exchange(dispatcher, b"slow", m.Subscribe(1))
    for row in range(30):
        changes += [r for r in exchange(dispatcher, b"writer", point(4 + row, row)) if isinstance(r, m.Change)]
    assert [change.number for change in changes] == [1, 2]
    changes += exchange(dispatcher, b"slow", m.Credit(1, 2))
    mirror = Mirror()
    *_, last = map(mirror.apply, changes)
    assert len(changes) == 3 and last.points == 30
    fresh = shown(dispatcher.engine)
    np.testing.assert_array_equal(last.confidence, fresh.confidence)


def test_a_change_holds_only_nearby_blocks(dispatcher):
    exchange(dispatcher, b"writer", m.AddPoints("c", 4, "run", "A1", YX, COUNTS))
    (snapshot,) = exchange(dispatcher, b"viewer", m.Subscribe(1))
    _, change = exchange(dispatcher, b"writer", m.AddPoints("c", 5, "run", "A1", YX[:1] + 1, COUNTS[:1]))
    assert len(snapshot.blocks) == 20 and change.blocks.max() <= 1 and change.classes is None


def test_subscriptions_filter(dispatcher):
    assert exchange(dispatcher, b"one", m.Subscribe(1, run="other")) == []
    assert exchange(dispatcher, b"two", m.Subscribe(1, field="B2")) == []
    assert len(exchange(dispatcher, b"three", m.Subscribe(1, "run", "A1"))) == 1


def test_the_parts_of_a_large_call_share_one_pass_and_a_lone_part_is_not_left_waiting(dispatcher):
    rows = np.arange(limits.PART_BYTES // (8 + COUNTS.shape[1])) % len(YX)
    dispatcher.now_s = 1.0
    revision, counts = status_of(dispatcher.engine).revision, COUNTS[rows].clip(0, 255).astype(np.uint8)
    for seq in (4, 5):
        exchange(dispatcher, b"writer", m.AddPoints("c", seq, "run", "A1", YX[rows].astype(np.int32), counts))
    assert status_of(dispatcher.engine).revision == revision
    dispatcher.now_s += 1
    exchange(dispatcher, b"writer")
    status = status_of(dispatcher.engine)
    assert (status.revision, status.published.points) == (revision + 1, 2 * len(rows))
