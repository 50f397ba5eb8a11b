"""Empty spectra, resin, energy drift, data bars and image channels. All specimens and flaws are simulated."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from semwire import EnergyAxis
from semwire.mineralogy import Tables
from semwire.wire.messages import GetPhases
from semwire_node.assembly import build_engine
from semwire_node.chemistry.minerals import mineral
from semwire_node.instruments.flaws import Flaws, with_flaws
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.photons import EdsSettings, drawn_from
from semwire_node.instruments.simulator import Recipe, simulate
from semwire_node.screening.borders import Borders, find_borders
from tests.flawed import acquire, background_share, codes, error_of
from tests.scenes import painted

RECIPE = Recipe(("Quartz", "Albite", "Biotite", "Calcite", "Pyrite"), (), grain_px=22, particles=False)
ROCK = simulate(41, (160, 200), RECIPE)
# Of Na, Mg, Al, Si, S, K, Ca and Fe, for the rock's classes.
WINDOW_SHARES = np.array(
    [
        [1, 1, 2, 90, 1, 1, 1, 1],
        [9, 1, 20, 65, 1, 1, 2, 1],
        [1, 12, 16, 40, 1, 14, 1, 15],
        [1, 1, 1, 2, 2, 2, 90, 1],
        [1, 1, 1, 1, 70, 1, 1, 24],
        [1, 1, 1, 1, 1, 1, 1, 1],
    ],
    float,
)
IN_WINDOWS = replace(
    ROCK,
    channels=("Na", "Mg", "Al", "Si", "S", "K", "Ca", "Fe"),
    measure=drawn_from(ROCK.labels, WINDOW_SHARES, 200, 0.2),
)
RNG = np.random.default_rng


def shares_by_name(result):
    modal = Tables([result]).modal
    return dict(zip(modal["name"].tolist(), modal["area_pct"].tolist(), strict=True))


@pytest.mark.parametrize("specimen", [ROCK, IN_WINDOWS], ids=["spectra", "windows"])
@pytest.mark.parametrize(
    "flaws", [Flaws(empty_share=0.5), Flaws(dead_after=0.5), Flaws(empty_share=0.3, stray_counts=2)]
)
def test_empty_spectra_are_a_concern_and_change_no_share(default_bundle, specimen, flaws):
    engine = build_engine(default_bundle)
    result = acquire(engine, specimen, flaws, share=0.08).close()
    clean = shares_by_name(acquire(build_engine(default_bundle), specimen, share=0.08).close())
    assert codes(result) == ["empty_spectra"] and (result.labels >= 0).all() and result.checks
    assert shares_by_name(result) == pytest.approx(clean, abs=2)
    assert engine.answer_now(GetPhases(1, "run")).points.sum() == result.measured.sum() < 0.75 * result.points


def test_a_detector_that_dies_during_a_raster_leaves_the_rest_unlabelled(default_bundle):
    result = acquire(build_engine(default_bundle), ROCK, Flaws(dead_after=0.5), sampling="grid", share=0.06).close()
    assert (result.labels[:76] >= 0).all() and (result.labels[85:] == -1).all() and background_share(result) < 0.01
    assert "in a row" in result.health[0].message


def test_empty_spectra_are_no_audits_and_no_evidence_for_a_trained_model_either(demo_bundle, default_bundle):
    for bundle in (demo_bundle, default_bundle):
        field = LocalField(build_engine(bundle), with_flaws(ROCK, Flaws(empty_share=0.5)))
        rng = RNG(0)
        for _ in range(10):
            field.measure(field.suggest(100, audit_share=0.5), rng)
        result = field.close()
        assert codes(result) == ["empty_spectra"] and result.measured.sum() < 600
        assert result.estimate.audits < 260 and result.estimate.error < 0.15 and error_of(ROCK, result) < 0.15


def test_a_zero_peak_alone_is_an_empty_spectrum_and_a_map_of_those_has_no_phases(default_bundle):
    axis = EnergyAxis(-0.1, 0.01, 1000)
    strobe = np.where(np.abs(axis.centres_kev) < 0.05, 40, 0)
    dead = replace(ROCK, channels=axis, measure=lambda yx, rng: rng.poisson(strobe, (len(yx), len(axis))))
    result = acquire(build_engine(default_bundle), dead).close()
    assert (result.labels == -1).all() and not result.classes and codes(result) == ["empty_spectra"]


def test_measuring_again_mends_an_empty_spectrum(default_bundle):
    field = acquire(build_engine(default_bundle), ROCK, Flaws(empty_share=0.4, points=1), share=0.03)
    assert codes(field.result()) == ["empty_spectra"]
    for seed in range(8):
        field.measure(field.yx[:960], RNG(seed))
    assert not field.result().health and field.result().measured.sum() > 955


@pytest.mark.parametrize("sampling", ["grid", "adaptive"])
def test_only_the_part_that_was_mapped_is_labelled(default_bundle, sampling):
    field = acquire(build_engine(default_bundle), ROCK, Flaws(mapped_share=0.25), sampling=sampling, share=0.06)
    labelled = field.close().labels >= 0
    assert labelled[44:116, 54:146].all() and labelled.mean() < 0.32
    if sampling == "adaptive":
        assert labelled[tuple(field.yx.T)].mean() > 0.65


def test_an_abandoned_field_counts_only_near_its_points(default_bundle):
    field = LocalField(build_engine(default_bundle), ROCK)
    field.measure(field.suggest(5), RNG(0))
    tables = Tables([field.result()])
    assert 0 < tables.summary["mapped_mm2"] < 0.2 * ROCK.labels.size * ROCK.pixel_um**2 / 1e6
    assert any("left out" in note for note in tables.notes)


@pytest.mark.parametrize("sampling", ["grid", "random", "adaptive"])
@pytest.mark.parametrize("share", [0.005, 0.03])
def test_an_ordinary_field_is_labelled_everywhere(default_bundle, sampling, share):
    coarse = simulate(42, (240, 300), replace(RECIPE, grain_px=90, particles=True))
    result = acquire(build_engine(default_bundle), coarse, sampling=sampling, share=share).close()
    assert (result.labels >= 0).all() and not result.health


def test_a_raster_is_labelled_as_it_goes(default_bundle):
    field = LocalField(build_engine(default_bundle), ROCK)
    for rows in np.array_split(pattern("grid", ROCK.shape, 0.06, RNG(0)), 39):
        field.measure(rows, RNG(0))
        labels = field.result(refreshed=False).labels
        assert (labels[tuple(rows.T)] >= 0).all()
        assert rows[-1, 0] > 130 or (labels[rows[-1, 0] + 8 :] == -1).all()


def test_too_few_counts_are_a_concern_and_ten_are_not(default_bundle):
    for counts, expected in ((3, ["low_counts"]), (10, [])):
        faint = simulate(41, ROCK.shape, RECIPE, EdsSettings(counts=counts))
        assert codes(acquire(build_engine(default_bundle), faint, share=0.1).close()) == expected


def with_resin(specimen, share, kind, name):
    """Besides the simulator's own resin: holes that give nothing, or a trace of their walls."""
    mounted = replace(with_flaws(specimen, Flaws(resin_share=share), seed=len(name)), name=name)
    is_resin = mounted.labels == mounted.classes.index("Resin")

    def measure(yx, rng):
        kept = np.where(is_resin[tuple(yx.T)], {"nothing": 0, "walls": 0.03}[kind], 1)
        return rng.binomial(specimen.measure(yx, rng), kept[:, None])

    return (mounted if kind == "resin" else replace(mounted, measure=measure)), is_resin.mean()


@pytest.mark.parametrize("specimen", [ROCK, IN_WINDOWS], ids=["spectra", "windows"])
@pytest.mark.parametrize(
    ("kind", "order"),
    [
        ("resin", (1, 0.5, 0.1)),
        ("resin", (0, 1, 0.9)),
        ("nothing", (0.5, 1, 0.1)),
        ("walls", (0.9, 0.1, 1)),
    ],
)
def test_resin_and_holes_are_background_in_any_order_of_fields(default_bundle, specimen, kind, order):
    engine = build_engine(default_bundle)
    fields = []
    for number, share in enumerate(order):
        mounted, true_share = with_resin(specimen, share, kind, "f" * (number + 1))
        fields.append((acquire(engine, mounted), true_share))
        fields[-1][0].close()
    for field, true_share in fields:
        result = field.result()
        assert background_share(result) == pytest.approx(true_share, abs=0.02)
        assert not result.health


@pytest.mark.parametrize("flaws", [Flaws(empty_share=0.5), Flaws(dead_after=0.5)])
def test_a_failed_spectrum_is_no_evidence_even_in_a_hole(default_bundle, flaws):
    mounted, _ = with_resin(ROCK, 0.3, "walls", "f")
    field = acquire(build_engine(default_bundle), mounted, flaws, share=0.08)
    inputs = field.live.inputs
    has_counts = inputs.counts.doses[: len(inputs.yx)] > 0
    result = field.close()
    assert result.measured.sum() == has_counts.sum() and background_share(result) == pytest.approx(0.3, abs=0.02)


def test_a_dark_mineral_that_gets_only_short_dwells_is_no_hole(default_bundle):
    is_dark = ROCK.labels < 2

    def measure(yx, rng):
        return rng.binomial(ROCK.measure(yx, rng), np.where(is_dark[tuple(yx.T)], 0.03, 1)[:, None])

    result = acquire(build_engine(default_bundle), replace(ROCK, measure=measure), share=0.08).close()
    assert background_share(result) < 0.01 and not result.health and error_of(ROCK, result) < 0.04


def test_scans_keep_their_ids_and_names_while_the_energy_scale_wanders(default_bundle):
    engine = build_engine(default_bundle)
    first = acquire(engine, ROCK).close()
    drifts = Flaws(energy_ev=25), Flaws(energy_ev=25, energy_drift_ev=30), Flaws(energy_ev=-50), Flaws()
    for number, flaws in enumerate(drifts):
        scan = acquire(engine, replace(ROCK, name=f"scan {number}"), flaws).close()
        assert np.mean(scan.labels == first.labels) > 0.985 and not scan.health
        assert list(map(str, scan.classes.values())) == list(map(str, first.classes.values()))
    assert codes(acquire(engine, replace(ROCK, name="far"), Flaws(energy_ev=90)).close()) == ["energy_drift"]


@pytest.mark.parametrize("jumps", [False, True])
def test_a_change_of_gain_within_the_first_field_makes_no_phases(default_bundle, jumps):
    axis = ROCK.channels
    detectors = [
        simulate(41, ROCK.shape, RECIPE, EdsSettings(EnergyAxis(0, axis.step_kev / (1 + gain), axis.count)))
        for gain in np.linspace(0, 0.008, 2 if jumps else 8)
    ]
    turns = iter(np.arange(16) * len(detectors) // 16)
    wandering = replace(ROCK, measure=lambda yx, rng: detectors[next(turns)].measure(yx, rng))
    field = LocalField(build_engine(default_bundle), wandering)
    for rows in np.array_split(RNG(0).permutation(pattern("random", ROCK.shape, 0.06, RNG(0))), 16):
        field.measure(rows, RNG(len(field.yx)))
    assert shares_by_name(field.close()).keys() == set(RECIPE.common)


def test_lead_is_not_taken_for_sulfur_that_has_drifted(default_bundle):
    engine = build_engine(default_bundle)
    for name in ("Pyrite", "Galena", "Molybdenite"):
        specimen = replace(painted(np.zeros((40, 40), int), (mineral(name).formula,)), name=name)
        result = acquire(engine, specimen, share=0.2).close()
        assert result.classes[result.labels[0, 0]].name == name and not result.health


@pytest.mark.parametrize("bundle", ["default_bundle", "demo_bundle"])
def test_a_data_bar_gets_no_points_and_no_label(request, bundle):
    engine = build_engine(request.getfixturevalue(bundle))
    field = acquire(engine, ROCK, Flaws(data_bar_px=24), sampling="adaptive", share=0.02)
    labels = field.close().labels
    assert field.yx[:, 0].max() < 136 and (labels[136:] == -1).all() and (labels[:136] >= 0).all()


def test_borders_are_told_from_clipped_resin_and_from_an_image_with_no_noise():
    def borders(image):
        return find_borders(image[..., None], np.ones(image.shape, bool))

    assert borders(np.pad(ROCK.image, ((3, 20), (7, 0)), constant_values=255)) == Borders(3, 20, 7, 0)
    assert borders(ROCK.image) == Borders() == borders(np.repeat(ROCK.labels[:8], 20, axis=0))
    shore = 30 + 8 * np.sin(np.arange(200) / 15)
    assert borders(np.where(np.arange(160)[:, None] < shore, 0, ROCK.image)) == Borders()


def test_a_masked_area_is_unlabelled_unless_it_was_measured_or_is_narrow(default_bundle):
    inside = np.ones(ROCK.shape, bool)
    inside[140:] = inside[:, 50:54] = False
    field = LocalField(build_engine(default_bundle), ROCK)
    field.set_mask(inside)
    field.measure_adaptively(600, RNG(0))
    labels = field.result().labels
    assert (labels[140:] == -1).all() and (labels[:140] >= 0).all()
    field.set_mask(~inside)
    field.measure_adaptively(750, RNG(0))
    assert np.mean(field.close().labels >= 0) > 0.995


@pytest.mark.parametrize("bundle", ["default_bundle", "demo_bundle"])
def test_excluded_pixels_leave_the_map_and_the_tables_until_that_is_undone(request, bundle):
    engine = build_engine(request.getfixturevalue(bundle))
    field = acquire(engine, ROCK)
    before = field.result()
    pyrite = ndimage.binary_dilation(ROCK.labels == 4, iterations=3)
    field.exclude(pyrite)
    field.exclude(np.eye(*ROCK.shape, dtype=bool))
    excluded = pyrite | np.eye(*ROCK.shape, dtype=bool)
    result = field.result()
    np.testing.assert_array_equal(result.labels < 0, excluded)
    assert not result.measured[excluded].any() and "Pyrite" not in shares_by_name(result)
    assert not excluded[tuple(field.suggest(3000).T)].any()
    field.exclude(excluded, undo=True)
    assert shares_by_name(field.close()) == pytest.approx(shares_by_name(before), abs=0.3)


def test_each_image_channel_is_evidence_of_its_own(default_bundle):
    def error(specimen):
        return error_of(ROCK, acquire(build_engine(default_bundle), specimen).close())

    alone = error(ROCK)
    for second in ("noise", "inverted"):
        assert error(with_flaws(ROCK, Flaws(second_channel=second))) == pytest.approx(alone, abs=1e-3)
    glow = (ROCK.labels == 0) + RNG(0).normal(0, 0.2, ROCK.shape)
    assert error(replace(ROCK, image=np.dstack([ROCK.image, glow]).astype(np.float32))) < 0.8 * alone


def test_an_outage_in_the_adaptive_loop_leaves_no_holes_in_the_map(default_bundle):
    coarse = simulate(42, (240, 300), replace(RECIPE, grain_px=90))
    result = acquire(build_engine(default_bundle), coarse, Flaws(dead_after=0.3), sampling="adaptive").close()
    assert (result.labels >= 0).all() and codes(result) == ["empty_spectra"] and result.estimate is None
