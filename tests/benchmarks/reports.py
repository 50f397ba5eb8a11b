"""Reading the labs' files, and what reports say and cost."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import psutil

import semwire
from semwire.mineralogy import Tables
from semwire_node.arrays import slices
from semwire_node.assembly import build_engine
from semwire_node.cli.streaming import Sampling, stream
from semwire_node.evaluation.marking import Marker
from semwire_node.evaluation.trials import OURS, score
from semwire_node.inference.bundle import Bundle
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.photons import EdsSettings
from semwire_node.instruments.readers import read
from semwire_node.instruments.simulator import simulate
from semwire_node.worker.process import spawn_worker
from tests.benchmarks.faults import batches_of, send, start_run
from tests.benchmarks.report import read_map, timed


def files(report, data):
    wrong, refused = [], []
    expected = json.loads((data / "vendor" / "expected.json").read_bytes())["files"]
    with (data / "spectra" / "index.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        specimen = read(data / "spectra" / row["file"])
        ours = *vars(specimen.channels).values(), specimen.measure.totals.sum(), specimen.beam_kv
        theirs = [float(row[key]) for key in ("kev_first", "kev_per_channel", "channels", "counts", "beam_kv")]
        wrong += [row["file"]] * (not np.allclose(ours, theirs, rtol=1e-6, atol=1e-5))
    for name, entry in expected.items():
        try:
            specimen = read(data / "vendor" / name)
        except semwire.InputError as error:
            refused.append(f"{Path(name).name} ({error.message.split(': ', 1)[1]})")
            continue
        if specimen.channels:
            (signal,) = (
                s for s in entry["signals"] if s["sum"] and np.isclose(s["sum"], specimen.measure.totals.sum())
            )
            per_kev = 1 if signal["axes"][-1]["units"] == "keV" else 1000
            theirs = [
                signal["axes"][-1]["offset"] / per_kev,
                signal["axes"][-1]["scale"] / per_kev,
                signal["shape"][-1],
            ]
            same = np.allclose(list(vars(specimen.channels).values()), theirs)
            # The library that gave the expected values finds no beam energy in a Phenom map.
            same = same and signal["beam_kv"] in (None, specimen.beam_kv)
        else:
            signal, cut = entry["signals"][0], any("strip" in note for note in specimen.notes)
            same = specimen.shape[1] == signal["shape"][1] and (cut or specimen.image.sum() == signal["sum"])
        wrong += [name] * (not same)
    report.target(
        f"of {len(rows) + len(expected)} files, read to other values", len(wrong), "<=", 0, "", " ".join(wrong)
    )
    report.figure("refused", "; ".join(refused))


def against_the_vendor(report, data):
    specimen = read_map(data / "tima" / "STA-237B.npz")
    field, labelled = LocalField(build_engine(Bundle("class-free")), specimen), specimen.labels >= 0
    field.set_mask(labelled)
    field.measure_adaptively(round(0.03 * labelled.sum()), np.random.default_rng(0))
    result = field.close()
    classes = {key: semwire.Phase(key, f"class {name}", "#000000") for key, name in enumerate(specimen.classes)}
    ours = Marker(specimen).tables(result)
    theirs = Tables([replace(result, labels=specimen.labels, classes=classes, checks=(), audits=())])

    def row(tables, table, name):
        table = getattr(tables, table)
        found = np.flatnonzero(table["name"] == name)
        return {column: values[found[0]] if len(found) else 0.0 for column, values in table.items()}

    for name in theirs.modal["name"][theirs.modal["map_pct"] > 1]:
        modal, vendor = row(ours, "modal", name), row(theirs, "modal", name)["map_pct"]
        sizes, liberation = ([row(each, table, name) for each in (ours, theirs)] for table in ("sizes", "liberation"))
        detail = (
            f"{modal['area_pct']:.2f}% (map alone {modal['map_pct']:.2f}%) against {vendor:.2f}%; "
            f"median grain {sizes[0]['p50_um']:.0f} against {sizes[1]['p50_um']:.0f} µm; "
            f"liberated {liberation[0]['liberated_pct']:.1f} against {liberation[1]['liberated_pct']:.1f}%"
        )
        report.target(
            f"STA-237B (simulated spectra), {name}", abs(modal["area_pct"] - vendor), "<=", 1, " points", detail
        )


def large_report(report, data):
    specimens = [simulate(seed) for seed in range(5)]
    batches = [batches_of(specimen, 0.01, 500) for specimen in specimens]
    measure = "import resource, semwire_node.cli as cli; cli.main(); print(resource.getrusage(0).ru_maxrss)"
    with tempfile.TemporaryDirectory() as out, spawn_worker() as spawned, semwire.connect(spawned.endpoint) as worker:
        run = start_run(worker, specimens[0])
        for n in range(300):
            send(run, f"F{n}", specimens[n % 5], batches[n % 5], origin=(n // 20 * 500, n % 20 * 500)).close()
        command = [sys.executable, "-c", measure, "report", "run", "--out", out, "--endpoint", spawned.endpoint]
        seconds, printed = timed(subprocess.check_output, command)
    report.target("report on 300 simulated fields of 500²", seconds, "<", 60, " s")
    report.target("its peak memory", int(printed.split()[-1]) * 1024 / 1e6, "<", 2000, " MB")


def write_large_cube(path):
    """The real files are all small, so this is a simulated 512 x 512 x 2048 map of 2 GB, as `.h5oina` or Ripple."""
    rock = simulate(41, (512, 512), eds=EdsSettings(semwire.EnergyAxis(0, 0.01, 2048), 20.0, 300))
    rng = np.random.default_rng(0)
    bands = (rock.measure(yx, rng).astype("<i4") for yx in slices(np.argwhere(np.ones(rock.shape)), 4096))
    if path.suffix == ".rpl":
        keys = {"width": 512, "height": 512, "depth": 2048, "offset": 0, "data-length": 4, "data-type": "signed"}
        keys |= {"byte-order": "little-endian", "record-by": "vector", "ev-per-chan": 10, "beam-energy": 20}
        path.write_text("key\tvalue\n" + "".join(f"{key}\t{value}\n" for key, value in keys.items()))
        with path.with_suffix(".raw").open("wb") as file:
            file.writelines(band.tobytes() for band in bands)
        return
    header = {"X Cells": 512, "Y Cells": 512, "X Step": 3.0, "Beam Voltage": 20, "Channel Width": 10}
    with h5py.File(path, "w") as file:
        for key, value in header.items():
            file[f"1/EDS/Header/{key}"] = file[f"1/Electron Image/Header/{key}"] = [[value]]
        file["1/Electron Image/Data/BSE/image"] = rock.image.reshape(-1, 1)
        cube = file.create_dataset("1/EDS/Data/Spectrum", (512**2, 2048), "<i4", chunks=(128, 2048), compression="lzf")
        for index, band in enumerate(bands):
            cube[index * 4096 : (index + 1) * 4096] = band


def replay_watched(path, out):
    """The command's peak memory in MB, with its worker's."""
    process = psutil.Popen([Path(sys.executable).with_name("semwire"), "replay", path, "--out", out])
    peak = 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        time.sleep(0.05)
    assert process.returncode == 0
    return peak / 1e6


def large_cubes(report, data):
    for name in ("large.h5oina", "large.rpl"):
        with tempfile.TemporaryDirectory() as folder:
            write_large_cube(Path(folder, name))
            seconds, peak = timed(replay_watched, Path(folder, name), Path(folder, "out"))
        report.target(f"all pixels of a simulated 2 GB {name}", peak, "<", 1000, " MB", f"{seconds:.0f} s")


def without_an_image(report, data):
    for name in ("CELL1b_1", "CELL1b_3"):
        specimen = read_map(data / "xminlearn" / f"{name}.npz")
        errors = []
        for image in (specimen.image, specimen.measure.totals.astype(np.float32)):
            field = LocalField(build_engine(Bundle("class-free")), replace(specimen, image=image, offset=(0, 0)))
            field.measure(np.argwhere(np.ones(specimen.shape)), np.random.default_rng(0))
            errors.append(score(specimen, field.close(), field.yx, baselines=False).scores[OURS].error)
        report.figure(f"{name}, all pixels", "{:.1%} with the BSE, {:.1%} with total counts".format(*errors))


def replay_cost(report, data):
    with (
        tempfile.TemporaryDirectory() as folder,
        spawn_worker() as spawned,
        semwire.connect(spawned.endpoint) as worker,
    ):
        path = Path(folder, "large.h5oina")
        write_large_cube(path)
        with h5py.File(path) as file:
            read_s = timed(lambda: file["1/EDS/Data/Spectrum"][:].shape)[0]
        for sampling in ("grid", "adaptive"):
            replay_s = timed(
                lambda name: stream(worker, name, read_map(path), Sampling(name, 0.03, 0), None), sampling
            )[0]
            detail = f"{replay_s:.1f} s against {read_s:.1f} s for a simulated 2 GB cube"
            report.target(f"replay against reading, {sampling}", replay_s / read_s, "<", 2, "x", detail)


PARTS = (files, against_the_vendor, large_report, large_cubes, without_an_image, replay_cost)
