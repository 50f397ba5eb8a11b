"""The default model on simulated specimens that it has never met."""

from dataclasses import replace

import numpy as np
import pytest

from semwire import EnergyAxis, InputError, Registration
from semwire.maps.mirror import Mirror
from semwire.wire.messages import (
    AddPoints,
    AddTile,
    CloseField,
    GetPhases,
    GetResult,
    MergePhases,
    OpenField,
    RenamePhase,
    SetMask,
    StartRun,
)
from semwire_node.assembly import build_engine
from semwire_node.chemistry.minerals import mineral
from semwire_node.evaluation.trials import NEAREST, OURS, WATERSHED, class_names, score
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.photons import EdsSettings
from semwire_node.instruments.simulator import Recipe, simulate
from semwire_node.phases.library import Entry, Library
from tests.edge_node.in_memory import follow, live_part

RECIPE = Recipe(("Quartz", "Albite", "Biotite", "Calcite", "Pyrite"), (), grain_px=22, particles=True)
ROCK = simulate(5, (160, 200), RECIPE)
YX = pattern("random", ROCK.shape, 0.04, np.random.default_rng(0))
COUNTS = ROCK.measure(YX, np.random.default_rng(0))
AT = ("client", 1, "run", "A1")


def mapped(engine, specimen, yx=YX):
    field = LocalField(engine, specimen)
    field.measure(yx, np.random.default_rng(0))
    return field.close()


def opened(bundle, **settings):
    engine = build_engine(bundle)
    engine.apply(StartRun(*AT[:3], 3.0, ROCK.channels, beam_kv=25.0, **settings))
    engine.apply(OpenField(*AT, ROCK.shape))
    return engine


def current(engine, name="A1"):
    engine.finish()
    return Mirror().apply(engine.answer_now(GetResult(1, "run", name)))


def same_partition(one, other):
    pairs = len(np.unique(np.stack([one.ravel(), other.ravel()]), axis=1).T)
    return pairs == len(np.unique(one)) == len(np.unique(other))


def test_it_finds_the_minerals_names_them_and_beats_the_baselines(default_bundle):
    result = mapped(build_engine(default_bundle), ROCK)
    trial, truth = score(ROCK, result, YX), class_names(ROCK, result, YX)
    assert sorted(truth.values()) == sorted(ROCK.classes)
    for key, phase in result.classes.items():
        expected = ("Background", "background") if truth[key] == "Resin" else (truth[key], "suggested")
        assert (phase.name, phase.status) == expected
    assert trial.scores[OURS].error < min(trial.scores[NEAREST].error, trial.scores[WATERSHED].error)
    assert trial.calibration_error < 0.05 and result.offset == (0, 0)


@pytest.mark.parametrize(
    ("seed", "counts", "limit"), [(4, 10, 0.08), (5, 10, 0.06), (12, 10, 0.06), (5, 20, 0.06), (5, 100_000, 0.04)]
)
def test_any_dose_gives_few_phases_and_a_good_map(default_bundle, seed, counts, limit):
    """Quartz and albite have one grey here, and at ten counts one spectrum hardly tells them apart."""
    rock = simulate(seed, ROCK.shape, RECIPE, EdsSettings(counts=counts, spill=0.3))
    trial = score(rock, mapped(build_engine(default_bundle), rock), YX, baselines=False)
    assert trial.phases <= len(rock.classes) + 1 and trial.scores[OURS].error < limit


def test_brightness_contrast_and_bit_depth_do_not_matter(default_bundle):
    labels = mapped(build_engine(default_bundle), ROCK).labels
    rescaled = replace(ROCK, image=ROCK.image.astype(np.float32) * 0.37 - 900)
    assert np.mean(mapped(build_engine(default_bundle), rescaled).labels == labels) > 0.9995
    coarse = replace(ROCK, image=(ROCK.image // (1 + ROCK.image.max() // 256)).astype(np.uint8))
    assert np.mean(mapped(build_engine(default_bundle), coarse).labels == labels) > 0.99


@pytest.mark.parametrize("seed", range(4))
def test_the_closed_map_is_the_same_whatever_the_arrival(default_bundle, seed):
    rng = np.random.default_rng(seed)
    engine, side = opened(type(default_bundle)("class-free", threads=1 + seed % 2)), int(rng.integers(20, 90))
    corners = [(y, x) for y in range(0, 160, side) for x in range(0, 200, side)]
    writes = [AddTile(*AT, (y, x), ROCK.image[y : y + side, x : x + side]) for y, x in corners]
    halves = COUNTS // 2
    for share in (halves, COUNTS - halves):
        writes += [AddPoints(*AT, YX[rows], share[rows]) for rows in np.array_split(rng.permutation(len(YX)), 25)]
    mirror = Mirror()
    for index in rng.permutation(len(writes)):
        engine.apply(writes[index])
        for field in engine.roster.advance(int(rng.choice([1000, 30_000, 1_000_000]))):
            seen = follow(mirror, field)
            assert set(np.unique(seen.labels)) <= {-1, *seen.classes}
    engine.apply(CloseField(*AT))
    result, expected = current(engine), mapped(build_engine(default_bundle), ROCK)
    assert same_partition(result.labels, expected.labels)
    np.testing.assert_array_equal(result.confidence, expected.confidence)
    np.testing.assert_array_equal(follow(mirror, engine.run("run").member("A1")).labels, result.labels)


def test_updates_stay_close_to_what_voting_everywhere_would_give(default_bundle):
    engine = opened(default_bundle, offset=(1, -1))
    engine.apply(AddTile(*AT, (0, 0), ROCK.image))
    order = np.random.default_rng(0).permutation(len(YX))
    for rows in (order[:1100], *np.array_split(order[1100:], 20), order[:5]):
        engine.apply(AddPoints(*AT, YX[rows], COUNTS[rows]))
        before = current(engine)
    sum(live_part(engine).segmenter.sweep())
    engine.apply(SetMask(*AT, np.packbits(np.ones(ROCK.shape, bool))))  # the next pass paints what the sweep made
    after = current(engine)
    assert np.mean(after.labels != before.labels) < 2e-4 and np.abs(after.confidence - before.confidence).mean() < 0.002


def test_one_point_on_a_rare_grain_is_a_phase_at_once(default_bundle):
    engine = opened(default_bundle)
    engine.apply(AddTile(*AT, (0, 0), ROCK.image))
    engine.apply(AddPoints(*AT, YX, COUNTS))
    before = current(engine)
    gold = simulate(0, (32, 32), Recipe(("Gold", "Gold"), (), particles=False)).measure(
        np.array([[9, 9]]), np.random.default_rng(0)
    )
    engine.apply(AddPoints(*AT, np.array([[77, 78]]), gold))
    (field,) = engine.roster.advance(1 << 60)
    after = follow(Mirror(), field)
    assert after.classes[after.labels[77, 78]].suggestions[0] == "Gold"
    assert after.labels[77, 78] not in before.classes


@pytest.mark.parametrize("offset", [(-2, 0), (3, -4)])
def test_an_offset_is_found_and_the_map_stays_in_the_images_frame(default_bundle, offset):
    def measure(yx, rng):
        return ROCK.measure(np.clip(yx + offset, 0, np.array(ROCK.shape) - 1), rng)

    result = mapped(build_engine(default_bundle), replace(ROCK, measure=measure))
    assert result.offset == offset and result.measured[tuple(YX[600] + offset)]
    in_image = np.argwhere(result.measured)
    assert score(ROCK, replace(result, registration=Registration()), in_image, False).scores[OURS].error < 0.04


def test_ids_and_colours_hold_across_fields_and_edits_reach_them_all(default_bundle):
    engine, other = (
        build_engine(default_bundle),
        simulate(6, ROCK.shape, replace(RECIPE, common=("Rutile", *RECIPE.common[::-1]))),
    )
    first, second = mapped(engine, ROCK), mapped(engine, other)
    ids = [{name: key for key, name in class_names(s, r, YX).items()} for s, r in ((ROCK, first), (other, second))]
    assert all(ids[1].get(name, key) == key for name, key in ids[0].items())
    assert set(second.classes) - set(first.classes) == {ids[1]["Rutile"]}
    assert all(second.classes[key].color == phase.color for key, phase in first.classes.items())

    quartz, albite = ids[0]["Quartz"], ids[0]["Albite"]
    mirrors = {field: Mirror() for field in engine.run("run").members.values()}

    def after(*edit):
        engine.apply(edit[0]("client", 1, "run", *edit[1:]))
        assert set(engine.roster.advance(1)) == set(mirrors)
        return [follow(mirror, field) for field, mirror in mirrors.items()]

    assert [str(result.classes[quartz]) for result in after(RenamePhase, quartz, "=felsic")] == ["=felsic"] * 2
    for result, original in zip(after(MergePhases, albite, quartz), (first, second), strict=True):
        np.testing.assert_array_equal(result.labels, np.where(original.labels == albite, quartz, original.labels))
        assert albite not in result.classes and result.classes[quartz].merged == (albite,)
    with pytest.raises(InputError, match="undo that first"):
        engine.apply(MergePhases("client", 1, "run", quartz, albite))
    np.testing.assert_array_equal(after(MergePhases, albite, None)[1].labels, second.labels)


def test_points_that_crowd_at_edges_do_not_make_known_minerals_unknown(default_bundle):
    rock = simulate(8, (250, 250), Recipe(grain_px=30, particles=True))
    field = LocalField(build_engine(default_bundle, Library([], "starter", True)), rock)
    field.measure_adaptively(1500, np.random.default_rng(0))
    result = field.close()
    names = {result.classes[key].name: truth for key, truth in class_names(rock, result, field.yx).items()}
    assert names.pop("Background") == "Resin" and "Gold" in names and list(names) == list(names.values())


def test_summed_spectra_hold_every_count(default_bundle):
    engine = build_engine(default_bundle)
    mapped(engine, ROCK)
    phases = engine.answer_now(GetPhases(1, "run"))
    assert phases.points.sum() == len(YX)
    np.testing.assert_array_equal(phases.spectra.sum(axis=0), COUNTS.sum(axis=0))


@pytest.mark.parametrize(
    "eds",
    [
        EdsSettings(),
        EdsSettings(EnergyAxis(-0.47, 0.005, 4096), counts=200, miscalibration_kev=0.03),
        EdsSettings(EnergyAxis(0, 0.02, 1024), counts=20_000, miscalibration_kev=-0.03),
    ],
)
def test_a_library_names_what_it_holds_and_flags_the_rest(default_bundle, eds):
    listed = "Quartz", "Albite", "Calcite", "Pyrite", "Muscovite", "Clinochlore", "Almandine", "Hornblende"
    library = Library([Entry(name, mineral(name).formula) for name in listed])
    rock = simulate(5, ROCK.shape, RECIPE, eds)
    result = mapped(build_engine(default_bundle, library), rock)
    names = {truth: result.classes[key] for key, truth in class_names(rock, result, YX).items()}
    assert names.pop("Biotite").name.startswith("Unknown Si-") and names.pop("Resin").name == "Background"
    assert {truth: phase.name for truth, phase in names.items()} == {truth: truth for truth in names}


@pytest.mark.parametrize("yx", [[[3, 3]], [[0, 0], [0, 0]], [[i, i] for i in range(8)]])
@pytest.mark.parametrize("counts", [0, 50])
def test_a_flat_image_and_hardly_any_points_give_a_map_unless_they_are_empty(default_bundle, yx, counts):
    engine = build_engine(default_bundle)
    engine.apply(StartRun(*AT[:3], 1.0, ("Si", "Fe")))
    engine.apply(OpenField(*AT, (8, 8)))
    engine.apply(AddPoints(*AT, np.array(yx), np.full((len(yx), 2), counts)))
    assert (current(engine).labels == -1).all()
    engine.apply(AddTile(*AT, (0, 0), np.zeros((8, 8), np.uint8)))
    assert (current(engine).labels[:3, :3] == (0 if counts else -1)).all()
