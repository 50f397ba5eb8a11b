"""A trained bundle, fitted to one run's channels, and its work on a field."""

import numpy as np

from semwire.errors import InputError
from semwire.wire.messages import Phase, StartRun
from semwire_node.arrays import Work
from semwire_node.channels import ChannelMap, match_channels
from semwire_node.graph.joint import GraphSettings, JointGraph
from semwire_node.inference.attention import layers
from semwire_node.inference.attention.segmenter import GatSegmenter
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.footing import Footing, as_reported
from semwire_node.inference.inputs import Batch, FieldInputs, Screening
from semwire_node.inference.model import ExampleInput, FixedClasses, Forgetful, Patch
from semwire_node.inference.windowed import WindowedNetwork
from semwire_node.phases.binning import first_channel
from semwire_node.phases.library import Library

# One call of the light U-Net then takes a few milliseconds, so other work does not wait long.
_TILE_PX = 512


class TrainedModel(FixedClasses):
    def __init__(self, bundle: Bundle, start: StartRun, library: Library | None = None) -> None:
        network = bundle.manifest.trained
        self.bundle = bundle
        self.network = network
        self.takes_points = bool(network.layers and (len(start.channels) or not network.unet))
        self.channels = ChannelMap.identity(len(start.channels))
        self.classes = {i: Phase(i, entry.name, entry.color) for i, entry in enumerate(network.classes)}
        if start.offset and any(start.offset):
            raise InputError("model_mismatch", "a trained model takes no offset; add it to the positions you send")
        if self.takes_points:
            if start.kind != network.kind and len(start.channels):
                raise InputError("model_mismatch", f"the run has {start.kind} but the model needs {network.kind}")
            self.channels = match_channels(start.channels, network.channels)
            if start.kind == "counts" and not network.unet and bundle.manifest.graph.reach_px is None:
                self.screening = Screening(first_channel(start.channels), skips_empty=True)
        elif len(start.channels):
            self.notes = (f"model {bundle.manifest.name} looks at the image alone; points are stored, but not used",)
        if start.beam_kv and network.beam_kv and abs(start.beam_kv - network.beam_kv) > 0.1 * network.beam_kv:
            self.notes = (
                f"run {start.run} uses {start.beam_kv:g} kV but the model was trained at {network.beam_kv:g} kV; "
                "line ratios differ, so labels may be wrong",
            )

    @staticmethod
    def example(bundle: Bundle) -> ExampleInput:
        network = bundle.manifest.trained
        return ExampleInput(network.channels, network.kind, len(network.image_scale))

    @property
    def _is_coarse(self) -> bool:
        return bool(self.network.unet or self.network.relief_px or self.bundle.manifest.graph.graph_stride > 1)

    def bytes_needed(self, pixels: int, points: int) -> int:
        graph = self.bundle.manifest.graph
        cells = pixels // graph.graph_stride**2
        logits = 4 * len(self.classes) * pixels // (self.network.unet.scale if self.network.unet else 1) ** 2
        numbering = 200 * points * self.takes_points
        attention = 4 * graph.k * cells + layers.bytes_needed(self.network.graph_layers, cells, min(points, cells))
        return 90 * pixels + logits * self._is_coarse + attention + numbering

    def check_tile(self, image: np.ndarray) -> None:
        if (have := image[0, 0].size) != (want := len(self.network.image_scale)):
            raise InputError("model_mismatch", f"the image has {have} channels but the model needs {want}")
        if image.dtype.kind == "f" and not -0.5 <= image.min() <= image.max() <= 1.5:
            raise InputError(
                "model_mismatch",
                f"the image spans {image.min():g} to {image.max():g} but a trained model reads float32 pixels as "
                "0 to 1; divide by the detector's full scale, or send uint8 or uint16",
            )

    def segmenter(self, inputs: FieldInputs, patches: list[Patch]) -> GatSegmenter | WindowedSegmenter:
        return (WindowedSegmenter if self._is_coarse else GatSegmenter)(self.bundle, self.channels, inputs, patches)


class WindowedSegmenter(Forgetful):
    def __init__(self, bundle: Bundle, channels: ChannelMap, inputs: FieldInputs, patches: list[Patch]) -> None:
        self.refresh: Work | None = None
        self.class_ids = range(len(bundle.manifest.trained.classes))
        self.graph = JointGraph(inputs.shape, GraphSettings())
        """At the image's own scale, for the sampler."""
        self.windowed = WindowedNetwork(bundle, inputs.shape, _TILE_PX)
        self._channels = channels
        self._inputs = inputs
        self._patches = patches
        self._blank = np.zeros((0, 0, len(bundle.manifest.trained.image_scale)), np.float32)

    @property
    def footing(self) -> Footing:
        return as_reported(self._inputs)

    def update(self, batch: Batch, closing: bool) -> Work:
        inputs = self._inputs
        scanned = self.graph.scanned.reshape(self.graph.shape)
        for window in batch.windows:
            scanned[window] = True
        yield from self.graph.extend(batch.yx)
        self.graph.clean()
        if len(batch.points):
            self.windowed.take_points(inputs, self._channels)
        for window in (yield from self.windowed.update(inputs.image if inputs.image.size else self._blank, batch)):
            labels, confidence = self.windowed.classify(window)
            shown = scanned[window]
            self._patches.append(
                Patch(self.graph.numbers(window)[shown], labels[shown], confidence[shown] / np.float32(255))
            )
            yield labels.size // 8
