"""One specimen under one calibration: its model, its classes and its fields."""

import numpy as np

from semwire.codec import decode_request, encode
from semwire.errors import InputError
from semwire.messages import (
    MergePhases,
    OpenField,
    OpenStrip,
    Phase,
    Phases,
    Refine,
    RenamePhase,
    RunInfo,
    SetWeight,
    StartRun,
)
from semwire_node import VERSION
from semwire_node.engine.archived import ArchivedModel
from semwire_node.engine.context import Context
from semwire_node.engine.field import Field
from semwire_node.engine.legend import Legend
from semwire_node.engine.record import Record, StripRecord
from semwire_node.engine.refinement import repeats_of
from semwire_node.engine.strip import Strip
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.classfree.model import ClassFreeModel
from semwire_node.inference.model import Model
from semwire_node.inference.trained import TrainedModel
from semwire_node.inference.untrained import UntrainedModel
from semwire_node.packing import pack, unpack
from semwire_node.phases.library import Library, starter


def _model(start: StartRun, bundle: Bundle, library: Library | None) -> tuple[Model, str]:
    """The run's model, and the name of the library that names its phases."""
    if bundle.manifest.network.type == "untrained":
        return UntrainedModel(bundle, start), ""
    if bundle.manifest.network.type != "class-free":
        return TrainedModel(bundle, start), ""
    if not len(start.channels):
        raise InputError(
            "model_mismatch", "the default model needs channels; for images alone, serve a U-Net with --model"
        )
    library = library or starter()
    return ClassFreeModel(bundle, start, library), library.name


class Run:
    def __init__(self, start: StartRun, model: Model, made_with: dict[str, str], context: Context) -> None:
        self.start, self.model, self.made_with = start, model, made_with
        self.legend = Legend(model)
        self.fields: dict[str, Field | Strip] = {}
        self.edition = 0
        """Rises whenever `pack` would give something that a restart must not lose."""
        self._context = context
        self._followed = dict(model.classes)

    @classmethod
    def new(cls, start: StartRun, bundle: Bundle, library: Library | None, context: Context) -> "Run":
        model, named_from = _model(start, bundle, library)
        made_with = {"model": bundle.manifest.name, "library": named_from, "version": VERSION}
        return cls(start, model, made_with, context)

    @classmethod
    def unpack(cls, packed: bytes, bundle: Bundle, library: Library | None, context: Context) -> "Run":
        saved = unpack(packed)
        start, classes = decode_request(saved["start"]), {entry["id"]: Phase(**entry) for entry in saved["classes"]}
        assert isinstance(start, StartRun)
        try:
            model, _ = _model(start, bundle, library)
            model.restore(classes, saved["model"])
        except InputError:
            model = ArchivedModel(start.run, saved["made_with"]["model"], classes, saved["model"])
        run = cls(start, model, saved["made_with"], context)
        run.legend.names, run.legend.merges, run.legend.weights = saved["legend"]
        run.legend.relink()
        return run

    def pack(self) -> bytes:
        legend = self.legend.names, self.legend.merges, self.legend.weights
        classes, state = list(self.model.classes.values()), self.model.state()
        return pack(
            {
                "start": encode(self.start),
                "made_with": self.made_with,
                "classes": classes,
                "legend": legend,
                "model": state,
            }
        )

    def new_field(self, opening: OpenField | OpenStrip) -> Field | Strip:
        """It is not yet among `fields`."""
        if opening.field in self.fields:
            raise InputError("field_exists", f"run {opening.run} already has a field {opening.field}; use another name")
        if isinstance(opening, OpenStrip):
            return Strip.new(self.start, self.model, self.legend, opening, self._context)
        return Field.new(self.start, self.model, self.legend, opening, self._context, self.fields)

    def unpack_field(self, packed: bytes) -> Field | Strip:
        saved = unpack(packed)
        field: Field | Strip
        if "frontier" in saved:
            field = Strip(self.start, self.model, self.legend, StripRecord.unpack(saved), self._context)
        else:
            field = Field(self.start, self.model, self.legend, Record.unpack(saved), self._context, self.fields)
        self.fields[field.opening.field] = field
        return field

    @property
    def frames(self) -> list[Field]:
        """The fields that are not strips."""
        return [field for field in self.fields.values() if isinstance(field, Field)]

    def refine(self, write: Refine) -> Field:
        if not isinstance(target := self.fields[write.field], Field):
            raise InputError("bad_value", f"{write.field} is a strip, and stages run on fields")
        target.raise_failure()
        pipeline = self._context.pipeline
        if write.stages is None and not pipeline.all:
            raise InputError("bad_value", "the worker has no stages of its own; name some, or serve with --stage")
        stages = pipeline.all if write.stages is None else pipeline.complete(write.stages)
        for name in repeats_of(stages):
            other = self.fields.get(name)
            if not isinstance(other, Field) or other.opening.shape != target.opening.shape or not other.record.closing:
                raise InputError(
                    "bad_value", f"a repeat must be a closed field of the same shape, and {name!r:.60} is none"
                )
        target.refiner.ask(stages)
        return target

    def edit(self, write: RenamePhase | MergePhases | SetWeight) -> list[Field | Strip]:
        """Apply a user's change to the classes; returns the fields that have a new revision."""
        if isinstance(write, RenamePhase):
            self.legend.rename(write.phase, write.name)
        elif isinstance(write, MergePhases):
            self.legend.merge(write.phase, write.into)
        else:
            self.legend.weigh(write.phase, write.weight)
        for field in self.frames:
            if field.live:
                field.live.surveyed = -1
        return self._follow()

    def follow_model(self) -> list[Field | Strip]:
        """Pass on names that the model has changed; returns the fields that have a new revision."""
        if self._followed == self.model.classes:
            return []
        self._followed = dict(self.model.classes)
        return self._follow()

    def phases(self, ref: int) -> Phases:
        classes = self.legend.classes({key for field in self.frames for key in field.record.class_ids})
        row_of = {phase.id: row for row, phase in enumerate(classes)}
        points, spectra = np.zeros(len(classes), np.int64), np.zeros((len(classes), len(self.start.channels)))
        unmerged: dict[int, np.ndarray] = {}
        for field in self.frames:
            for key, (count, total) in field.phase_sums().items():
                points[row_of[self.legend.shown_as(key)]] += count
                spectra[row_of[self.legend.shown_as(key)]] += total
                unmerged[key] = unmerged.get(key, 0) + total
        pure = [total if (own := self.model.reference(key)) is None else own for key, total in unmerged.items()]
        references = np.array(pure, float).reshape(-1, spectra.shape[1])
        return Phases(
            ref, classes, points, spectra, references, np.array(list(map(self.legend.shown_as, unmerged)), np.int64)
        )

    def info(self, with_fields: bool) -> RunInfo:
        records = [field.record for field in self.fields.values()]
        start = self.start
        return RunInfo(
            start.run, start.pixel_um, start.channels, start.kind, start.beam_kv, start.offset, **self.made_with,
            field_count=len(records),
            open_fields=sum(record.state == "open" for record in records),
            points=sum(record.received.points for record in records),
            fields=tuple(field.info() for field in self.fields.values()) if with_fields else (),
        )  # fmt: skip

    def _follow(self) -> list[Field | Strip]:
        self.edition += 1
        remapped, revisions = self.legend.relink(), {field: field.revision for field in self.fields.values()}
        for field in revisions:
            field.follow_legend(remapped)
        return [field for field, revision in revisions.items() if field.revision != revision]
