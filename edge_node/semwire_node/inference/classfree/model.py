"""The class-free bundle fitted to one run. The run's fields share its phases and its offset."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from semwire.errors import InputError
from semwire.messages import Phase, StartRun
from semwire_node.channels import ChannelMap
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.classfree.segmenter import ClassFreeSegmenter
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.model import Patch
from semwire_node.phases.binning import phase_bins
from semwire_node.phases.library import Library
from semwire_node.phases.registry import Registry


class ClassFreeModel:
    def __init__(self, bundle: Bundle, start: StartRun, library: Library) -> None:
        if start.kind != "counts":
            raise InputError(
                "model_mismatch", "phases are discovered from counts; for values, serve a trained bundle with --model"
            )
        self.bundle = bundle
        self.bins = phase_bins(start.channels)
        self.all_channels = ChannelMap.identity(len(start.channels))
        self.notes = library.check(start.channels, start.beam_kv)
        self.registry = Registry(start.channels, start.beam_kv, self.bins.size, library)
        self.given_offset = start.offset
        self.settled_offset = start.offset or (0, 0)

    @property
    def classes(self) -> Mapping[int, Phase]:
        return self.registry.phases

    def bytes_needed(self, pixels: int, points: int) -> int:
        return (200 + 4 * self.bundle.manifest.graph.k) * pixels + 2400 * points

    def reference(self, key: int) -> np.ndarray | None:
        return self.registry.reference(key)

    def state(self) -> Any:
        return {"registry": self.registry.state(), "offset": self.settled_offset}

    def restore(self, classes: Mapping[int, Phase], state: Any) -> None:
        if state is None:
            raise InputError("model_mismatch", "the run was made with a trained model")
        self.registry.restore(classes, state["registry"])
        self.settled_offset = state["offset"]

    def check_tile(self, image: np.ndarray) -> None:
        """Any image will do: its channels are averaged and its scale is estimated."""

    def for_strips(self) -> NoReturn:
        raise InputError(
            "model_mismatch", "the default model maps fields only; for strips, serve with --model timber or your own"
        )

    def segmenter(self, inputs: FieldInputs, patches: list[Patch]) -> ClassFreeSegmenter:
        return ClassFreeSegmenter(self, inputs, patches)
