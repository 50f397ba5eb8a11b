"""`semwire report`"""

from argparse import Namespace

from semwire_node.cli.connection import reach_worker
from semwire_node.reports.report import write_report


def run(args: Namespace) -> None:
    with reach_worker(args) as worker:
        tables = write_report(worker.run(args.run), args.out, grain_spectra=args.grain_spectra, progress=True)
    if tables is None:
        return print(f"wrote defects.csv and flags.csv in {args.out}")
    modal = tables.modal
    for name, *shares in list(
        zip(modal["name"], modal["area_pct"], modal["area_low_pct"], modal["area_high_pct"], strict=True)
    )[:10]:
        print("{:6.2f}%  ({:.2f} to {:.2f})  {}".format(*shares, name))
    for note in tables.notes:
        print(f"note: {note}")
    print(f"wrote {args.out / 'report.html'}, with its tables, map and spectra beside it")
