"""`semwire replay` of a folder of pictures, laid end to end as one strip."""

from argparse import Namespace
from pathlib import Path

import numpy as np
from tqdm import tqdm

import semwire
from semwire.errors import InputError
from semwire_node.instruments import line
from semwire_node.instruments.readers import as_name
from semwire_node.instruments.readers.pictures import picture_width, read_picture
from semwire_node.instruments.specimen import NO_SCALE, Specimen
from semwire_node.reports.defects import defect_table, save_strip, write_strip_labels, write_strip_tables
from semwire_node.reports.sheets import write_csv


def replay_strip(worker: semwire.Worker, name: str, files: list[Path], args: Namespace) -> None:
    run = worker.start_run(name, pixel_um=args.pixel_um)
    # A file has no deadline.
    strip = run.open_strip(as_name(args.file.resolve().name), max(map(picture_width, files)), deadline_s=1e9)
    firsts = list[int]()
    lines = 0
    kinds = set[object]()

    def read(file: Path) -> Specimen:
        image = read_picture(file)
        kinds.add((image.shape[2:], image.dtype))
        if len(kinds) > 1:
            raise InputError("bad_file", f"{file} differs from the pictures before it in its colours or bit depth")
        firsts.append(lines)
        return Specimen(file.stem, image)

    pictures = map(read, tqdm(files, unit=" pictures", disable=None, leave=False))
    for lines in line.play(strip, pictures, np.random.default_rng(), block_lines=1024):  # noqa: B007
        pass
    defects = strip.close()
    table = defect_table({strip.name: defects}, bool(args.pixel_um))
    source = np.searchsorted(firsts, [each.box[0] for each in defects], "right")
    write_strip_files(
        args.out, strip, lines, name, table | {"file": np.array([files[i - 1].name for i in source], str)}
    )
    print(f"{name}: {len(defects):,} defects in {lines:,} lines of {strip.width} pixels, by model {worker.model}")
    if not args.pixel_um:
        print(f"note: {NO_SCALE}")
    print(f"wrote defects.csv, flags.csv, labels.tif, classes.csv and strip.png in {args.out}")


def write_strip_files(folder: Path, strip: semwire.Strip, lines: int, title: str, table: dict[str, np.ndarray]) -> None:
    write_strip_tables(folder, [strip], {})
    write_csv(folder / "defects.csv", table)
    phases = next(strip.rows(lines)).classes.values()
    write_csv(
        folder / "classes.csv",
        {key: np.array([getattr(each, key) for each in phases]) for key in ("id", "name", "color")},
    )
    write_strip_labels(folder / "labels.tif", strip, lines)
    save_strip(folder / "strip.png", title, strip, range(lines))
