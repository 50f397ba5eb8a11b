"""The field-wide estimates of the class-free model: phases, offset, grey levels and names.

They are made from the points sorted by coordinate, so arrival order leaves no trace in them.
"""

from collections.abc import Callable, Generator

import numpy as np

from semwire_node.arrays import Work, slices
from semwire_node.inference.classfree.greys import estimate_offset
from semwire_node.inference.classfree.view import PhaseView
from semwire_node.inference.greyscale import GreyImage
from semwire_node.inference.inputs import positions
from semwire_node.phases.counting import Mixture, distance, shares, tempered
from semwire_node.phases.discovery import Read, discover, evenly
from semwire_node.phases.registry import PhaseRegistry

SLICE_POINTS = 256
_OFFSET_POINTS = 6000
_NAMING_POINTS = 200


def fit_phases(
    read: Read, order: np.ndarray, beside: np.ndarray, registry: PhaseRegistry, offset: tuple[int, int]
) -> Generator[int, None, tuple[PhaseView, Mixture]]:
    """A view of the points `order`, and what they add to each of its phases. `beside` indexes `order`."""
    known, known_ids = registry.settled, registry.settled_ids
    found = yield from discover(lambda rows: read(order[rows]), beside, known)
    added = Mixture(found.phases.sums.copy(), found.phases.sizes.copy())
    added.sums[: len(known_ids)] -= known.sums
    added.sizes[: len(known_ids)] -= known.sizes
    ids = known_ids + registry.identify(found.phases.take(slice(len(known_ids), None)), known_ids)
    view = PhaseView(found, ids, offset)
    for part in slices(order, SLICE_POINTS):
        view.believe(part, tempered(read(part)))
        yield 40 * len(part)
    return view, added


def fit_offset(view: PhaseView, picture: GreyImage, yx: np.ndarray, order: np.ndarray) -> Work:
    sample = evenly(order, _OFFSET_POINTS)
    view.offset = yield from estimate_offset(picture, yx[sample], view.raw.phases[sample, 0], view.offset)


def name_phases(
    view: PhaseView,
    picture: GreyImage,
    yx: np.ndarray,
    order: np.ndarray,
    around: np.ndarray,
    read: Read,
    total: Callable[[np.ndarray], np.ndarray],
    registry: PhaseRegistry,
    rows: range,
    afresh: bool = False,
) -> Work:
    """Name those of the phases `rows` that have many more counts than they were last named from, or if
    `afresh` not many fewer. `around` holds the nearest points of each of `order`.
    """
    labels, spectra, dark = view.raw.phases[order, 0], {}, set()
    everywhere = evenly(order, _NAMING_POINTS)
    usual_counts = np.median(read(everywhere).sum(axis=1))
    for row in rows:
        # Adaptive points crowd at edges, where spectra blend; those among their own kind are purer.
        company = (view.raw.phases[around[labels == row], 0] == row).sum(axis=1)
        members = evenly(
            order[labels == row][company >= np.percentile(company if len(company) else 0, 70)], _NAMING_POINTS
        )
        if len(members):
            counts = read(members)
            misfit = distance(tempered(counts), shares(view.found.phases.sums[row]), np.inf)[0]
            pure = misfit <= np.percentile(misfit, 70)
            if counts[pure].sum() >= (0.5 if afresh else 1.5) * registry.counts_read(view.ids[row]):
                spectra[view.ids[row]] = total(members[pure])
                grey = np.median(picture.smooth[positions(yx[members], view.offset, picture.scanned.shape)])
                others = picture.smooth[positions(yx[everywhere], view.offset, picture.scanned.shape)]
                if np.median(counts.sum(axis=1)) < 0.35 * usual_counts and grey < np.percentile(others, 75) - 4:
                    dark.add(view.ids[row])
        yield 60 * len(members) + len(order) // 20
    yield from registry.describe(spectra, dark)
