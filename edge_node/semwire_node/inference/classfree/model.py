"""The class-free bundle fitted to one run."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from semwire.errors import InputError
from semwire.wire.checks import check_lesson
from semwire.wire.messages import EnergyAxis, Phase, SplitPhase, StartRun, TeachPhase, UnteachPhase
from semwire_node.chemistry.formulas import composition_of_analysis
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.classfree.segmenter import ClassFreeSegmenter
from semwire_node.inference.classfree.shared import SharedFit
from semwire_node.inference.inputs import FieldInputs, Screening
from semwire_node.inference.model import Corrected, Correction, ExampleInput, Patch
from semwire_node.phases import teaching
from semwire_node.phases.binning import first_channel
from semwire_node.phases.library import Entry, Library, default_library
from semwire_node.screening.energy import on_run_scale


class ClassFreeModel:
    takes_library: ClassVar[bool] = True

    def __init__(self, bundle: Bundle, start: StartRun, library: Library | None = None) -> None:
        if not len(start.channels):
            raise InputError(
                "model_mismatch", "the default model needs channels; for images alone, serve a U-Net with --model"
            )
        if start.kind != "counts":
            raise InputError(
                "model_mismatch", "phases are discovered from counts; for values, serve a trained bundle with --model"
            )
        library = library or default_library()
        self.notes = library.check(start.channels, start.beam_kv)
        self.screening = Screening(first_channel(start.channels), skips_empty=False)
        self._start = start
        self._shared = SharedFit(bundle, start, library)

    @staticmethod
    def example(bundle: Bundle) -> ExampleInput:
        """Its channels are too few for chemistry, which has nothing to compile."""
        return ExampleInput(EnergyAxis(0.2, 0.04, 28))

    @property
    def classes(self) -> Mapping[int, Phase]:
        return self._shared.registry.phases

    def bytes_needed(self, pixels: int, points: int) -> int:
        return (220 + 4 * self._shared.bundle.manifest.graph.k) * pixels + 400 * points

    def reference(self, key: int) -> np.ndarray | None:
        reading = self._shared.registry.records[key].reading
        return reading.counts if reading else None

    def lessons(self) -> Sequence[Entry]:
        return [lesson.entry for lesson in self._shared.registry.corrections.lessons]

    def correct(self, correction: Correction) -> Corrected:
        registry = self._shared.registry
        match correction:
            case SplitPhase(undo=True):
                outcome = teaching.unsplit(registry, correction.phase)
            case SplitPhase():
                outcome = teaching.split(registry, correction.phase)
            case TeachPhase():
                outcome = teaching.teach(registry, self._lesson(correction), correction.points, correction.grey)
            case UnteachPhase():
                outcome = teaching.unteach(registry, correction.name)
        corrected = Corrected(*outcome)
        self._shared.edition += bool(corrected.moved)
        return corrected

    def _lesson(self, taught: TeachPhase) -> Entry:
        check_lesson(self._start, taught)
        if taught.wt_pct:
            composition_of_analysis(taught.wt_pct)
        counts = taught.counts.astype(float)
        if isinstance(self._start.channels, EnergyAxis):
            counts = on_run_scale(counts, self._start.channels, self._shared.conditions.energy)
        return Entry(taught.name, None, counts, self._start.channels, self._start.beam_kv, wt_pct=taught.wt_pct)

    def state(self) -> Any:
        return self._shared.state()

    def restore(self, classes: Mapping[int, Phase], state: Any) -> None:
        if state is None:
            raise InputError("model_mismatch", "the run was made with a trained model")
        self._shared.restore(classes, state)

    def check_tile(self, image: np.ndarray) -> None:
        """Any image will do: its scale is estimated, and what each channel is worth."""

    def segmenter(self, inputs: FieldInputs, patches: list[Patch]) -> ClassFreeSegmenter:
        return ClassFreeSegmenter(self._shared, inputs, patches)
