from types import SimpleNamespace

import numpy as np
import pytest

from semwire import EnergyAxis, InputError, Phase, WorkerError
from semwire.wire.messages import AddPoints, AddTile, CloseField, OpenField, StartRun
from semwire_node.assembly import build_engine
from semwire_node.engine.class_table import ClassTable
from semwire_node.evaluation.map_scores import evaluate
from semwire_node.evaluation.trials import OURS
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.photons import EdsSettings
from semwire_node.instruments.simulator import Recipe, simulate
from tests.edge_node.in_memory import live_part, shown, status_of

AT = ("client", 1, "run", "A1")
SPECIMEN = simulate(3, (64, 80))
YX = pattern("grid", SPECIMEN.shape, 0.05, None)
COUNTS = SPECIMEN.measure(YX, np.random.default_rng(0))


def opened(bundle, shape=SPECIMEN.shape):
    engine = build_engine(bundle)
    engine.apply(StartRun(*AT[:3], 3.0, SPECIMEN.channels))
    engine.apply(OpenField(*AT, shape))
    return engine


def result(engine, name="A1"):
    engine.finish()
    return shown(engine, name)


def filled(bundle):
    engine = opened(bundle)
    engine.apply(AddTile(*AT, (0, 0), SPECIMEN.image))
    engine.apply(AddPoints(*AT, YX, COUNTS))
    return engine


@pytest.mark.parametrize(
    ("write", "code", "cause"),
    [
        (AddTile(*AT, (60, 0), SPECIMEN.image[:8]), "outside_field", "rows 60-68 but field A1 has 64"),
        (AddTile(*AT, (0, -1), SPECIMEN.image[:8]), "outside_field", "columns"),
        (AddTile(*AT, (0, 0), np.zeros(5, np.uint8)), "bad_shape", r"\(5,\)"),
        (AddTile(*AT, (0, 0), np.zeros((2, 2))), "bad_dtype", "float64"),
        (AddTile(*AT, (0, 0), np.full((2, 2), np.nan, np.float32)), "not_finite", "nan"),
        (AddTile(*AT, (0, 0), np.full((2, 2), 900, np.float32)), "model_mismatch", "0 to 1"),
        (AddTile(*AT, (0, 0), np.zeros((2, 2, 3), np.uint8)), "model_mismatch", "3 channels"),
        (AddPoints(*AT, np.array([[1, 1], [63.5, 0]]), COUNTS[:2]), "outside_field", "point 1"),
        (AddPoints(*AT, np.array([[np.inf, 1]]), COUNTS[:1]), "not_finite", "inf"),
        (AddPoints(*AT, YX[:2], COUNTS[:3]), "bad_shape", "2 positions"),
        (AddPoints(*AT, YX[:2], COUNTS[:2, :9]), "bad_channels", "9 channels"),
        (AddPoints(*AT, YX[:2], COUNTS[:2] - 0.5), "bad_value", "whole numbers"),
        (AddPoints("client", 1, "run", "B2", YX, COUNTS), "unknown_field", "B2"),
        (OpenField("client", 1, "other", "A1", (5, 5)), "unknown_run", "other"),
        (OpenField(*AT, (5, 5)), "field_exists", "A1"),
        (OpenField("client", 1, "run", "B2", (9000, 9000)), "too_large", "limit"),
        (StartRun(*AT[:3], 4.0, SPECIMEN.channels), "run_exists", "pixel_um 3.0"),
        (StartRun("client", 1, "new", 1.0, ("Na", "Mg")), "model_mismatch", "Na, Mg"),
        (StartRun("client", 1, "new", 1.0, EnergyAxis(0, 0.01, 500)), "model_mismatch", "4.99 keV"),
        (StartRun("client", 1, "new", 1.0, EnergyAxis(0, 10, 3000)), "bad_value", "keV"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(demo_bundle, write, code, cause):
    engine = filled(demo_bundle)
    before = result(engine)
    with pytest.raises(InputError, match=cause) as refusal:
        engine.apply(write)
    assert refusal.value.code == code
    assert not engine.roster.busy and list(engine.runs) == ["run"]
    engine.apply(CloseField(*AT))
    np.testing.assert_array_equal(result(engine).confidence, before.confidence)


def test_there_is_no_label_without_both_image_and_points(demo_bundle):
    engine = opened(demo_bundle)
    engine.apply(AddTile(*AT, (0, 0), SPECIMEN.image[:20]))
    assert (result(engine).labels == -1).all()
    engine.apply(AddPoints(*AT, np.array([[21, 50]]), COUNTS[:1]))
    labels = result(engine).labels
    assert (labels[18:20, 49:52] >= 0).all() and (labels[20:] == -1).all()


def test_positions_round_to_the_nearest_pixel_and_halves_up(demo_bundle):
    engine = opened(demo_bundle)
    engine.apply(AddPoints(*AT, np.array([[-0.5, 0.49], [2.5, 3.5], [63.49, 10.51]]), COUNTS[:3]))
    assert np.argwhere(result(engine).measured).tolist() == [[0, 0], [3, 4], [63, 11]]


def test_one_point_labels_a_large_field_in_bounded_steps(demo_bundle):
    engine = opened(demo_bundle, (2048, 2048))
    engine.apply(AddTile(*AT, (0, 0), np.full((2048, 2048), SPECIMEN.image[tuple(YX[0])])))
    engine.apply(AddPoints(*AT, YX[:1], COUNTS[:1]))
    for _ in range(20):
        engine.roster.advance(10_000)
    assert status_of(engine).published.writes == 0
    assert result(engine).labels[tuple(YX[0])] >= 0


def test_a_closed_field_takes_no_more_input(demo_bundle):
    engine = filled(demo_bundle)
    engine.apply(CloseField(*AT))
    with pytest.raises(InputError, match="closed"):
        engine.apply(AddPoints(*AT, YX, COUNTS))
    assert (result(engine).state, result(engine).points) == ("closed", len(YX))


def test_a_failure_stays_in_its_field(demo_bundle):
    engine = filled(demo_bundle)
    live_part(engine).inputs.take_batch = lambda: 1 / 0
    other = ("client", 1, "run", "B2")
    engine.apply(OpenField(*other, (8, 8)))
    engine.apply(AddTile(*other, (0, 0), SPECIMEN.image[:8, :8]))
    engine.apply(AddPoints(*other, YX[:1], COUNTS[:1]))
    assert result(engine).state == "failed" and "ZeroDivisionError" in result(engine).error
    assert (result(engine, "B2").labels >= 0).all()
    with pytest.raises(WorkerError, match="A1 failed"):
        engine.apply(AddPoints(*AT, YX, COUNTS))


@pytest.mark.parametrize(
    "eds",
    [EdsSettings(), EdsSettings(EnergyAxis(-0.48, 0.005, 4096), counts=20_000, miscalibration_kev=0.02)],
)
def test_the_demo_model_maps_an_unseen_specimen_on_any_detector(demo_bundle, eds):
    specimen = simulate(11, (128, 128), Recipe(grain_px=25), eds)
    scores = evaluate(demo_bundle, specimen, [0.03], ["grid"]).trials["grid"][0].scores
    assert scores[OURS].error < 0.75 * scores["nearest point"].error


def test_phases_that_a_library_gives_one_name_are_shown_as_one():
    names = ["Apatite", "Quartz", "Apatite", "Apatite"]
    table = ClassTable(
        SimpleNamespace(classes={key: Phase(key, name, "", "library") for key, name in enumerate(names)})
    )
    assert table.links(range(4)) == {2: 0, 3: 0} and [phase.name for phase in table.classes(range(4))] == [
        "Apatite",
        "Quartz",
    ]
    table.rename(3, "Fluorapatite")
    assert table.lookup().tolist() == [3, 1, 3, 3, -1] and table.classes([0])[0].name == "Fluorapatite"
