"""`replay` and `watch` of a lab's files."""

import csv

import numpy as np
import pytest
import tifffile

import semwire
from semwire_node.cli import main, watch
from semwire_node.instruments.folder import Folder
from semwire_node.worker.process import spawn_worker
from tests.edge_node.readers.made import LABELS, WINDOWS

ELEMENTS = ["Si", "Ca", "Fe"]


@pytest.fixture(scope="module")
def running():
    with spawn_worker() as spawned, semwire.connect(spawned.endpoint) as worker:
        yield spawned.endpoint, worker


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def replay(endpoint, path, *options):
    assert main(["replay", str(path), "--endpoint", endpoint, "--out", str(path.parent / "out"), *options]) == 0
    return tifffile.imread(path.parent / "out" / "labels.tif")


def test_a_map_with_no_image_and_no_scale_uses_every_pixel_and_is_reported_in_pixels(running, tmp_path, capsys):
    np.savez(tmp_path / "map.npz", cube=np.pad(WINDOWS, ((5, 5), (0, 0), (0, 0))), channels=ELEMENTS)
    labels = replay(running[0], tmp_path / "map.npz", "--report")
    printed = capsys.readouterr()
    assert "2,400 points" in printed.out and "no image" in printed.out and "rows 5 to 44" in printed.out
    assert (labels[:5] == -1).all() and np.mean(labels[5:45] == labels[20, [10, 30, 50]][LABELS]) > 0.995
    out = tmp_path / "out"
    assert [float(row["area_px"]) for row in rows_of(out / "grains.csv")] == pytest.approx([800] * 3, abs=10)
    assert "µm" not in (out / "report.html").read_text("utf-8") and not printed.err
    with tifffile.TiffFile(out / "map.ome.tif") as file:
        assert "PhysicalSize" not in file.ome_metadata
    for options, points in ((["--fraction=1", "--sampling=adaptive"], "2,400"), (["--sampling=adaptive"], "72")):
        replay(running[0], tmp_path / "map.npz", *options)
        assert f"from {points} points" in capsys.readouterr().out


def test_a_field_that_is_not_live_is_mapped_only_when_asked(running):
    field = running[1].start_run("quiet", pixel_um=None, channels=ELEMENTS).open_field("A", LABELS.shape, live=False)
    yx = np.argwhere(LABELS >= 0)
    field.add_tile((0, 0), LABELS.astype(np.uint8))
    for part in np.array_split(yx, 20):
        field.add_points(part, WINDOWS[tuple(part.T)])
        running[1].flush()
    result = field.result()
    assert (result.points, result.pixel_um) == (2400, None) and result.revision <= 4
    assert len(field.suggest(5)) == 0 and field.close().state == "closed"


def test_a_vendors_phase_map_is_reported_as_it_is(tmp_path, capsys):
    labels = np.where(LABELS == 2, -1, LABELS)
    mask = np.indices(labels.shape)[0] >= 10
    np.savez(
        tmp_path / "map.npz", image=WINDOWS[..., 0], labels=labels, classes=["Quartz", "Mine"], mask=mask, pixel_um=2
    )
    command = ["replay", str(tmp_path / "map.npz"), "--out", str(tmp_path), "--report"]
    assert main(command) == 0 and "simulated" not in capsys.readouterr().out
    assert {row["name"]: row["pixels"] for row in rows_of(tmp_path / "classes.csv")} == dict.fromkeys(
        ("Quartz", "Mine", "Unclassified", "Background"), "600"
    )
    assert [(row["area_pct"], row["area_low_pct"]) for row in rows_of(tmp_path / "modal.csv")] == [("33.3333", "")] * 3
    assert main([*command, "--fraction=3%"]) == 1 and "--simulate-spectra" in capsys.readouterr().err


def watch_once(endpoint, folder):
    assert main(["watch", str(folder), "--once", "--settle-s", "0.1", "--endpoint", endpoint]) == 0


def fields_of(worker, folder):
    runs = [worker.run(info.name).info() for info in worker.runs() if info.name.startswith(folder.name)]
    return {info.name.removeprefix(folder.name): {each.name: each.points for each in info.fields} for info in runs}


def test_watch_feeds_each_finished_file_once(running, tmp_path, capsys):
    for name, pixel_um in (("one", 2), ("two\u00a0b", 2), ("zoomed", 1)):
        np.savez(tmp_path / f"{name}.npz", image=WINDOWS[..., 0], cube=WINDOWS, channels=ELEMENTS, pixel_um=pixel_um)
    (tmp_path / "cut.npz").write_bytes(b"PK")
    for _ in range(2):
        watch_once(running[0], tmp_path)
    assert fields_of(running[1], tmp_path) == {"": {"one.npz": 2400, "two b.npz": 2400}, " (2)": {"zoomed.npz": 2400}}
    printed = capsys.readouterr()
    assert "cut.npz" in printed.err and printed.out.count("already") == 3


def test_watch_replaces_half_a_copy_but_never_another_map(running, tmp_path):
    endpoint, worker = running
    (tmp_path / "site").mkdir()

    def copy(counts, elements):
        for channel, name in enumerate(ELEMENTS[:elements]):
            np.savetxt(tmp_path / "site" / f"{name}.csv", counts[..., channel], "%d", ",")
        watch_once(endpoint, tmp_path)
        return fields_of(worker, tmp_path)

    assert copy(WINDOWS[:30], 2) == {"": {"site": 1800}}
    assert copy(WINDOWS, 3) == {"": {"site": 2400}} and worker.run(tmp_path.name).info().channels == tuple(ELEMENTS)
    assert copy(WINDOWS[:, ::-1], 3) == copy(WINDOWS[:, ::-1], 3) == {"": {"site": 2400, "site (2)": 2400}}


def test_watch_tries_a_locked_file_again(running, tmp_path, monkeypatch):
    np.savez(tmp_path / "one.npz", cube=WINDOWS, channels=ELEMENTS)
    read_map = watch.read_map

    def locked(*arguments):
        monkeypatch.setattr(watch, "read_map", read_map)
        raise PermissionError(13, "in use by another process")

    monkeypatch.setattr(watch, "read_map", locked)
    watch_once(running[0], tmp_path)
    assert fields_of(running[1], tmp_path) == {"": {"one.npz": 2400}}


@pytest.mark.parametrize(
    ("main_file", "other"), [("map.rpl", "MAP.raw"), ("map.spd", "map_Img.bmp"), ("V0_6.pts", "V0_0.img")]
)
def test_a_file_is_finished_once_it_and_its_companions_stop_changing(tmp_path, main_file, other):
    folder = Folder(tmp_path, 5.0)
    for name in (main_file, other):
        (tmp_path / name).write_text("1")
    assert list(folder.finished(0)) == []
    (tmp_path / other).write_text("12")
    assert [list(folder.finished(now_s)) for now_s in (6, 11, 20)] == [[], [tmp_path / main_file], []]
