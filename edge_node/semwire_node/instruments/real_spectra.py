"""Measured spectra for a map that has only labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from semwire.errors import InputError
from semwire_node.chemistry.detector import Detector
from semwire_node.chemistry.emission import Spectrometer
from semwire_node.chemistry.formulas import composition_of
from semwire_node.chemistry.minerals import RESIN, mineral
from semwire_node.instruments.photons import EdsSettings, drawn_from
from semwire_node.instruments.readers.npz import energy_axis
from semwire_node.instruments.specimen import Specimen

_BEAM_KV = 20.0
# In nats a count. Two classes with more alike spectra would be one material.
_LEAST_APART = 0.02


def with_real_spectra(specimen: Specimen, path: Path) -> Specimen:
    """Each class, the largest first, takes the most alike material that is left in a file of measured spectra.

    The file is an `.npz` with `spectra`, `channels`, `beam_kv`, and `labels` into `classes`.
    """
    with np.load(path) as archive:
        if missing := {"spectra", "channels", "beam_kv", "labels", "classes"} - set(archive):
            raise InputError(
                "bad_file", f"{path} is no file of measured spectra: it lacks {', '.join(sorted(missing))}"
            )
        arrays = dict(archive)
    assert specimen.labels is not None and specimen.sources is not None
    axis = energy_axis(arrays["channels"])
    rows = np.flatnonzero(arrays["beam_kv"] == _BEAM_KV)
    materials, firsts = np.unique(arrays["labels"][rows], return_index=True)
    spectra = arrays["spectra"][rows[firsts]].astype(float)
    spectra /= spectra.sum(axis=1, keepdims=True)
    spectrometer = Spectrometer(axis.edges_kev, _BEAM_KV, Detector())
    names = (*specimen.classes, RESIN)
    sizes = np.bincount(specimen.sources.ravel(), minlength=len(names))
    roots = np.sqrt(ndimage.uniform_filter1d(spectra, 9).clip(0))
    is_free = np.ones(len(spectra), bool)
    chosen = np.zeros(len(names), int)
    for index in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]:
        if not is_free.any():
            raise InputError("bad_file", f"{path} has too few materials at {_BEAM_KV:g} kV for {specimen.name}")
        ideal = spectrometer.shares(composition_of(mineral(names[index]).formula))
        chosen[index] = np.argmax(is_free * (roots @ np.sqrt(ndimage.uniform_filter1d(ideal, 9).clip(0))))
        is_free &= -4 * np.log(roots @ roots[chosen[index]]) > _LEAST_APART
        is_free[chosen[index]] = False
    common = np.flatnonzero(sizes > 0.005 * sizes.sum())
    pairs = ", ".join(f"{names[i]} as {arrays['classes'][materials[chosen[i]]]}" for i in common)
    note = f"the spectra are drawn from measured ones, {EdsSettings.counts:g} counts each: {pairs}"
    notes = (note, *(each for each in specimen.notes if "simulated from the labels" not in each))
    measure = drawn_from(specimen.sources, spectra[chosen], EdsSettings.counts, 0.0)
    return replace(specimen, channels=axis, beam_kv=_BEAM_KV, measure=measure, notes=notes)
