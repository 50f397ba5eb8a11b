"""What `demo` and `replay` share: play a specimen to a worker and follow it as a subscriber."""

import numpy as np
from tqdm import tqdm

import semwire
from semwire_node.arrays import slices
from semwire_node.instruments import sem
from semwire_node.instruments.specimen import Specimen

_PATIENCE_S = 600


def stream(
    worker: semwire.Worker, run: str, specimen: Specimen, sampling: str, fraction: float, seed: int
) -> semwire.Result:
    """The closed field's map, as a subscriber holds it."""
    rng, points = np.random.default_rng(seed), max(1, round(fraction * specimen.shape[0] * specimen.shape[1]))
    points = points if specimen.positions is None else len(specimen.positions)
    field = sem.open_field(worker, specimen, run)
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
            field.acquire(None, measure, budget=points, batch=max(50, points // 100), patience_s=_PATIENCE_S)
        else:
            for yx in slices(specimen.fixed_points(sampling, fraction, rng), 500):
                field.add_points(yx, measure(yx))
        revision = field.close(_PATIENCE_S).revision
        return next(update for update in updates if update.revision >= revision)


def summary(specimen: Specimen, result: semwire.Result) -> str:
    height, width = specimen.shape
    lines = [
        f"{specimen.name}: {height} x {width} pixels mapped from {result.points:,} points "
        f"({result.measured.mean():.1%}) in {result.revision} revisions"
    ]
    if any(result.offset):
        lines.append(f"the points lie {result.offset} pixels off the image; the map is corrected")
    if estimate := result.estimate:
        lines.append(
            f"by {estimate.audits} audit points it differs from a full EDS map on {estimate.error:.1%} of pixels "
            f"(95% interval {estimate.low:.1%} to {estimate.high:.1%})"
        )
    return "\n".join(lines + [f"note: {note}" for note in specimen.notes])
