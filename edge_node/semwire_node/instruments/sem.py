"""A SEM played from a specimen. It talks to the worker as a real one would."""

import semwire
from semwire.client.library import Paths
from semwire_node.instruments.specimen import Specimen

_TILE_ROWS = 128


def start_run(worker: semwire.Worker, specimen: Specimen, name: str, library: Paths | None = None) -> semwire.Run:
    return worker.start_run(
        name,
        pixel_um=specimen.pixel_um,
        channels=specimen.channels,
        kind=specimen.kind,
        beam_kv=specimen.beam_kv,
        offset=specimen.offset,
        library=library,
    )


def open_field(worker: semwire.Worker, specimen: Specimen, run: str) -> semwire.Field:
    return start_run(worker, specimen, run).open_field(specimen.name, specimen.shape)


def scan(field: semwire.Field, specimen: Specimen) -> None:
    for top in range(0, specimen.shape[0], _TILE_ROWS):
        field.add_tile((top, 0), specimen.image[top : top + _TILE_ROWS])
