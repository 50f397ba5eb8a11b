"""Files written here in each format, from one made-up map."""

import sys

import h5py
import numpy as np
import pytest
import tifffile
from openpyxl import Workbook
from PIL import Image
from rsciio import hspy, ripple

from semwire import EnergyAxis, InputError
from semwire_node.instruments.folder import Folder
from semwire_node.instruments.readers import read, read_map
from semwire_node.instruments.readers.libraries import read_library
from semwire_node.instruments.readers.windows import element_in
from semwire_node.reports.emsa import write_emsa

RNG = np.random.default_rng(0)
CUBE, IMAGE = RNG.poisson(2, (6, 8, 50)).astype(np.uint16), RNG.integers(0, 60_000, (6, 8), np.uint16)
EVERYWHERE = np.argwhere(np.ones((6, 8)))
POINTS = "x,y,Si,Fe\n1,2,300,4\n7,5,10,1250\n"


def cube_of(specimen):
    return specimen.measure(EVERYWHERE, None).reshape(6, 8, -1)


def signal(kind="EDS_SEM"):
    axes = [("y", 6, 500.0, 0.0, "nm"), ("x", 8, 500.0, 0.0, "nm"), ("E", 50, 20.0, -100.0, "eV")]
    keys = ("name", "size", "scale", "offset", "units")
    return {
        "data": CUBE,
        "axes": [
            dict(zip(keys, axis, strict=True)) | {"navigate": axis[0] != "E", "index_in_array": i}
            for i, axis in enumerate(axes)
        ],
        "metadata": {
            "General": {"title": ""},
            "Signal": {"signal_type": kind},
            "Acquisition_instrument": {"SEM": {"beam_energy": 15.0}},
        },
        **{key: {} for key in ("original_metadata", "tmp_parameters", "learning_results", "models")},
        "attributes": {"_lazy": False},
        "package_info": {"name": "test", "version": "0"},
    }


@pytest.mark.parametrize(("writer", "suffix"), [(hspy, ".hspy"), (ripple, ".rpl")])
def test_cubes_come_in_kev_and_micrometres(tmp_path, writer, suffix):
    writer.file_writer(str(tmp_path / f"map{suffix}"), signal())
    specimen = read_map(tmp_path / f"map{suffix}")
    assert (specimen.channels, specimen.pixel_um, specimen.beam_kv) == (EnergyAxis(-0.1, 0.02, 50), 0.5, 15)
    np.testing.assert_array_equal(cube_of(specimen), CUBE)
    np.testing.assert_array_equal(specimen.image, CUBE.sum(axis=2))
    writer.file_writer(str(tmp_path / f"loss{suffix}"), signal("EELS"))
    with pytest.raises(InputError, match="EELS"):
        read(tmp_path / f"loss{suffix}")


@pytest.mark.parametrize("spectra", [True, False])
def test_h5oina_with_a_finer_image_of_a_larger_area(tmp_path, spectra):
    whole = np.pad(np.kron(IMAGE, np.ones((2, 2), np.uint16)), ((12, 0), (4, 12)))
    eds = {"X Cells": 8, "Y Cells": 6, "X Step": 0.5, "Beam Voltage": 20, "Channel Width": 10, "Start Channel": -200}
    with h5py.File(tmp_path / "site.h5oina", "w") as file:
        for key, value in (eds | {"Relative Offset": [0.125, 0.5], "Relative Size": [0.5, 0.5]}).items():
            file[f"1/EDS/Header/{key}"] = np.atleast_2d(value)
        file["1/EDS/Data/Live Time"] = np.full((48, 1), 0.01, np.float32)
        for channel, name in enumerate(("Fe Kα1", "Si Kα1")):
            file[f"1/EDS/Data/Window Integral/{name}"] = CUBE[..., channel].reshape(48, 1) / np.float32(0.01)
        if spectra:
            file.create_dataset("1/EDS/Data/Spectrum", data=CUBE.reshape(48, 50).astype(np.int32), compression="lzf")
        file["1/Electron Image/Data/BSE/Electron Image 1"] = whole.reshape(-1, 1)
        file["1/Electron Image/Header/X Cells"], file["1/Electron Image/Header/Y Cells"] = [[32]], [[24]]
    specimen = read_map(tmp_path / "site.h5oina")
    assert specimen.channels == (EnergyAxis(-0.2, 0.01, 50) if spectra else ("Fe", "Si"))
    np.testing.assert_array_equal(cube_of(specimen), CUBE if spectra else CUBE[..., :2])
    np.testing.assert_array_equal(specimen.image, IMAGE)


def test_a_folder_of_element_maps(tmp_path):
    tifffile.imwrite(tmp_path / "block 7 BSE.TIF", IMAGE, imagej=True, resolution=(0.25, 0.25), metadata={"unit": "um"})
    Image.fromarray(CUBE[..., 0]).save(tmp_path / "block 7 Si Kα1.png")
    np.savetxt(tmp_path / "FE_KA.csv", CUBE[..., 1], "%d", ";", header="exported map", comments="")
    (tmp_path / "notes.txt").write_text("polished twice")
    specimen = read_map(tmp_path)
    assert (specimen.channels, specimen.pixel_um) == (("Si", "Fe"), 4)
    np.testing.assert_array_equal(cube_of(specimen), CUBE[..., :2])
    np.testing.assert_array_equal(specimen.image, IMAGE)


@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        ("K", "K"),
        ("K K", "K"),
        ("K_Ka", "K"),
        ("SiK", "Si"),
        ("Ca Kα1", "Ca"),
        ("Al", "Al"),
        ("La La", "La"),
        ("SK", "S"),
        ("notes", None),
    ],
)
def test_elements_in_names(name, symbol):
    assert element_in(name) == symbol


def test_mindif_fields_are_stitched_against_stage_x(tmp_path):
    space = 'xmlns="http://www.tescan.cz/tima/1_4"'
    for name, body in {
        "measurement": "<ViewField>80</ViewField><ImageWidth>8</ImageWidth><ImageHeight>6</ImageHeight>",
        "fields": '<Field name="A" x="40" y="0"/><Field name="B" x="-40" y="0"/><Field name="../C" x="0" y="60"/>',
        "phases": '<PrimaryPhase id="0" name="[Unclassified]"/><PrimaryPhase id="9" name="Quartz"/>',
    }.items():
        (tmp_path / f"{name}.xml").write_text(f"<Root {space}>{body}</Root>")
    for name, phase in (("A", 9), ("B", 0)):
        (tmp_path / "fields" / name).mkdir(parents=True)
        for file, pixels in (
            ("bse.png", IMAGE),
            ("phases.tif", np.full((6, 8), phase, np.int32)),
            ("mask.png", np.full((6, 8), 255, np.uint8)),
        ):
            Image.fromarray(pixels).save(tmp_path / "fields" / name / file)
    specimen = read_map(tmp_path)
    assert (specimen.pixel_um, specimen.classes, specimen.labels[0].tolist()) == (10, ("Quartz",), [0] * 8 + [-1] * 8)
    assert "2 of the 3" in specimen.notes[0] and "simulated" in specimen.notes[1]


def test_info_strips_are_cut_and_scales_read(tmp_path):
    picture, strip = RNG.integers(0, 200, (300, 400), np.uint8), np.full((40, 400), 255, np.uint8)
    strip[10:30, 20:200:9] = 0
    tag = b"\0ImageStripSize=40\nPixelSizeX=0.0000025\nHV=20000\n"
    tifffile.imwrite(tmp_path / "tescan.tif", np.vstack([picture, strip]), extratags=[(50431, 1, len(tag), tag)])
    Image.fromarray(np.vstack([picture, strip])).convert("RGB").save(tmp_path / "drawn.png")
    Image.fromarray(np.vstack([picture, strip * 0])).save(tmp_path / "resin.png")
    tescan = read(tmp_path / "tescan.tif")
    assert (tescan.shape, tescan.pixel_um, tescan.beam_kv) == ((300, 400), pytest.approx(2.5), 20)
    np.testing.assert_array_equal(read(tmp_path / "drawn.png").image, picture)
    assert read(tmp_path / "resin.png").shape == (340, 400)


def points(folder, text, **options):
    Image.fromarray(IMAGE).save(folder / "spots.png")
    (folder / "spots.csv").write_bytes(text.encode())
    return read_map(folder / "spots.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        POINTS,
        "\ufeffSpots, block 7\r\n\r\nX;Y;SI;FE;Comment\r\n1,0;2,0;300;4;ok\r\n;;;;\r\n7;5;10;1250;\r\n",
        "id\ty\tx\tSi Ka (counts)\tFe Ka\tdwell s\n"
        "1\t2\t1\t100\t4\t0.5\n2\t5\t7\t10\t1250\t0.5\n3\t2\t1\t200\t0\t0.5\n",
        'x (µm),Y_nm,Si,Fe\n3,5000,300,4\n"15,2",11000,10,1250\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    specimen = points(tmp_path, text, pixel_um=2.0)
    assert specimen.channels == ("Si", "Fe") and specimen.positions.tolist() == [[2, 1], [5, 7]]
    assert specimen.measure(specimen.positions, None).tolist() == [[300, 4], [10, 1250]]


def test_a_workbook_with_spectra(tmp_path):
    book = Workbook()
    sheet = book.create_sheet("spots")
    for row in (
        ["title"],
        ["x", "y", *(1 + np.arange(50) * 0.025).round(3).tolist()],
        [1.125, 2, *CUBE[0, 0].tolist()],
    ):
        sheet.append(row)
    book.save(tmp_path / "spots.xlsx")
    Image.fromarray(IMAGE).save(tmp_path / "bse.png")
    specimen = read_map(tmp_path / "spots.xlsx", tmp_path / "bse.png")
    assert specimen.channels == EnergyAxis(1, 0.025, 50) and specimen.measure(specimen.positions, None).tolist() == [
        CUBE[0, 0].tolist()
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (POINTS.replace("1250", '"1,250"'), "line 3: Fe is 1,250, which may be thousands"),
        (POINTS.replace("1250", "1,250"), "line 3: 5 cells"),
        (POINTS.replace("300", "n/a"), "line 2: Si is 'n/a'"),
        (POINTS.replace("300", "30.5"), "raw counts"),
        (POINTS.replace("7,5", "70,5"), "line 3: the point at row 5, column 70"),
        (POINTS.replace("x,y", "x (µm),y (µm)"), "--pixel-um"),
        ("a,b\n1,2\n", "no header row with x and y"),
    ],
)
def test_a_doubtful_table_names_its_fault(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        points(tmp_path, text)


def test_libraries_from_spectra_and_formulas(tmp_path):
    write_emsa(tmp_path / "Mine.MSA", "a: b", np.arange(400.0), EnergyAxis(-0.1, 0.02, 400), 15.0, {"model": "m"})
    (tmp_path / "minerals.csv").write_text(
        "My minerals\nMineral;FORMULA;Density (g/cm3)\nBarite;BaSO₄;4,480\n\nIce;H2O;\n", "utf-8"
    )
    library = read_library([tmp_path, tmp_path / "minerals.csv"])
    spectrum, barite, ice = library.entries
    assert (spectrum.name, spectrum.channels, spectrum.counts[7]) == ("Mine", EnergyAxis(-0.1, 0.02, 400), 7)
    assert (barite.formula, barite.density_g_cm3, ice.density_g_cm3) == ("BaSO₄", 4.48, None)
    assert (
        "taken at 15 kV" in library.check(spectrum.channels, 25.0)[0] and library.check(spectrum.channels, 15.0) == ()
    )
    (tmp_path / "minerals.csv").write_text('name,formula\nOlivine,"(Mg,Fe2SiO4"\n')
    with pytest.raises(InputError, match="line 2: cannot read the formula"):
        read_library([tmp_path / "minerals.csv"])


def test_cut_files_and_a_missing_extra_get_one_line(tmp_path, monkeypatch):
    write_emsa(tmp_path / "a.msa", "", np.arange(400.0), EnergyAxis(0, 0.02, 400), None, {})
    hspy.file_writer(str(tmp_path / "b.hspy"), signal())
    ripple.file_writer(str(tmp_path / "c.rpl"), signal())
    tifffile.imwrite(tmp_path / "d.tif", RNG.integers(0, 255, (99, 99), np.uint8))
    for file in (tmp_path / name for name in ("a.msa", "b.hspy", "c.raw", "d.tif")):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
        with pytest.raises(InputError, match=r"^cannot use [^\n]*$"):
            read(file.with_suffix(".rpl") if file.suffix == ".raw" else file)
    monkeypatch.setitem(sys.modules, "rsciio.msa", None)
    with pytest.raises(InputError, match=r"\[formats\]"):
        read(tmp_path / "a.msa")


def test_a_file_is_finished_once_it_and_its_companions_stop_changing(tmp_path):
    folder = Folder(tmp_path, 5.0)
    for name in ("map.rpl", "map.raw"):
        (tmp_path / name).write_text("1")
    assert list(folder.finished(0)) == []
    (tmp_path / "map.raw").write_text("12")
    assert [list(folder.finished(now_s)) for now_s in (6, 11, 20)] == [[], [tmp_path / "map.rpl"], []]
