"""The counts of a training scene's points: measured spectra or made-up element windows, at any dose."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from semwire_exporter.materials import Materials
from semwire_node.instruments import textures
from semwire_node.instruments.photons import spill_sources
from semwire_node.instruments.specimen import Measure
from semwire_node.phases.binning import phase_bins

_WINDOWS = 10
_MIXED_DOSES = 0.4
# Minerals are more like each other than standards are, and so harder.
_MINERAL_WEIGHT = 12.0
# In this share of scenes, each channel of a material varies from place to place by up to about this much.
_ZONED = 0.4
_MOST_ZONING = 0.2

DrawShares = Callable[[int, np.random.Generator], np.ndarray]


def log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def made_up_shares(count: int, rng: np.random.Generator) -> np.ndarray:
    """Random element shares, some of them alike."""
    return _with_twins(rng.dirichlet(np.full(_WINDOWS, rng.uniform(0.4, 3)), count) + 0.005, rng)


class MeasuredShares:
    """These are real spectra in the bins in which phases are told apart, one for each material and voltage."""

    def __init__(self, path: Path) -> None:
        by_beam: dict[float, dict[str, tuple[np.ndarray, float]]] = defaultdict(dict)
        for each in Materials(path).for_training:
            binned = phase_bins(each.axis).apply(each.counts[None])[0].astype(float) + 1
            by_beam[each.beam_kv][each.material] = binned / binned.sum(), _MINERAL_WEIGHT ** (each.kind == "mineral")
        self._choices = [tuple(map(np.array, zip(*found.values(), strict=True))) for found in by_beam.values()]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        shares, weights = self._choices[rng.integers(len(self._choices))]
        return _with_twins(shares[rng.choice(len(shares), count, count > len(shares), weights / weights.sum())], rng)


def _with_twins(shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    twins = rng.random(len(shares)) < 0.3
    shares[twins] = 0.65 * shares[rng.integers(len(shares), size=twins.sum())] + 0.35 * shares[twins]
    return shares / shares.sum(axis=1, keepdims=True)


def detector_over(
    labels: np.ndarray, shares: np.ndarray, doses: tuple[float, float], rng: np.random.Generator, may_mix_doses: bool
) -> Measure:
    """Of a random dose within `doses`. Mixed doses give some points a longer look."""
    spill = float(rng.choice([0, 0.15, 0.35]))
    short = log_uniform(*doses, rng)
    long = log_uniform(short, doses[1], rng)
    long_share = rng.uniform(0.05, 0.5) * (may_mix_doses and rng.random() < _MIXED_DOSES)
    zones = textures.smooth_noise(labels.shape, log_uniform(2, 30, rng), rng) * (rng.random() < _ZONED)
    swings = rng.uniform(0, _MOST_ZONING, (len(shares), 1)) * rng.standard_normal(shares.shape)

    def measure(yx: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        sources, weights = spill_sources(labels, yx, spill)
        dose = np.where(rng.random((len(yx), 1)) < long_share, long, short)
        at = tuple(yx.T)
        zoning = np.exp(zones[at][:, None] * swings[labels[at]])
        return rng.poisson(dose * zoning * np.einsum("nsc,s->nc", shares[sources], weights))

    return measure
