"""`semwire replay`"""

import uuid
from argparse import Namespace
from dataclasses import replace

from semwire_node.cli.connection import reach_worker
from semwire_node.cli.streaming import stream, summary
from semwire_node.instruments.readers import read_map
from semwire_node.reports.files import write_result
from semwire_node.reports.report import write_report


def run(args: Namespace) -> None:
    specimen = replace(read_map(args.file, args.image, args.pixel_um), offset=args.offset and tuple(args.offset))
    args.out.mkdir(parents=True, exist_ok=True)
    with reach_worker(args, own_by_default=True) as worker:
        name = specimen.name + " (simulated spectra)" * any("simulated" in note for note in specimen.notes)
        if any(run.name == name for run in worker.runs()):
            name += f" {uuid.uuid4().hex[:6]}"
        name = args.run or name
        result = stream(worker, name, specimen, args.sampling, args.fraction, args.seed)
        if args.report:
            write_report(worker.run(name), args.out, progress=True, notes=specimen.notes)
    write_result(args.out, specimen, result)
    print(summary(specimen, result))
    print(
        f"wrote labels.tif, classes.csv and map.png{', and report.html with its tables,' * args.report} in {args.out}"
    )
