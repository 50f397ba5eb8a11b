"""`semwire replay` of stereo pairs."""

from argparse import Namespace
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain

import tifffile
from tqdm import tqdm

import semwire
from semwire.errors import InputError
from semwire_node.instruments.replay import Replay
from semwire_node.instruments.stereo.camera import Shot
from semwire_node.instruments.stereo.pairs import Pair, find_pairs
from semwire_node.instruments.stereo.report import object_table, save_shot
from semwire_node.reports.sheets import write_csv


def find(args: Namespace) -> Replay | None:
    calibration = {"focal_px": args.focal_px, "baseline_m": args.baseline_m, "centre_px": args.centre_px}
    pairs = find_pairs(args.file, args.right, calibration, args.calibration)
    if not pairs:
        return None
    if any(stage["type"] != "obstacles" for stage in args.stages or ()):
        raise InputError("bad_value", "a stereo pair takes only the stage obstacles")
    # The first is read before a worker starts, so that a mistake shows at once.
    play = partial(_replay_pairs, first=pairs[0](), rest=pairs[1:], args=args)
    return Replay(args.file.resolve().stem, "untrained", play, sends_stages=True)


def _replay_pairs(
    worker: semwire.Worker, name: str, first: Pair, rest: list[Callable[[], Pair]], args: Namespace
) -> None:
    pairs: Iterable[Pair] = chain([first], (read() for read in rest))
    run = None
    objects = {}
    for pair in tqdm(pairs, total=1 + len(rest), unit=" pairs", disable=None, leave=False):
        try:
            shot = Shot.of(pair, args.disparities)
        except InputError as error:
            raise InputError(error.code, f"{pair.name}: {error.message}") from None
        run = run or shot.start_run(worker, name)
        result = shot.send(run, **(args.stages[-1] if args.stages else {}))
        objects[pair.name] = result.defects
        save_shot(args.out / f"{pair.name} objects.png", shot, result)
        tifffile.imwrite(args.out / f"{pair.name} masks.tif", result.regions, compression="zlib")
        tqdm.write(f"{pair.name}: {len(result.defects)} objects; the camera is {shot.ground.camera_height_m:.2f} m up")
    write_csv(args.out / "objects.csv", object_table(objects))
    print(f"wrote objects.csv, and for each pair a picture and its masks, in {args.out}")
