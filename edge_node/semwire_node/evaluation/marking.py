"""Reading a closed map and its report's tables in a specimen's own classes."""

from dataclasses import replace
from typing import Any

import numpy as np

import semwire
from semwire.maps.mirror import Result
from semwire.mineralogy import Tables
from semwire_node.evaluation.scorecard import Reference, Scorecard
from semwire_node.evaluation.trials import class_names, in_label_frame
from semwire_node.instruments.specimen import Specimen


class Marker:
    def __init__(self, specimen: Specimen) -> None:
        assert specimen.labels is not None
        self.reference = Reference(specimen.labels, len(specimen.classes))
        self._specimen = specimen
        self._is_scored = specimen.labels >= 0

    def meanings(self, result: Result) -> np.ndarray:
        """The reference class of each label, or -1."""
        specimen = self._specimen
        yx = np.clip(result.registration.aim(np.argwhere(result.measured), 0), 0, np.array(specimen.shape) - 1)
        names = class_names(specimen, result, yx)
        spelling = {name.casefold(): index for index, name in reversed(list(enumerate(specimen.classes)))}
        meanings = np.full(max(names, default=0) + 2, -1)
        meanings[list(names)] = [spelling.get(name.casefold(), -1) for name in names.values()]
        return meanings

    def tables(self, result: Result) -> Tables:
        """Over the pixels that the reference labels, with its classes as the phases. One more holds the rest."""
        classes = (*self._specimen.classes, "none")
        meanings = self.meanings(result) % len(classes)
        labels = np.where(self._is_scored, meanings[in_label_frame(result.labels, result.registration)], -1)

        def in_classes(tallies: tuple[tuple[Any, ...], ...]) -> Any:
            return tuple(
                (int(meanings[said]), int(meanings[own]), *rest)
                for said, own, *rest in tallies
                if said in result.classes and own in result.classes
            )

        as_reference = replace(
            result,
            labels=labels.astype(np.int16),
            _confidence=in_label_frame(result._confidence, result.registration),
            classes={key: semwire.Phase(key, f"class {name}", "#000000") for key, name in enumerate(classes)},
            checks=in_classes(result.checks),
            audits=in_classes(result.audits),
            regions=None,
        )
        return Tables([as_reference])

    def score(self, result: Result) -> Scorecard:
        """Contacts are read from the report's table, and the rest from the map."""
        table = self.tables(result).contacts
        contacts = np.zeros((len(self._specimen.classes) + 1,) * 2)
        contacts[table["phase"], table["other"]] = table["boundary_pct"]
        labels = self.meanings(result)[in_label_frame(result.labels, result.registration)]
        return self.reference.score(labels, contacts)
