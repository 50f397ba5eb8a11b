"""A SEM played from a specimen. It talks to the worker as a real one would."""

from collections.abc import Iterator

import numpy as np

import semwire
from semwire.client.library import Paths
from semwire_node.arrays import slices
from semwire_node.instruments.specimen import Specimen

_TILE_ROWS = 128
_BATCH_VALUES = 1 << 21
_MOST_BATCH_POINTS = 20_000


def start_run(
    worker: semwire.Worker, specimen: Specimen, name: str, library: Paths | None = None, encoding: str | None = None
) -> semwire.Run:
    return worker.start_run(
        name,
        pixel_um=specimen.pixel_um,
        channels=specimen.channels,
        kind=specimen.kind,
        beam_kv=specimen.beam_kv,
        offset=specimen.offset,
        library=library,
        encoding=encoding,
    )


def open_field(worker: semwire.Worker, specimen: Specimen, run: str) -> semwire.Field:
    return start_run(worker, specimen, run).open_field(specimen.name, specimen.shape)


def scan(field: semwire.Field, specimen: Specimen) -> None:
    for top in range(0, specimen.shape[0], _TILE_ROWS):
        field.add_tile((top, 0), specimen.image[top : top + _TILE_ROWS])
    if specimen.excluded is not None:
        field.exclude(specimen.excluded)


def measured(specimen: Specimen, yx: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of these positions, with their counts."""
    for part in slices(yx, min(_BATCH_VALUES // len(specimen.channels), _MOST_BATCH_POINTS)):
        yield part, specimen.measure(part, rng)
