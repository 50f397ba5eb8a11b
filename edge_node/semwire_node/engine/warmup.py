"""A small field taken through a scratch engine, so that no user's first point waits for a compiler."""

import numpy as np

from semwire.messages import AddPoints, AddTile, Channels, CloseField, EnergyAxis, OpenField, StartRun, Suggest
from semwire_node.engine.engine import Engine
from semwire_node.inference.manifest import GatNetwork


def warm_up(engine: Engine) -> None:
    network, rng = engine.bundle.manifest.network, np.random.default_rng(0)
    channels: Channels = EnergyAxis(0.0, 0.05, 400)
    kind, image_channels = "counts", 1
    if isinstance(network, GatNetwork):
        channels, kind, image_channels = network.channels, network.kind, len(network.image_scale)
    scratch, address = Engine(engine.bundle, gain=engine.gain), ("", 0, "run", "field")
    scratch.apply(StartRun("", 0, "run", 1.0, channels, kind, beam_kv=25.0))
    scratch.apply(OpenField(*address, (32, 32)))
    scratch.apply(AddTile(*address, (0, 0), rng.integers(0, 256, (32, 32, image_channels), np.uint8)))
    yx = rng.integers(0, 32, (60, 2))
    for rows, mean in ((np.s_[:58], 5), (np.s_[57:59], 1 << 10), (np.s_[59:], 1 << 17)):
        scratch.apply(AddPoints(*address, yx[rows], rng.poisson(mean, (len(yx[rows]), len(channels)))))
        while not scratch.suggest(Suggest(0, "run", "field", 5), 0.0) or scratch.busy:
            scratch.finish()
    scratch.apply(CloseField(*address))
    scratch.finish()
    scratch.field("run", "field").raise_failure()
