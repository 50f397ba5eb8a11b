"""When input is cause for concern, and what the user is told: the cause, the evidence and the remedy."""

import numpy as np

from semwire.wire.messages import Concern, Registration

_FEWEST_EMPTY = 5
_LEAST_EMPTY_SHARE = 0.02
DEAD_POINTS = 30
_LOW_COUNTS = 7
_FEWEST_FOR_A_DOSE = 40
_LEAST_OUTSIDE = 0.02
_TRACKED_KEV = 0.06
# An estimate of the drift is good to about this.
_DOUBT_KEV = 0.006


def empty_spectra(empty: int, points: int, dead_points: int, dose: float) -> Concern | None:
    """At a `dose` of a few counts, some spectra are empty by chance."""
    by_chance = 3 * points * np.exp(-0.7 * dose) if dose else 0
    is_many = empty >= by_chance + max(_FEWEST_EMPTY, _LEAST_EMPTY_SHARE * points)
    if not (is_many or dead_points >= DEAD_POINTS or 0 < empty == points):
        return None
    when = f", the last {dead_points:,} in a row" if DEAD_POINTS <= dead_points < points else ""
    return Concern(
        "empty_spectra",
        f"{empty:,} of {points:,} spectra are empty{when}, and not because they lie in holes. The detector or the beam "
        "was off, or those places were never mapped. They count for nothing, and pixels far from any other spectrum "
        "are unlabelled. Check the detector and measure there again, or exclude what was not to be mapped",
    )


def typical_dose(doses: np.ndarray) -> float:
    """A few long dwells among many short ones are enough to find the phases. It is 0 if too few points tell."""
    return float(np.quantile(doses, 0.75)) if len(doses) >= _FEWEST_FOR_A_DOSE else 0.0


def low_counts(dose: float) -> Concern | None:
    if not 0 < dose < _LOW_COUNTS:
        return None
    return Concern(
        "low_counts",
        f"the spectra have too few counts to tell phases apart: most have {dose:.0f} or fewer, where 10 are needed. "
        "Dwell longer or raise the beam current, and check that the detector is in and the working distance right",
    )


def misregistered(explained: float, points: int, is_fixed: bool) -> Concern:
    remedy = "Leave out the run's fixed offset, so that it is searched for, and check" if is_fixed else "Check"
    tried = "" if is_fixed else ", and no shift, turn or mirror image does better"
    return Concern(
        "misregistered",
        f"the spectra do not fit the image: over {points:,} points, the grey explains only {explained:.0%} of the "
        f"differences between them{tried}. So the map is unreliable. {remedy} that the spectra are from this field, "
        "that positions are (y, x) in its pixels, and that the image shows composition",
    )


def swapped_axes(registration: Registration, shape: tuple[int, int]) -> Concern | None:
    """On a square field a swap can be put right, but not on any other."""
    outside = 1 - min(shape) / max(shape)
    if abs(registration.matrix[0][0]) > 0.5 or outside < _LEAST_OUTSIDE:
        return None
    return Concern(
        "misregistered",
        f"the spectra fit the image only with y and x swapped. The map is corrected, but {outside:.0%} of the field "
        "is out of the beam's reach. Give positions as (row, column)",
    )


def energy_drift(worst_kev: float) -> Concern | None:
    if worst_kev <= _TRACKED_KEV + _DOUBT_KEV:
        return None
    return Concern(
        "energy_drift",
        f"the detector's energy scale has moved: peaks lie up to {1000 * worst_kev:.0f} eV from where the run began, "
        f"and more than {1000 * _TRACKED_KEV:.0f} eV cannot be put right reliably, so one mineral may get two names. "
        "Calibrate the detector, and start a new run",
    )
