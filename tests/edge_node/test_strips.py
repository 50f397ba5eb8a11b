"""Strips, with the worker's logic joined to its peers in memory and the clock in the test's hands."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.measure import label

from semwire import Band, Flag
from semwire.maps.defects import COLUMNS
from semwire.wire import messages as m
from semwire_node.channels import ChannelMap
from semwire_node.engine.host import Address
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.manifest import DefectRule
from semwire_node.inference.windowed import WindowedNetwork
from semwire_node.instruments.timber import simulate_timber
from semwire_node.stages.run_lengths import RunLengths
from semwire_node.stages.tracking import Geometry, Tracker
from tests.edge_node.in_memory import exchange, started

TIMBER = Bundle("timber")
LOG = simulate_timber(3, (1500, 208))
HEIGHT, WIDTH = LOG.shape
X = np.arange(1, WIDTH, 3)
HEIGHTS = LOG.measure(np.argwhere(np.ones(LOG.shape)), np.random.default_rng(0)).reshape(LOG.shape)


def whole(image=LOG.image, heights=HEIGHTS, bundle=TIMBER):
    inputs = FieldInputs(image.shape[:2], "values", 1)
    if heights is not None:
        yx = np.argwhere(np.isfinite(heights))
        yx = yx[(yx[:, 0] % 3 == 0) & (yx[:, 1] % 3 == 1)].astype(np.int32)
        inputs.add_points(yx, heights[tuple(yx.T)][:, None])
    return WindowedNetwork.of(bundle, image, (inputs, ChannelMap.identity(1))).classify(
        np.s_[0 : len(image), 0 : image.shape[1]]
    )


class Line:
    def __init__(self, folder, channels=("height",), bundle=TIMBER, **options):
        self.folder, self.worker, self.seq = folder, started(bundle, folder), itertools.count(1)
        exchange(self.worker, b"w", m.StartRun("c", next(self.seq), "run", 500.0, channels, "values"))
        self.opened = self.send(m.OpenStrip, WIDTH, **options)

    def send(self, kind, *values, **options):
        return exchange(self.worker, b"w", kind("c", next(self.seq), "run", "S", *values, **options))[0]

    def scan(self, start, stop, block=100, *, laser=True, first=0, offset=0):
        for top in range(start, stop, block):
            rows = np.arange(top, min(stop, top + block))
            self.send(m.AddLines, first + top, LOG.image[rows])
            if laser and len(lit := rows[rows % 3 == 0]):
                self.send(m.AddProfiles, first + lit - offset, X, HEIGHTS[lit][:, X])

    def wait(self, seconds):
        self.worker.now_s += seconds
        exchange(self.worker, b"w")

    def restart(self):
        self.worker.journal.close()
        self.worker = started(TIMBER, self.folder)

    def rows(self):
        return Band(exchange(self.worker, b"r", m.GetRows(1, "run", "S"))[0])

    def close(self):
        self.send(m.CloseField)
        return self.rows()


def assert_shows(band, expected):
    labels, confidence = expected
    assert labels.any()
    np.testing.assert_array_equal(band.labels, labels)
    np.testing.assert_allclose(band.confidence * 255, confidence, atol=1.01)


@pytest.mark.parametrize("block", [7, 333, 1500])
def test_any_block_size_gives_the_whole_image_s_result(tmp_path, block):
    line = Line(tmp_path, first_line=10**12 + 5, laser_offset=(40, 0), patience_lines=2000)
    line.scan(0, HEIGHT, block, first=10**12 + 5, offset=40)
    band = line.close()
    assert_shows(band, whole())
    assert band.state == "closed" and not band.flags.any() and band.region.rows.start == 10**12 + 5


def test_heights_find_more_knots_and_noise_changes_nothing():
    alone, knots = whole(heights=None)[0], label(LOG.labels)
    assert len(set(knots[whole()[0] > 0])) > len(set(knots[alone > 0]))
    np.testing.assert_array_equal(whole(heights=np.random.default_rng(0).normal(0, 1, LOG.shape))[0], alone)


def test_a_camera_needs_no_laser(tmp_path):
    line = Line(tmp_path, channels=())
    line.scan(0, 600, laser=False)
    assert len(line.rows().flags) == 512
    assert line.send(m.AddProfiles, np.array([0]), X, HEIGHTS[:1, X]).code == "bad_channels"
    line.scan(600, HEIGHT, laser=False)
    assert_shows(line.close(), whole(heights=None))


def test_a_knot_on_a_log_s_seam_is_one_defect(tmp_path):
    knot = max(wrapped_defects(tmp_path / "flat"), key=lambda defect: defect.area_mm2)
    shift = -(knot.box[1] + knot.box[3]) // 2 // 16 * 16
    line = Line(tmp_path / "log", (), wrap=True)
    line.send(m.AddLines, 0, np.roll(LOG.image, shift, axis=1))
    (same,) = (defect for defect in line.close().defects if defect.box[::2] == knot.box[::2])
    assert same.box[3] > WIDTH and (same.area_mm2, same.width_mm) == (knot.area_mm2, knot.width_mm)
    assert same.x_mm == (knot.x_mm + shift / 2) % (WIDTH / 2)


def wrapped_defects(folder):
    line = Line(folder, (), wrap=True)
    line.scan(0, HEIGHT, laser=False)
    return line.close().defects


def test_lines_out_of_order_are_awaited_and_dropped_ones_flagged(tmp_path):
    line = Line(tmp_path, (), patience_lines=300)
    for start, stop in ((0, 200), (300, 450), (200, 300), (450, 600), (603, 900), (1000, HEIGHT)):
        line.scan(start, stop, laser=False)
    late = line.send(m.AddLines, 600, LOG.image[600:603])
    band = line.close()
    assert "final already" in late.notes[0]
    assert np.flatnonzero(band.flags).tolist() == [*range(600, 603), *range(900, 1000)]
    assert set(band.flags[band.flags > 0]) == {Flag.DROPPED}
    assert np.flatnonzero((band.labels < 0).any(axis=1)).tolist() == list(range(908, 992))
    np.testing.assert_array_equal(band.labels[:500], whole(heights=None)[0][:500])


def test_a_dead_laser_is_given_up_on(tmp_path):
    line = Line(tmp_path, patience_lines=200)
    line.scan(0, 300)
    line.scan(300, 1200, laser=False)
    assert len(line.rows().flags) > 850
    line.scan(1200, HEIGHT)
    band = line.close()
    assert np.flatnonzero(band.flags == Flag.NO_HEIGHTS).tolist() == list(range(310, 1188))
    assert_shows(band, whole(heights=np.where((np.arange(HEIGHT) // 300 % 4 == 0)[:, None], HEIGHTS, np.nan)))


def test_a_belt_stop_is_flagged_whether_lines_cease_or_repeat(tmp_path):
    line = Line(tmp_path)
    line.scan(0, 500)
    line.wait(0.3)
    line.wait(5)
    assert line.rows().stopped
    line.scan(500, 900)
    line.send(m.AddLines, 899, LOG.image[:1])
    assert not line.rows().stopped
    line.scan(900, HEIGHT)
    band = line.close()
    assert np.flatnonzero(band.flags).tolist() == [499, 899] and band.flags[499] == Flag.STOPPED
    assert_shows(band, whole())


def test_rows_that_wait_for_a_busy_worker_are_late_but_whole(tmp_path):
    line, jobs = Line(tmp_path, ()), []
    line.worker.held_jobs = jobs
    line.scan(0, 800, laser=False)
    line.wait(0.9)
    line.scan(800, 900, laser=False)
    line.worker.now_s, line.worker.held_jobs = 1.5, None
    for job in jobs:
        job.run()
    line.scan(900, HEIGHT, laser=False)
    band = line.close()
    assert np.flatnonzero(band.flags == Flag.LATE).tolist() == list(range(720))
    assert_shows(band, whole(heights=None))
    assert [defect.flags == Flag.LATE for defect in band.defects] == [defect.box[0] < 720 for defect in band.defects]


def test_time_spent_queueing_before_the_worker_counts(tmp_path):
    line = Line(tmp_path, ())
    line.send(m.AddLines, 0, LOG.image[:400], 100.0)
    line.worker.now_s = 3.0
    line.send(m.AddLines, 400, LOG.image[400:800], 100.1)
    assert np.flatnonzero(line.rows().flags & Flag.LATE).tolist() == list(range(320, 720))


def test_restarts_lose_nothing_though_old_lines_are_deleted(tmp_path):
    steady = Line(tmp_path / "steady")
    steady.scan(0, HEIGHT)
    expected, line = steady.close(), Line(tmp_path / "killed", keep_lines=0)
    for top in range(0, HEIGHT, 150):
        line.scan(top, top + 150)
        line.restart()
    (picture,) = exchange(line.worker, b"r", m.GetPicture(1, "run", "S", 0, HEIGHT))
    assert not picture.image[:100].any() and (picture.image[400:] == LOG.image[400:]).all()
    band = line.close()
    assert_shows(band, whole())
    assert [replace(defect, flags=Flag(0)) for defect in band.defects] == expected.defects
    line.restart()
    assert line.rows().defects == band.defects and not line.worker.journal.frames(Address("run", "S"), 0, 1)


def test_lines_acknowledged_just_before_a_kill_are_computed_and_late(tmp_path):
    line = Line(tmp_path, ())
    write = m.AddLines("c", next(line.seq), "run", "S", 0, LOG.image)
    line.worker.deliver(b"w", write)
    line.worker.sequencer.save(everything=True)
    line.restart()
    band = line.rows()
    assert len(band.flags) == 1408 and (band.flags == Flag.LATE).all()


def test_a_slow_subscriber_gets_every_row_once(tmp_path):
    line = Line(tmp_path, ())
    got = exchange(line.worker, b"slow", m.Subscribe(1))
    for top in range(0, HEIGHT, 300):
        write = m.AddLines("c", next(line.seq), "run", "S", top, LOG.image[top : top + 300])
        got += exchange(line.worker, b"w", write)[1:]
    expected = line.close()
    while more := exchange(line.worker, b"slow", m.Credit(1, len(got))):
        got += more
    bands = list(map(Band, got))
    np.testing.assert_array_equal(np.concatenate([band.labels for band in bands]), expected.labels)
    assert [defect for band in bands for defect in band.defects] == expected.defects and bands[-1].state == "closed"
    (resumed,) = exchange(line.worker, b"back", m.Subscribe(2, archive=False, resume=(("run", "S", got[1].final),)))
    assert resumed.start == got[1].final


def test_bad_input_is_refused_with_its_cause(tmp_path, default_bundle):
    line = Line(tmp_path, first_line=50)
    line.send(m.AddLines, 50, LOG.image[:10])
    for kind, values, cause in [
        (m.AddLines, (60, LOG.image[:10, 1:]), "208 wide"),
        (m.AddLines, (60, LOG.image[:10, :, 0]), "needs 3"),
        (m.AddLines, (60, LOG.image[:10].astype(np.uint16)), "earlier ones were uint8"),
        (m.AddLines, (10**9, LOG.image[:10]), "Check the encoder"),
        (m.AddLines, (0, LOG.image[:10]), "before strip S's first"),
        (m.AddProfiles, (np.array([60]), X, HEIGHTS[:1]), "must be (n,), (m,)"),
        (m.AddProfiles, (np.array([60.5]), X, HEIGHTS[:1, X]), "integers"),
        (m.AddProfiles, (np.array([60]), X, np.full((1, len(X)), np.inf)), "finite"),
        (m.AddTile, ((0, 0), LOG.image[:10]), "is a strip"),
    ]:
        assert cause in line.send(kind, *values).message
    assert len(line.close().flags) == 10
    other = started(default_bundle, tmp_path / "other")
    opening = m.StartRun("c", 1, "run", 1.0, ("Si", "Fe")), m.OpenStrip("c", 2, "run", "S", 100)
    assert "--model timber" in exchange(other, b"w", *opening)[1].message


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(1, 9), st.booleans())
@settings(max_examples=60)
def test_defects_are_whole_across_bands(seed, width, rows, wrap):
    labels = np.random.default_rng(seed).choice(np.array([-1, 0, 0, 0, 1, 1, 2], np.int16), (20, width))
    tracker, tables = Tracker(), []
    for top in range(0, 20, rows):
        part = labels[top : top + rows]
        runs, flags = (
            RunLengths.of(part, (part * 9 + np.arange(width) % 2).astype(np.uint8)),
            np.zeros(len(part), np.uint8),
        )
        tables.append(tracker.take(top, runs, flags, top + rows >= 20, Geometry(width, wrap, 1, 1), DefectRule()))
    table = dict(zip(COLUMNS, np.concatenate(tables).T, strict=True))
    regions = label(labels.clip(0))
    for y, dy in itertools.product(range(20), (-1, 0, 1)) if wrap else ():
        if 0 <= y + dy < 20 and labels[y, 0] == labels[y + dy, -1] > 0:
            regions[regions == regions[y, 0]] = regions[y + dy, -1]
    expected = [(np.argwhere(regions == n)[0, 0], (regions == n).sum()) for n in set(regions.flat) - {0}]
    assert sorted(zip(table["top"], table["area_mm2"], strict=True)) == sorted(expected)
    assert table["id"].tolist() == list(range(1, len(expected) + 1))


def test_a_slow_camera_with_large_blocks_is_no_belt_stop(tmp_path):
    line = Line(tmp_path, ())
    for top in range(0, HEIGHT, 300):
        line.scan(top, top + 300, 300, laser=False)
        line.wait(0.3)
        line.wait(2)
    assert not line.close().flags.any()
