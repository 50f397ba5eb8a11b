"""Random sequences of tiles and points, rich in the cases that break geometry code."""

import itertools

import numpy as np

from semwire_node.chemistry.atoms import backscatter
from semwire_node.chemistry.formulas import composition_of
from semwire_node.instruments import textures
from semwire_node.instruments.photons import EdsSettings, simulated_eds
from semwire_node.instruments.simulator import bse_image
from semwire_node.instruments.specimen import Specimen


def random_points(shape, rng):
    kind = rng.choice(["one", "few", "many", "line", "grid", "ring"])
    start = rng.integers(0, shape)
    if kind == "line":
        yx = start + np.arange(-9, 10)[:, None] * rng.integers(-2, 3, 2)
    elif kind == "grid":
        yx = start + np.argwhere(np.ones((4, 4))) * rng.integers(1, 5, 2)
    elif kind == "ring":
        square = np.argwhere(np.ones((11, 11))) - 5
        yx = start + square[(square**2).sum(axis=1) == 25]
    else:
        yx = rng.integers(0, shape, ({"one": 1, "few": 3, "many": 40}[kind], 2))
    return rng.permutation(yx[((yx >= 0) & (yx < shape)).all(axis=1)]).astype(np.int32)


def random_window(shape, rng):
    if rng.random() < 0.3:
        return slice(0, shape[0]), slice(0, shape[1])
    corners = [rng.integers(0, side) for side in shape]
    return tuple(slice(int(c), int(rng.integers(c, side)) + 1) for c, side in zip(corners, shape, strict=True))


def random_shape(rng):
    return int(rng.choice([1, 7, 24, 45])), int(rng.choice([2, 16, 37, 60]))


def many_phases(count, side, seed):
    """Grains of this many made-up oxides, each of three elements, with the grey that its composition gives."""
    rng = np.random.default_rng(seed)
    elements = ["Na", "Mg", "Al", "Si", "P", "S", "K", "Ca", "Ti", "Cr", "Mn", "Fe", "Ni", "Cu", "Zn", "Zr", "Sn", "Ba"]
    triples = rng.permutation(list(itertools.combinations(elements, 3)))[:count]
    formulas = ["".join(f"{symbol}{rng.integers(1, 4)}" for symbol in triple) + "O8" for triple in triples]
    grains = textures.grains((side, side), side / np.sqrt(2 * count), 1, rng)
    labels = (rng.permutation(grains.max() + 1) % count)[grains].astype(np.int16)
    image = bse_image(backscatter(np.array([composition_of(formula) for formula in formulas]))[labels], grains, rng)
    eds = EdsSettings()
    measure = simulated_eds(labels, formulas, eds)
    return Specimen("many", image, eds.axis, measure, beam_kv=eds.beam_kv, labels=labels, classes=tuple(formulas))


def painted(labels, formulas, eds=None, noise=0.003):
    """A specimen whose pixels are these formulas, with the greys that they give."""
    eds = eds or EdsSettings()
    greys = backscatter(np.array([composition_of(formula) for formula in formulas]))
    image = (greys[labels] + np.random.default_rng(0).normal(0, noise, labels.shape)).astype(np.float32)
    measure = simulated_eds(labels, formulas, eds)
    return Specimen("painted", image, eds.axis, measure, beam_kv=eds.beam_kv, labels=labels, classes=formulas)
