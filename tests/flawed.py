"""Mapping a specimen through a flawed instrument, and scoring the map where the image has its labels."""

from dataclasses import replace

import numpy as np

from semwire_node.evaluation.trials import OURS, score
from semwire_node.instruments.flaws import with_flaws
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.patterns import pattern


def acquire(engine, specimen, flaws=None, *, sampling="random", share=0.03, seed=0):
    """The open field, after this share of its pixels has been measured."""
    rng = np.random.default_rng(seed)
    points = round(share * specimen.shape[0] * specimen.shape[1])
    field = LocalField(
        engine, with_flaws(specimen, flaws.model_copy(update={"points": points}), seed) if flaws else specimen
    )
    if sampling == "adaptive":
        field.measure_adaptively(points, rng)
    else:
        yx = pattern(sampling, specimen.shape, share, rng)
        field.measure(rng.permutation(yx) if sampling == "random" else yx, rng)
    return field


def error_of(specimen, result, clean=None, within=None):
    """`clean` is the specimen's own registration, if it has one. An unlabelled pixel is wrong."""
    clean = clean or type(result.registration)()
    if within is not None:
        specimen = replace(specimen, labels=np.where(within, specimen.labels, -1))
    yx = clean.aim(np.argwhere(result.measured), 0)
    yx = yx[((yx >= 0) & (yx < specimen.shape)).all(axis=1)]
    return score(specimen, replace(result, registration=clean), yx, baselines=False).scores[OURS].error


def codes(result):
    return [concern.code for concern in result.health]


def background_share(result):
    return np.isin(result.labels, [key for key, phase in result.classes.items() if phase.is_background]).mean()
