"""A specimen that has a vendor's phase map and no spectra: reported as it is, or given simulated spectra."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from semwire.errors import InputError
from semwire.maps.mirror import Region, Result
from semwire.wire.messages import Phase
from semwire_node.chemistry.colors import BACKGROUND, class_color
from semwire_node.chemistry.minerals import RESIN, group_and_density, mineral, minerals
from semwire_node.instruments.photons import EdsSettings, simulated_eds
from semwire_node.instruments.specimen import Specimen

_UNCLASSIFIED_COLOR = "#9a9a9a"


def as_result(specimen: Specimen) -> Result:
    """Its labels as a closed map. Pixels that the vendor left unclassified are a phase of their own."""
    assert specimen.labels is not None
    count = len(specimen.classes)
    phases = []
    for key, name in enumerate(specimen.classes):
        group, density = group_and_density(name)
        color = specimen.colors[key] if specimen.colors else class_color(key)
        phases.append(Phase(key, name, color, "vendor", group=group, density_g_cm3=density))
    phases += [
        Phase(count, "Unclassified", _UNCLASSIFIED_COLOR, "unknown"),
        Phase(count + 1, "Background", BACKGROUND, "background"),
    ]
    labels = np.where(specimen.labels < 0, count, specimen.labels).astype(np.int16)
    for mask, label in ((specimen.is_resin, count + 1), (specimen.excluded, -1)):
        if mask is not None:
            labels[mask] = label
    return Result(
        run=specimen.name,
        field=specimen.name,
        revision=1,
        state="closed",
        labels=labels,
        measured=np.zeros(specimen.shape, bool),
        classes={key: phases[key] for key in np.flatnonzero(np.bincount(labels.ravel() + 1)[1:]).tolist()},
        region=Region(slice(0, specimen.shape[0]), slice(0, specimen.shape[1])),
        points=0,
        tiles=1,
        reflects={},
        origin=(0, 0),
        pixel_um=specimen.pixel_um,
        offset=(0, 0),
        estimate=None,
        audits=(),
        audited_pixels=0,
        error=None,
        _confidence=np.full(specimen.shape, 255, np.uint8),
    )


def with_simulated_spectra(specimen: Specimen) -> Specimen:
    """From the labels' formulas. Classes that have no formula become unlabelled."""
    assert specimen.labels is not None
    eds = EdsSettings(spill=0.0)  # stored labels come from pixels much larger than the beam's reach
    labels = specimen.labels.copy()
    classes = specimen.classes
    known = [i for i, name in enumerate(classes) if name.casefold() in minerals()]
    lacking = (labels >= 0) & ~np.isin(labels, known)
    if lacking.sum() == (labels >= 0).sum():
        raise InputError("bad_file", f"{specimen.name} has no spectra, and no class whose formula is known")
    notes = [f"the spectra are simulated from the labels, {eds.counts:g} counts each"]
    for index, pixels in zip(*np.unique(labels[lacking], return_counts=True), strict=True):
        share = 100 * pixels / (labels >= 0).sum()
        notes.append(f"no formula for {classes[index]} ({share:.3g}% of labelled pixels); it is left out of scores")
    labels[lacking] = -1
    # An unlabelled pixel inside the specimen gives the spectrum of the nearest labelled one.
    nearest = ndimage.distance_transform_edt(labels < 0, return_distances=False, return_indices=True)
    phases = np.searchsorted(known, labels[tuple(nearest)]).astype(np.int16)
    if specimen.is_resin is not None:
        phases[specimen.is_resin] = len(known)
    formulas = [mineral(name).formula for name in (*(classes[i] for i in known), RESIN)]
    return replace(
        specimen,
        channels=eds.axis,
        measure=simulated_eds(phases, formulas, eds),
        beam_kv=eds.beam_kv,
        labels=labels,
        notes=(*specimen.notes, *notes),
        sources=np.array([*known, len(classes)], np.int16)[phases],
    )
