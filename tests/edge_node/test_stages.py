import gudhi
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from semwire import InputError, Phase
from semwire.maps.mirror import Mirror
from semwire.mineralogy import Tables
from semwire.mineralogy.regions import Regions
from semwire.wire import messages as m
from semwire_node.evaluation.region_scores import covering, shape_scores, variation_of_information
from semwire_node.inference.bundle import Bundle
from semwire_node.stages.persistence import Landscape
from semwire_node.stages.pipeline import Pipeline
from semwire_node.stages.region_graph import region_graph
from semwire_node.stages.scene import Scene
from semwire_node.stages.topology import TopologyErrors, borders
from tests.edge_node.in_memory import exchange, started
from tests.edge_node.test_engine import COUNTS, SPECIMEN, YX

CLASSES = {0: Phase(0, "Resin", "#000000"), 1: Phase(1, "Quartz", "#ffffff"), 2: Phase(2, "Albite", "#ff0000")}
Y, X = np.indices((60, 100))
TOUCHING = ((np.hypot(Y - 30, X - 30) < 22) | (np.hypot(Y - 30, X - 68) < 20)).astype(np.int16)
EAGER = {"type": "split", "lifetime": 0.001, "blur_px": 0, "inclusion_px": 0}
ROOMS = 1 + (X >= 30) + (X >= 70)
maps = st.builds(
    lambda seed, shape, levels: np.random.default_rng(seed).integers(0, levels, shape).astype(np.float32),
    st.integers(0, 10**6),
    st.tuples(st.integers(1, 14), st.integers(1, 14)),
    st.sampled_from([2, 5, 1000]),
)


def run(specs, labels, image=None, confidence=255, **more):
    image = np.zeros((*labels.shape, 1), np.float32) if image is None else image[..., None].astype(np.float32)
    return Pipeline().run(
        specs, Scene(image, labels, np.broadcast_to(confidence, labels.shape).astype(np.uint8), CLASSES, **more)
    )


@given(maps)
@settings(max_examples=150)
def test_the_diagram_is_gudhi_s(values):
    complex_ = gudhi.CubicalComplex(vertices=-values)
    complex_.compute_persistence()
    expected = np.maximum(-complex_.persistence_intervals_in_dimension(0), values.min())
    assert sorted(Landscape(values).diagram().tolist()) == sorted(
        pair for pair in expected.tolist() if pair[0] > pair[1]
    )


@given(maps, st.floats(0.01, 3))
@settings(max_examples=60)
def test_a_diagram_moves_no_further_than_its_map(values, most):
    moved = values + np.random.default_rng(0).uniform(-most, most, values.shape).astype(np.float32)
    diagrams = (-Landscape(each).diagram().astype(float) for each in (values, moved))
    assert gudhi.bottleneck_distance(*diagrams) <= np.abs(moved - values).max() + 1e-3


@given(maps, st.sampled_from([0.5, 1.5, 300.5]))
@settings(max_examples=60)
def test_there_is_one_connected_region_for_each_peak_that_lives_long_enough(values, lifetime):
    landscape = Landscape(values)
    regions, lives = landscape.regions(lifetime), -np.diff(landscape.diagram())[:, 0]
    assert regions.min() == 1 and regions.max() == len(Regions.of(regions).area) == max(1, (lives >= lifetime).sum())


def test_touching_grains_are_split_at_their_neck_and_other_phases_left_whole():
    labels = TOUCHING.copy()
    labels[2, 5:95], labels[22:25, 26:29] = 2, 2
    regions = run([{"type": "split"}], labels).regions
    assert regions.max() == 4 and not regions[labels == 0].any() and len(set(regions[2, 5:95])) == 1
    assert len(set(regions[30, 10:48])) == len(set(regions[30, 52:85])) == 1 and regions[30, 30] != regions[30, 68]
    assert run([{"type": "split", "lifetime": 2}], labels).regions.max() == 3


def test_persistence_parts_regions_whose_edges_no_one_threshold_finds():
    edges = np.where(X < 70, 0.0, 0.5) + 0.3 * ndimage.maximum_filter(borders(ROOMS), 3)
    edges[:, 68:72] = 0.8
    assert all(ndimage.label(edges < level)[1] < 3 for level in np.arange(0.05, 1, 0.05))
    assert covering(run([{"type": "edges"}], np.ones_like(TOUCHING), edges).regions, ROOMS) > 0.95


def test_repeated_scans_agree_on_what_most_of_them_show():
    scans = [np.where(48 + 2 * n > X, 1, 2).astype(np.int16) for n in range(3)]
    scans[0][10:30, 10:30] = 2
    agreed = run([{"type": "consensus", "fields": ["b", "c"]}], scans[0], repeats={"b": scans[1], "c": scans[2]})
    assert agreed.regions.max() == 2 and (agreed.labels != scans[1]).mean() < 0.015


def test_objects_are_sure_peaks_parted_at_their_saddles():
    peaks = [(20, 0.5), (44, 0.5), (80, 0.2)]
    probability = 0.5 + np.max([top - np.hypot(Y - 30, X - x) / 25 for x, top in peaks], axis=0).clip(-0.5)
    labels, confidence = (probability > 0.5).astype(np.int16), 255 * np.maximum(probability, 1 - probability)
    found = run([{"type": "objects"}], labels, confidence=confidence, pixel_um=500)
    assert ndimage.label(labels)[1] == 2 and found.defects[:, 8].round().tolist() == [10, 22]
    assert [found.regions[30, x] for x, _ in peaks] == [1, 2, 0] and not found.labels[:, 60:].any()


def test_gaps_and_false_splits_are_counted_and_located():
    edges = np.roll(ndimage.maximum_filter(borders(ROOMS), 3), 1, axis=1)
    assert TopologyErrors.of(edges, ROOMS).count == 0
    edges[20:23, :50], edges[40, 72:], edges[5, 5:20] = False, True, True
    errors = TopologyErrors.of(edges, ROOMS)
    missing, spurious = errors.locate()
    assert (errors.gaps, errors.splits, errors.lost) == (1, 1, 0)
    assert np.argwhere(missing).tolist() == [[y, x] for y in (20, 21, 22) for x in (29, 30)]
    assert spurious[40, 76:].all() and not spurious[:36].any() and not spurious[:, :68].any()


def test_scores_of_partitions_and_shapes():
    assert (covering(ROOMS, ROOMS), variation_of_information(ROOMS, ROOMS)) == (1, 0)
    assert (covering(0 * X, X // 50), variation_of_information(0 * X, X // 50)) == (0.5, 1)
    ours, truth = np.zeros((2, 20, 20), int)
    ours[:4, :4], truth[:4, :4], ours[3, 7] = 1, 1, 1
    assert shape_scores(ours, truth) == {"dice": 32 / 33, "box_dice": 2 / 3, "hausdorff_px": 4}


def test_a_region_has_a_fixed_number_of_edges_and_knows_its_neighbours():
    for side in (2, 120):
        regions = Regions.of(np.random.default_rng(0).integers(0, 9, (side, side)))
        graph = region_graph(regions, regions.label, 9, np.ones((side, side)))
        assert graph.others.shape == (len(regions.area), 16) and np.allclose(graph.weights.sum(axis=1), 1)
    rooms = Regions.of(ROOMS)
    graph = region_graph(rooms, rooms.label - 1, 3, np.ones(ROOMS.shape))
    assert graph.shares[:, :2].tolist() == [[1, 0], [0.5, 0.5], [1, 0]] and sorted(graph.touching[1, :2]) == [0, 2]
    assert (graph.attributes[0, graph.weights[0] > 0, 6] == 1).all()


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"type": "splat"}, "there are regions, split"),
        ({"type": "split", "lifetme": 1}, "lifetme: unknown key"),
        ({"type": "edges", "model": "/some/path"}, "with no model"),
        ({"type": "regions"}, "needs a model"),
    ],
)
def test_a_bad_request_names_its_cause(spec, cause):
    with pytest.raises(InputError, match=cause):
        Pipeline().complete([spec])


class Session:
    def __init__(self, bundle, folder, stages):
        self.bundle, self.folder, self.stages, self.seq, self.worker = bundle, folder, stages, 0, None
        self.restart()
        self.send(m.StartRun, "run", 1.0, SPECIMEN.channels)

    def restart(self):
        if self.worker:
            self.worker.journal.close()
        self.worker = started(self.bundle, self.folder, pipeline=Pipeline(self.stages))

    def send(self, kind, *values):
        self.seq += 1
        return exchange(self.worker, b"w", kind("c", self.seq, *values))

    def fill(self, name):
        self.send(m.OpenField, "run", name, SPECIMEN.shape)
        self.send(m.AddTile, "run", name, (0, 0), SPECIMEN.image)
        self.send(m.AddPoints, "run", name, YX, COUNTS)

    def result(self, name, refined=True):
        replies = exchange(self.worker, b"r", m.GetResult(1, "run", name, 0, refined))
        return Mirror().apply(replies[0]) if replies else None


def test_stages_run_after_closing_without_holding_up_the_next_field_and_survive_a_kill(demo_bundle, tmp_path):
    session, jobs = Session(demo_bundle, tmp_path, [EAGER]), []
    session.worker.held_jobs = jobs
    session.fill("A")
    session.send(m.CloseField, "run", "A")
    session.fill("B")
    plain = session.result("A", refined=False)
    assert len(jobs) == 1 and plain.refining and plain.regions is None and session.result("B").points == len(YX)
    assert session.result("A") is None
    session.restart()
    refined = session.result("A")
    assert refined.stages == ("split",) and refined.revision > plain.revision and not refined.refining
    session.restart()
    np.testing.assert_array_equal(session.result("A").regions, refined.regions)
    assert Tables([refined]).summary["grains"] == refined.regions.max() > Tables([plain]).summary["grains"]


def test_a_request_can_be_changed_undone_and_outdated(demo_bundle, tmp_path):
    session, mirror = Session(demo_bundle, tmp_path, []), Mirror()
    session.fill("A")
    plain = mirror.apply(exchange(session.worker, b"s", m.Subscribe(1))[0])

    def seen(kind, *values):
        changes = session.send(kind, "run", *values)[1:]
        (*_, last) = map(mirror.apply, changes + exchange(session.worker, b"s", m.Credit(1, changes[-1].number)))
        return last

    fine = seen(m.Refine, "A", (EAGER,))
    assert fine.regions.max() > seen(m.Refine, "A", ({"type": "split", "lifetime": 9},)).regions.max()
    assert seen(m.RenamePhase, 0, "Mine").regions is not None
    assert seen(m.AddPoints, "A", YX[:1], COUNTS[:1]).regions is None
    cleaned = seen(m.Refine, "A", ({"type": "objects", "min_area_px": 10**6},))
    assert not cleaned.labels.any() and (seen(m.Refine, "A", ()).labels == plain.labels).mean() > 0.99
    failed = seen(
        m.Refine, "A", ({"type": "obstacles", "plane": (1, 0, 0), "focal_px": 1, "baseline_m": 1, "centre_px": (0, 0)},)
    )
    assert "stereo camera's tile" in failed.error and failed.state == "open" and failed.labels.any()
    assert "closed field" in session.send(m.Refine, "run", "A", ({"type": "consensus", "fields": ("Z",)},))[0].message


def test_a_bundle_switches_its_own_stage_on():
    bundle = Bundle("timber")
    assert [stage["type"] for stage in Pipeline.of(bundle, None).on_close] == ["objects"]
    assert Pipeline.of(bundle, []).on_close == ()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -3.3e38])
def test_a_landscape_that_is_not_finite_is_refused(value):
    with pytest.raises(InputError, match="finite"):
        Landscape(np.full((3, 3), value))
