"""`semwire replay` of stereo pairs."""

from argparse import Namespace
from collections.abc import Callable, Iterable
from itertools import chain

import tifffile
from tqdm import tqdm

import semwire
from semwire.errors import InputError
from semwire_node.instruments.stereo.camera import Shot
from semwire_node.instruments.stereo.pairs import Pair
from semwire_node.reports.sheets import write_csv
from semwire_node.reports.stereo import object_table, save_shot


def replay_pairs(
    worker: semwire.Worker, name: str, first: Pair, rest: list[Callable[[], Pair]], args: Namespace
) -> None:
    pairs: Iterable[Pair] = chain([first], (read() for read in rest))
    run, objects = None, {}
    for pair in tqdm(pairs, total=1 + len(rest), unit=" pairs", disable=None, leave=False):
        try:
            shot = Shot.of(pair, args.disparities)
        except InputError as error:
            raise InputError(error.code, f"{pair.name}: {error.message}") from None
        run = run or shot.start_run(worker, name)
        result = shot.send(run, **args.obstacles)
        objects[pair.name] = result.defects
        save_shot(args.out / f"{pair.name} objects.png", shot, result)
        tifffile.imwrite(args.out / f"{pair.name} masks.tif", result.regions, compression="zlib")
        tqdm.write(f"{pair.name}: {len(result.defects)} objects; the camera is {shot.ground.camera_height_m:.2f} m up")
    write_csv(args.out / "objects.csv", object_table(objects))
    print(f"wrote objects.csv, and for each pair a picture and its masks, in {args.out}")
