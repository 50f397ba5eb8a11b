"""What `demo` and `replay` share: play a specimen to a worker and follow it as a subscriber."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from tqdm import tqdm

import semwire
from semwire.errors import InputError
from semwire.wire import limits
from semwire.wire.messages import MAX_DWELL_S
from semwire_node.instruments import sem
from semwire_node.instruments.dwelling import Dwelling
from semwire_node.instruments.specimen import Specimen

Stages = list[dict[str, str]] | None
"""To ask of a running worker."""
_TIMEOUT_S = 600
# A file waits for the worker. Its empty spectra are places that were never mapped, and no reason to stop.
_AS_A_FILE: dict[str, Any] = {"patience_s": None, "dead_points": None}
_PART_SIDE = 2048
_NAME_CHARS = 180
# What a worker may take for one part's points: this much for each, and this much for each channel that has counts.
_PART_BYTES = 250e6
_POINT_BYTES = 650
_CHANNEL_BYTES = 3


@dataclass(frozen=True)
class Sampling:
    pattern: str
    fraction: float
    seed: int
    beam_s: float | None = None
    """With it, dwells are planned and `fraction` is not used."""
    dwell_s: float = MAX_DWELL_S
    """What a pixel's counts took."""

    def is_planned(self, specimen: Specimen) -> bool:
        return bool(self.beam_s) or (self.pattern == "adaptive" and self.fraction < 1 and specimen.positions is None)


def stream(worker: semwire.Worker, run: str, specimen: Specimen, sampling: Sampling, stages: Stages) -> semwire.Result:
    """The closed map, as a subscriber holds it. A specimen too large for one field goes as several."""
    if sampling.beam_s and (sampling.pattern != "adaptive" or specimen.positions is not None):
        raise InputError("bad_value", "--beam-s plans its own points, so it needs adaptive sampling of a full map")
    height, width = specimen.shape
    part_shape = _part_shape(specimen, sampling)
    if part_shape == specimen.shape:
        return _stream_field(worker, run, specimen, (0, 0), sampling, stages)
    planes = {"labels": np.int16, "measured": bool, "_confidence": np.uint8}
    whole: dict[str, Any] = {name: np.zeros(specimen.shape, dtype) for name, dtype in planes.items()}
    points = 0
    dwell_s = 0.0
    health = list[semwire.Concern]()
    classes = dict[int, semwire.Phase]()
    fields = []
    for top, left in product(range(0, height, part_shape[0]), range(0, width, part_shape[1])):
        part = specimen.crop(f"{specimen.name[:_NAME_CHARS]} at {top}, {left}", (top, left), part_shape)
        beam_s = sampling.beam_s and sampling.beam_s * part.shape[0] * part.shape[1] / (height * width)
        own = replace(sampling, seed=sampling.seed + top + left, beam_s=beam_s)
        fields.append(_stream_field(worker, run, part, (top, left), own, stages).field)
    # A later part may have given an earlier one's phase a better name, or have shown two to be one.
    for name in fields:
        result = worker.run(run).field(name).result(_TIMEOUT_S)
        window = tuple(slice(start, start + side) for start, side in zip(result.origin, part_shape, strict=True))
        for key in planes:
            whole[key][window] = getattr(result, key)
        if result.regions is not None:
            regions = whole.setdefault("regions", np.zeros(specimen.shape, np.int32))
            regions[window] = result.regions + regions.max() * (result.regions > 0)
        points += result.points
        dwell_s += result.dwell_s
        health += result.health
        classes |= result.classes
    return replace(
        result,
        **whole,
        classes=classes,
        points=points,
        dwell_s=dwell_s,
        health=tuple(health),
        origin=(0, 0),
        estimate=None,
        defects=(),
        diagram=None,
    )


def _part_shape(specimen: Specimen, sampling: Sampling) -> tuple[int, int]:
    """Parts are equal and wide, for a file is read by rows."""
    height, width = specimen.shape
    if specimen.positions is not None:
        return height, width
    most_pixels = 2.0 * _PART_SIDE**2
    if not sampling.beam_s:
        row = np.stack([np.full(width, height // 2), np.arange(width)], axis=1)[:: 1 + width // 200]
        filled = np.count_nonzero(specimen.measure(row, np.random.default_rng(0))) / len(row)
        most_pixels = min(most_pixels, _PART_BYTES / (sampling.fraction * (_POINT_BYTES + _CHANNEL_BYTES * filled)))
    if height * width <= most_pixels and max(height, width) <= limits.FIELD_SIDE:
        return height, width
    columns = math.ceil(width / math.ceil(width / _PART_SIDE))
    most_rows = min(most_pixels / columns, _PART_SIDE)
    return math.ceil(height / math.ceil(height / most_rows)), columns


def _stream_field(
    worker: semwire.Worker, run: str, specimen: Specimen, origin: tuple[int, int], sampling: Sampling, stages: Stages
) -> semwire.Result:
    is_planned = sampling.is_planned(specimen)
    field = sem.start_run(worker, specimen, run).open_field(specimen.name, specimen.shape, origin, live=is_planned)
    with worker.subscribe(run=run, field=field.name) as updates:
        sem.scan(field, specimen)
        if sampling.beam_s:
            _plan_dwells(field, specimen, sampling, sampling.beam_s)
        elif is_planned:
            _plan_points(field, specimen, sampling)
        else:
            _send_points(field, specimen, sampling)
        field.close(_TIMEOUT_S)
        revision = (field.refine(stages, _TIMEOUT_S) if stages else field.result(_TIMEOUT_S)).revision
        return next(each for each in updates if isinstance(each, semwire.Result) and each.revision >= revision)


def _plan_dwells(field: semwire.Field, specimen: Specimen, sampling: Sampling, beam_s: float) -> None:
    with tqdm(total=beam_s, bar_format="{l_bar}{bar}| {n:.1f} of {total:g} s", disable=None, leave=False) as progress:
        field.acquire(
            None,
            Dwelling(specimen, sampling.seed, sampling.dwell_s),
            beam_s=beam_s,
            max_dwell_s=sampling.dwell_s,
            progress=lambda done: progress.update(done.beam_s - progress.n),
            **_AS_A_FILE,
        )


def _plan_points(field: semwire.Field, specimen: Specimen, sampling: Sampling) -> None:
    rng = np.random.default_rng(sampling.seed)
    points = round(sampling.fraction * specimen.has_own_spectrum().sum())
    with tqdm(total=points, unit=" points", disable=None, leave=False) as progress:

        def measure(yx: np.ndarray) -> np.ndarray:
            progress.update(len(yx))
            return specimen.measure(yx, rng)

        field.acquire(None, measure, budget=max(points, 1), **_AS_A_FILE)


def _send_points(field: semwire.Field, specimen: Specimen, sampling: Sampling) -> None:
    rng = np.random.default_rng(sampling.seed)
    points = specimen.fixed_points(sampling.pattern, sampling.fraction, rng)
    with tqdm(total=len(points), unit=" points", disable=None, leave=False) as progress:
        for yx, counts in sem.measured(specimen, points, rng):
            field.add_points(yx, counts)
            progress.update(len(yx))


def summary(specimen: Specimen, result: semwire.Result) -> str:
    height, width = specimen.shape
    source = f"mapped from {result.points:,} points ({result.measured.mean():.1%} of pixels have counts)"
    lines = [f"{specimen.name}: {height} x {width} pixels {source if specimen.channels else 'as the file labels them'}"]
    lines[0] += f", with {result.dwell_s:.3g} s of dwell" if result.dwell_s else ""
    lines += [f"warning: {result.error}"] if result.error else []
    if not result.registration.is_identity:
        lines.append(f"the points lie {_off_the_image(result)}; the map is corrected")
    if result.classes and (unlabelled := np.mean(result.labels < 0)):
        lines.append(f"{unlabelled:.1%} of the pixels are no specimen or far from any spectrum, and are left out")
    is_full_map = specimen.positions is None and result.points >= specimen.has_own_spectrum().sum()
    if (estimate := result.estimate) and (result.dwell_s or not is_full_map):
        lines.append(
            f"by {estimate.audits} audit points it differs from a full EDS map on {estimate.error:.1%} of pixels "
            f"(95% interval {estimate.low:.1%} to {estimate.high:.1%})"
        )
    return "\n".join(lines + [f"note: {note}" for note in specimen.notes])


def _off_the_image(result: semwire.Result) -> str:
    registration = result.registration
    matrix = np.array(registration.matrix)
    words = [f"{result.offset} pixels off the image"]
    if np.linalg.det(matrix) < 0:
        words.append("mirrored, or with y and x swapped")
    elif registration.matrix != semwire.Registration.matrix:
        turn = np.degrees(np.arctan2(matrix[1, 0] - matrix[0, 1], np.trace(matrix)))
        words.append(f"turned by {turn:.1f}° and scaled by {np.linalg.det(matrix) ** 0.5:.3f}")
    if registration.drift:
        ends = registration.place_exactly(np.zeros((2, 2)), np.array([0, result.points]))
        words.append(f"drifting by {np.linalg.norm(ends[1] - ends[0]):.1f} pixels")
    return ", ".join(words)
