"""Every file of a run's report."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import sparse
from tqdm import tqdm

import semwire
from semwire.mineralogy import Table, Tables
from semwire_node import VERSION
from semwire_node.reports import page
from semwire_node.reports.composition import composition_table
from semwire_node.reports.defects import defect_table, write_strip_tables
from semwire_node.reports.emsa import write_emsa
from semwire_node.reports.sheets import XLSX_ROWS, write_csv, write_xlsx
from semwire_node.reports.stitching import Stitched

_TABLES = ("modal", "sizes", "size_distribution", "liberation", "association", "contacts", "grains", "particles")


def write_report(
    run: semwire.Run, folder: Path, *, grain_spectra: bool = False, progress: bool = False, notes: tuple[str, ...] = ()
) -> Tables | None:
    """A run of strips alone has no tables of grains, only of defects."""
    info = run.info()
    about = {"model": info.model, "library": info.library, "version": info.version}
    defects: dict[str, Sequence[semwire.Defect]] = {}
    if strips := [run.strip(entry) for entry in info.fields if entry.strip]:
        folder.mkdir(parents=True, exist_ok=True)
        defects |= write_strip_tables(folder, strips, about)
        write_csv(folder / "defects.csv", defect_table(defects, bool(info.pixel_um)), about)
        if len(strips) == info.field_count:
            return None
    stitched = Stitched()
    with tqdm(total=info.field_count + 2, desc="report", disable=None if progress else True, leave=False) as bar:

        def keep(labels: np.ndarray, origin: tuple[int, int]) -> None:
            stitched.add(labels, origin)
            bar.update()

        tables = run.tables(keep=keep)
        phases = run.phases()
        tables.notes += notes
        folder.mkdir(parents=True, exist_ok=True)
        if tables.defects:
            write_csv(folder / "defects.csv", defect_table(defects | tables.defects, bool(info.pixel_um)), about)
        _write_tables(folder, info.name, tables, about)
        bar.update()
        _write_spectra(folder, info, phases, about)
        spectra = page.Spectra(info.channels, phases) if len(info.channels) and info.kind == "counts" else None
        _write_pictures(folder, info.name, tables, stitched, spectra, about)
        if grain_spectra:
            _write_grain_spectra(folder / "grain_spectra.npz", tables, info, about)
    return tables


def write_map_report(result: semwire.Result, folder: Path, notes: tuple[str, ...]) -> None:
    """Of a map that no worker made, and that has no spectra."""
    stitched = Stitched()
    tables = Tables([result], keep=stitched.add)
    tables.notes += notes
    about = {"model": "none: the file's own labels", "library": "", "version": VERSION}
    _write_tables(folder, result.run, tables, about)
    _write_pictures(folder, result.run, tables, stitched, None, about)


def _write_tables(folder: Path, run: str, tables: Tables, about: dict[str, str]) -> None:
    facts = {
        "run": run,
        **about,
        **tables.summary,
        **{f"warning {i}, {each.code}": each.message for i, each in enumerate(tables.health, 1)},
        **{f"note {i}": note for i, note in enumerate(tables.notes, 1)},
    }
    sheets = {"about": {"item": np.array(list(facts)), "value": np.array([_short(v) for v in facts.values()])}}
    write_csv(folder / "about.csv", sheets["about"])
    for name in _TABLES:
        table = getattr(tables, name)
        write_csv(folder / f"{name}.csv", table, about)
        if len(next(iter(table.values()))) > XLSX_ROWS:
            name = f"largest {XLSX_ROWS} {name}"
            table = _largest(table, f"diameter_{tables.unit}")
        sheets[name] = table
    if any(phase.wt_pct for phase in tables.classes.values()):
        sheets["composition"] = composition_table([tables.classes[key] for key in tables.modal["phase"].tolist()])
        write_csv(folder / "composition.csv", sheets["composition"], about)
    write_xlsx(folder / "tables.xlsx", sheets)


def _write_pictures(
    folder: Path, run: str, tables: Tables, stitched: Stitched, spectra: page.Spectra | None, about: dict[str, str]
) -> None:
    stitched.write_ome_tiff(folder / "map.ome.tif", tables.classes, tables.pixel_um, about)
    (folder / "report.html").write_text(page.render(run, tables, stitched, spectra, about), encoding="utf-8")


def _short(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _largest(table: Table, by: str) -> Table:
    rows = np.argsort(-table.get(by, np.zeros(XLSX_ROWS)), kind="stable")[:XLSX_ROWS]
    return {name: column[rows] for name, column in table.items()}


def _write_spectra(
    folder: Path, info: semwire.RunInfo, phases: list[semwire.PhaseSpectrum], about: dict[str, str]
) -> None:
    if not len(info.channels):
        return
    if not isinstance(info.channels, semwire.EnergyAxis):
        table = {
            "phase": np.array([each.phase.id for each in phases]),
            "name": np.array([each.phase.name for each in phases]),
        }
        sums = np.array([each.spectrum for each in phases]).T
        write_csv(
            folder / "spectra.csv",
            table | {f"{name} sum": column for name, column in zip(info.channels, sums, strict=True)},
            about,
        )
        return
    (folder / "spectra").mkdir(exist_ok=True)
    for stale in (folder / "spectra").glob("phase-*.msa"):
        stale.unlink()
    for each in (each for each in phases if each.points):
        name = f"phase-{each.phase.id}-{re.sub(r'[^A-Za-z0-9]+', '_', each.phase.name).strip('_')[:60]}.msa"
        write_emsa(folder / "spectra" / name, each.phase.name, each.spectrum, info.channels, info.beam_kv, about)


def _write_grain_spectra(path: Path, tables: Tables, info: semwire.RunInfo, about: dict[str, str]) -> None:
    """Row i is grain i, in the layout that `scipy.sparse.load_npz` reads."""
    grains = [np.zeros(0, np.int32)]
    parts = [sparse.csr_array((0, len(info.channels)), dtype=np.float32)]
    for rows, counts in tables.grain_points():
        grains.append(rows)
        parts.append(sparse.csr_array(counts).astype(np.float32))
    rows = np.concatenate(grains)
    summing = sparse.csr_array(
        (np.ones(len(rows), np.float32), (rows, np.arange(len(rows)))), (tables.summary["grains"], len(rows))
    )
    total = summing @ sparse.vstack(parts, format="csr")
    layout = {
        "format": b"csr",
        "shape": total.shape,
        "data": total.data,
        "indices": total.indices,
        "indptr": total.indptr,
    }
    np.savez_compressed(path, about=json.dumps(about | {"channels": info.channels}, default=vars), **layout)
