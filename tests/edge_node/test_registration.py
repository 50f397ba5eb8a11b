"""Points that do not lie where they were reported. The specimen and the instrument's flaws are simulated."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from semwire import Registration
from semwire_node.assembly import build_engine
from semwire_node.instruments.flaws import Flaws, with_flaws
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.simulator import Recipe, simulate
from tests.flawed import acquire, codes, error_of
from tests.scenes import painted

RECIPE = Recipe(("Quartz", "Biotite", "Calcite", "Hornblende", "Pyrite"), (), grain_px=20, particles=False)
ROCK = simulate(31, (240, 240), RECIPE)
EVERYWHERE = np.argwhere(np.ones(ROCK.shape))[::37]
TOGETHER = Flaws(offset_px=(-14, 17), turn_deg=-3, scale=0.96, drift_px=(6, -8))


def mean_miss_px(result, flaws):
    times = np.linspace(0, result.points, len(EVERYWHERE))
    true = flaws.model_copy(update={"points": result.points}).registration(result.labels.shape)
    misses = true.place_exactly(EVERYWHERE, times) - result.registration.place_exactly(EVERYWHERE, times)
    return np.linalg.norm(misses, axis=1).mean()


@pytest.mark.parametrize(
    ("flaws", "is_shift", "drifts"),
    [
        (Flaws(), True, False),
        (Flaws(offset_px=(22, -23)), True, False),
        (Flaws(turn_deg=2), False, False),
        (Flaws(scale=1.03), False, False),
        (Flaws(drift_px=(-7, 7)), False, True),
        (TOGETHER, False, True),
        (Flaws(axes="swapped"), False, False),
        (Flaws(axes="mirrored", offset_px=(5, 9)), False, False),
    ],
)
def test_the_registration_is_found_and_no_richer_than_it_need_be(default_bundle, flaws, is_shift, drifts):
    result = acquire(build_engine(default_bundle), ROCK, flaws, share=0.05).close()
    assert (result.registration.is_shift, bool(result.registration.drift)) == (is_shift, drifts)
    assert mean_miss_px(result, flaws) < 0.5 and not result.health
    assert error_of(ROCK, result, within=np.pad(np.ones((180, 180), bool), 30)) < 0.03
    assert np.mean(result.labels < 0) < 0.01


def test_the_adaptive_loop_is_registered_and_its_suggestions_hit_what_they_aim_at(default_bundle):
    field = acquire(build_engine(default_bundle), ROCK, TOGETHER, sampling="adaptive", share=0.04)
    wanted = np.zeros(ROCK.shape, bool)
    wanted[60:180, 60:180] = True
    field.exclude(~wanted)
    landed = TOGETHER.registration(ROCK.shape).place(field.suggest(200))
    assert len(landed) == 200 and np.abs(landed - 119.5).max() < 61.5
    field.exclude(~wanted, undo=True)
    assert mean_miss_px(field.close(), TOGETHER) < 0.6


def test_the_next_field_starts_from_the_last_registration_without_its_drift(default_bundle):
    engine = build_engine(default_bundle)
    acquire(engine, ROCK, TOGETHER, share=0.05).close()
    still = TOGETHER.model_copy(update={"drift_px": (0, 0)})
    few = acquire(engine, replace(ROCK, name="next"), still, share=0.002).close()
    assert not few.registration.drift and mean_miss_px(few, still) < 0.7
    mended = acquire(engine, replace(ROCK, name="mended"), share=0.05).close()
    assert mended.registration == Registration()


def test_spectra_of_another_field_are_a_concern_and_leave_no_estimate(default_bundle):
    engine = build_engine(default_bundle)
    field = LocalField(engine, replace(simulate(32, ROCK.shape, RECIPE), image=ROCK.image))
    for _ in range(12):
        field.measure(field.suggest(50, audit_share=0.3), np.random.default_rng(0))
    result = field.result()
    assert codes(result) == ["misregistered"] and result.estimate is None and not result.audits
    assert field.close().registration == Registration()


def test_a_swap_that_leaves_part_of_the_field_out_of_reach_is_a_concern(default_bundle):
    oblong = simulate(33, (160, 260), RECIPE)
    result = acquire(build_engine(default_bundle), oblong, Flaws(axes="swapped"), share=0.05).close()
    assert codes(result) == ["misregistered"] and "swapped" in result.health[0].message


def test_a_fixed_offset_is_kept_and_checked(default_bundle):
    shifted = with_flaws(ROCK, Flaws(offset_px=(20, 20)))
    result = acquire(build_engine(default_bundle), replace(shifted, offset=(-9, 0)), share=0.02).close()
    assert result.offset == (-9, 0) and codes(result) == ["misregistered"] and "fixed" in result.health[0].message


def test_minerals_of_one_grey_are_no_concern(default_bundle):
    alike = simulate(34, ROCK.shape, Recipe(("Quartz", "Albite"), (), particles=False))
    result = acquire(build_engine(default_bundle), alike).close()
    assert not result.health and result.registration == Registration()


def test_aiming_undoes_placing():
    registration = TOGETHER.registration(ROCK.shape)
    assert np.abs(registration.place(registration.aim(EVERYWHERE, 900), 900) - EVERYWHERE).max() <= 1
    shift = Registration((0.5, -0.5))
    np.testing.assert_array_equal(shift.aim(shift.place(EVERYWHERE)), EVERYWHERE)


@pytest.mark.parametrize("seed", range(3))
def test_a_field_of_mostly_one_material_is_no_concern(default_bundle, seed):
    rng = np.random.default_rng(seed)
    labels = np.where(ndimage.gaussian_filter(rng.normal(size=ROCK.shape), 1.2) > 0.35, 1, 0)
    specimen = painted(labels, ("CaCO3", "KAlSi3O8"))
    mottles = ndimage.gaussian_filter(rng.normal(size=ROCK.shape), 2)
    image = (labels + 6 * mottles + rng.normal(0, 0.1, ROCK.shape)).astype(np.float32)
    assert not acquire(build_engine(default_bundle), replace(specimen, image=image), share=0.007).close().health
