"""Planned dwells, audits and the scorecard. All specimens are simulated."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from semwire import InputError
from semwire.maps.audit_order import audit_order
from semwire.wire.messages import AddPoints, OpenField, Suggest, Timing
from semwire_node.assembly import build_engine
from semwire_node.evaluation.saving import Saving
from semwire_node.evaluation.scorecard import Reference, Scorecard
from semwire_node.inference.classfree.balance import favours
from semwire_node.inference.classfree.changes import winners
from semwire_node.instruments.dwelling import Dwelling
from semwire_node.instruments.flaws import Flaws, with_flaws
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.photons import drawn_from
from semwire_node.instruments.readers.cubes import Cube
from semwire_node.instruments.simulator import Recipe, simulate
from tests.edge_node.test_screening import IN_WINDOWS, ROCK
from tests.flawed import background_share, codes, error_of

RNG = np.random.default_rng


def planned(bundle, specimen, beam_s, timing=None):
    field = LocalField(build_engine(bundle), specimen)
    field.measure_for(beam_s, Dwelling(specimen, 0), timing or Timing(beam_s=beam_s))
    return field


def test_short_dwells_draw_from_a_stored_pixel_without_replacement():
    cube = RNG(0).poisson(20, (40, 40, 5)).astype(np.uint8)
    stored = replace(IN_WINDOWS, image=cube[..., 0], measure=Cube.of(cube))
    dwelling = Dwelling(stored, 1)
    yx = np.argwhere(np.ones((40, 40)))
    first = dwelling(yx, np.array(0.0005))
    misses = first - cube.reshape(-1, 5) / 4
    assert abs(misses.mean()) < 0.06 and misses.var() == pytest.approx(20 * 0.25 * 0.75, rel=0.06)
    np.testing.assert_array_equal(first + dwelling(yx, np.array(0.0015)), cube.reshape(-1, 5))
    with pytest.raises(InputError, match="holds only"):
        dwelling(yx[:1], np.array(0.0001))


def test_a_plan_is_mostly_brief_returns_to_some_pixels_and_beats_a_grid(default_bundle):
    rock = simulate(1, (200, 200), Recipe(grain_px=25, particles=False))
    field = planned(default_bundle, rock, 0.9)
    inputs = field.live.inputs
    dwells_s = inputs.dwells_s[: len(inputs.yx)]
    assert dwells_s.max() == pytest.approx(0.002, rel=1e-4) and np.median(dwells_s) < 0.0002
    assert len(field.yx) > 1.02 * len(inputs.yx)
    result = field.close()
    assert not result.health and result.dwell_s == pytest.approx(dwells_s.sum())
    grid = LocalField(build_engine(default_bundle), rock)
    yx = pattern("grid", rock.shape, 1 / 9, None)
    grid.dwell(yx, np.full(len(yx), 0.9 / len(yx) - 50e-6), Dwelling(rock, 0), 50e-6)
    assert error_of(rock, result) < 0.9 * error_of(rock, grid.close())


def test_looks_are_longer_where_settling_is_slow(default_bundle):
    medians = []
    for settle_s in (1e-5, 2e-3):
        inputs = planned(default_bundle, IN_WINDOWS, 500 * settle_s + 0.2, Timing(settle_s)).live.inputs
        medians.append(np.median(inputs.dwells_s[: len(inputs.yx)]))
    assert medians[1] > 1.3 * medians[0]


def test_a_speck_of_a_new_mineral_gets_the_counts_for_a_name(default_bundle):
    rock = simulate(25, (200, 200), Recipe(("Quartz", "Biotite"), ("Zircon",), 40, False))
    field = planned(default_bundle, rock, 0.9)
    inputs = field.live.inputs
    on_zircon = rock.labels[tuple(inputs.yx.T)] == rock.classes.index("Zircon")
    assert inputs.counts.doses[: len(inputs.yx)][on_zircon].sum() > 2000
    assert "Zircon" in [phase.name for phase in field.close().classes.values()]


def test_a_trained_model_gets_full_dwells(demo_bundle):
    field = planned(demo_bundle, ROCK, 1.0)
    assert np.median(field.live.inputs.dwells_s[: len(field.yx)]) == pytest.approx(0.002)


@pytest.mark.parametrize("specimen", [ROCK, IN_WINDOWS], ids=["spectra", "windows"])
def test_with_mixed_dwells_resin_is_background_and_a_dead_detector_is_seen(default_bundle, specimen):
    result = planned(default_bundle, with_flaws(specimen, Flaws(resin_share=0.4)), 0.7).close()
    assert not result.health and background_share(result) == pytest.approx(0.4, abs=0.02)
    dying = with_flaws(specimen, Flaws(dead_after=1, points=1000))
    assert codes(planned(default_bundle, dying, 0.7).close()) == ["empty_spectra"]


def test_crowded_short_looks_at_edges_do_not_fuse_like_minerals(default_bundle):
    """The beam reaches far here, so most of the points that are planned are blends."""
    rock = simulate(26, (240, 240), Recipe(("Almandine", "Chamosite", "Quartz"), (), 14, False))
    shares = np.array([[3, 20, 38, 2, 37], [11, 22, 31, 1, 35], [1, 2, 95, 1, 1], [1, 1, 1, 1, 1]], float)
    rock = replace(rock, channels=("Mg", "Al", "Si", "Ca", "Fe"), measure=drawn_from(rock.labels, shares, 200, 0.8))
    assert error_of(rock, planned(default_bundle, rock, 2.0).close()) < 0.1


def test_each_field_has_its_own_uniform_audits():
    one, other = (audit_order(OpenField("", 0, "run", name, (500, 500)))[:4000] for name in ("A1", "A2"))
    assert len(np.intersect1d(one, other)) < 120 and len(np.unique(one)) == 4000
    assert np.abs(np.histogram2d(*np.divmod(one, 500), bins=4)[0] - 250).max() < 60


def test_audits_follow_from_the_input_alone_and_other_points_are_none(default_bundle):
    field = LocalField(build_engine(default_bundle), ROCK)
    field.measure_adaptively(1000, RNG(0))
    estimate = field.close().estimate
    assert 55 <= estimate.audits <= 70
    estimates = []
    for name in (ROCK.name, "another"):
        again = LocalField(build_engine(default_bundle), replace(ROCK, name=name))
        again.measure(field.yx[::-1], RNG(0))
        estimates.append(again.close().estimate)
    assert estimates[0].audits == estimate.audits and estimates[1] is None


def test_a_reserve_is_ranked_has_audits_and_is_not_held(default_bundle):
    engine = build_engine(default_bundle)
    field = LocalField(engine, ROCK)
    field.measure_adaptively(400, RNG(0))
    answer = engine.answer_now(Suggest(0, "run", ROCK.name, 50, reserve=500, wait=True))
    pixels = answer.yx @ (ROCK.shape[1], 1)
    assert answer.reserve == 500 and len(np.unique(pixels)) == 550
    assert 25 <= np.isin(pixels[50:], audit_order(OpenField("", 0, "run", ROCK.name, ROCK.shape))[:100]).sum() <= 35
    following = field.suggest(50) @ (ROCK.shape[1], 1)
    assert np.isin(following, pixels[50:]).mean() > 0.6 and not np.isin(following, pixels[:50]).any()


@pytest.mark.parametrize("dwell_s", [[0.0], [-1.0], [np.nan], [1e9], [1e-3, 1e-3]])
def test_a_dwell_that_cannot_be_is_refused(default_bundle, dwell_s):
    engine = build_engine(default_bundle)
    LocalField(engine, IN_WINDOWS)
    point = np.zeros((1, 2), np.int32), np.ones((1, 8), np.uint8)
    with pytest.raises(InputError, match="dwell"):
        engine.apply(AddPoints("c", 1, "run", IN_WINDOWS.name, *point, dwell_s=np.array(dwell_s)))


def test_the_scorecard_of_a_map_that_loses_one_of_two_specks():
    truth = np.zeros((20, 20), int)
    truth[:, 10:] = 1
    truth[2:4, 2:4] = truth[12:14, 12:14] = 2
    lost = truth.copy()
    lost[2:4, 2:4] = 0
    reference = Reference(truth, 3)
    assert reference.score(truth) == (0,) * 6
    card = reference.score(lost)
    size = ((200 / 196) ** 0.5 - 1) / 3
    assert card == pytest.approx((0.01, (1 - 392 / 396) / 2, 0.01, 0.5, size, 8 / 36))


def test_a_saving_ends_at_the_first_ratio_where_any_measure_fails():
    goal = Scorecard(0.1, 0.1, 0.001, 0.1, 0.1, 0.1)
    near = Scorecard(0.109, 0.1, 0.0029, 0.1, 0.1, 0.1)
    saving = Saving(1.0, [goal], {1: [goal], 2: [near], 5: [goal._replace(size=0.12)], 10: [goal]})
    assert (saving.on(), saving.on(["pixels"])) == (2, 10)


def test_blends_that_short_looks_find_along_edges_are_no_phases(default_bundle):
    rock = simulate(
        2, (220, 220), Recipe(("Quartz", "Albite", "Biotite", "Almandine"), (), grain_px=24, particles=False)
    )
    rates = np.array([[2, 2, 3, 88, 2, 2], [14, 2, 26, 52, 3, 3], [2, 16, 22, 26, 18, 16], [2, 5, 26, 32, 3, 32]])
    cube = RNG(0).poisson(ndimage.gaussian_filter(2.0 * rates[rock.labels.clip(max=3)], (1, 1, 0))).astype(np.uint8)
    rock = replace(rock, channels=("Na", "Mg", "Al", "Si", "K", "Fe"), measure=Cube.of(cube))
    assert len(planned(default_bundle, rock, 3.0).close().classes) <= 6


def test_favours_give_a_scarce_phase_the_pixels_that_its_chances_add_up_to():
    scarce = np.linspace(0, 1, 5000) ** 3 * 0.7
    phases = np.repeat([[0], [1], [-1], [-1]], len(scarce), axis=1).astype(np.int16)
    chances = np.stack([1 - scarce, scarce, 0 * scarce, 0 * scarce]).astype(np.float32)
    plain, _ = winners(phases, chances, np.arange(2), np.ones(2, np.float32))
    labels, confidence = winners(phases, chances, np.arange(2), favours(phases, chances, 2))
    assert plain.mean() < 0.7 * scarce.mean() and labels.mean() == pytest.approx(scarce.mean(), abs=0.003)
    assert (confidence[labels != plain] < 0.5).all()
