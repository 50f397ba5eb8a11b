"""A small field taken through a scratch engine, so that no user's first point waits for a compiler."""

import logging

import numpy as np

from semwire.wire.messages import AddPoints, AddTile, CloseField, GetResult, OpenField, StartRun, Suggest, Timing
from semwire_node.assembly import build_engine
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.model import MODELS
from semwire_node.strips.warmup import warm_up_strips

_SIDE = 96
_OFFSET = 3
# Counts are stored in the smallest type that holds them, and each type is compiled apart. Weak spectra are pooled.
_DOSES = ((np.s_[:198], 3), (np.s_[197:199], 1 << 10), (np.s_[199:], 1 << 17))


def warm_up(bundle: Bundle) -> None:
    logging.disable(logging.WARNING)  # a concern about this field would be about nobody's input
    try:
        _map_squares(bundle)
    finally:
        logging.disable(logging.NOTSET)


def _map_squares(bundle: Bundle) -> None:
    """Two materials, with the points a little off the image, so that they must be registered."""
    engine = build_engine(bundle)
    rng = np.random.default_rng(0)
    channels, kind, image_channels = MODELS[bundle.manifest.network.type].example(bundle)
    squares = np.kron(rng.integers(0, 2, (_SIDE // 8, _SIDE // 8)), np.ones((8, 8), int))
    spectra = rng.exponential(size=(2, len(channels)))
    image = 150 * squares[..., None] + rng.integers(0, 10, (_SIDE, _SIDE, image_channels))
    address = "", 0, "run", "field"
    engine.apply(StartRun("", 0, "run", 1.0, channels, kind, beam_kv=25.0))
    engine.apply(OpenField(*address, (_SIDE, _SIDE)))
    engine.apply(AddTile(*address, (0, 0), image.astype(np.uint8)))
    yx = rng.integers(0, _SIDE - _OFFSET, (200, 2))
    for rows, mean in _DOSES if len(channels) else ():
        engine.apply(AddPoints(*address, yx[rows], rng.poisson(mean * spectra[squares[tuple(yx[rows].T + _OFFSET)]])))
        engine.answer_now(Suggest(0, "run", "field", 5, timing=Timing() if mean > 10 else None))
        engine.finish()
    engine.apply(CloseField(*address))
    engine.answer_now(GetResult(0, "run", "field"))
    warm_up_strips(engine.run("run").scope.model)
