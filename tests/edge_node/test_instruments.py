import numpy as np
import pytest

from semwire import EnergyAxis, InputError
from semwire_node.chemistry.atoms import backscatter
from semwire_node.chemistry.detector import Detector
from semwire_node.chemistry.emission import Spectrometer
from semwire_node.chemistry.formulas import composition_of
from semwire_node.chemistry.minerals import mineral
from semwire_node.evaluation.scores import Scores
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.readers import Given, read_map
from semwire_node.instruments.simulator import simulate

AXIS = EnergyAxis(0.0, 0.01, 3000)


def spectrum_of(name):
    return Spectrometer(AXIS.edges_kev, 25, Detector()).shares(composition_of(mineral(name).formula))


@pytest.mark.parametrize(("name", "line_kev"), [("Quartz", 1.74), ("Calcite", 3.69), ("Pyrite", 2.31), ("Gold", 2.12)])
def test_the_strongest_line_is_where_tables_put_it(name, line_kev):
    spectrum = spectrum_of(name)
    assert AXIS.centres_kev[spectrum.argmax()] == pytest.approx(line_kev, abs=0.025)
    assert spectrum[2550:].sum() < 1e-12


def test_simulated_counts_are_poisson_around_the_spectrum():
    specimen = simulate(1, (64, 64))
    inside = np.argwhere(np.lib.stride_tricks.sliding_window_view(specimen.labels, (3, 3)).std(axis=(2, 3)) == 0)[0] + 1
    counts = specimen.measure(np.tile(inside, (2000, 1)), np.random.default_rng(0))
    expected = 1000 * spectrum_of(specimen.classes[specimen.labels[tuple(inside)]])
    strong = expected > 3
    np.testing.assert_allclose(counts.mean(axis=0)[strong], expected[strong], rtol=0.06)
    np.testing.assert_allclose(counts.var(axis=0)[strong], expected[strong], rtol=0.15)


def test_some_minerals_share_a_grey_level():
    quartz, albite, pyrite = (
        backscatter(composition_of(mineral(name).formula)) for name in ("Quartz", "Albite", "Pyrite")
    )
    assert quartz == pytest.approx(albite, rel=0.015) and pyrite > 1.7 * quartz


@pytest.mark.parametrize("name", ["grid", "random"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.111, 0.5, 1])
def test_patterns_are_distinct_pixels(name, fraction):
    yx = pattern(name, (200, 300), fraction, np.random.default_rng(0))
    assert len(np.unique(yx, axis=0)) == len(yx) == pytest.approx(fraction * 60_000, rel=0.02)
    assert ((yx >= 0) & (yx < (200, 300))).all()


def test_a_map_without_spectra_gets_simulated_ones_and_says_what_it_lacks(tmp_path):
    labels = np.repeat([[0, 0, 0, 1]], 4, axis=0)
    np.savez(tmp_path / "map.npz", image=labels.astype(np.uint8), labels=labels, classes=["QUARTZ", "Kryptonite"])
    specimen = read_map(tmp_path / "map.npz", Given(simulate_spectra=True))
    assert (specimen.labels[:, 3] == -1).all()
    assert "simulated" in " ".join(specimen.notes) and "Kryptonite (25%" in " ".join(specimen.notes)
    assert abs(specimen.measure(np.zeros((50, 2), int), np.random.default_rng(0)).sum(axis=0).argmax() - 174) <= 2


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"picture": np.zeros((2, 2))}, "needs cube"),
        ({"image": np.zeros((2, 2)), "cube": np.zeros((3, 2, 1)), "channels": ["Si"]}, "image has shape"),
        ({"image": np.zeros((2, 2)), "cube": np.zeros((2, 2, 2)), "channels": ["Si"]}, "describes 1"),
        ({"image": np.zeros((2, 2)), "labels": np.full((2, 2), 4), "classes": ["Quartz"]}, "from -1 to 0"),
    ],
)
def test_a_bad_map_names_its_fault(tmp_path, arrays, cause):
    np.savez(tmp_path / "map.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        read_map(tmp_path / "map.npz")


def test_scores_by_hand():
    scores = Scores.of(np.array([0, 0, 0, 1, 1, -1]), ["a", "B"], np.array([7, 7, 2, 2, -1, 2]), {7: "A", 2: "b"})
    assert scores.names == ("a", "B", "(none)")
    assert scores.confusion.tolist() == [[2, 1, 0], [0, 1, 1], [0, 0, 0]]
    assert scores.error == pytest.approx(0.4)
    assert scores.macro() == pytest.approx({"precision": 0.75, "recall": 7 / 12, "f1": 0.65, "iou": 0.5})
