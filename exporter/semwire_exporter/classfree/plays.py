"""The shipped model and planner mapping a training scene, so that a network meets what it will meet in service.

Adaptive points crowd at edges and specks. A network that has seen only spread points takes that for a fine-grained
rock, and doubts everything.
"""

from collections.abc import Iterator

import numpy as np

from semwire.wire.messages import MAX_DWELL_S, SETTLE_S, Timing
from semwire_exporter.classfree.counts import DrawShares, detector_over, log_uniform
from semwire_exporter.classfree.scenes import Scene
from semwire_node.assembly import build_engine
from semwire_node.evaluation.saving import DOT_MAPPING
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.classfree.witness import PointWitness
from semwire_node.instruments.dwelling import Dwelling
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.specimen import Specimen

# How often each way of measuring is played. A dense one measures most of a small scene, as a fast element map does.
_WAYS = {"grid": 0.38, "random": 0.17, "dense": 0.15, "adaptive": 0.13, "dwells": 0.17}
_DENSE_SIDE = 80
_DOSES = (8, 1500)
_ADAPTIVE_DOSES = (30, 1500)
_FULL_DWELL_DOSES = (100, 2000)
# The shares of an adaptive play's budget at which its open field is shown.
_STAGES = (0.1, 0.3, 0.6)


def play(bundle: Bundle, scene: Scene, draw_shares: DrawShares, rng: np.random.Generator) -> Iterator[PointWitness]:
    """The model's state at some moments. Each holds only until the next is asked for."""
    way = str(rng.choice(list(_WAYS), p=list(_WAYS.values())))
    grey, labels = (plane[:_DENSE_SIDE, :_DENSE_SIDE] if way == "dense" else plane for plane in scene)
    doses = {"adaptive": _ADAPTIVE_DOSES, "dwells": _FULL_DWELL_DOSES}.get(way, _DOSES)
    specimen = as_specimen((grey, labels), draw_shares, doses, rng, may_mix_doses=way != "dwells")
    field = LocalField(build_engine(bundle), specimen)
    segmenter = field.live.segmenter
    for _ in _measure(field, specimen, way, rng):
        field.result()
        if isinstance(segmenter.witness, PointWitness):
            yield segmenter.witness
    field.close()
    if isinstance(segmenter.witness, PointWitness):
        yield segmenter.witness


def as_specimen(
    scene: Scene, draw_shares: DrawShares, doses: tuple[float, float], rng: np.random.Generator, may_mix_doses: bool
) -> Specimen:
    """Its channels name no elements, so no time goes on naming its phases."""
    grey, labels = scene
    materials = np.unique(labels, return_inverse=True)[1]
    shares = draw_shares(int(materials.max()) + 1, rng)
    channels = tuple(f"window {number}" for number in range(shares.shape[1]))
    measure = detector_over(materials, shares, doses, rng, may_mix_doses)
    return Specimen("scene", np.ascontiguousarray(grey, np.float32), channels, measure, offset=(0, 0))


def _measure(field: LocalField, specimen: Specimen, way: str, rng: np.random.Generator) -> Iterator[None]:
    """It pauses where the open field is to be shown."""
    pixels = specimen.shape[0] * specimen.shape[1]
    if way == "adaptive":
        points = log_uniform(0.015, 0.08, rng) * pixels
        for stage in _STAGES:
            field.measure_adaptively(int(stage * points), rng)
            yield
        field.measure_adaptively(int(points), rng)
    elif way == "dwells":
        beam_s = DOT_MAPPING * pixels * (MAX_DWELL_S + SETTLE_S) / log_uniform(3, 30, rng)
        dwelling = Dwelling(specimen, int(rng.integers(1 << 30)))
        for stage in _STAGES:
            field.measure_for(stage * beam_s, dwelling, Timing(beam_s=beam_s))
            yield
        field.measure_for(beam_s, dwelling, Timing(beam_s=beam_s))
    elif way == "dense":
        field.measure(pattern("random", specimen.shape, min(1.0, rng.uniform(0.2, 1.5)), rng), rng)
    else:
        fraction = log_uniform(0.006, 0.13, rng) if rng.random() < 0.85 else log_uniform(0.0003, 0.4, rng)
        field.measure(pattern(way, specimen.shape, max(fraction, 4 / pixels), rng), rng)
