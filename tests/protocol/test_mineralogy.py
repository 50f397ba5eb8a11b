"""Shapes with known answers. Class 0 is resin, and a pixel is 2 µm."""

import base64
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from semwire import Phase, Result
from semwire.maps.pictures import colour
from semwire.mineralogy import Tables
from semwire.wire.messages import AddPoints

CLASSES = {
    0: Phase(0, "Background", "#000000", "background"),
    1: Phase(1, "Quartz", "#0000ff", "library", density_g_cm3=2.5),
    2: Phase(2, "Pyrite", "#ffff00", "library", density_g_cm3=5.0),
    3: Phase(3, "Unknown <b>", "#ff0000", "unknown"),
}


def field(labels, origin=(0, 0), **changes):
    plain = {
        "run": "run",
        "field": str(origin),
        "revision": 1,
        "state": "closed",
        "region": None,
        "points": 0,
        "tiles": 1,
    }
    plain |= {
        "reflects": {},
        "pixel_um": 2.0,
        "offset": (0, 0),
        "estimate": None,
        "audits": (),
        "audited_pixels": 0,
        "error": None,
    }
    planes = {
        "labels": labels.astype(np.int16),
        "measured": labels < -1,
        "_confidence": np.full(labels.shape, 255, np.uint8),
    }
    return replace(Result(**plain, **planes, classes=CLASSES, origin=origin), **changes)


def by_name(table, column):
    return dict(zip(table["name"].tolist(), table[column].tolist(), strict=True))


@pytest.fixture
def particles():
    labels = np.zeros((40, 60), int)
    labels[2:12, 2:12] = 2  # free pyrite
    labels[15:35, 5:25], labels[23:27, 13:17] = 1, 2  # pyrite locked in quartz
    labels[10:20, 30:40], labels[10:20, 40:50] = 1, 2  # half and half
    return labels


def test_shares_sizes_liberation_and_association(particles):
    tables = Tables([field(particles)])
    assert by_name(tables.modal, "area_pct") == pytest.approx({"Quartz": 484 / 7, "Pyrite": 216 / 7})
    assert by_name(tables.modal, "mass_pct")["Pyrite"] == pytest.approx(100 * 1080 / (1080 + 1210))
    assert sorted(tables.grains["area_um2"]) == [64, 400, 400, 400, 1536]
    assert sorted(tables.particles["area_um2"]) == [400, 800, 1600] and not tables.particles["cut_by_edge"].any()
    assert (tables.grains["y_um"][0], tables.grains["x_um"][0]) == (14, 14)
    assert by_name(tables.sizes, "p50_um")["Pyrite"] == pytest.approx(2 * (400 / np.pi) ** 0.5)
    grades = [
        by_name(tables.liberation, f"{grade}_pct")["Pyrite"]
        for grade in ("liberated", "high_middling", "low_middling", "locked")
    ]
    assert grades == pytest.approx([10000 / 216, 0, 10000 / 216, 1600 / 216])
    assert by_name(tables.liberation, "free_surface_pct")["Pyrite"] == pytest.approx(100 * 70 / 96)
    assert by_name(tables.association, "Quartz [1]")["Pyrite"] == pytest.approx(100 * 26 / 96)
    assert tables.size_distribution["Pyrite [2]"][-1] == 100


@given(st.integers(0, 2**32), st.integers(0, 4))
def test_cutting_a_map_into_overlapping_fields_changes_nothing(seed, overlap):
    rng = np.random.default_rng(seed)
    labels = np.kron(rng.integers(-1, 4, (12, 15)), np.ones((2, 2), int)) if seed % 2 else rng.integers(0, 3, (24, 30))
    rows, columns = (
        [0, int(rng.integers(1, 24)), 24],
        [0, *sorted(rng.choice(np.arange(1, 30), 2, replace=False).tolist()), 30],
    )
    parts = [
        field(
            labels[rows[i] : rows[i + 1] + overlap, columns[j] : columns[j + 1] + overlap],
            (rows[i] - 9, columns[j] - 9),
        )
        for i in range(2)
        for j in range(3)
    ]
    whole, cut = Tables([field(labels, (-9, -9))]), Tables([parts[i] for i in rng.permutation(6)])
    assert whole.summary["grains"] == sum(ndimage.label(labels == key)[1] for key in (1, 2, 3))
    assert whole.summary["particles"] == ndimage.label(labels > 0)[1]
    for name in ("modal", "liberation", "association", "sizes", "grains", "particles"):
        for column, values in getattr(whole, name).items():
            if values.dtype.kind in "fb":
                np.testing.assert_allclose(
                    np.sort(getattr(cut, name)[column]) * 1.0, np.sort(values) * 1.0, atol=1e-3, err_msg=column
                )


def test_fields_at_one_origin_are_separate_areas(particles):
    tables = Tables([field(particles), field(particles)])
    assert tables.summary["particles"] == 6 and "separate areas" in tables.notes[0]


def test_checks_move_a_maps_doubt_to_the_phases_that_it_hides():
    labels = np.where(np.arange(10_000).reshape(100, 100) < 8000, 1, 2)
    labels[-1, :10] = 3
    confidence = np.where(labels == 1, 230, 255).astype(np.uint8)
    plain = Tables([field(labels, _confidence=confidence)])
    assert by_name(plain.modal, "area_pct") == by_name(plain.modal, "map_pct")
    # A tenth of the quartz is in doubt, and a tenth of its checked points turn out to be specks of pyrite.
    checks = (1, 1, True, 900, 90.0), (1, 2, True, 100, 10.0), (2, 2, True, 200, 0.4)
    checked = Tables([field(labels, _confidence=confidence, checks=checks)])
    low, best, high = (by_name(checked.modal, f"area{end}_pct") for end in ("_low", "", "_high"))
    assert 25 < best["Pyrite"] < 28 and low["Pyrite"] < 27.9 < high["Pyrite"] < 36
    assert high["Unknown <b>"] - low["Unknown <b>"] < 1
    assert plain.contacts["length_um"][0] == 200 and checked.contacts["length_um"][0] > 6000


@pytest.mark.parametrize(("scale", "pyrite_pct"), [(1, 20), (100, 28)])
def test_many_audits_move_a_share_and_a_few_do_not(scale, pyrite_pct):
    labels = np.where(np.arange(10_000).reshape(100, 100) < 8000, 1, 2)
    audits = (1, 1, 36 * scale), (1, 2, 4 * scale), (2, 2, 10 * scale)
    tables = Tables([field(labels, _confidence=np.full(labels.shape, 230, np.uint8), audits=audits)])
    assert by_name(tables.modal, "area_pct")["Pyrite"] == pytest.approx(pyrite_pct, abs=0.3)


def test_a_few_failed_checks_do_not_move_a_share_and_one_phase_is_not_certain():
    labels = np.where(np.arange(10_000).reshape(100, 100) < 8000, 1, 2)
    confidence = np.full(labels.shape, 245, np.uint8)
    noisy = Tables([field(labels, _confidence=confidence, checks=((1, 1, False, 90, 4.0), (1, 2, False, 3, 0.5)))])
    assert by_name(noisy.modal, "area_pct") == by_name(noisy.modal, "map_pct")
    assert Tables([field(np.ones_like(labels), _confidence=confidence)]).modal["area_low_pct"][0] < 99.9


def test_what_one_of_two_phases_may_gain_the_other_may_lose():
    labels = np.where(np.arange(100) < 20, 2, 1) * np.ones((100, 1), np.int16)
    modal = Tables([field(labels, _confidence=np.full(labels.shape, 245, np.uint8))]).modal
    np.testing.assert_allclose(modal["area_low_pct"] + modal["area_high_pct"][::-1], 100, atol=1e-3)


def test_a_grains_spectrum_is_summed_across_fields(particles):
    halves = [field(particles[:, :35]), field(particles[:, 35:], (0, 35))]
    points = {"(0, 0)": [[12, 33], [5, 5], [0, 0]], "(0, 35)": [[12, 2], [12, 2]]}
    for half in halves:
        half.measured[tuple(np.transpose(points[half.field]))] = True
    tables = Tables(
        halves, lambda name: [AddPoints("", 0, "", name, np.array(points[name]), np.ones((len(points[name]), 2)))]
    )
    spectra = tables.grain_spectra(tables.grains["grain"])
    assert {int(tables.grains["phase"][grain]): counts.tolist() for grain, counts in spectra.items()} == {
        1: [3, 3],
        2: [1, 1],
    }


def test_a_notebook_shows_the_map_and_its_legend_as_text(particles):
    particles[0, 0] = 3
    page = field(particles)._repr_html_()
    picture = Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', page)[1])))
    np.testing.assert_array_equal(picture, colour(particles, CLASSES))
    assert "Unknown &lt;b&gt;" in page and "Pyrite, 9.00%" in page


def test_a_field_fills_what_an_earlier_one_left_unlabelled():
    upper = np.ones((10, 9), int)
    upper[7:] = -1
    tables = Tables([field(upper), field(np.full((10, 9), 2), (5, 0))])
    assert tables.modal["map_pct"].tolist() == pytest.approx([100 * 8 / 15, 100 * 7 / 15])
