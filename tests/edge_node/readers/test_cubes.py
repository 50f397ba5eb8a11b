"""Maps of full spectra, and single spectra."""

import logging
import sys
import tracemalloc

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image
from rsciio import hspy, ripple
from rsciio.edax._api import get_ipr_dtype_list, get_spc_dtype_list, get_spd_dtype_list

from semwire import EnergyAxis, InputError
from semwire_node.instruments import sem
from semwire_node.instruments.readers import Given, phenom, read, read_map
from semwire_node.instruments.readers.jeol import count_events
from semwire_node.reports.emsa import write_emsa
from tests.edge_node.readers.made import CUBE, IMAGE, RNG, cube_of, notes_of

RIPPLE = "key\tvalue\nwidth\t8\nheight\t6\ndepth\t50\noffset\t0\ndata-Length\t2\ndata-type\tunsigned\n"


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
    np.testing.assert_allclose(specimen.image * CUBE.sum(axis=2).max(), CUBE.sum(axis=2), rtol=1e-6)
    writer.file_writer(str(tmp_path / f"loss{suffix}"), signal("EELS"))
    with pytest.raises(InputError, match="EELS"):
        read(tmp_path / f"loss{suffix}")


def written_ripple(folder, more="ev-per-chan\t20\n", values=CUBE, header=RIPPLE):
    (folder / "map.rpl").write_text(header + more, "utf-8")
    values.tofile(folder / "MAP.RAW")
    return folder / "map.rpl"


@pytest.mark.parametrize(
    ("header", "values"),
    [
        (RIPPLE + "record-by\tvector\nev-per-chan\t20\n", CUBE),
        (RIPPLE + "record-by\timage\nev-per-chan\t20\n", CUBE.transpose(2, 0, 1)),
        (RIPPLE.replace("\t", "  ").upper() + "Byte-Order big-endian ; note\r\nev-per-chan 20,0", CUBE.astype(">u2")),
        (RIPPLE.replace("2\n", "4\n").replace("unsigned", "float") + "ev-per-chan\t20", CUBE.astype("<f4")),
        (
            "(MLX::WIDTH : 8)\n(MLX::HEIGHT : 6)\n(MLX::DEPTH : 50)\n(MLX::DATA-LENGTH : 2)\n"
            "(MLX::DATA-TYPE :UNSIGNED)\n"
            "(MLX::RECORD-BY :IMAGE)\n(MLX::EV-PER-CHAN : 20)",
            CUBE.transpose(2, 0, 1),
        ),
    ],
)
def test_ripple_as_vendors_write_it(tmp_path, header, values):
    specimen = read_map(written_ripple(tmp_path, "", values, header))
    assert (specimen.channels, specimen.pixel_um) == (EnergyAxis(0, 0.02, 50), None)
    np.testing.assert_array_equal(cube_of(specimen), CUBE)


def test_the_user_gives_what_a_map_lacks(tmp_path):
    path = written_ripple(tmp_path, "")
    with pytest.raises(InputError, match="--channel-ev"):
        read(path)
    Image.fromarray(IMAGE.repeat(2, 0).repeat(2, 1)).save(tmp_path / "bse.png")
    specimen = read(path, Given(tmp_path / "bse.png", 3.0, 20.0, channel_ev=10, first_channel_ev=-50))
    assert (specimen.channels, specimen.pixel_um, specimen.beam_kv) == (EnergyAxis(-0.05, 0.01, 50), 3, 20)
    np.testing.assert_array_equal(specimen.image, IMAGE)
    Image.fromarray(IMAGE[:3]).save(tmp_path / "bse.png")
    with pytest.raises(InputError, match="not the shape"):
        read(path, Given(tmp_path / "bse.png", channel_ev=10))


@pytest.mark.parametrize(("down", "across"), [(4, 2), (1.86, 2), (2, 2.01)])
def test_pixels_that_are_not_square_keep_their_area_and_each_spectrum_counts_once(tmp_path, down, across):
    scale = f"height-scale\t{down}\nheight-units\tµm\nwidth-scale\t{across}\nwidth-units\tum\nev-per-chan\t20\n"
    specimen = read_map(written_ripple(tmp_path, scale))
    assert specimen.image.size * specimen.pixel_um**2 == pytest.approx(48 * down * across)
    assert specimen.shape[0] / specimen.shape[1] == pytest.approx(6 * down / (8 * across), rel=0.06)
    np.testing.assert_array_equal(specimen.measure(specimen.fixed_points("grid", 1, None), None), CUBE.reshape(48, 50))
    overridden = read_map(tmp_path / "map.rpl", Given(pixel_um=2))
    assert (overridden.shape, overridden.pixel_um) == ((6, 8), 2)


def test_spectra_that_are_no_counts_become_counts_of_the_same_noise(tmp_path):
    counts = RNG.poisson(3, (30, 30, 64))
    rates = counts * 0.037
    rates[0, 0] = np.nan
    np.savez(tmp_path / "map.npz", cube=rates, channels=np.arange(64) * 0.1)
    specimen = read_map(tmp_path / "map.npz")
    assert cube_of(specimen).sum() == pytest.approx(counts.sum(), rel=0.1)
    assert "not raw counts" in notes_of(specimen) and np.argwhere(specimen.excluded).tolist() == [[0, 0]]


def test_what_was_never_mapped_is_left_out_and_no_counts_are_refused(tmp_path):
    np.savez(tmp_path / "map.npz", cube=np.pad(CUBE, ((0, 0), (3, 1), (0, 0))), channels=np.arange(50) * 0.1)
    specimen = read_map(tmp_path / "map.npz")
    assert specimen.excluded.all(axis=0).tolist() == [True] * 3 + [False] * 8 + [True]
    assert "columns 3 to 10" in notes_of(specimen)
    np.savez(tmp_path / "map.npz", cube=0 * CUBE, channels=np.arange(50) * 0.1)
    with pytest.raises(InputError, match="no counts"):
        read(tmp_path / "map.npz")


@pytest.mark.parametrize("kind", ["vector", "image", "npz"])
def test_a_large_cube_is_never_in_memory_whole(tmp_path, kind):
    shape = 256, 256, 4096
    if kind == "npz":
        path = tmp_path / "map.npz"
        np.savez(path, cube=np.broadcast_to(np.uint16(1), shape), channels=np.arange(4096) * 0.01)
    else:
        header = f"width 256\nheight 256\ndepth 4096\ndata-length 2\ndata-type unsigned\nrecord-by {kind}\n"
        path = written_ripple(tmp_path, values=np.ones(5000, np.uint16), header=header)
        with (tmp_path / "MAP.RAW").open("r+b") as file:
            file.truncate(2 * np.prod(shape))
    tracemalloc.start()
    specimen = read_map(path)
    total = sum(int(counts.sum()) for _, counts in sem.measured(specimen, np.argwhere(np.ones(shape[:2])), None))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == (np.prod(shape) if kind == "npz" else 5000) and peak < np.prod(shape) / 4


def written_edax(folder):
    """By the library's own description of each header."""
    spd = np.zeros(1, get_spd_dtype_list())
    spd[["nPoints", "nLines", "nChannels", "countBytes", "dataOffset"]] = 8, 6, 50, 2, spd.nbytes
    spd["fName"][0, :15] = list(rb"D:\old\view.bmp")
    spc = np.zeros(1, get_spc_dtype_list(load_all=True))
    spc[["fVersion", "dataStart", "numPts", "evPerChan", "kV"]] = 0.61, 3840, 4096, 10, 20
    ipr = np.zeros(1, get_ipr_dtype_list())
    ipr[["version", "mppX", "mppY"]] = 333, 1.5, 1.5
    (folder / "map.spd").write_bytes(spd.tobytes() + CUBE.tobytes())
    (folder / "MAP.SPC").write_bytes(spc.tobytes())
    (folder / "View.IPR").write_bytes(ipr.tobytes())
    Image.fromarray((IMAGE >> 8).astype(np.uint8).repeat(2, 0).repeat(2, 1)).save(folder / "VIEW.bmp")
    return folder / "map.spd"


def test_an_edax_set_in_any_letter_case_whole_or_not(tmp_path):
    path = written_edax(tmp_path)
    specimen = read_map(path)
    assert (specimen.channels, specimen.pixel_um, specimen.beam_kv) == (EnergyAxis(0, 0.01, 50), 3, 20)
    np.testing.assert_array_equal(cube_of(specimen), CUBE)
    path.write_bytes(path.read_bytes()[: -CUBE[:2].nbytes + 100])
    specimen = read_map(path)
    np.testing.assert_array_equal(specimen.image, IMAGE[:4] >> 8)
    assert "after 4 whole rows of 6" in notes_of(specimen)
    (tmp_path / "View.IPR").unlink()
    assert "view.ipr, which gives its scale, is missing" in notes_of(read_map(path))
    (tmp_path / "MAP.SPC").write_bytes(bytes(500))
    with pytest.raises(InputError, match=r"MAP\.SPC.*cut short"):
        read(path)
    (tmp_path / "MAP.SPC").unlink()
    with pytest.raises(InputError, match=r"map\.spc.*missing"):
        read(path)


@pytest.mark.parametrize("parts", [1, 7, 400])
def test_jeol_events_pass_255_counts_and_an_unfinished_sweep_is_left_out(parts):
    def sweep(rows):
        for row in range(rows):
            yield 0x9000 + 1024 * row
            for column in range(4):
                yield from (0x8000 + 1024 * column, 0xA123, *[0xB000 + 100 + row] * 50 * (column + 1))

    events = np.array([*sweep(4), *sweep(4), *sweep(2)], np.uint16)
    sweeps = count_events(np.array_split(events, parts), (4, 4))
    assert (sweeps.whole, sweeps.last_rows, sweeps.counts.sum()) == (2, 2, 4000)
    assert sweeps.counts[2 * 4 + 3, 102] == 400


def test_a_phenom_map_lies_on_its_own_part_of_its_own_image():
    def image(pixels):
        axes = [{"name": name, "scale": 500, "units": "nm"} for name in "yx"]
        return {"data": pixels, "axes": axes, "metadata": {}}

    spectra = signal() | {
        "edges": [-0.25, -0.25, 0.25, 0.125],
        "original_metadata": {"acquisition": {"scan": {"detectors": {"EDS": {"high_tension": 10_000}}}}},
    }
    whole = np.pad(IMAGE, ((2, 4), (4, 4)))
    contents = phenom.contents_of([image(0 * whole), image(whole), spectra, image(0 * whole)], Given())
    assert (contents.pixel_um, contents.beam_kv) == ((0.5, 0.5), 10)
    np.testing.assert_array_equal(contents.image, IMAGE)


def written_site(file, name="1", shape=(6, 8), **header):
    header = {"X Cells": shape[1], "Y Cells": shape[0], "X Step": 0.5, "Y Step": 0.5, "Beam Voltage": 20} | {
        key.replace("_", " "): value for key, value in header.items()
    }
    for key, value in (header | {"Channel Width": 10, "Start Channel": -200}).items():
        file[f"{name}/EDS/Header/{key}"] = np.atleast_2d(value)
    file[f"{name}/EDS/Data/Live Time"] = np.full((shape[0] * shape[1], 1), 0.01, np.float32)
    return file[f"{name}/EDS/Data"]


def add_image(file, name, pixels, mode=None):
    file[f"1/Electron Image/Data/{name}"] = pixels.reshape(-1, 1)
    if mode:
        file[f"1/Electron Image/Data/{name}"].attrs["Mixing Mode"] = mode
    header = {"X Cells": pixels.shape[1], "Y Cells": pixels.shape[0], "X Step": 0.25, "Y Step": 0.25}
    for key, value in header.items():
        file.require_dataset(f"1/Electron Image/Header/{key}", (1, 1), float, data=[[value]])


@pytest.mark.parametrize("kind", ["Spectrum", "Window Integral", "Peak Area"])
@pytest.mark.parametrize("size", [{"Relative_Size": [0.5, 0.5]}, {}])
def test_h5oina_with_a_finer_image_of_a_larger_area(tmp_path, kind, size):
    whole = np.pad(np.kron(IMAGE, np.ones((2, 2), np.uint16)), ((12, 0), (4, 12)))
    with h5py.File(tmp_path / "site.h5oina", "w") as file:
        data = written_site(file, Relative_Offset=[0.125, 0.5], **size)
        if kind == "Spectrum":
            data.create_dataset(kind, data=CUBE.reshape(48, 50).astype(np.int32), compression="lzf")
        else:
            for channel, name in ((0, "Fe Kα1"), (2, "Fe Lα1_2"), (1, "Hf Lα1")):
                data[f"{kind}/{name}"] = CUBE[..., channel].reshape(48, 1) / np.float32(0.01)
        add_image(file, "BSE/A relief", 0 * whole, "Topo 1")
        add_image(file, "BSE/B", whole, "Compo")
    specimen = read_map(tmp_path / "site.h5oina")
    assert specimen.channels == (EnergyAxis(-0.2, 0.01, 50) if kind == "Spectrum" else ("Fe", "Hf"))
    np.testing.assert_array_equal(cube_of(specimen), CUBE if kind == "Spectrum" else CUBE[..., :2])
    np.testing.assert_array_equal(specimen.image, IMAGE)
    assert "A relief" in notes_of(specimen) and (kind == "Spectrum" or "Fe Lα1_2" in notes_of(specimen))


def test_h5oina_of_an_irregular_area_somewhere_in_its_image(tmp_path):
    with h5py.File(tmp_path / "site.h5oina", "w") as file:
        data = written_site(file)
        data["Live Time"][:3] = np.nan
        data["Spectrum"] = np.where(np.arange(48)[:, None] < 3, -(2**31), CUBE.reshape(48, 50).astype(np.int32))
        add_image(file, "BSE/B", IMAGE.repeat(4, 0).repeat(4, 1))
    specimen = read_map(tmp_path / "site.h5oina")
    assert np.flatnonzero(specimen.excluded).tolist() == [0, 1, 2] and specimen.image.min() == 0
    assert "but the map 3 x 4, and is left out" in notes_of(specimen)


def test_h5oina_features_and_line_scans(tmp_path):
    with h5py.File(tmp_path / "site.h5oina", "w") as file:
        file["Index"] = [b"7", b"10"]
        file["Index"].attrs["Type"] = "Feature"
        written_site(file, "10", (1, 8), Y_Step=0)["Spectrum"] = CUBE[0]
        written_site(file, "7", (1, 1))["Spectrum"] = CUBE[1, :1]
    first = read(tmp_path / "site.h5oina")
    assert first.shape == (1, 1) and "read with --map: 2 (feature 10" in notes_of(first)
    line = read_map(tmp_path / "site.h5oina", Given(map_number=2))
    assert (line.shape, line.pixel_um) == ((1, 8), 0.5) and "line scan" in notes_of(line)
    with pytest.raises(InputError, match="--map is 3"):
        read(tmp_path / "site.h5oina", Given(map_number=3))


@pytest.mark.parametrize(
    ("kind", "step", "values"),
    [
        ("Y", "20.5", "1, 20, 3,\n40"),
        ("Y", "20,5", "1,0\n20,0\n3,0\n40,0"),
        ("y", "2,05 E+01", "1,0; 20,0; 3,0; 40,0"),
        ("Y", "20.5", "1,20,3,40"),
        ("XY", "20,5", "0,0, 1,0\n20,5, 20,0\n41,0, 3,0\n61,5, 40,0"),
        ("XY", "20.5", "0,1,20.5,20,41,3\n\n61.5,40"),
    ],
)
def test_emsa_with_any_commas(tmp_path, capsys, kind, step, values):
    (tmp_path / "a.msa").write_text(
        f"#TITLE: a: b\n#npoints : 4.\n#XUNITS:eV\n#DATATYPE: {kind}\n#XPERCHAN: {step}\n#OFFSET: 0,0\n"
        f"#BEAMKV -kV: 15,0\n#LIVETIME: 1,5\n#SPECTRUM:\n{values}\n#ENDOFDATA:\n"
    )
    specimen = read(tmp_path / "a.msa")
    assert (specimen.channels, specimen.beam_kv) == (EnergyAxis(0, 0.0205, 4), 15)
    assert cube_of(specimen).ravel().tolist() == [1, 20, 3, 40] and not specimen.notes and not capsys.readouterr().err


def test_our_emsa_keeps_to_the_standard(tmp_path):
    write_emsa(
        tmp_path / "a.msa", "Åkermanite 石\n" * 9, np.arange(3.0), EnergyAxis(-0.1, 0.01, 3), 20, {"model": "m" * 99}
    )
    *lines, last = (tmp_path / "a.msa").read_bytes().decode("ascii").split("\r\n")
    keywords = [line for line in lines if line.startswith("#")]
    required = "FORMAT VERSION TITLE DATE TIME OWNER NPOINTS NCOLUMNS XUNITS YUNITS DATATYPE XPERCHAN OFFSET"
    assert [line[1:13].strip() for line in keywords[:13]] == required.split()
    assert all(line[13:15] == ": " and len(line) <= 79 and line.isprintable() for line in keywords) and not last
    assert lines[1].endswith("TC202v2.0") and lines[2].startswith("#TITLE       : Akermanite ?")
    assert lines[6].endswith(" 3.") and lines[-4:-1] == ["0.,", "1.,", "2.,"] and lines[-1].startswith("#ENDOFDATA")


def test_a_librarys_warnings_become_notes(tmp_path, monkeypatch):
    hspy.file_writer(str(tmp_path / "map.hspy"), signal())
    reader = hspy.file_reader

    def complaining(*arguments, **options):
        logging.getLogger("rsciio.hspy").warning("frame 3 is broken")
        return reader(*arguments, **options)

    monkeypatch.setattr(hspy, "file_reader", complaining)
    assert "frame 3 is broken" in notes_of(read(tmp_path / "map.hspy"))


def test_cut_files_and_a_missing_extra_get_one_line(tmp_path, monkeypatch):
    write_emsa(tmp_path / "a.msa", "", np.arange(400.0), EnergyAxis(0, 0.02, 400), None, {})
    hspy.file_writer(str(tmp_path / "b.hspy"), signal())
    ripple.file_writer(str(tmp_path / "c.rpl"), signal())
    tifffile.imwrite(tmp_path / "d.tif", RNG.integers(0, 255, (99, 99), np.uint8))
    for file in (tmp_path / name for name in ("a.msa", "b.hspy", "c.raw", "d.tif")):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 20])
        with pytest.raises(InputError, match=r"^cannot use [^\n]*$"):
            read(file.with_suffix(".rpl") if file.suffix == ".raw" else file)
    write_emsa(tmp_path / "a.msa", "", np.arange(400.0), EnergyAxis(0, 0.02, 400), None, {})
    monkeypatch.setitem(sys.modules, "rsciio.msa", None)
    with pytest.raises(InputError, match=r"\[formats\]"):
        read(tmp_path / "a.msa")


def test_a_blank_image_gives_way_to_total_counts(tmp_path):
    np.savez(tmp_path / "map.npz", cube=CUBE, channels=np.arange(50) / 10, image=0 * IMAGE)
    specimen = read_map(tmp_path / "map.npz")
    assert "the image is blank" in notes_of(specimen) and np.ptp(specimen.image) > 0
