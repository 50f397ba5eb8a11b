"""What `demo` and `replay` share: play a specimen to a worker and follow it as a subscriber."""

import numpy as np
from tqdm import tqdm

import semwire
from semwire_node.instruments import sem
from semwire_node.instruments.specimen import Specimen


def stream(endpoint: str, run: str, specimen: Specimen, yx: np.ndarray, rng: np.random.Generator) -> semwire.Result:
    """The closed field's map, as a subscriber holds it."""
    with semwire.connect(endpoint, timeout_s=600) as worker:
        field = sem.open_field(worker, specimen, run)
        with (
            semwire.subscribe(endpoint, run=run, field=field.name) as updates,
            tqdm(total=len(yx), unit=" points", disable=None, leave=False) as progress,
        ):
            sem.scan(field, specimen)
            for measured in sem.measure(field, specimen, yx, rng):
                progress.update(measured)
                if update := updates.poll():
                    progress.set_postfix_str(f"revision {update.revision} reflects {update.points}", refresh=False)
            revision = field.close().revision
            return next(update for update in updates if update.revision >= revision)


def summary(specimen: Specimen, result: semwire.Result) -> str:
    height, width = specimen.shape
    return "\n".join(
        [
            f"{specimen.name}: {height} x {width} pixels mapped from {result.points:,} points "
            f"({result.measured.mean():.1%}) in {result.revision} revisions",
            *([f"the points lie {result.offset} pixels off the image; the map is corrected"] * any(result.offset)),
            *(f"note: {note}" for note in specimen.notes),
        ]
    )
