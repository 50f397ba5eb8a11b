import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from semwire import Registration
from semwire.client.itinerary import short_path_order
from semwire.wire.messages import SetWeight, Suggest
from semwire_node.assembly import build_engine
from semwire_node.evaluation.map_scores import evaluate
from semwire_node.evaluation.trials import OURS, class_names, score
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.simulator import Recipe, simulate
from semwire_node.sampling.gains import Gaps, Priorities
from tests.edge_node.test_class_free import ROCK

RNG = np.random.default_rng


def test_with_an_image_alone_points_spread_out(default_bundle):
    yx = LocalField(build_engine(default_bundle), ROCK).suggest(40)
    assert len(yx) == 40 and np.sort(pdist(yx))[10] > 12
    assert np.histogram2d(*yx.T, bins=2, range=[(0, 160), (0, 200)])[0].min() >= 5


def test_no_pixel_is_suggested_twice_until_it_expires_and_a_mask_is_kept(default_bundle):
    small = replace(ROCK, image=ROCK.image[:20, :30])
    engine, mask = build_engine(default_bundle), np.indices((20, 30)).sum(axis=0) < 25
    field = LocalField(engine, small)
    field.set_mask(mask)
    seen = np.zeros(small.shape, int)
    batches = []
    while len(yx := field.suggest(17)):
        np.add.at(seen, tuple(yx.T), 1)
        batches.append(yx)
        if len(batches) > 1:
            field.measure(yx, RNG(0))
    np.testing.assert_array_equal(seen, mask)
    engine.set_time(61.0)
    again = engine.answer_now(Suggest(1, "run", small.name, 50)).yx
    assert sorted(again.tolist()) == sorted(batches[0].tolist())


@pytest.mark.parametrize("bundle", ["default_bundle", "demo_bundle"])
def test_adaptive_points_beat_a_grid(bundle, request):
    rock = simulate(21, (200, 200), Recipe(grain_px=25, particles=True))
    trials = evaluate(request.getfixturevalue(bundle), rock, [0.028], ["adaptive", "grid"]).trials
    (adaptive,), (grid,) = trials["adaptive"], trials["grid"]
    assert adaptive.scores[OURS].error < 0.9 * grid.scores[OURS].error


def test_bright_grains_come_early_and_resin_is_skipped(default_bundle):
    rock = simulate(22, (200, 200), Recipe(grain_px=25, particles=True))
    field = LocalField(build_engine(default_bundle), rock)
    field.measure_adaptively(800, RNG(0))
    met = rock.labels[tuple(field.yx.T)]
    assert {rock.classes.index(name) for name in Recipe().rare} <= set(met[:200])
    resin = rock.classes.index("Resin")
    assert np.mean(met[300:] == resin) < 0.6 * np.mean(rock.labels == resin)


def test_a_weight_draws_points_to_its_phase(default_bundle):
    shares = []
    for weight in (1, 30):
        engine = build_engine(default_bundle)
        field = LocalField(engine, ROCK)
        field.measure(pattern("grid", ROCK.shape, 0.01, None), RNG(0))
        result = field.result()
        (calcite,) = (key for key, name in class_names(ROCK, result, field.yx).items() if name == "Calcite")
        engine.apply(SetWeight("c", 1, "run", calcite, weight))
        shares.append(np.mean(result.labels[tuple(field.suggest(100).T)] == calcite))
    assert shares[1] > 2 * shares[0]


def test_the_audits_give_a_narrow_estimate_that_does_not_flatter(default_bundle):
    """One run cannot show how often the interval holds; the sampling benchmark does."""
    rock = simulate(23, (350, 350), Recipe(grain_px=10))
    field, rng = LocalField(build_engine(default_bundle), rock), RNG(0)
    for _ in range(24):
        field.measure(field.suggest(100, audit_share=0.2), rng)
    result = field.close()
    estimate, error = result.estimate, score(rock, result, field.yx, False).scores[OURS].error
    assert estimate.audits >= 300 and estimate.error / 2 < error <= estimate.high < estimate.low + 0.1


def test_a_short_path_visits_the_same_points_in_far_less_travel():
    yx = RNG(0).integers(0, 500, (200, 2))
    ordered = yx[short_path_order(yx)]
    assert sorted(ordered.tolist()) == sorted(yx.tolist())
    assert np.hypot(*np.diff(ordered, axis=0).T).sum() < np.hypot(*np.diff(yx, axis=0).T).sum() / 6


@pytest.mark.parametrize("offsets", [((0, 0), (5, 0)), ((0, -6), (4, 6)), ((6, 6), (-6, -6))])
@pytest.mark.parametrize("matrix", [((1, 0), (0, 1)), ((1.04, 0.05), (-0.05, 0.96))])
def test_no_suggestion_lies_outside_the_field_while_the_registration_changes(default_bundle, offsets, matrix):
    field = LocalField(build_engine(default_bundle), replace(ROCK, image=ROCK.image[:40, :50]))
    field.measure(field.suggest(30), RNG(0))
    field.suggest(1)
    live = field.live
    for offset in offsets:
        footing = live.segmenter.footing._replace(registration=Registration(offset, matrix))
        moved = SimpleNamespace(graph=live.segmenter.graph, footing=footing)
        slices = live.sampler.gain_map.update(
            moved, live.map.changed_blocks(-1), Gaps(), Priorities(99, {}, frozenset()), 30
        )
        for _ in itertools.chain(slices, [0]):
            beam = live.sampler.suggest(Suggest(0, "", "", 2000, 0.1, 0.0), 0.0)[0].beam
            yx = np.stack(np.divmod(beam, 50), axis=1)
            assert len(yx) > 1000 and ((yx >= 0) & (yx < (40, 50))).all()
            assert len(np.unique(yx, axis=0)) == len(yx)
