"""Tables of points, and libraries."""

import numpy as np
import pytest
from openpyxl import Workbook
from openpyxl.styles import Font
from PIL import Image

from semwire import EnergyAxis, InputError
from semwire.client.library import pack_files
from semwire_node.instruments.readers import Given, read_map, tables
from semwire_node.instruments.readers.libraries import read_library, read_sent_library
from semwire_node.reports.emsa import write_emsa
from semwire_node.reports.sheets import write_csv
from tests.edge_node.readers.made import CUBE, IMAGE, cube_of, notes_of

POINTS = "x,y,Si,Fe\n1,2,300,4\n7,5,10,1250\n"


def points(folder, text, **options):
    Image.fromarray(IMAGE).save(folder / "spots.png")
    (folder / "spots.csv").write_bytes(text.encode())
    return read_map(folder / "spots.csv", Given(**options))


@pytest.mark.parametrize(
    "text",
    [
        POINTS,
        POINTS.replace(",", "  "),
        "Pt,x,y,Si,Fe,I (nA)\n4,1,2,300,4,20\n9,7,5,10,1250,20\n",
        "\ufeffSpots, block 7\r\n\r\nX;Y;SI;FE;Comment\r\n1,0;2,0;300;4;ok\r\n;;;;\r\n7;5;10;1250;\r\n",
        "id\ty\tx\tSi Ka (counts)\tFe Ka\tdwell s\n"
        "1\t2\t1\t100\t4\t0.5\n2\t5\t7\t10\t1250\t0.5\n3\t2\t1\t200\t0\t0.5\n",
        "x,y,Si,Fe\nµm,(µm),counts,-\n3,5,300,4\n15.2,11,10,1250\n",
        "x（µm）,y（µm）,Si,Fe\n3,5,300,4\n15.2,11,10,1250\n",
        'x (µm),Y_nm,Si,Fe\n3,5000,300,4\n"15,2",11000,10,1250\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    specimen = points(tmp_path, text, pixel_um=2.0)
    assert specimen.channels == ("Si", "Fe") and specimen.positions.tolist() == [[2, 1], [5, 7]]
    assert specimen.measure(specimen.positions, None).tolist() == [[300, 4], [10, 1250]]


def test_yttrium_is_no_position_and_unused_columns_are_named(tmp_path):
    specimen = points(tmp_path, "Y,Si,x,y,N,Note,Si Kb\n40,300,1,2,1,a,7\n30,10,7,5,2,,8\n3,10,7,4,3,,9\n")
    assert specimen.channels == ("Si", "Y") and specimen.positions.tolist() == [[2, 1], [4, 7], [5, 7]]
    assert "columns left out: N, Note, Si Kb" in specimen.notes


def test_weights_are_said_to_be_no_counts(tmp_path):
    specimen = points(tmp_path, "x,y,Si (wt%),Fe (wt%)\n1,2,46.7,3.3\n7,5,10,40\n")
    assert specimen.measure(specimen.positions, None).tolist() == [[467, 33], [100, 400]]
    assert "weights, not raw counts" in notes_of(specimen)


def test_points_on_a_grid_need_no_image(tmp_path):
    rows = [f"{100 + 2 * x},{50 + 2 * y},{CUBE[y, x, 0]},{CUBE[y, x, 1]}" for y, x in np.ndindex(6, 8)]
    (tmp_path / "map.csv").write_text("\n".join(["x (um),y (um),Si,Fe", *rows]))
    specimen = read_map(tmp_path / "map.csv")
    np.testing.assert_array_equal(cube_of(specimen), CUBE[..., :2])
    assert specimen.pixel_um == 2 and "no image" in notes_of(specimen)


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
    specimen = read_map(tmp_path / "spots.xlsx", Given(tmp_path / "bse.png"))
    assert specimen.channels == EnergyAxis(1, 0.025, 50) and specimen.measure(specimen.positions, None).tolist() == [
        CUBE[0, 0].tolist()
    ]


def test_a_formatted_cell_far_away_costs_nothing(tmp_path):
    book = Workbook()
    book.active.append(["x", "y"])
    book.active["XFD30000"].font = Font(bold=True)
    book.save(tmp_path / "spots.xlsx")
    (sheet,) = tables.readings(tmp_path / "spots.xlsx", None)
    assert list(sheet.rows) == [(1, ["x", "y"])]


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


def test_a_library_in_another_encoding(tmp_path):
    path = tmp_path / "minerals.csv"
    path.write_text("name,formula\nÅkermanite,Ca2MgSi2O7\n", "cp1252")
    with pytest.raises(InputError, match="--encoding"):
        read_library([path])
    for library in (read_library([path], "cp1252"), read_sent_library(pack_files(path, "cp1252").tobytes())):
        assert library.entries[0].name == "Åkermanite"


def test_our_csv_tells_excel_when_it_is_more_than_ascii(tmp_path):
    for name, start in (("Åkermanite", b"\xef\xbb\xbfname"), ("Quartz", b"name")):
        write_csv(tmp_path / "a.csv", {"name": np.array([name])})
        assert (tmp_path / "a.csv").read_bytes().startswith(start + b"\r\n" + name.encode())
