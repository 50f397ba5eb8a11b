"""`semwire runs`"""

import json
from argparse import Namespace

from tqdm import tqdm

import semwire
from semwire.errors import InputError
from semwire.wire.checks import unpacked_mask
from semwire.wire.messages import AddPoints, AddTile, ExcludePixels, SetMask
from semwire_node.cli.connection import reach_worker


def run(args: Namespace) -> None:
    with reach_worker(args) as worker:
        if args.action == "delete":
            _delete(worker, args.run, args.yes)
        elif args.action == "reprocess":
            _reprocess(worker, args.run, args.new_run)
        elif args.json:
            print(json.dumps(worker.runs(), default=vars))
        else:
            runs = worker.runs()
            width = max((len(info.name) for info in runs), default=0) + 3
            print(f"{'run':<{width}}fields   open      points  model" if runs else "there are no runs")
            for info in runs:
                print(f"{info.name:<{width}}{info.field_count:6}{info.open_fields:7}{info.points:12,}  {info.model}")


def _delete(worker: semwire.Worker, name: str, confirmed: bool) -> None:
    info = worker.run(name).info()
    if not confirmed:
        raise InputError(
            "bad_value",
            f"run {name} has {info.field_count} fields and {info.points:,} points; add --yes to delete them for good",
        )
    worker.delete_run(name)
    print(f"deleted run {name}")


def _reprocess(worker: semwire.Worker, name: str, new_name: str) -> None:
    old = worker.run(name)
    info = old.info()
    if any(other.name == new_name for other in worker.runs()):
        raise InputError("run_exists", f"run {new_name} exists; give the copy another name")
    if any(entry.strip for entry in info.fields):
        raise InputError("bad_value", f"run {name} has strips, whose lines are not all kept, so it cannot be copied")
    settings = {key: vars(info)[key] for key in ("channels", "kind", "beam_kv", "offset")}
    new = worker.start_run(new_name, pixel_um=info.pixel_um or None, **settings)
    for entry in tqdm(info.fields, unit=" fields", disable=None, leave=False):
        field = new.open_field(entry.name, entry.shape, entry.origin, live=False)
        for write in old.field(entry.name).inputs():
            if isinstance(write, AddTile):
                field.add_tile(write.origin, write.image)
            elif isinstance(write, AddPoints):
                field.add_points(write.yx, write.data, dwell_s=write.dwell_s)
            elif isinstance(write, SetMask | ExcludePixels):
                mask = unpacked_mask(write.bits, entry.shape)
                if isinstance(write, SetMask):
                    field.set_mask(mask)
                else:
                    field.exclude(mask, undo=write.undo)
        field.close()
    print(f"run {new_name} holds the {info.field_count} fields of {name}, mapped with model {worker.model}")
