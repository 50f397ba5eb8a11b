"""A small field taken through a scratch engine, so that no user's first point waits for a compiler."""

import numpy as np

from semwire.messages import (
    AddLines,
    AddPoints,
    AddProfiles,
    AddTile,
    Channels,
    CloseField,
    EnergyAxis,
    OpenField,
    OpenStrip,
    StartRun,
    Suggest,
)
from semwire_node.engine.engine import Engine
from semwire_node.inference.manifest import TrainedNetwork
from semwire_node.inference.trained import TrainedModel
from semwire_node.inference.untrained import CHANNELS
from semwire_node.strips.tracking import Geometry, Tracker
from semwire_node.strips.window import segment


def warm_up(engine: Engine) -> None:
    network, rng = engine.bundle.manifest.network, np.random.default_rng(0)
    channels: Channels = EnergyAxis(0.0, 0.05, 400)
    kind, image_channels = "counts", 1
    if isinstance(network, TrainedNetwork):
        channels, kind, image_channels = network.channels, network.kind, len(network.image_scale)
    elif network.type == "untrained":
        channels, kind = CHANNELS, "values"
    engine.context.pipeline.warm_up()
    scratch, address = Engine(engine.bundle, gain=engine.gain), ("", 0, "run", "field")
    scratch.apply(StartRun("", 0, "run", 1.0, channels, kind, beam_kv=25.0))
    scratch.apply(OpenField(*address, (32, 32)))
    scratch.apply(AddTile(*address, (0, 0), rng.integers(0, 256, (32, 32, image_channels), np.uint8)))
    yx = rng.integers(0, 32, (60, 2))
    for rows, mean in ((np.s_[:58], 5), (np.s_[57:59], 1 << 10), (np.s_[59:], 1 << 17)) if len(channels) else ():
        scratch.apply(AddPoints(*address, yx[rows], rng.poisson(mean, (len(yx[rows]), len(channels)))))
        while not scratch.suggest(Suggest(0, "run", "field", 5), 0.0) or scratch.busy:
            scratch.finish()
    scratch.apply(CloseField(*address))
    scratch.finish()
    scratch.field("run", "field").raise_failure()
    if isinstance(network, TrainedNetwork) and (network.unet or kind == "values"):
        _warm_up_strips(TrainedModel(engine.bundle, scratch.run("run").start))


def _warm_up_strips(model: TrainedModel) -> None:
    address, rows, network = ("", 0, "run", "strip"), range(32), model.network
    lines = [AddLines(*address, 0, np.zeros((32, 32, len(network.image_scale)), np.uint8))]
    values = np.ones((32, 32, len(network.channels)), np.float32)
    profiles = [AddProfiles(*address, np.arange(32), np.arange(32), values)] * (network.kind == "values")
    runs, flags = segment(model, OpenStrip(*address, 32), np.dtype(np.uint8), rows, rows, 0, lines, profiles)
    Tracker().take(0, runs, flags, True, Geometry(32, False, 1, 1), network.defects)
