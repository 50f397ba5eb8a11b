"""Line cameras, stages and stereo pairs, through real workers, commands and a browser."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import semwire
from semwire_node.cli import main
from semwire_node.dashboard.server import dashboard
from semwire_node.instruments import line
from semwire_node.instruments.grains import simulate_grains
from semwire_node.instruments.stereo.rendering import render
from semwire_node.instruments.timber import simulate_timber
from semwire_node.stages.topology import borders
from semwire_node.worker.process import spawn_worker
from tests.edge_node.test_strips import LOG, whole
from tests.system.browser import chromium, drawn, wait
from tests.system.processes import kill

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def timber():
    with spawn_worker("--model=timber") as spawned:
        yield spawned.endpoint


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def save(folder, **parts):
    for part, pictures in parts.items():
        (folder / part).mkdir(parents=True)
        for name, pixels in pictures.items():
            Image.fromarray(pixels.astype(np.uint8)).save(folder / part / name)
    return str(folder)


def test_a_kill_in_mid_strip_costs_the_camera_and_a_subscriber_nothing(serve):
    spawned = serve("--model=timber")
    with semwire.connect(spawned.endpoint) as worker, worker.subscribe() as updates:
        run = worker.start_run("log", pixel_um=500, channels=["height"], kind="values")
        strip, bands = run.open_strip("S", LOG.shape[1], keep_lines=0), [next(updates)]
        for sent in line.play(strip, [LOG], np.random.default_rng(0), 100):
            if sent == 700:
                while bands[-1].region.rows.stop < 300:
                    bands.append(next(updates))
                kill(spawned)
                serve("--model=timber")
        defects = strip.close()
        while bands[-1].state == "open":
            bands.append(next(updates))
        stored = np.concatenate([band.labels for band in strip.rows()])
    np.testing.assert_array_equal(np.concatenate([band.labels for band in bands]), stored)
    assert [defect for band in bands for defect in band.defects] == defects and len(defects) > 3
    assert (stored == whole()[0]).mean() > 0.995


def test_the_manual_s_strip_runs_and_is_reported(timber, tmp_path, capsys):
    code = re.search(r"```python\n(.*?)```", (DOCS / "strips.md").read_text("utf-8"), re.DOTALL)[1]
    exec(code.replace("tcp://127.0.0.1:5555", timber), {})
    printed = capsys.readouterr().out.splitlines()
    assert main(["report", "shift-1", "--endpoint", timber, "--out", str(tmp_path)]) == 0
    assert len(rows(tmp_path / "defects.csv")) == len(printed) > 3 and all("Knot" in each for each in printed)


def test_the_timber_demo_finds_its_knots(tmp_path, capsys):
    assert main(["demo", "--timber", "--headless", "--out", str(tmp_path)]) == 0
    found, count = map(int, re.search(r"(\d+) of (\d+) simulated knots", capsys.readouterr().out).groups())
    assert found > 0.85 * count and any("no heights" in row["flags"] for row in rows(tmp_path / "flags.csv"))


def test_a_folder_is_replayed_as_a_strip_or_as_fields_and_scored(timber, tmp_path, capsys):
    boards = {name: simulate_timber(n, (400, 512 - n), log=False) for n, name in enumerate(("b2.png", "B10.PNG"))}
    images, masks = ({name: getattr(each, key) for name, each in boards.items()} for key in ("image", "labels"))
    folder = save(tmp_path / "wood", images=images, Masks=masks)
    assert main(["replay", folder, "--endpoint", timber, "--pixel-um", "250", "--out", str(tmp_path / "strip")]) == 0
    labels, table = tifffile.imread(tmp_path / "strip/labels.tif"), rows(tmp_path / "strip/defects.csv")
    assert labels.shape == (800, 512) and (labels[400:, :511] == masks["B10.PNG"]).mean() > 0.99
    assert all(row["file"] == list(boards)[int(row["top_px"]) // 400] for row in table)
    assert float(table[0]["width_mm"]) == (int(table[0]["right_px"]) - int(table[0]["left_px"])) / 4
    assert main(["replay", folder, "--endpoint", timber, "--fields", "--out", str(tmp_path / "fields")]) == 0
    assert abs(len(rows(tmp_path / "fields/defects.csv")) - len(table)) <= 2
    capsys.readouterr()
    assert main(["evaluate", folder, "--json", "--out", str(tmp_path)]) == 0
    (scores,) = json.loads(capsys.readouterr().out)
    assert (
        scores["iou"] > 0.7
        and scores["auroc"] > 0.99
        and scores["recall"] > 0.85
        and (tmp_path / "scores.png").exists()
    )


def test_a_stage_is_replayed_and_scored_on_edge_maps(tmp_path, capsys):
    grains = simulate_grains(0, (96, 96)).labels
    folder = save(tmp_path / "maps", images={"a.png": 255 * borders(grains)}, masks={"a.png": grains})
    assert main(["replay", folder, "--stage", "edges,lifetime=0.1", "--out", str(tmp_path)]) == 0
    assert tifffile.imread(tmp_path / "a_png/regions.tif").max() >= grains.max() - 2
    assert float(rows(tmp_path / "a_png/diagram.csv")[0]["birth"]) == 1
    capsys.readouterr()
    assert main(["evaluate", folder, "--stage", "edges", "--stage", "consensus", "--json", "--out", str(tmp_path)]) == 0
    means = json.loads(capsys.readouterr().out)[0]["means"]
    assert means["after edges"]["covering"] > 0.7 and means["after consensus"]["vi_bits"] > 0


def test_stereo_pairs_give_objects_in_metres_and_mistakes_get_one_line(tmp_path, capsys):
    scenes = {"road.png": render(1000), "road2.png": render(1004)}
    sides = {side: {name: getattr(each.pair, side) for name, each in scenes.items()} for side in ("left", "right")}
    folder, out, scene = save(tmp_path / "pairs", **sides), ["--out", str(tmp_path / "out")], scenes["road.png"]
    Image.fromarray(scene.pair.right[1:]).save(tmp_path / "short.png")
    for command, cause in [
        ([folder], "no calibration for focal_px and baseline_m"),
        ([f"{folder}/left/road.png", "--right", str(tmp_path / "short.png")], "240 x 640 but the right is 239 x 640"),
    ]:
        assert main(["replay", *command, *out]) == 1
        assert cause in capsys.readouterr().err
    (tmp_path / "pairs/calibration.toml").write_text("focal_px = 512\nbaseline_m = 0.5\ncentre_px = [96, 320]\n")
    assert main(["replay", folder, *out]) == 0
    table, masks = rows(tmp_path / "out/objects.csv"), tifffile.imread(tmp_path / "out/road masks.tif")
    for number, (near, far) in enumerate(scene.boxes, 1):
        row = table[np.bincount(masks[scene.masks == number]).argmax() - 1]
        assert float(row["ahead_m"]) == pytest.approx(near[0], rel=0.1)
        assert float(row["right_m"]) == pytest.approx((near[1] + far[1]) / 2, abs=0.5)
        assert float(row["height_m"]) == pytest.approx(far[2], abs=0.25)
    assert table[-1]["pair"] == "road2" and (tmp_path / "out/road objects.png").exists()


def test_the_page_scrolls_a_strip_and_outlines_a_field_s_objects(timber):
    def cells():
        return browser.execute_script(
            "return [...document.querySelectorAll('#defect-rows tr')].map((row) => row.cells[1].textContent)"
        )

    def belt():
        script = "const c = document.getElementById('belt'); return c.toDataURL().length"
        return browser.execute_script(script)

    with semwire.connect(timber) as worker, dashboard(timber) as address, chromium() as browser:
        run = worker.start_run("page", pixel_um=500, channels=["height"], kind="values")
        strip = run.open_strip("<b>S", LOG.shape[1])
        browser.get(address)
        wait(browser, lambda: "first lines" in browser.find_element("id", "empty").text)
        blank = belt()
        list(line.play(strip, [LOG], np.random.default_rng(0)))
        worker.flush()
        wait(browser, lambda: browser.find_element("id", "belt-state").text == "stopped" and belt() > 5 * blank)
        defects = strip.close()
        run.rename(1, "<i>Knot")
        wait(browser, lambda: cells() == ["<i>Knot"] * len(defects))
        field = worker.start_run("board", pixel_um=500).open_field("A", (400, 208))
        field.add_tile((0, 0), LOG.image[:400])
        result = field.refine()
        wait(browser, lambda: cells() == ["Knot"] * len(result.defects))
        black = ~drawn(browser, "A", field.shape).any(axis=2)
        assert black.any() and (result.regions[black] > 0).all() and not browser.get_log("browser")
