"""`semwire replay` of a folder of pictures, each as a field of its own, so that stages can run on it."""

from argparse import Namespace
from pathlib import Path

from tqdm import tqdm

import semwire
from semwire_node.instruments.readers import as_name
from semwire_node.instruments.readers.pictures import read_picture
from semwire_node.instruments.specimen import NO_SCALE, Specimen
from semwire_node.reports.defects import defect_table
from semwire_node.reports.files import write_result
from semwire_node.reports.pictures import save_overlay
from semwire_node.reports.sheets import write_csv


def picture_model(stages: list[dict[str, str]] | None) -> str:
    """The model for pictures, if none is given: some stages need no classes."""
    return "untrained" if stages and stages[0]["type"] in ("edges", "consensus") else "timber"


def replay_fields(worker: semwire.Worker, name: str, files: list[Path], args: Namespace) -> None:
    run = worker.start_run(name, pixel_um=args.pixel_um)
    defects = {}
    regions = 0
    for file in tqdm(files, unit=" pictures", disable=None, leave=False):
        specimen = Specimen(file.name, read_picture(file), pixel_um=args.pixel_um)
        field = run.open_field(as_name(file.name), specimen.shape)
        field.add_tile((0, 0), specimen.image)
        field.close()
        result = field.refine(args.stages) if args.endpoint and args.stages else field.result()
        if result.error:
            raise semwire.WorkerError("stage_failed", result.error)
        folder = args.out / file.name.replace(".", "_")
        folder.mkdir(exist_ok=True)
        # A plot takes many times as long as the segmentation.
        write_result(folder, specimen, result, plot=file == files[0])
        save_overlay(folder / "overlay.jpg", specimen.image, result)
        defects[file.name] = result.defects
        regions = regions + (0 if result.regions is None else result.regions.max())
    found = f", {regions:,} regions" if regions else ""
    print(f"{name}: {len(files)} pictures{found}, by model {worker.model}")
    if any(defects.values()):
        write_csv(args.out / "defects.csv", defect_table(defects, bool(args.pixel_um)))
        if not args.pixel_um:
            print(f"note: {NO_SCALE}")
    print(f"wrote a folder for each picture, with overlay.jpg and labels.tif, in {args.out}; the first has a plot")
