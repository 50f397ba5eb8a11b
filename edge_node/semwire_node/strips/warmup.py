"""A small band taken through a model, so that no user's first line waits for a compiler."""

import numpy as np

from semwire.wire.messages import AddLines, AddProfiles, OpenStrip
from semwire_node.inference.model import Model
from semwire_node.inference.trained import TrainedModel
from semwire_node.stages.tracking import Geometry, Tracker
from semwire_node.strips.window import segment

_SIDE = 32


def warm_up_strips(model: Model) -> None:
    if not isinstance(model, TrainedModel) or not (model.network.unet or model.network.kind == "values"):
        return
    network = model.network
    address = "", 0, "run", "strip"
    rows = range(_SIDE)
    lines = [AddLines(*address, 0, np.zeros((_SIDE, _SIDE, len(network.image_scale)), np.uint8))]
    profiles = []
    if network.kind == "values":
        values = np.ones((_SIDE, _SIDE, len(network.channels)), np.float32)
        profiles.append(AddProfiles(*address, np.arange(_SIDE), np.arange(_SIDE), values))
    runs, flags = segment(model, OpenStrip(*address, _SIDE), np.dtype(np.uint8), rows, rows, 0, lines, profiles)
    Tracker().take(0, runs, flags, True, Geometry(_SIDE, False, 1, 1), network.defects)
