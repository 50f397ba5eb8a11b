"""`semwire info`"""

import json
from argparse import Namespace

import numpy as np

from semwire_node.channels import describe
from semwire_node.instruments.readers import read
from semwire_node.instruments.readers.cubes import Cube


def run(args: Namespace) -> None:
    specimen = read(args.file, args.image, args.pixel_um)
    spectrum = specimen.shape == (1, 1)
    counts = None
    if isinstance(specimen.measure, Cube):
        counts = float(specimen.measure.totals().sum())
    elif specimen.positions is not None:
        counts = float(specimen.measure(specimen.positions, np.random.default_rng(0)).sum())
    facts = {
        "name": specimen.name,
        "kind": "image" if not specimen.channels else "spectrum" if spectrum else "map",
        "shape": None if spectrum else specimen.image.shape,
        "dtype": None if spectrum else specimen.image.dtype.name,
        "pixel_um": None if spectrum else specimen.pixel_um,
        "beam_kv": specimen.beam_kv,
        "channels": specimen.channels if args.json or not specimen.channels else describe(specimen.channels),
        "points": None if specimen.positions is None else len(specimen.positions),
        "counts": counts,
        "classes": specimen.classes,
    }
    if args.json:
        print(json.dumps(facts | {"notes": specimen.notes}, default=vars))
        return
    for key, value in (*facts.items(), *(("note", note) for note in specimen.notes)):
        if value:
            text = (
                ", ".join(map(str, value))
                if isinstance(value, tuple)
                else f"{value:.10g}"
                if isinstance(value, float)
                else value
            )
            print(f"{key:<9} {text}")
