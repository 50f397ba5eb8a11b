"""`semwire info`"""

import json
from argparse import Namespace

import numpy as np

from semwire_node.channels import describe
from semwire_node.instruments import sem
from semwire_node.instruments.readers import Given, read
from semwire_node.instruments.specimen import Specimen


def run(args: Namespace) -> None:
    specimen = read(args.file, Given.among(vars(args)))
    is_spectrum = specimen.shape == (1, 1)
    facts = {
        "name": specimen.name,
        "kind": _kind(specimen),
        "shape": None if is_spectrum else specimen.image.shape,
        "dtype": None if is_spectrum else specimen.image.dtype.name,
        "pixel_um": specimen.pixel_um,
        "beam_kv": specimen.beam_kv,
        "channels": specimen.channels if args.json or not specimen.channels else describe(specimen.channels),
        "points": None if specimen.positions is None else len(specimen.positions),
        "counts": _counts(specimen) if specimen.channels else None,
        "classes": specimen.classes,
    }
    if args.json:
        print(json.dumps(facts | {"notes": specimen.notes}, default=vars))
        return
    for key, value in (*facts.items(), *(("note", note) for note in specimen.notes)):
        if isinstance(value, tuple):
            value = ", ".join(map(str, value))
        if value:
            print(f"{key:<9} {value:.10g}" if isinstance(value, float) else f"{key:<9} {value}")


def _kind(specimen: Specimen) -> str:
    if specimen.channels:
        return "spectrum" if specimen.shape == (1, 1) else "map"
    return "image" if specimen.labels is None else "phase map"


def _counts(specimen: Specimen) -> float:
    batches = sem.measured(specimen, np.argwhere(specimen.has_own_spectrum()), np.random.default_rng(0))
    return float(sum(counts.sum(dtype=float) for _, counts in batches))
