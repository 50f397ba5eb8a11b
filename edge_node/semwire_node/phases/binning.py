"""The coarse channels in which phases are told apart."""

import numpy as np

from semwire.errors import InputError
from semwire.wire.messages import Channels, EnergyAxis
from semwire_node.channels import ChannelMap, describe, rebin

# About half a peak's width. Below 0.17 keV lies the detector's zero peak.
_EDGES_KEV = np.concatenate([np.arange(0.17, 4.0, 0.06), np.arange(4.01, 10, 0.12), np.arange(10.01, 18.1, 0.4)])


def first_channel(channels: Channels) -> int:
    """The lowest that holds X-rays, and not the detector's zero peak."""
    return int(np.searchsorted(channels.edges_kev[:-2], _EDGES_KEV[0])) if isinstance(channels, EnergyAxis) else 0


def phase_bins(channels: Channels) -> ChannelMap:
    if not isinstance(channels, EnergyAxis):
        bins = ChannelMap.identity(len(channels))
    else:
        own = channels.edges_kev
        # Whole channels only: sharing one between bins would make their noise look smaller than it is.
        edges = own[np.unique(np.clip(np.searchsorted(own, _EDGES_KEV), 0, len(own) - 1))]
        bins = rebin(own, edges) if len(edges) > 2 else ChannelMap.identity(1)
    if bins.size < 2:
        raise InputError(
            "model_mismatch",
            f"the run has {describe(channels)}; telling phases apart needs two or more element windows, "
            "or spectra that cover some of 0.2 to 18 keV",
        )
    return bins
