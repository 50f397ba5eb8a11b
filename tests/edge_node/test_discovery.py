"""What is one phase and what is two, and what element windows let a phase be called. All scenes are simulated."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from semwire_node.arrays import complete
from semwire_node.assembly import build_engine
from semwire_node.chemistry.atoms import NUMBER, backscatter
from semwire_node.chemistry.formulas import composition_of
from semwire_node.chemistry.matching import Match, Verdict
from semwire_node.chemistry.minerals import mineral
from semwire_node.chemistry.windows import WindowModel
from semwire_node.evaluation.trials import OURS, class_names, score
from semwire_node.instruments import textures
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.photons import EdsSettings, drawn_from
from semwire_node.instruments.specimen import Specimen
from semwire_node.phases.counting import Mixture, shares
from semwire_node.phases.discovery import _part_of_known
from semwire_node.phases.folding import Folded, _Folding, _mark_fringes, fold
from semwire_node.phases.layout import Layout
from semwire_node.phases.library import Entry, Library
from semwire_node.phases.naming.descriptions import Reading
from semwire_node.phases.naming.windows import _doubted_if_scarce, _may_be_a_blend
from semwire_node.phases.pooling import Points, Pools
from tests.flawed import acquire
from tests.scenes import many_phases, painted

WINDOWS = ("Na", "Mg", "Al", "Si", "K", "Ca", "Ti", "Mn", "Fe")
GRAINS = textures.grains((160, 160), 26, 1, np.random.default_rng(0))


def mapped(bundle, specimen, fraction=0.05, library=None):
    rng = np.random.default_rng(0)
    field = LocalField(build_engine(bundle, library), specimen)
    field.measure(pattern("grid", specimen.shape, fraction, rng), rng)
    return field.close(), field.yx


def names_of(specimen, result, yx):
    return {truth: result.classes[key] for key, truth in class_names(specimen, result, yx).items()}


def in_windows(names, seed=0):
    """With sensitivities that the worker is not told."""
    rng = np.random.default_rng(seed)
    labels = GRAINS % len(names)
    compositions = np.array([composition_of(mineral(name).formula) for name in names])
    signals = [WindowModel(WINDOWS, None).signals(each[None]) for each in compositions]
    rates = np.exp(rng.normal(0, 0.25, len(WINDOWS))) * np.concatenate(
        [each.lines + each.continuum for each in signals]
    )
    rates *= 200 / rates.sum(axis=1).max()
    image = (backscatter(compositions)[labels] + rng.normal(0, 0.003, labels.shape)).astype(np.float32)

    def measure(yx, rng):
        return rng.poisson(rates[labels[yx[:, 0], yx[:, 1]]])

    return Specimen("windows", image, WINDOWS, measure, labels=labels, classes=names)


@pytest.mark.parametrize("long_share", [0, 0.15])
def test_like_minerals_are_found_at_ten_counts_and_with_doses_mixed(default_bundle, long_share):
    formulas = "KAlSi3O8", "Na0.6Ca0.4Al1.4Si2.6O8", "SiO2"
    short, long = (painted(np.minimum(GRAINS % 6, 2), formulas, EdsSettings(counts=dose)) for dose in (10, 1000))

    def measure(yx, rng):
        return np.where(rng.random((len(yx), 1)) < long_share, long.measure(yx, rng), short.measure(yx, rng))

    result, yx = mapped(default_bundle, replace(short, measure=measure), 0.3)
    assert score(short, result, yx, baselines=False).scores[OURS].error < 0.04
    assert {phase.name for phase in result.classes.values()} - {"Andesine", "Plagioclase"} == {"K-Feldspar", "Quartz"}
    assert len(result.classes) == 3


@pytest.mark.parametrize("size_px", [2, 50])
def test_a_mottled_or_zoned_mineral_is_one_phase(default_bundle, size_px):
    zones = textures.smooth_noise(GRAINS.shape, size_px, np.random.default_rng(1))
    steps = np.clip(4.5 + 2.2 * zones, 0, 9).round().astype(int)
    garnets = [f"Fe{2.6 - 0.11 * step:.2f}Mn{0.1 + 0.11 * step:.2f}Mg0.3Al2Si3O12" for step in range(10)]
    result, _ = mapped(default_bundle, painted(np.where(GRAINS % 3, steps, 10), (*garnets, "SiO2")))
    assert sorted(map(str, result.classes.values())) == ["Almandine", "Quartz"]
    assert result.confidence.mean() > 0.93


def test_a_matrix_that_varies_widely_is_one_phase(default_bundle):
    steps = (
        np.clip(7 + 2.5 * textures.smooth_noise(GRAINS.shape, 4, np.random.default_rng(1)), 0, 15).round().astype(int)
    )
    mortars = [f"CaCO3·{0.04 * step + 1e-3:.3f}AlSi2O5.5" for step in range(16)]
    result, _ = mapped(default_bundle, painted(np.where(GRAINS % 6, steps, 16), (*mortars, "FeS2")), 0.1)
    in_matrix = result.labels[GRAINS % 6 > 0]
    assert np.bincount(in_matrix).max() > 0.97 * len(in_matrix)


def test_two_minerals_that_are_interleaved_in_every_proportion_stay_two(default_bundle):
    layers = textures.smooth_noise(GRAINS.shape, 5, np.random.default_rng(1))
    steps = np.clip(5 + 9 * layers, 0, 10).round().astype(int)
    blends = [
        f"{step / 10 + 1e-3:.3f}KMg1.4Fe1.4AlSi3O12·{1.001 - step / 10:.3f}Mg2.5Fe2.3Al2.4Si2.8O18"
        for step in range(11)
    ]
    result, _ = mapped(default_bundle, painted(np.where(GRAINS % 2, steps, 11), (*blends, "SiO2")), 0.2)
    assert {phase.group for phase in result.classes.values()} >= {"Mica", "Chlorite"}


def test_blends_at_edges_are_no_phases_but_a_grain_of_four_pixels_is_one(default_bundle):
    labels = GRAINS % 3
    labels[80:82, 80:82] = 3
    rock = painted(labels, ("SiO2", "FeS2", "CaCO3", "ZrSiO4"), EdsSettings(counts=3000, spill=0.5))
    result, _ = mapped(default_bundle, rock, 1.0)
    assert sorted(map(str, result.classes.values())) == ["Calcite", "Pyrite", "Quartz", "Zircon"]


def test_a_mineral_that_two_others_add_up_to_is_no_blend_if_it_lies_far_from_one(default_bundle):
    rows, columns = np.indices(GRAINS.shape)
    labels = np.where(columns < 40, 1, np.where((columns > 60) & (rows % 16 < 3), 2, 0))
    chlorite, feldspar = "Mg2.5Fe2.3Al2.4Si2.8O18", "KAlSi3O8"
    rock = painted(labels, (chlorite, feldspar, f"0.5{chlorite}·0.8{feldspar}"))
    result, yx = mapped(default_bundle, rock, 0.111)
    assert len(result.classes) == 3 and score(rock, result, yx, baselines=False).scores[OURS].error < 0.05


def test_grey_tells_apart_what_spectra_hardly_do(default_bundle):
    rock = painted(GRAINS % 3, ("Fe2O3", "Fe3O4", "SiO2"), noise=0.0008)
    result, yx = mapped(default_bundle, rock, 0.1)
    assert len({phase.name for phase in result.classes.values()}) == 3
    assert score(rock, result, yx, baselines=False).scores[OURS].error < 0.03


def test_a_hundred_phases_are_found_and_each_has_its_own_name_and_colour(default_bundle):
    specimen = many_phases(100, 300, 0)
    result, yx = mapped(default_bundle, specimen, 0.111)
    assert score(specimen, result, yx, baselines=False).scores[OURS].error < 0.05
    phases = result.classes.values()
    assert len({phase.name for phase in phases}) == len({phase.color for phase in phases}) == len(phases) > 85


def test_a_listed_mineral_is_found_where_it_would_pass_for_a_blend(default_bundle):
    labels = GRAINS % 2
    labels[np.random.default_rng(0).random(labels.shape) < 0.03] = 2
    formulas = {"Forsterite": "Mg2SiO4", "Quartz": "SiO2", "Enstatite": "MgSiO3"}
    rock = painted(labels, tuple(formulas.values()), EdsSettings(spill=0))
    library = Library([Entry(*each) for each in formulas.items()])
    assert len(mapped(default_bundle, rock, 0.2)[0].classes) == 2
    assert {phase.name for phase in mapped(default_bundle, rock, 0.2, library)[0].classes.values()} == set(formulas)


@pytest.mark.parametrize("seed", range(3))
def test_windows_of_unknown_sensitivity_give_minerals_or_their_groups(default_bundle, seed):
    rock = in_windows(("Quartz", "Almandine", "Biotite", "Chamosite", "Oligoclase", "Muscovite", "Ilmenite"), seed)
    for truth, phase in names_of(rock, *mapped(default_bundle, rock)).items():
        assert phase.name in (truth, *mineral(truth).groups) and phase.wt_pct is None
        assert all(composition_of(mineral(truth).formula)[NUMBER[symbol]] for symbol in phase.elements)


def test_a_dark_mineral_with_short_dwells_is_no_background(default_bundle):
    rock = in_windows(("Quartz", "Almandine", "Biotite", "Ilmenite"))

    def measure(yx, rng):
        return rng.binomial(rock.measure(yx, rng), np.where(rock.labels[yx[:, 0], yx[:, 1], None] == 0, 0.1, 1))

    assert names_of(rock, *mapped(default_bundle, replace(rock, measure=measure)))["Quartz"].name == "Quartz"


def test_no_mineral_is_named_whose_essential_element_was_not_measured(default_bundle):
    rock = in_windows(("Quartz", "Albite", "Biotite", "Scheelite", "Barite", "Zircon", "Pyrite"))
    phases = names_of(rock, *mapped(default_bundle, rock, library=Library([], "starter", True)))
    assert phases["Quartz"].name == "Quartz"
    for truth in ("Scheelite", "Barite", "Zircon", "Pyrite"):
        assert phases[truth].status == "unknown" and truth not in phases[truth].suggestions
    asked = names_of(
        rock, *mapped(default_bundle, rock, library=Library([Entry("Zircon", "ZrSiO4")], with_starter=True))
    )
    assert asked["Zircon"].name == "Zircon"


def test_resin_and_holes_are_one_background(default_bundle):
    resins = mineral("Resin").formula, "C4H3O3"
    result, _ = mapped(default_bundle, painted(GRAINS % 3, (*resins, "SiO2"), EdsSettings(counts=3000)))
    assert sorted(map(str, result.classes.values())) == ["Background", "Quartz"]


def test_channels_that_name_no_elements_still_give_phases(default_bundle):
    labels = GRAINS % 2
    measure = drawn_from(labels, np.array([[9.0, 1, 1], [1, 1, 9]]), 100, 0)
    result, _ = mapped(default_bundle, Specimen("bands", labels.astype(np.float32), ("red", "green", "blue"), measure))
    assert sorted(map(str, result.classes.values())) == ["Unknown blue", "Unknown red"]


def test_a_lookalike_of_an_earlier_fields_mineral_is_a_phase_of_its_own(default_bundle):
    engine = build_engine(default_bundle)
    stripes = np.repeat(np.arange(3), 40)[None].repeat(120, axis=0)
    for name, formulas in (("A1", ("SiO2", "Fe2O3", "Fe2O3")), ("A2", ("SiO2", "Fe2O3", "Fe3O4"))):
        result = acquire(engine, replace(painted(stripes, formulas, noise=0.0005), name=name), share=0.1).close()
        assert len(set(result.labels[60, 20::40])) == len(set(formulas))


def test_a_mineral_that_was_dropped_as_a_blend_of_a_blend_is_restored():
    rates = np.array([[80.0, 10, 5, 5], [10, 80, 5, 5], [10, 10, 75, 5]])
    sizes = np.array([1000.0, 1000, 50])
    layout = SimpleNamespace(contacts=np.zeros((3, 3)))
    folding = _Folding(Mixture(rates * sizes[:, None], sizes), layout, np.zeros((0, 4)))
    folding._drop(2, np.array([0.6, 0.4, 0]))
    assert folding.restore_a_blend() and folding.folded.is_pure.all() and folding.folded.owners.tolist() == [0, 1, 2]
    assert not folding.restore_a_blend()


def test_a_blend_stays_a_part_of_its_parent_only_if_it_covers_much_of_the_field():
    layout = SimpleNamespace(contacts=np.zeros((4, 4)), areas=np.array([700.0, 100, 190, 10]))
    folding = _Folding(Mixture(np.ones((4, 3)), np.ones(4)), layout, np.zeros((0, 3)))
    for blend in (2, 3):
        folding._drop(blend, np.array([0.7, 0.3, 0, 0]))
    folding.keep_wide_blends()
    assert folding.folded.is_pure.tolist() == [True, True, True, False] and folding.folded.owners[2] == 0


def test_a_blend_of_one_end_of_a_zoned_mineral_is_not_restored():
    core, rim, neighbour = np.array([[80.0, 10, 5, 5], [50, 10, 35, 5], [10, 80, 5, 5]])
    sizes = np.array([1000.0, 1000, 1000, 100])
    clusters = Mixture(np.array([core, rim, neighbour, 0.7 * rim + 0.3 * neighbour]) * sizes[:, None], sizes)
    folding = _Folding(clusters, SimpleNamespace(contacts=np.zeros((4, 4))), np.zeros((0, 4)))
    folding._drop(3, np.array([0, 0.7, 0.3, 0]))
    folding._join(1, 0)
    assert not folding.restore_a_blend()


@pytest.mark.parametrize(("coherence", "is_pure"), [(0.1, False), (0.8, True)])
def test_a_blend_that_a_phase_graded_into_is_no_part_of_it_unless_it_fills_regions(coherence, is_pure):
    host, neighbour = np.array([[80.0, 10, 5, 5], [10, 80, 5, 5]])
    sizes = np.array([1000.0, 1000, 400])
    clusters = Mixture(np.array([host, neighbour, 0.6 * host + 0.4 * neighbour]) * sizes[:, None], sizes)
    folded = Folded(np.array([0, 1, 0]), np.ones(3, bool), np.arange(3), np.zeros(3))
    sum(_mark_fringes(clusters, np.array([1, 1, coherence]), folded))
    assert folded.is_pure.tolist() == [True, True, is_pure]


@pytest.mark.parametrize("are_mixed", [True, False])
def test_the_largest_cluster_is_a_blend_if_each_of_its_points_is_of_one_parent_or_the_other(are_mixed):
    rates = np.array([[8.0, 1, 1, 1], [1, 8, 1, 1], [4.5, 4.5, 1, 1]])
    sizes = np.array([300.0, 300, 1000])
    points = np.random.default_rng(0).poisson(rates[np.arange(200) % 2 if are_mixed else np.full(200, 2)])
    layout = SimpleNamespace(contacts=1000 * np.eye(3), pooled_points=lambda *_: points.astype(np.float32))
    folding = _Folding(Mixture(rates * sizes[:, None], sizes), layout, np.zeros((0, 4)))
    assert folding.drop_if_blend(2) == are_mixed


def test_a_stray_point_in_an_earlier_field_does_not_tie_two_minerals_together():
    zircon, gold = np.array([60.0, 30, 10]), np.array([30.0, 10, 60])
    earlier = Mixture(np.array([7 * zircon, gold]), np.array([7.0, 1]))
    grains = Mixture(np.array([11 * (0.85 * gold + 0.15 * zircon)]), np.array([11.0]))
    assert _part_of_known(grains, [earlier]) == -1
    assert _part_of_known(Mixture(gold[None], np.ones(1)), [earlier]) == 0


def test_a_scarce_mineral_is_found_though_nearly_every_pool_of_it_holds_its_host_too(default_bundle):
    grains = textures.grains((200, 200), 6, 1, np.random.default_rng(0))
    labels = np.digitize(np.random.default_rng(0).random(grains.max() + 1), [0.45, 0.75, 0.95])[grains]
    rock = painted(labels, ("NaAlSi3O8", "SiO2", "KAl3Si3O12", "KAlSi3O8"), EdsSettings(counts=50, spill=0), noise=0.02)
    result, yx = mapped(default_bundle, rock, 0.111)
    at = tuple(yx.T)
    commonest = [np.bincount(result.labels[at][labels[at] == each]).argmax() for each in range(4)]
    assert len(set(commonest)) == 4


def folded_halves(iron, dose, is_sifted):
    """How many phases are left of two clusters: the points with less of the first element, and those with more."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(dose * np.stack([iron, 0.8 - iron, np.full(len(iron), 0.2)], axis=1)).astype(np.float32)
    labels = (iron > 0.4).astype(int)
    around = rng.integers(len(iron), size=(len(iron), 8))
    points = Points(lambda rows: counts[rows], around, np.zeros((len(iron), 2)), 1.0, np.ones(len(iron)))
    clusters = Mixture.of(counts, np.eye(2)[labels])
    # Sifted pools hold only points that are like their cluster.
    sample = 600 * shares(clusters.sums)[labels] if is_sifted else counts
    layout = Layout(Pools(points, np.arange(len(iron)), is_sifted), labels, sample, labels, points.areas)
    return len(np.unique(complete(fold(clusters, layout, np.zeros((0, 3)))).owners))


@pytest.mark.parametrize(("apart", "dose", "is_sifted"), [(0.17, 70, False), (0.11, 200, True)])
def test_the_flanks_of_one_material_are_joined_but_two_materials_as_far_apart_are_not(apart, dose, is_sifted):
    noise = np.random.default_rng(1).standard_normal(4000).clip(-3, 3)
    assert folded_halves(0.4 + apart / 1.6 * noise, dose, is_sifted) == 1
    assert folded_halves(0.4 + apart / 2 * np.sign(noise), dose, is_sifted) == 2


def sifted_owners(counts, labels):
    """The phase of each of these clusters of single, scattered points, whose sample shows wide gaps."""
    around = np.random.default_rng(0).integers(len(labels), size=(len(labels), 8))
    points = Points(lambda rows: counts[rows], around, np.zeros((len(labels), 2)), 1.0, np.ones(len(labels)))
    clusters = Mixture.of(counts, np.eye(labels.max() + 1)[labels])
    sample = 600 * shares(clusters.sums)[labels]
    layout = Layout(Pools(points, np.arange(len(labels)), True), labels, sample, labels, points.areas)
    return complete(fold(clusters, layout, np.zeros((0, counts.shape[1])))).owners


@pytest.mark.parametrize("is_real", [False, True])
def test_strays_that_sifting_gathered_from_one_material_are_no_phase(is_real):
    rng = np.random.default_rng(0)
    rates = np.full((2000, 60), 1 / 6)
    rates[:100, :3] *= 10 if is_real else 1
    counts = rng.poisson(rates).astype(np.float32)
    is_stray = counts[:, :3].sum(axis=1) > 2
    assert len(set(sifted_owners(counts, is_stray.astype(int)))) == 1 + is_real


@pytest.mark.parametrize(("most_dust", "has_gap"), [(0.45, False), (0.85, False), (0.35, True)])
def test_a_matrix_with_more_or_less_dust_of_its_grains_is_one_phase(most_dust, has_gap):
    rng = np.random.default_rng(0)
    binder, glass = np.array([[90.0, 4, 3, 3], [10, 60, 20, 10]])
    dust = np.where(np.arange(3000) < 1000, 0, most_dust) if has_gap else rng.uniform(0, most_dust, 3000)
    dust = np.append(dust, np.ones(300))
    counts = rng.poisson(np.outer(1 - dust, binder) + np.outer(dust, glass)).astype(np.float32)
    clean, dusty, grains = sifted_owners(counts, np.digitize(dust, [most_dust / 3, 0.9]))
    assert (dusty != clean) == has_gap and dusty != grains


@pytest.mark.parametrize(
    ("name", "company", "counts", "is_doubted"),
    [
        ("Leucite", 0.2, 9000, True),
        ("Biotite", 0.2, 600, True),
        ("Biotite", 0.2, 9000, False),
        ("Leucite", 1, 600, False),
        ("Rhyolitic glass", 0.7, 9000, True),
        ("Rhyolitic glass", 1, 9000, False),
    ],
)
def test_scattered_points_in_windows_need_more_to_be_named_as_a_silicate(name, company, counts, is_doubted):
    verdict = Verdict(name, (), False, ((Match(mineral(name), 0.0, np.zeros(0), True), 1.0),), ())
    assert (
        _may_be_a_blend(
            Reading(np.array([counts]), hosts=(0,) if company < 1 else (), company=company), ("Si", "K", "Al"), verdict
        )
        == is_doubted
    )


@pytest.mark.parametrize(
    ("name", "chance", "said"),
    [("Pumpellyite", 0.85, None), ("Pumpellyite", 0.99, "Pumpellyite"), ("Zircon", 0.85, "Zircon")],
)
def test_windows_must_be_surer_of_a_scarce_mineral_that_has_no_group(name, chance, said):
    verdict = Verdict(name, (), False, ((Match(mineral(name), 0.0, np.zeros(0), True), 1.0),), ())
    assert _doubted_if_scarce(verdict, chance).name == said
