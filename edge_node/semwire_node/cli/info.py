"""`semwire info`"""

import json
from argparse import Namespace

from semwire_node.channels import describe
from semwire_node.instruments.readers.npz import read_map


def run(args: Namespace) -> None:
    specimen = read_map(args.file)
    facts = {
        "name": specimen.name,
        "shape": specimen.image.shape,
        "dtype": specimen.image.dtype.name,
        "pixel_um": specimen.pixel_um,
        "beam_kv": specimen.beam_kv,
        "channels": specimen.channels if args.json else describe(specimen.channels),
        "classes": specimen.classes,
        "notes": specimen.notes,
    }
    if args.json:
        print(json.dumps(facts, default=vars))
        return
    for key, value in facts.items():
        if value:
            print(f"{key:<9} {', '.join(map(str, value)) if isinstance(value, tuple) else value}")
