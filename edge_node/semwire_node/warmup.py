"""A small field taken through a scratch engine, so that no user's first point waits for a compiler."""

import numpy as np

from semwire.wire.messages import AddPoints, AddTile, CloseField, GetResult, OpenField, StartRun, Suggest
from semwire_node.assembly import build_engine
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.model import MODELS
from semwire_node.strips.warmup import warm_up_strips

_SIDE = 32
# Counts are stored in the smallest type that holds them, and each type is compiled apart. Weak spectra are pooled.
_DOSES = ((np.s_[:58], 0.05), (np.s_[57:59], 1 << 10), (np.s_[59:], 1 << 17))


def warm_up(bundle: Bundle) -> None:
    engine = build_engine(bundle)
    rng = np.random.default_rng(0)
    channels, kind, image_channels = MODELS[bundle.manifest.network.type].example(bundle)
    address = "", 0, "run", "field"
    engine.apply(StartRun("", 0, "run", 1.0, channels, kind, beam_kv=25.0))
    engine.apply(OpenField(*address, (_SIDE, _SIDE)))
    engine.apply(AddTile(*address, (0, 0), rng.integers(0, 256, (_SIDE, _SIDE, image_channels), np.uint8)))
    yx = rng.integers(0, _SIDE, (60, 2))
    for rows, mean in _DOSES if len(channels) else ():
        engine.apply(AddPoints(*address, yx[rows], rng.poisson(mean, (len(yx[rows]), len(channels)))))
        engine.answer_now(Suggest(0, "run", "field", 5))
        engine.finish()
    engine.apply(CloseField(*address))
    engine.answer_now(GetResult(0, "run", "field"))
    warm_up_strips(engine.run("run").scope.model)
