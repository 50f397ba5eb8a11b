"""Training examples: crops of labelled maps, with points drawn afresh and joined by the node's own graph code."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from semwire.wire.messages import EnergyAxis
from semwire_exporter.checkpoint import DataFacts
from semwire_exporter.config import Config
from semwire_exporter.gat.guided import GuidedNetwork, MarkedEmbedding
from semwire_exporter.gat.network import SpectrumEmbedding, gat_layers, joint_features
from semwire_exporter.sources import load_specimens, shared_channels, shared_classes
from semwire_exporter.task import Task
from semwire_node.channels import match_channels, rebin
from semwire_node.graph.joint import JointGraph
from semwire_node.inference.inputs import unit_image
from semwire_node.instruments.patterns import PATTERNS, pattern

_VALIDATION_FRACTIONS = (0.01, 0.04, 0.11)
_VALIDATION_PIXELS = 150_000


@dataclass(frozen=True)
class Example:
    pixels: np.ndarray
    points: np.ndarray
    edges: np.ndarray
    lengths: np.ndarray
    labels: np.ndarray


class GatNetwork(nn.Module):
    def __init__(self, config: Config, data: DataFacts) -> None:
        super().__init__()
        size = config.model
        image = len(data.image_scale)
        classes = len(data.classes)
        self.embedding: nn.Module
        self.layers: nn.Module
        if size.architecture == "thesis":
            self.embedding = SpectrumEmbedding(len(data.channels), size.embedding)
            self.layers = gat_layers(image + size.embedding, classes, size.layers, size.channels, size.heads)
        else:
            self.embedding = MarkedEmbedding(len(data.channels), size.embedding)
            self.layers = GuidedNetwork(image, size.embedding, classes, size.layers, size.channels, size.heads)

    def forward(self, example: Example) -> tuple[Tensor, Tensor]:
        """The logits and labels of an example's labelled pixels."""
        device = next(self.parameters()).device
        pixels, points, edges, lengths, labels = (torch.as_tensor(a, device=device) for a in vars(example).values())
        logits = self.layers(joint_features(pixels, self.embedding(points)), edges, lengths[:, None])
        return logits[: len(labels)][labels >= 0], labels[labels >= 0]


class Examples(Task):
    """The right-hand `held_out` share of every map is kept for validation and never trained on."""

    def __init__(self, config: Config, folder: Path) -> None:
        self._config = config
        self._specimens = specimens = load_specimens(config, folder)
        self._images = [unit_image(specimen.image) for specimen in specimens]
        classes, self._labels = shared_classes(specimens)
        channels = config.channels or shared_channels(specimens)
        self._channel_maps = [match_channels(specimen.channels, channels) for specimen in specimens]
        self._splits = [max(1, int(s.shape[1] * (1 - config.training.held_out))) for s in specimens]
        grey = np.concatenate(
            [im[:, :split].reshape(-1, im.shape[2]) for im, split in zip(self._images, self._splits, strict=True)]
        )
        beams = {specimen.beam_kv for specimen in specimens}
        self.facts: DataFacts = DataFacts(
            channels=channels,
            classes=classes,
            beam_kv=beams.pop() if len(beams) == 1 else None,
            image_offset=tuple(grey.mean(axis=0, dtype=float).round(6)),
            image_scale=tuple((1 / np.maximum(grey.std(axis=0, dtype=float), 1e-4)).round(6)),
        )

    def network(self) -> GatNetwork:
        return GatNetwork(self._config, self.facts)

    def draw(self, step: int, rng: np.random.Generator) -> Example:
        schedule = self._config.training
        index = int(rng.integers(len(self._specimens)))
        room = np.array([self._specimens[index].shape[0], self._splits[index]])
        size = np.minimum(schedule.crop_px, room)
        corner = rng.integers(0, room - size + 1)
        # Even on a logarithmic scale, since a map gains as much from 1 to 2% as from 20 to 40%.
        fraction = schedule.max_fraction * 10 ** rng.uniform(-schedule.fraction_decades, 0) * (rng.random() > 0.01)
        return self._example(index, corner, size, fraction, rng, augment=True)

    def validation(self) -> list[Example]:
        rng = np.random.default_rng(self._config.seed)
        examples = []
        for index, (specimen, split) in enumerate(zip(self._specimens, self._splits, strict=True)):
            width = specimen.shape[1] - split
            height = min(specimen.shape[0], max(32, _VALIDATION_PIXELS // len(self._specimens) // width))
            corner = np.array([(specimen.shape[0] - height) // 2, split])
            size = np.array([height, width])
            examples += [self._example(index, corner, size, f, rng, augment=False) for f in _VALIDATION_FRACTIONS]
        return examples

    def _example(
        self,
        index: int,
        corner: np.ndarray,
        size: np.ndarray,
        fraction: float,
        rng: np.random.Generator,
        augment: bool,
    ) -> Example:
        shape = int(size[0]), int(size[1])
        window = tuple(slice(start, start + side) for start, side in zip(corner, shape, strict=True))
        yx = pattern(rng.choice(PATTERNS), shape, fraction, rng)
        pixels = (
            self._images[index][window].reshape(size.prod(), -1) - self.facts.image_offset
        ) * self.facts.image_scale
        counts = self._specimens[index].measure(yx + corner, rng)
        points = self._channel_maps[index].apply(counts)
        if augment:
            pixels, points = self._augment(pixels, points, rng)
        graph = JointGraph(shape, self._config.graph)
        graph.scan((slice(0, shape[0]), slice(0, shape[1])))
        sum(graph.extend(yx.astype(np.int32)))
        return Example(
            pixels.astype(np.float32), points, *graph.edges(), self._labels[index][window].ravel().astype(int)
        )

    def _augment(
        self, pixels: np.ndarray, points: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Another day on the instrument: other grey settings, dose, sensitivities and energy calibration."""
        augment = self._config.augment
        channels = self.facts.channels
        pixels = pixels * np.exp(rng.normal(0, augment.contrast)) + rng.normal(0, augment.brightness)
        points = rng.binomial(np.rint(points).astype(int), augment.least_dose ** rng.random())
        gain = rng.normal(0, augment.channel_gain, len(channels))
        if isinstance(channels, EnergyAxis):
            edges = channels.edges_kev
            points = rebin(edges + rng.normal(0, augment.calibration_kev), edges).apply(points)
            gain = ndimage.gaussian_filter1d(gain, 8) * 5
        return pixels, (points * np.exp(gain)).astype(np.float32)
