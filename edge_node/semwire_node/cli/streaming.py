"""What `demo` and `replay` share: play a specimen to a worker and follow it as a subscriber."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from tqdm import tqdm

import semwire
from semwire_node.arrays import slices
from semwire_node.instruments import sem
from semwire_node.instruments.specimen import Specimen

Stages = list[dict[str, str]] | None
"""To ask of a running worker."""
_PATIENCE_S = 600
_PART_SIDE = 2048


def stream(
    worker: semwire.Worker,
    run: str,
    specimen: Specimen,
    sampling: str,
    fraction: float,
    seed: int,
    stages: Stages = None,
) -> semwire.Result:
    """The closed map, as a subscriber holds it. A specimen too large for one field goes as several."""
    height, width = specimen.shape
    if specimen.positions is not None or height * width <= 2 * _PART_SIDE**2:
        return _stream_field(worker, run, specimen, (0, 0), sampling, fraction, seed, stages)
    planes = {"labels": np.int16, "measured": bool, "_confidence": np.uint8}
    whole: dict[str, Any] = {name: np.zeros(specimen.shape, dtype) for name, dtype in planes.items()}
    points = 0
    health = list[semwire.Concern]()
    classes = dict[int, semwire.Phase]()
    for top, left in product(range(0, height, _PART_SIDE), range(0, width, _PART_SIDE)):
        part = specimen.crop(f"{specimen.name} at {top}, {left}", (top, left), (_PART_SIDE, _PART_SIDE))
        result = _stream_field(worker, run, part, (top, left), sampling, fraction, seed + top + left, stages)
        for name, plane in whole.items():
            plane[top : top + _PART_SIDE, left : left + _PART_SIDE] = getattr(result, name)
        if result.regions is not None:
            regions = whole.setdefault("regions", np.zeros(specimen.shape, np.int32))
            regions[top : top + _PART_SIDE, left : left + _PART_SIDE] = result.regions + regions.max() * (
                result.regions > 0
            )
        points = points + result.points
        health += result.health
        classes = classes | result.classes
    return replace(
        result,
        **whole,
        classes=classes,
        points=points,
        health=tuple(health),
        origin=(0, 0),
        estimate=None,
        defects=(),
        diagram=None,
    )


def _stream_field(
    worker: semwire.Worker,
    run: str,
    specimen: Specimen,
    origin: tuple[int, int],
    sampling: str,
    fraction: float,
    seed: int,
    stages: Stages,
) -> semwire.Result:
    rng = np.random.default_rng(seed)
    points = max(1, round(fraction * specimen.shape[0] * specimen.shape[1]))
    points = points if specimen.positions is None else len(specimen.positions)
    field = sem.start_run(worker, specimen, run).open_field(specimen.name, specimen.shape, origin)
    with (
        worker.subscribe(run=run, field=field.name) as updates,
        tqdm(total=points, unit=" points", disable=None, leave=False) as progress,
    ):

        def measure(yx: np.ndarray) -> np.ndarray:
            progress.update(len(yx))
            return specimen.measure(yx, rng)

        sem.scan(field, specimen)
        if sampling == "adaptive" and specimen.positions is None:
            # A file can wait for the worker, where a beam would rather go on with a grid.
            # Its empty spectra are places that were never mapped, and no reason to stop.
            batch = max(50, points // 100)
            field.acquire(None, measure, budget=points, batch=batch, patience_s=_PATIENCE_S, dead_points=None)
        else:
            for yx in slices(specimen.fixed_points(sampling, fraction, rng), 500):
                field.add_points(yx, measure(yx))
        field.close(_PATIENCE_S)
        revision = (field.refine(stages, _PATIENCE_S) if stages else field.result(_PATIENCE_S)).revision
        return next(each for each in updates if isinstance(each, semwire.Result) and each.revision >= revision)


def summary(specimen: Specimen, result: semwire.Result) -> str:
    height, width = specimen.shape
    lines = [
        f"{specimen.name}: {height} x {width} pixels mapped from {result.points:,} points "
        f"({result.measured.mean():.1%})"
    ]
    lines += [f"warning: {result.error}"] if result.error else []
    if not result.registration.is_identity:
        lines.append(f"the points lie {_off_the_image(result)}; the map is corrected")
    if result.classes and (unlabelled := np.mean(result.labels < 0)):
        lines.append(f"{unlabelled:.1%} of the pixels are no specimen or far from any spectrum, and are left out")
    if estimate := result.estimate:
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
