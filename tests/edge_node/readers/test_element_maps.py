"""Folders with a grid or a picture for each element."""

import matplotlib
import numpy as np
import pytest
import tifffile
from openpyxl import Workbook
from PIL import Image

from semwire import InputError
from semwire_node.instruments.readers import Given, read_map
from semwire_node.instruments.readers.elements import elements_in
from tests.edge_node.readers.made import CUBE, IMAGE, WINDOWS, cube_of, notes_of

FE = WINDOWS[..., 2]


@pytest.fixture
def folder(tmp_path):
    """With Si and Ca; each test adds Fe."""
    for channel, name in enumerate(("Si", "Ca")):
        np.savetxt(tmp_path / f"{name}.txt", WINDOWS[..., channel], "%d")
    return tmp_path


def test_a_folder_of_element_maps(tmp_path):
    tifffile.imwrite(tmp_path / "block 7 BSE.TIF", IMAGE, imagej=True, resolution=(0.25, 0.25), metadata={"unit": "um"})
    Image.fromarray(CUBE[..., 0]).save(tmp_path / "block 7 Si Kα1.png")
    np.savetxt(tmp_path / "FE_KA.csv", CUBE[..., 1], "%d", ";", header="exported map", comments="")
    (tmp_path / "notes.txt").write_text("polished twice")
    specimen = read_map(tmp_path)
    assert (specimen.channels, specimen.pixel_um) == (("Si", "Fe"), 4)
    np.testing.assert_array_equal(cube_of(specimen), CUBE[..., :2])
    np.testing.assert_array_equal(specimen.image, IMAGE)
    assert "files left out: notes.txt" in specimen.notes


@pytest.mark.parametrize(
    ("names", "symbols"),
    [
        ("K|K K|K_Ka|SiK|Ca Kα1|La La|SK|notes", "K K K Si Ca La S -"),
        ("N K|Ga K|Hf La|InLa|Au Ma1|B", "N Ga Hf In Au B"),
        ("Fe_EDS|Ca_net|Ca_2|Mg K (1)|_Ti|Si mol%", "Fe Ca Ca Mg Ti Si"),
        ("Si|Al|CL|SL|CP|TOPO|SE", "Si Al - - - - -"),
        ("SI|FE|CL|CO", "Si Fe Cl Co"),
        ("Cl|Se|CL Ka", "Cl Se Cl"),
        ("sample B K|sample B Si|sample B Fe Ka|sample B BSE", "K Si Fe -"),
        ("S1_K|S1_Fe|Fe Mg ratio", "K Fe -"),
        ("SiO2|Al2O3|K2O|FeO", "Si Al K Fe"),
        ("Fe K|Fe L", "Fe Fe"),
    ],
)
def test_elements_in_names(names, symbols):
    assert " ".join(each.symbol if each else "-" for each in elements_in(names.split("|"))) == symbols


def test_a_microprobes_signals_are_no_elements_and_all_that_is_left_out_is_named(folder):
    for name, plane in (("SL", 0 * FE), ("CL", FE), ("CP", FE + 1), ("Ca_2", FE), ("Si La", FE)):
        np.savetxt(folder / f"{name}.txt", plane, "%d")
    specimen = read_map(folder)
    assert specimen.channels == ("Si", "Ca")
    np.testing.assert_array_equal(specimen.image, FE + 1)
    assert "files left out: CL.txt, Ca_2.txt, SL.txt, Si La.txt" in specimen.notes


def as_text(separator=",", before="", label=None, number="{}", end=""):
    rows = [[*([label.format(y)] if label else []), *map(number.format, row)] for y, row in enumerate(FE.tolist())]
    return before + "".join(separator.join(row) + end + "\n" for row in rows)


COLUMNS = ",".join(map(str, range(60))) + "\n"


@pytest.mark.parametrize(
    "text",
    [
        as_text(" ", number="{:5}"),
        as_text("\t", end="\t"),
        as_text(";", "\ufeffFe map\r\nWidth;60\r\n\r\n", number="{},0"),
        as_text(" ", "40 60\n", number="{},00"),
        as_text(before=COLUMNS),
        as_text(before="," + COLUMNS, label="{}"),
        as_text(before="y/x," + ",".join(str(2.5 * x) for x in range(60)) + "\n", label="{}.5"),
        as_text(before=",".join(f"V{x}" for x in range(61)) + "\n", label="row {}") + "end of map\n",
        as_text().replace("\n", "\n\n", 3),
    ],
    ids=range(9),
)
def test_grids_as_programs_save_them(folder, text):
    (folder / "Fe.csv").write_text(text, "utf-8")
    np.testing.assert_array_equal(cube_of(read_map(folder)), WINDOWS)


@pytest.mark.parametrize("gap", ["NaN", "#N/A", "", "-inf"])
@pytest.mark.parametrize("where", [np.s_[5, 7], np.s_[0, 0], np.s_[0, 20:], np.s_[39, 59], np.s_[:, 59]], ids=range(5))
def test_a_missing_value_leaves_its_pixel_out_and_moves_no_other(folder, gap, where):
    cells = FE.astype(object)
    cells[where] = gap
    np.savetxt(folder / "Fe.csv", cells, "%s", ",")
    if gap == "" and where == np.s_[:, 59]:  # this is also a narrower map, whose lines end with a comma
        with pytest.raises(InputError, match="40 x 59"):
            read_map(folder)
        return
    specimen = read_map(folder)
    np.testing.assert_array_equal(specimen.excluded, cells == gap)
    np.testing.assert_array_equal(cube_of(specimen)[cells != gap], WINDOWS[cells != gap])
    assert "lack a value of Fe" in notes_of(specimen)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (as_text()[:-20], "line 40: it has"),
        (as_text().replace("\n", "\nnext frame, in counts\n", 1), "line 2: text stands"),
        (as_text(";", number="1,{:03}"), "thousands"),
        ("x,y,Fe\n" + "1,2,3\n" * 99, "a list and not a grid"),
    ],
    ids=range(4),
)
def test_a_doubtful_grid_names_its_fault(folder, text, cause):
    (folder / "Fe.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_map(folder)


def test_a_grid_in_a_workbook_or_in_another_encoding(folder):
    (folder / "Fe.csv").write_text(as_text(before="Fe, 5 µm\n"), "cp1252")
    with pytest.raises(InputError, match=r"Fe\.csv is not UTF-8.*--encoding"):
        read_map(folder)
    np.testing.assert_array_equal(cube_of(read_map(folder, Given(encoding="cp1252"))), WINDOWS)
    (folder / "Fe.csv").unlink()
    book = Workbook()
    for row in FE.tolist():
        book.active.append(row)
    book.save(folder / "Fe.xlsx")
    np.testing.assert_array_equal(cube_of(read_map(folder)), WINDOWS)


def with_palette(colours):
    picture = Image.fromarray(FE.astype(np.uint8))
    picture.putpalette(colours.astype(np.uint8).tobytes())
    return picture


def tinted(tint, plane=FE):
    return Image.fromarray(np.rint(plane[..., None] * np.array(tint)).astype(np.uint8))


JET = 255 * matplotlib.colormaps["jet"](np.arange(256))[:, :3]


@pytest.mark.parametrize(
    ("picture", "suffix"),
    [
        (tinted((1, 1, 1)), "bmp"),
        (tinted((1, 0, 1)), "png"),
        (tinted((3, 1.7, 0)), "tif"),
        (tinted((0, 0, 1)).convert("P", palette=Image.Palette.ADAPTIVE), "png"),
        (with_palette(JET), "bmp"),
        (Image.fromarray(np.dstack([0 * FE + 255, 0 * FE, 0 * FE, FE]).astype(np.uint8)), "png"),
    ],
    ids=range(6),
)
def test_a_coloured_map_gives_its_intensity(folder, picture, suffix):
    picture.save(folder / f"Fe.{suffix}")
    np.testing.assert_array_equal(cube_of(read_map(folder)), WINDOWS)


def test_a_sparse_coloured_map_is_not_taken_for_grey_and_false_colours_are_refused(folder):
    sparse = (FE > 66).astype(int)
    tinted((0, 0, 255), sparse).save(folder / "Fe.png")
    assert 0 < sparse.mean() < 0.01
    np.testing.assert_array_equal(cube_of(read_map(folder))[..., 2], sparse)
    Image.fromarray(JET[3 * FE].astype(np.uint8)).save(folder / "Fe.png")
    with pytest.raises(InputError, match=r"Fe\.png is in false colours"):
        read_map(folder)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Fe wt%.tif", FE * 0.731),
        ("Fe.tif", (FE / 1e4).astype(np.float32)),
        ("Fe.tif", np.rint(FE * 255 / FE.max()).astype(np.uint8)),
    ],
    ids=range(3),
)
def test_values_that_are_no_counts_become_the_counts_that_they_were(folder, name, values):
    tifffile.imwrite(folder / name, values)
    specimen = read_map(folder)
    assert cube_of(specimen).sum(axis=(0, 1)) == pytest.approx(WINDOWS.sum(axis=(0, 1)), rel=0.12)
    assert "Fe are" in notes_of(specimen) and "not raw counts" in notes_of(specimen)
