"""Every command and client call, on a small and a large simulated input."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import semwire
from semwire_node.instruments import sem
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.simulator import simulate
from semwire_node.instruments.stereo.rendering import render
from semwire_node.instruments.timber import simulate_timber
from semwire_node.worker.process import spawn_worker
from tests.benchmarks.report import timed


def table(report, columns, sizes):
    for name in columns[0]:
        report.figure(name, ", ".join(f"{column[name]:.3f} s" for column in columns) + f" ({sizes})")


def field_calls(worker, side):
    rock, rng, took = simulate(side, (side, side)), np.random.default_rng(0), {}
    yx = pattern("grid", rock.shape, 0.02, rng)
    counts, run = rock.measure(yx, rng), sem.start_run(worker, rock, f"rock {side}")
    took["open_field"], field = timed(run.open_field, "A", rock.shape)
    for name, call in {
        "add_tile, to its result": lambda: (field.add_tile((0, 0), rock.image), field.result()),
        "add_points at 2%, to their result": lambda: (field.add_points(yx, counts), field.result()),
        "first suggest": lambda: field.suggest(50),
        "close": field.close,
        "result of a stored field": lambda: run.field("A").result(),
        "inputs": lambda: list(field.inputs()),
        "phases": run.phases,
        "rename": lambda: run.rename(0, "Mine"),
        "tables": lambda: run.tables().modal,
        "refine by split": lambda: field.refine(["split"]),
        "refine by consensus": lambda: field.refine(["consensus"]),
        "delete_run": lambda: worker.delete_run(run.name),
    }.items():
        took[name] = timed(call)[0]
    return took


def strip_calls(worker, lines):
    image, took = simulate_timber(0, (2000, 1024)).image, {}
    strip = worker.start_run(f"log {lines}", pixel_um=500).open_strip("S", 1024)
    for name, call in {
        "add_lines, to close": lambda: ([strip.add_lines(top, image) for top in range(0, lines, 2000)], strip.close()),
        "defects": strip.defects,
        "rows, with their labels": lambda: [band.labels.any() for band in strip.rows()],
        "picture of 2,000 lines": lambda: strip.picture(lines - 2000, lines),
    }.items():
        took[name] = timed(call)[0]
    return took


def client(report, data):
    with spawn_worker() as spawned, semwire.connect(spawned.endpoint, timeout_s=600) as worker:
        table(report, [field_calls(worker, side) for side in (128, 500, 1600)][1:], "500², 1600²")
    with spawn_worker("--model=timber") as spawned, semwire.connect(spawned.endpoint) as worker:
        table(report, [strip_calls(worker, lines) for lines in (2000, 200_000)], "2,000 and 200,000 lines")


def command_times(folder, large):
    side, pictures = (1600, 200) if large else (500, 2)
    rock, pair = simulate(0, (side, side)), render(0, (760, 2000) if large else (240, 640)).pair
    np.savez(folder / "rock.npz", image=rock.image, labels=rock.labels, classes=rock.classes)
    np.savez(folder / "pair.npz", image=pair.left, right=pair.right, **dict(pair.calibration))
    board = simulate_timber(0, (224, 612), log=False)
    for part, pixels in (("images", board.image), ("masks", board.labels.astype(np.uint8))):
        (folder / "wood" / part).mkdir(parents=True)
        for n in range(pictures):
            Image.fromarray(pixels).save(folder / "wood" / part / f"{n}.png", compress_level=1)
    commands = (
        "info rock.npz",
        "replay rock.npz --data-dir data --run rock --out out",
        "report rock --data-dir data --out out",
        "runs list --data-dir data",
        "runs reprocess rock again --data-dir data",
        "evaluate rock.npz --fractions 1% --sampling grid",
        "replay wood --out out",
        "replay wood --fields --out out",
        "evaluate wood",
        "evaluate wood --stage objects",
        f"replay pair.npz --disparities {192 if large else 64} --out out",
    )

    def run(command):
        subprocess.run(
            [sys.executable, "-m", "semwire_node.cli", *command.split()], cwd=folder, check=True, capture_output=True
        )

    return {command.split(" --d")[0].removesuffix(" --out out"): timed(run, command)[0] for command in commands}


def commands(report, data):
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        columns = [command_times(Path(small), False), command_times(Path(large), True)]
    table(report, columns, "small, large")


PARTS = (client, commands)
