"""How much beam time adaptive dwells save against dot mapping, on closed maps and through the real client."""

import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
from tqdm import tqdm

import semwire
from semwire.maps.mirror import Result
from semwire.wire.messages import MAX_DWELL_S, SETTLE_S
from semwire_node.arrays import slices
from semwire_node.evaluation.baselines import bse_watershed, nearest_point
from semwire_node.evaluation.marking import Marker
from semwire_node.evaluation.scorecard import Scorecard
from semwire_node.evaluation.trials import in_label_frame
from semwire_node.instruments import sem
from semwire_node.instruments.dwelling import Dwelling
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.specimen import Specimen

DOT_MAPPING = 1 / 9
"""The share of pixels that labs measure today: a grid with a step of 3."""
RATIOS = (1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 30.0)


@dataclass(frozen=True)
class Saving:
    dot_mapping_s: float
    dot_mapping: list[Scorecard]
    """By seed: the better of nearest point and BSE watershed, measure by measure."""
    adaptive: dict[float, list[Scorecard]]
    """By the ratio of beam times, which rises, and by seed."""

    def on(self, measures: Sequence[str] = Scorecard._fields) -> float:
        """The median over seeds of the largest ratio up to which these measures all hold; 0 if they fail at once."""
        savings = []
        for seed, goal in enumerate(self.dot_mapping):
            holds = [
                (ratio, set(measures).isdisjoint(cards[seed].misses(goal))) for ratio, cards in self.adaptive.items()
            ]
            savings.append(max((ratio for ratio, _ in takewhile(lambda each: each[1], holds)), default=0.0))
        return float(np.median(savings))

    def to_json(self) -> dict[str, Any]:
        return {
            "dot_mapping_s": self.dot_mapping_s,
            "dot_mapping": [card._asdict() for card in self.dot_mapping],
            "adaptive": {f"{ratio:g}": [card._asdict() for card in cards] for ratio, cards in self.adaptive.items()},
            "savings": {name: self.on([name]) for name in Scorecard._fields},
        }

    def table(self) -> str:
        def row(title: str, cells: Sequence[str]) -> str:
            return f"{title:<26}" + "".join(f"{cell:>14}" for cell in cells)

        def medians(cards: list[Scorecard]) -> list[str]:
            return [f"{value:.2%}" for value in Scorecard.median_of(cards)]

        seeds = len(self.dot_mapping)
        lines = [
            row(
                f"median of {seeds} seed{'s' if seeds > 1 else ''}",
                [name.replace("_", " ") for name in Scorecard._fields],
            ),
            row(f"dot mapping, {self.dot_mapping_s:.3g} s", medians(self.dot_mapping)),
            *(row(f"adaptive, 1/{ratio:g} of that", medians(cards)) for ratio, cards in self.adaptive.items()),
            row("saving", [as_words(self.on([name])) for name in Scorecard._fields]),
            f"saving on all six: {as_words(self.on())}",
        ]
        return "\n".join(lines)


def as_words(saving: float) -> str:
    return f"{saving:g}x" if saving else "none"


class Trials:
    """Each is a run of its own on this worker, and is deleted afterwards."""

    def __init__(self, worker: semwire.Worker, specimen: Specimen) -> None:
        self._worker = worker
        self._specimen = specimen
        self.marker = Marker(specimen)
        self._grid = pattern("grid", specimen.shape, DOT_MAPPING, np.random.default_rng(0))
        self.dot_mapping_s = len(self._grid) * (MAX_DWELL_S + SETTLE_S)

    def saving(self, seeds: Sequence[int], ratios: Sequence[float] = RATIOS) -> Saving:
        adaptive: dict[float, list[Scorecard]] = {ratio: [] for ratio in sorted(ratios)}
        work = [(ratio, seed) for ratio in adaptive for seed in seeds]
        for ratio, seed in tqdm(work, unit=" maps", disable=None, leave=False):
            adaptive[ratio].append(self.marker.score(self.adaptive(self.dot_mapping_s / ratio, seed)))
        return Saving(self.dot_mapping_s, [self.dot_mapping(seed) for seed in seeds], adaptive)

    def dot_mapping(self, seed: int) -> Scorecard:
        result = self.plain(self._grid, MAX_DWELL_S, seed)
        yx = np.argwhere(result.measured)
        own = result.labels[result.measured]
        maps = nearest_point(self._specimen.shape, yx, own), bse_watershed(self._specimen.image, yx, own)
        meanings = self.marker.meanings(result)
        return Scorecard.best_of(
            self.marker.reference.score(meanings[in_label_frame(each, result.registration)]) for each in maps
        )

    def plain(self, yx: np.ndarray, dwell_s: float, seed: int) -> Result:
        measure = Dwelling(self._specimen, seed)
        with self._field(seed) as field:
            for part in slices(yx, 1000):
                field.add_points(part, measure(part, np.array(dwell_s)), dwell_s)
            return field.close()

    def adaptive(self, beam_s: float, seed: int) -> Result:
        with self._field(seed) as field:
            field.acquire(None, Dwelling(self._specimen, seed), beam_s=beam_s, patience_s=None, dead_points=None)
            return field.close()

    @contextmanager
    def _field(self, seed: int) -> Iterator[semwire.Field]:
        """The field's name sets its audits, so they change with the seed."""
        name = f"trial {uuid.uuid4().hex}"
        field = sem.start_run(self._worker, self._specimen, name).open_field(f"seed {seed}", self._specimen.shape)
        sem.scan(field, self._specimen)
        with warnings.catch_warnings(action="ignore", category=semwire.HealthWarning):
            yield field
        self._worker.delete_run(name)
