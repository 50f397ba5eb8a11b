"""A run's phases with their summed spectra, gathered from its targets."""

from collections import Counter

import numpy as np

from semwire.wire.messages import Phases
from semwire_node.engine.target import PhaseSums, RunScope


class PhaseTotals:
    def __init__(self, scope: RunScope) -> None:
        self._scope = scope
        self._class_ids: set[int] = set()
        self._points: Counter[int] = Counter()
        self._spectra: dict[int, np.ndarray] = {}

    def add(self, part: PhaseSums) -> None:
        self._class_ids.update(part.class_ids)
        for key, (points, spectrum) in part.sums.items():
            self._points[key] += points
            self._spectra[key] = self._spectra.get(key, 0) + spectrum

    def reply(self, ref: int) -> Phases:
        table = self._scope.classes
        channels = len(self._scope.start.channels)
        classes = table.classes(self._class_ids)
        row_of = {phase.id: row for row, phase in enumerate(classes)}
        points = np.zeros(len(classes), np.int64)
        spectra = np.zeros((len(classes), channels))
        references = np.zeros((len(self._spectra), channels))
        for index, (key, spectrum) in enumerate(self._spectra.items()):
            row = row_of[table.shown_as(key)]
            points[row] += self._points[key]
            spectra[row] += spectrum
            pure = self._scope.model.reference(key)
            references[index] = spectrum if pure is None else pure
        reference_ids = np.array([table.shown_as(key) for key in self._spectra], np.int64)
        lessons = self._scope.model.lessons()
        return Phases(
            ref,
            classes,
            points,
            spectra,
            references,
            reference_ids,
            taught=tuple((lesson.name, lesson.wt_pct) for lesson in lessons),
            taught_counts=np.array([lesson.counts for lesson in lessons]) if lessons else None,
        )
