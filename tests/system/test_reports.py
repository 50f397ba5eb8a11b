import csv

import numpy as np
import pytest
import tifffile
from openpyxl import load_workbook
from rsciio import msa
from scipy import sparse

import semwire
from semwire.maps.pictures import colour
from semwire_node.cli import main
from semwire_node.instruments import sem
from semwire_node.worker.process import spawn_worker
from tests.edge_node.test_class_free import COUNTS, ROCK, YX

FORMULA = '=HYPERLINK("x"): ../ü $a$'


def test_a_stored_run_gives_files_that_other_programs_read_back(tmp_path):
    stored, out = f"--data-dir={tmp_path / 'data'}", tmp_path / "out"
    with spawn_worker(stored, "--library=starter") as spawned, semwire.connect(spawned.endpoint) as worker:
        run, results = sem.start_run(worker, ROCK, "block"), []
        for left in (0, 100):
            field, own = run.open_field(f"at {left}", (160, 100), (-30, 700 + left)), YX[:, 1] // 100 == left // 100
            field.add_tile((0, 0), ROCK.image[:, left : left + 100])
            field.add_points(YX[own] - (0, left), COUNTS[own])
            results.append(field.close())
        (pyrite,) = (entry for entry in run.phases() if entry.phase.name == "Pyrite")
        run.rename(pyrite.phase, FORMULA)
        modal = run.tables({FORMULA: 5.0}).modal
    assert main(["report", "block", stored, "--out", str(out), "--grain-spectra"]) == 0

    truth = 100 * np.bincount(ROCK.labels.ravel())[:5] / (ROCK.labels < 5).sum()
    np.testing.assert_allclose(np.sort(modal["area_pct"]), np.sort(truth), atol=1.5)
    assert modal["mass_pct"].sum() == pytest.approx(100) and not np.isnan(modal["mass_pct"]).any()
    rows = list(csv.DictReader((out / "modal.csv").read_text("utf-8-sig").splitlines()))
    np.testing.assert_allclose([float(row["area_pct"]) for row in rows], modal["area_pct"], atol=1e-4)
    assert f"'{FORMULA}" in [row["name"] for row in rows] and (rows[0]["model"], rows[0]["library"]) == (
        "class-free",
        "starter",
    )
    cells = [cell for sheet in load_workbook(out / "tables.xlsx") for row in sheet for cell in row]
    assert FORMULA in [cell.value for cell in cells] and "f" not in {cell.data_type for cell in cells}

    labels = np.hstack([result.labels for result in results])
    with tifffile.TiffFile(out / "map.ome.tif") as file:
        np.testing.assert_array_equal(file.series[0].asarray(), labels)
        np.testing.assert_array_equal(file.series[1].asarray(), colour(labels, results[1].classes))
        assert (
            file.pages[0].is_tiled and 'PhysicalSizeX="3.0"' in file.ome_metadata and "class-free" in file.ome_metadata
        )
    (spectrum,) = msa.file_reader(next((out / "spectra").glob(f"phase-{pyrite.phase.id}-*")))
    np.testing.assert_array_equal(spectrum["data"], pyrite.spectrum)
    assert spectrum["axes"][0]["scale"] == 10
    in_grains = np.isin(labels[tuple(YX.T)], modal["phase"])
    np.testing.assert_array_equal(
        np.ravel(sparse.load_npz(out / "grain_spectra.npz").sum(axis=0)), COUNTS[in_grains].sum(axis=0)
    )
    page = (out / "report.html").read_text("utf-8")
    assert page.count("data:image/png") == 5 and "http" not in page.split("base64")[0]
