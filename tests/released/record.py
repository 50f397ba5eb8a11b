"""Record what a release stores, as fixtures that every later one must open. All input is simulated.

Run it with that release's packages first on the path:

    PYTHONPATH=OLD/protocol:OLD/edge_node:OLD/exporter python tests/released/record.py tests/released/COMMIT.zip
"""

import json
import re
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

import semwire
from semwire_exporter import convert_gat, convert_unet
from semwire_exporter.gat.network import SpectrumEmbedding, gat_layers
from semwire_node.cli import main
from semwire_node.instruments.simulator import Recipe, simulate
from semwire_node.instruments.timber import simulate_timber
from semwire_node.worker.process import spawn_worker

SOURCE = Path(semwire.__file__).parents[2]
ROCK = simulate(5, (48, 64), Recipe(("Quartz", "Albite", "Biotite", "Pyrite"), (), grain_px=14))
RNG = np.random.default_rng(0)
YX = np.argwhere(RNG.random(ROCK.shape) < 0.06)
COUNTS = ROCK.measure(YX, RNG)


def kill(spawned):
    spawned.process.kill()
    spawned.process.wait()


def filled(run, name, origin=(0, 0)):
    field = run.open_field(name, ROCK.shape, origin)
    field.add_tile((0, 0), ROCK.image)
    field.add_points(YX, COUNTS)
    return field


def record_minerals(out, seen):
    """Closed, refined, idle and open fields; a spool of stored, refused and unsent writes; then a kill."""
    (out / "limits.toml").write_text("[limits]\nopen_fields = 1\nidle_s = 1\n")
    options = f"--data-dir={out / 'minerals'}", f"--config={out / 'limits.toml'}"
    with spawn_worker(*options) as spawned, semwire.connect(spawned.endpoint) as worker:
        run = worker.start_run("block", pixel_um=3, beam_kv=25, channels=ROCK.channels)
        closed = filled(run, "closed")
        first, second, third = list(closed.close().classes)[:3]
        run.rename(first, "Mine")
        run.merge(second, into=third)
        run.save_library(out / "library.json")
        seen["regions"] = closed.refine(["split"]).regions
        idle = filled(run, "idle", (0, 64))
        idle.result()
        for in_memory in (1, 0):
            while worker.status()["fields_in_memory"] != in_memory:
                pass
        running = filled(run, "open", (48, 0))
        for field in (closed, idle):
            seen[field.name] = field.result().labels
        names = {key: phase.name for key, phase in closed.result().classes.items()}
        (out / "names.json").write_text(json.dumps(names))

        # Never waiting, as in `acquire`, this client spools. The limit refuses its first three writes.
        late = semwire.connect(spawned.endpoint, spool_dir=out / "spools")
        late_idle, late_open = (late.run("block").field(name) for name in ("idle", "open"))
        late._session._open_spool()
        late._session.never_wait = True
        late._session.raise_refusals = lambda: None
        for row in range(3):
            late_idle.add_points(YX[row : row + 1], COUNTS[row : row + 1])
        for row in range(300):
            late_open.add_points(YX[row % 9 : row % 9 + 1], COUNTS[row % 9 : row % 9 + 1])
        with suppress(semwire.InputError):
            late.close()
        (spool,) = (out / "spools").iterdir()
        spool.rename(out / "spools" / "refused.spool")

        unsent = semwire.connect(spawned.endpoint, spool_dir=out / "unsent")
        unsent_open = unsent.run("block").field("open")
        running.add_points(YX[:5], COUNTS[:5])
        worker.flush()
        kill(spawned)
        unsent_open.add_points(YX[:7], COUNTS[:7])
        with suppress(semwire.WorkerTimeout):
            unsent.close(0.1)
        next((out / "unsent").iterdir()).rename(out / "spools" / "unsent.spool")
    (out / "unsent").rmdir()
    (out / "limits.toml").unlink()


def record_timber(out, seen):
    """A closed strip, a field with objects, and a strip that a kill left open."""
    seen["log"] = log = simulate_timber(7, (640, 96)).image // 16 * 16
    with spawn_worker(f"--data-dir={out / 'timber'}", "--model=timber") as spawned:
        worker = semwire.connect(spawned.endpoint)
        run = worker.start_run("shift", pixel_um=500)
        whole = run.open_strip("closed", 96, keep_lines=0, deadline_s=1e6)
        whole.add_lines(0, log)
        seen["defect boxes"] = np.array([defect.box for defect in whole.close()])
        seen["strip"] = np.concatenate([band.labels for band in whole.rows()])
        board = run.open_field("board", (320, 96))
        board.add_tile((0, 0), log[:320])
        board.close()
        seen["board"] = board.result().labels
        cut = run.open_strip("open", 96)
        cut.add_lines(0, log[:400])
        cut.defects()
        cut.add_lines(400, log[400:450])
        worker.flush()
        kill(spawned)
        worker.abandon()


def record_bundles(out, seen):
    torch.manual_seed(0)
    layers = gat_layers(1 + 4, 3, 1)
    convert_gat(layers, SpectrumEmbedding(2, 4, None), out / "gat", channels=("Si", "Fe"), classes=list("abc"))
    unet = torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3, padding=1), torch.nn.ReLU(), torch.nn.Conv2d(4, 2, 1))
    convert_unet(unet, out / "unet", classes=["Clear", "Knot"], image_offset=[0.5], image_scale=[8])
    for name in ("gat", "unet"):
        with spawn_worker(f"--model={out / name}") as spawned, semwire.connect(spawned.endpoint) as worker:
            field = worker.start_run("run", pixel_um=1, channels=("Si", "Fe")).open_field("A", ROCK.shape)
            field.add_tile((0, 0), ROCK.image)
            field.add_points(YX, COUNTS[:, [174, 640]])
            seen[f"{name} confidence"] = field.close().confidence


def record_programs(out):
    """The client, and each Python example of the manual."""
    shutil.copytree(SOURCE / "protocol/semwire", out / "client/semwire", ignore=shutil.ignore_patterns("__pycache__"))
    pages = [SOURCE / "README.md", *sorted((SOURCE / "docs").glob("*.md"))]
    examples = {page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL) for page in pages}
    (out / "examples.json").write_text(json.dumps({name: found for name, found in examples.items() if found}))


def record(archive):
    with tempfile.TemporaryDirectory() as folder:
        out, seen = Path(folder), {"image": ROCK.image, "yx": YX, "counts": COUNTS}
        for part in (record_minerals, record_timber, record_bundles):
            part(out, seen)
        record_programs(out)
        main(["keys", "sem", "--keys-dir", str(out / "keys"), "--out", str(out / "sem.key")])
        np.savez_compressed(out / "seen.npz", **seen)
        shutil.make_archive(str(archive.with_suffix("")), "zip", out)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
