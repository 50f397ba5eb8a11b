"""The state of the instrument while a field was measured, as its input shows it."""

from collections.abc import Generator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from semwire.wire.messages import Concern, EnergyAxis, Registration, StartRun
from semwire_node.arrays import evenly, slices
from semwire_node.channels import ChannelMap
from semwire_node.inference.classfree.image import ImageView
from semwire_node.inference.inputs import FieldInputs
from semwire_node.screening import concerns
from semwire_node.screening.alignment import Sample
from semwire_node.screening.empties import CountRule, are_dim, empty_floor, find_holes
from semwire_node.screening.energy import EnergyTrack, track_energy
from semwire_node.screening.groups import rough_groups
from semwire_node.screening.peaks import Peaks
from semwire_node.screening.registration import FEWEST_POINTS, check_registration, register

_SAMPLE = 4000
_SAMPLE_FOR_A_TURN = 12_000
_SLICE_POINTS = 500
_FEWEST_TO_CHECK = 16
# The two can be compared only if spectra differ by this many nats a point, and greys by this many times the noise.
_LEAST_VARIETY = 0.15
_LEAST_SPREAD = 5.0
# And they are said not to fit only if the spectra differ plainly.
_PLAIN_VARIETY = 1.0


class Conditions(NamedTuple):
    registration: Registration
    rule: CountRule = CountRule()
    energy: EnergyTrack = EnergyTrack.steady()
    misfit: Concern | None = None
    """If the spectra do not fit the image."""
    is_unproven: bool = False
    """They do not seem to, but are too few to tell."""
    dwell_s: float = 0.0
    """Counts are compared as if all dwells were this long. It is 0 if none is known."""

    @classmethod
    def of(cls, saved: Any) -> Conditions:
        registration, rule, (times, scales, peaks, worst_kev), misfit, is_unproven, dwell_s = saved
        energy = EnergyTrack(times, scales, Peaks(*peaks), worst_kev)
        misfit = misfit and Concern(**misfit)
        return cls(Registration(**registration), CountRule(*rule), energy, misfit, is_unproven, dwell_s)

    def moves(self, start: StartRun) -> np.ndarray:
        """With which to read counts."""
        return self.energy.in_channels(start.channels) if isinstance(start.channels, EnergyAxis) else np.zeros((3, 0))

    def left_by(self, closed: Conditions) -> Conditions:
        """What the next field starts from. Its image is a new one, so the drift starts again."""
        return Conditions(
            self.registration if closed.misfit else replace(closed.registration, drift=()),
            closed.rule._replace(floor=0.0) if closed.rule.dim else self.rule,
            EnergyTrack.steady(closed.energy.latest, closed.energy.peaks),
            dwell_s=self.dwell_s or closed.dwell_s,
        )


def fit_conditions(
    inputs: FieldInputs, points: int, image: ImageView, start: StartRun, bins: ChannelMap, presumed: Conditions
) -> Generator[int, None, Conditions]:
    """From the field's first `points` points. Their order counts only if something has drifted."""
    counts = inputs.counts
    is_spectrum = isinstance(start.channels, EnergyAxis)
    order = np.argsort(inputs.yx[:points] @ (inputs.shape[1], 1)).astype(np.int32)
    sample = _sampled(order, counts.doses[order] > 0)
    dwell_s = presumed.dwell_s or float(inputs.dwells_s[:points].max())
    yields = inputs.yields(np.arange(len(inputs.yx)), dwell_s)
    doses = yields[sample]
    yield points
    floor = empty_floor(lambda rows: counts.read(sample[rows], bins), doses, is_spectrum)
    live = order[yields[order] > floor]
    conditions = presumed._replace(misfit=None, is_unproven=False, dwell_s=dwell_s)
    if isinstance(start.channels, EnergyAxis) and len(live):
        visits = inputs.visits
        times = np.flatnonzero((visits < points) & (yields[visits.clip(max=len(yields) - 1)] > floor))
        dose = float(counts.doses[:points].sum() / len(times))
        energy = yield from track_energy(
            times, dose, lambda at: counts.total_at(at, len(start.channels)), start.channels, presumed.energy
        )
        conditions = conditions._replace(energy=energy)
    moves = conditions.moves(start)
    if len(live) >= _FEWEST_TO_CHECK and image.scale.spread >= _LEAST_SPREAD:
        for most in (_SAMPLE, _SAMPLE_FOR_A_TURN):
            conditions = yield from _registered(conditions, inputs, evenly(live, most), image, start, bins)
            if conditions.registration.is_shift or len(live) <= most:
                break
    greys = image.share_at(conditions.registration.place(inputs.yx[sample], inputs.times[sample]))
    seen = np.isfinite(greys)
    earlier = presumed.rule._replace(floor=floor)
    sample = sample[seen]
    rule = find_holes(
        lambda rows: counts.read(sample[rows], bins, moves),
        doses[seen],
        greys[seen],
        inputs.times[sample],
        earlier,
        is_spectrum,
    )
    yield 3 * len(sample)
    return conditions._replace(rule=rule)


def _sampled(order: np.ndarray, has_counts: np.ndarray) -> np.ndarray:
    """Points with counts, as if there were no others; and about as large a share of those without."""
    with_counts = evenly(order[has_counts], _SAMPLE)
    share = (len(with_counts) + 1) / (np.count_nonzero(has_counts) + 1)
    without = order[~has_counts]
    return np.concatenate([with_counts, evenly(without, min(int(share * len(without)) + 1, 4 * _SAMPLE))])


def _registered(
    conditions: Conditions, inputs: FieldInputs, live: np.ndarray, image: ImageView, start: StartRun, bins: ChannelMap
) -> Generator[int, None, Conditions]:
    is_fixed = start.offset is not None
    spectra = []
    for part in slices(live, _SLICE_POINTS):
        spectra.append(inputs.counts.read(part, bins, conditions.moves(start)))
        yield 30 * len(part)
    groups = rough_groups(np.concatenate(spectra))
    yield 20 * len(live)
    if groups.variety < _LEAST_VARIETY:
        return conditions
    times = inputs.times[live]
    # A hole shows in its counts, whatever its spectrum.
    is_dim = are_dim(inputs.yields(live, conditions.dwell_s))
    labels = np.unique(2 * groups.chances.argmax(axis=1) + is_dim, return_inverse=True)[1]
    traits = np.column_stack([groups.chances, is_dim]).astype(float)
    sample = Sample(inputs.yx[live], times, traits, labels, inputs.shape, int(times.max()))
    levels = yield from image.levels()
    if is_fixed or len(live) < FEWEST_POINTS:
        found = check_registration(levels, sample, conditions.registration)
    else:
        found = yield from register(levels, sample, conditions.registration)
    is_plain = groups.variety >= _PLAIN_VARIETY
    misfit = concerns.swapped_axes(found.registration, inputs.shape)
    if is_plain and found.is_foreign:
        misfit = concerns.misregistered(found.explained, len(live), is_fixed)
    return conditions._replace(
        registration=found.registration, misfit=misfit, is_unproven=is_plain and found.is_unproven
    )
