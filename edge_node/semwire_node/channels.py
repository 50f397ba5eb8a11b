"""Turning a run's channels into the ones a model was trained on."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from semwire.errors import InputError
from semwire.wire.messages import Channels, EnergyAxis

# Wider channels than this merge neighbouring X-ray lines that a finer model tells apart.
_COARSEST_KEV = 0.05


class ChannelMap(NamedTuple):
    """Channel c goes to `targets[starts[c]:starts[c + 1]]`, of `size` in all, in shares `weights`."""

    starts: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    size: int

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> ChannelMap:
        return cls(
            matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data.astype(np.float32),
            matrix.shape[1],
        )  # fmt: skip

    @classmethod
    def identity(cls, size: int) -> ChannelMap:
        return cls.of(sparse.eye_array(size, format="csr"))

    def apply(self, data: np.ndarray) -> np.ndarray:
        matrix = sparse.csr_array((self.weights, self.targets, self.starts), (len(self.starts) - 1, self.size))
        return np.ascontiguousarray(data @ matrix, np.float32)


def rebin(source_edges: np.ndarray, target_edges: np.ndarray) -> ChannelMap:
    """Share each source channel among the target channels by how far they overlap."""
    cuts = np.union1d(source_edges, target_edges)
    cuts = cuts[(cuts >= max(source_edges[0], target_edges[0])) & (cuts <= min(source_edges[-1], target_edges[-1]))]
    middles = (cuts[:-1] + cuts[1:]) / 2
    source = np.searchsorted(source_edges, middles) - 1
    target = np.searchsorted(target_edges, middles) - 1
    share = np.diff(cuts) / np.diff(source_edges)[source]
    real = share > 1e-6
    shape = len(source_edges) - 1, len(target_edges) - 1
    return ChannelMap.of(sparse.csr_array((share[real], (source[real], target[real])), shape))


def describe(channels: Channels) -> str:
    if isinstance(channels, EnergyAxis):
        low, high = channels.centres_kev[[0, -1]]
        return f"spectra from {low:.4g} to {high:.4g} keV in steps of {1000 * channels.step_kev:.4g} eV"
    return "the channels " + ", ".join(channels) if channels else "no channels"


def match_channels(run: Channels, model: Channels) -> ChannelMap:
    """Pick the model's channels by name, in any letter case, or rebin to its energy axis."""
    if isinstance(run, EnergyAxis) and isinstance(model, EnergyAxis):
        have = run.edges_kev
        want = model.edges_kev
        covers = have[0] <= want[0] + run.step_kev and have[-1] >= want[-1] - run.step_kev
        if covers and run.step_kev <= max(model.step_kev, _COARSEST_KEV):
            return rebin(have, want)
    elif not isinstance(run, EnergyAxis) and not isinstance(model, EnergyAxis):
        position = {name.strip().casefold(): i for i, name in enumerate(run)}
        picked = [position.get(name.strip().casefold()) for name in model]
        if None not in picked:
            entries = np.ones(len(model)), (picked, np.arange(len(model)))
            return ChannelMap.of(sparse.csr_array(entries, (len(run), len(model))))
    raise InputError(
        "model_mismatch",
        f"the run has {describe(run)} but the model needs {describe(model)}; "
        "serve a model made for these channels with --model",
    )
