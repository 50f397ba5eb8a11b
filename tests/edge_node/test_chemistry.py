"""Formulas, the matrix correction, and the analysis of simulated spectra. Real ones are in the benchmarks."""

import numpy as np
import pytest

from semwire import EnergyAxis, InputError
from semwire_node.arrays import complete
from semwire_node.chemistry import matrix
from semwire_node.chemistry.atoms import DETECTABLE, NUMBER, xray_table
from semwire_node.chemistry.colors import as_lab, class_color
from semwire_node.chemistry.detector import Detector
from semwire_node.chemistry.detector_fit import fit_detector
from semwire_node.chemistry.emission import Spectrometer
from semwire_node.chemistry.formulas import composition_of, composition_of_analysis, corners
from semwire_node.chemistry.minerals import group_and_density, mineral, minerals, nameable
from semwire_node.chemistry.nuisances import sum_peaks
from semwire_node.phases.library import Entry, Library, default_library
from semwire_node.phases.naming.descriptions import Reading
from semwire_node.phases.naming.spectra import SpectrumNamer

AXIS = EnergyAxis(0.0, 0.01, 2048)
ROCK = "SiO2", "NaAlSi3O8", "CaMgSi2O6", "FeS2"


def spectrum(formula, detector=None, counts=200_000, beam_kv=20.0, axis=AXIS):
    shares = Spectrometer(axis.edges_kev, beam_kv, detector or Detector()).shares(composition_of(formula))
    return np.random.default_rng(0).poisson(counts * shares).astype(float)


def described(spectra, library=None, beam_kv=20.0, axis=AXIS):
    readings = {key: Reading(counts) for key, counts in enumerate(spectra)}
    namer = SpectrumNamer(axis, beam_kv, library or default_library())
    return [each.phase for each in complete(namer.describe(readings, list(readings), [], True)).values()]


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("CaSO4.2H2O", "CaSO6H4"),
        ("CaSO4·2H2O", "CaSO6H4"),
        ("CaSO₄ • 2H₂O", "CaSO6H4"),
        ("CaSO4*2(H2O)", "CaSO6H4"),
        ("CaSO4.0.5H2O", "CaSO4.5H"),
        ("MgSO4.H2O", "MgSO5H2"),
        ("Mg1.5Fe0.5SiO4.2H2O", "Mg1.5Fe0.5SiO6H4"),
        ("3CaO.Al2O3", "Ca3Al2O6"),
        ("K[AlSi3O8]", "KAlSi3O8"),
        ("Ca2{Mg5}[Si4O11]2(OH)2", "Ca2Mg5Si8O24H2"),
        ("Fe²⁺Fe³⁺₂O₄", "Fe3O4"),
        ("Fe2+Fe3+2O4", "Fe3O4"),
        ("(Mg,Fe)2SiO4", "Mg1.5Fe0.5SiO4"),
        ("□Ca2Mg5Si8O22(OH)2", "Ca2Mg5Si8O24H2"),
    ],
)
def test_formulas_may_be_typed_as_people_do(typed, plain):
    np.testing.assert_allclose(composition_of(typed), composition_of(plain), atol=0.02 if "," in typed else 1e-9)


@pytest.mark.parametrize(
    "typed",
    ["", "sio2", "SiO2)", "Ca(CO3", "Xx2O", "Si02", "Mg,Fe", "Fe1-xS", "CaO.2SiO2", "Al2O3.2SiO2", "O0", "(H,O)" * 12],
)
def test_a_formula_that_could_be_misread_is_refused(typed):
    with pytest.raises(InputError, match="cannot read the formula"):
        corners(typed)


def test_an_analysis_may_be_of_oxides_or_elements():
    quartz = composition_of("SiO2")
    np.testing.assert_allclose(composition_of_analysis({"SiO2": 100}), quartz)
    np.testing.assert_allclose(composition_of_analysis({"Si": 46.74}), quartz, atol=1e-4)
    with pytest.raises(InputError, match=r"totals 0\.9;"):
        composition_of_analysis({"SiO2": 0.9})


def test_the_table_holds_hundreds_of_materials_and_each_formula_lies_near_its_range():
    assert len(nameable()) > 350
    for each in minerals().values():
        typical = composition_of(each.formula)
        assert (typical > each.corners.min(axis=0) - 0.03).all() and (typical < each.corners.max(axis=0) + 0.03).all()
    assert group_and_density("garnet") == ("Garnet", pytest.approx(4.0, abs=0.15))
    assert group_and_density("Plagioclase") == ("Feldspar", pytest.approx(2.67, abs=0.03))


def test_the_depth_curve_has_the_area_and_the_surface_value_that_define_it():
    curves = matrix.depth_curves(composition_of("Fe"), xray_table().masses, 20.0, np.array([7.112, 0.707]), 0.86)
    np.testing.assert_allclose(curves.emerging(np.zeros(2)), curves.area, rtol=1e-6)
    np.testing.assert_allclose(curves.emerging(np.full(2, 1e10)) * 1e10, curves.surface, rtol=1e-3)
    assert 1.3 < curves.surface[0] < 1.6


def test_minerals_get_their_names_compositions_and_caveats():
    names = (
        "Hematite Siderite Jadeite Albite Pyrope Clinochlore Wollastonite Stibnite Galena Zircon Pyrite Kyanite Beryl"
    )
    phases = described([spectrum(mineral(name).formula) for name in names.split()])
    expected = names.replace("Kyanite", "Aluminosilicate").split()
    assert [phase.name for phase in phases] == ["Fe oxide", *expected[1:]]
    for name, phase in zip(names.split(), phases, strict=True):
        true = 100 * composition_of(mineral(name).formula)
        assert set(phase.elements) == {symbol for symbol in DETECTABLE if true[NUMBER[symbol]] > 0}
        for symbol, amount in phase.wt_pct.items():
            assert amount == pytest.approx(true[NUMBER[symbol]], abs=2 * phase.wt_pct_sd[symbol])
    assert phases[3].oxide_wt_pct["SiO2"] == pytest.approx(68.7, abs=1) and phases[-3].oxide_wt_pct is None
    assert "valence of Fe" in " ".join(phases[0].caveats) and "Be cannot be measured" in " ".join(phases[-1].caveats)


@pytest.mark.parametrize("formula", ["GaN", "GeSe", "InP", "HfO2", "TlBr", "LaB6", "UO2", "CsI", "OsTe2", "ScF3"])
def test_elements_from_boron_to_uranium_are_found(formula):
    phase = described([spectrum(each) for each in (formula, *ROCK)])[0]
    assert set(phase.elements) == {symbol for symbol in DETECTABLE if composition_of(formula)[NUMBER[symbol]]}


def test_pile_up_and_the_zero_peak_are_no_elements():
    spectra = [spectrum(formula, counts=2e6) for formula in ("SiO2", "Al2O3", "CaCO3")]
    noise = 5e5 * np.exp(-((AXIS.centres_kev / 0.06) ** 2) / 2)
    phases = described([counts + 1e5 * sum_peaks(counts, AXIS.edges_kev).sum(axis=0) + noise for counts in spectra])
    assert [phase.elements for phase in phases] == [("Si", "O"), ("Al", "O"), ("Ca", "O", "C")]


@pytest.mark.parametrize(
    "detector", [Detector(0.16, offset_kev=0.05), Detector(0.122, window=2.0, offset_kev=-0.055, gain=1.004)]
)
def test_the_detector_is_found_from_the_spectra(detector):
    spectra = [spectrum(formula, detector) for formula in ROCK]
    found = complete(fit_detector(np.sum(spectra, axis=0), AXIS, 20.0))
    assert found.resolution_kev == pytest.approx(detector.resolution_kev, abs=0.004)
    assert found.offset_kev + 6 * found.gain == pytest.approx(detector.offset_kev + 6 * detector.gain, abs=0.006)
    assert [phase.name for phase in described(spectra)] == ["Quartz", "Albite", "Diopside", "Pyrite"]


@pytest.mark.parametrize("beam_kv", [10.0, 15.0, 30.0])
def test_with_no_beam_energy_there_are_names_but_no_amounts(beam_kv):
    phases = described([spectrum(formula, beam_kv=beam_kv) for formula in ROCK], beam_kv=None)
    assert [phase.name for phase in phases] == ["Quartz", "Albite", "Diopside", "Pyrite"]
    assert phases[0].wt_pct is None and "no beam_kv" in phases[0].caveats[0]


def test_a_material_that_no_table_holds_is_named_by_its_elements():
    (phase,) = described([spectrum("Cs2MoO4")])
    assert (phase.name, phase.status) == ("Unknown Cs-Mo-O", "unknown")


def test_a_lab_s_standards_take_out_what_its_detector_adds():
    """This detector has lost a third of its efficiency under 2.5 keV."""

    def measured(formula):
        return spectrum(formula, counts=1e6) * np.interp(AXIS.centres_kev, [2.2, 2.8], [0.67, 1])

    standards = [Entry(f, f, measured(f), AXIS, 20.0) for f in ("CaMgSi2O6", "Fe2SiO4", "CaAl2Si2O8")]
    true = 100 * composition_of("Ca3Fe2Si3O12")[NUMBER["Si"]]
    without, using = (
        described([measured("Ca3Fe2Si3O12")], library)[0] for library in (None, Library(standards, with_starter=True))
    )
    assert without.wt_pct["Si"] < 0.9 * true
    assert using.name == "Andradite" and using.wt_pct["Si"] == pytest.approx(true, rel=0.04)


def test_colours_can_be_told_apart():
    places = as_lab(map(class_color, range(60)))
    apart = np.linalg.norm(places[:, None] - places, axis=2) + np.eye(60)
    assert apart.min() > 0.07 and len(set(map(class_color, range(1000)))) == 1000


def test_a_shaded_grain_keeps_its_name_and_says_that_its_amounts_are_less_sure():
    flat = spectrum("FeS2")
    lost = np.exp(-1.0 * (2.3 / np.maximum(AXIS.centres_kev, 1.5)) ** 2.5)
    shaded, plain = described([np.random.default_rng(0).binomial(flat.astype(int), lost).astype(float), flat])
    assert plain.name == "Pyrite"
    assert not any("rough" in caveat for caveat in plain.caveats)
    assert shaded.name in ("Pyrite", "Fe sulfide")
    assert any("rough" in caveat for caveat in shaded.caveats)
    assert abs(shaded.wt_pct["S"] - 53.4) < 2 * shaded.wt_pct_sd["S"]


def test_a_spot_behind_a_thick_grain_gets_no_wrong_name_and_no_false_element():
    flat = spectrum("FeS2", counts=1e7)
    depth = (9 / np.maximum(AXIS.centres_kev, 0.1)) ** 2.7 * np.where(AXIS.centres_kev > 7.11, 2.5, 0.9)
    seen = flat * (np.exp(-depth) + 0.05)
    (phase,) = described([np.random.default_rng(0).poisson(seen * 2e5 / seen.sum()).astype(float)])
    assert phase.name in ("Pyrite", "Fe sulfide")
    assert set(phase.elements) == {"Fe", "S"}
    assert any("rough" in caveat for caveat in phase.caveats)


def test_every_element_from_zirconium_on_has_the_lines_from_its_4d_shell():
    table = xray_table()
    for symbol, line_kev in (("Mo", 2.518), ("Ru", 2.836), ("Ru", 2.965), ("Ag", 3.348)):
        assert np.abs(table.line_kev[table.line_numbers == NUMBER[symbol]] - line_kev).min() < 0.025
