"""One specimen under one calibration: its model, its classes and its fields."""

import numpy as np

from semwire.errors import InputError
from semwire.messages import MergePhases, OpenField, Phases, RenamePhase, SetWeight, StartRun
from semwire_node.engine.field import Field
from semwire_node.engine.legend import Legend
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.classfree.segmenter import ClassFreeModel
from semwire_node.inference.gat import GatModel
from semwire_node.inference.model import Model
from semwire_node.phases.library import Library, starter


class Run:
    def __init__(self, start: StartRun, bundle: Bundle, library: Library | None) -> None:
        self.start = start
        trained = bundle.manifest.network.type == "gat"
        self.model: Model = GatModel(bundle, start) if trained else ClassFreeModel(bundle, start, library or starter())
        self.legend = Legend(self.model)
        self.fields: dict[str, Field] = {}
        self._followed = dict(self.model.classes)

    def open_field(self, opening: OpenField) -> Field:
        if opening.field in self.fields:
            raise InputError("field_exists", f"run {opening.run} already has a field {opening.field}; use another name")
        self.fields[opening.field] = Field(self.start, self.model, self.legend, opening)
        return self.fields[opening.field]

    def edit(self, write: RenamePhase | MergePhases | SetWeight) -> list[Field]:
        """Apply a user's change to the classes; returns the fields that have a new revision."""
        before = {key: self.legend.shown_as(key) for key in self.model.classes}
        if isinstance(write, RenamePhase):
            self.legend.rename(write.phase, write.name)
        elif isinstance(write, SetWeight):
            self.legend.weigh(write.phase, write.weight)
            for field in self.fields.values():
                field.survey_again()
        else:
            self.legend.merge(write.phase, write.into)
        return self._follow([key for key, shown in before.items() if self.legend.shown_as(key) != shown])

    def follow_model(self) -> list[Field]:
        """Pass on names that the model has changed; returns the fields that have a new revision."""
        if self._followed == self.model.classes:
            return []
        self._followed = dict(self.model.classes)
        return self._follow([])

    def phases(self, ref: int) -> Phases:
        classes = self.legend.classes({key for field in self.fields.values() for key in field.class_ids})
        row_of = {phase.id: row for row, phase in enumerate(classes)}
        points, spectra = np.zeros(len(classes), np.int64), np.zeros((len(classes), len(self.start.channels)))
        for field in self.fields.values():
            for key, (count, total) in field.phase_sums().items():
                points[row_of[self.legend.shown_as(key)]] += count
                spectra[row_of[self.legend.shown_as(key)]] += total
        return Phases(ref, classes, points, spectra)

    def _follow(self, remapped: list[int]) -> list[Field]:
        revisions = {field: field.revision for field in self.fields.values()}
        for field in revisions:
            field.follow_legend(remapped)
        return [field for field, revision in revisions.items() if field.revision != revision]
