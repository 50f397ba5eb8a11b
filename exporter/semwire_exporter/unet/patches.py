"""Training a U-Net on rotated patches, with rare classes weighted up."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from semwire.errors import InputError
from semwire_exporter.checkpoint import Checkpoint, DataFacts
from semwire_exporter.config import Config
from semwire_exporter.sources import load_specimens, shared_channels, shared_classes, split_specimens
from semwire_exporter.task import Task
from semwire_exporter.unet.arrangement import Arrangement, CellGraph, Patches
from semwire_exporter.unet.networks import IMAGENET_MEAN, IMAGENET_STD, Vgg16UNet
from semwire_exporter.unet.warping import class_shares, draw_transform, warp
from semwire_node.channels import match_channels
from semwire_node.inference.cells import Cells
from semwire_node.inference.inputs import FieldInputs, unit_image
from semwire_node.instruments.patterns import PATTERNS, pattern
from semwire_node.instruments.specimen import Specimen

_VALIDATION_SIDE = 640
_SAMPLE_SIDE = 192


class PatchTask(Task):
    def __init__(self, config: Config, folder: Path) -> None:
        self._config = config
        self._folder = folder
        self._start: Checkpoint | None = None
        self._specimens = load_specimens(config, folder)
        self._step = 0
        self._kept, self._held_out = split_specimens(self._specimens, config.training.held_out)
        classes, self._labels = self._read_labels(self._specimens)
        areas = sum(
            np.bincount(self._labels[i].ravel() + 1, minlength=len(classes) + 1)[1 : len(classes) + 1]
            for i in self._kept
        )
        weights = np.maximum(areas, 1) ** -config.training.class_weighting
        self._weights = torch.tensor(weights * np.sum(areas) / (weights * areas).sum(), dtype=torch.float32)
        self._rare = [np.argwhere(labels[::4, ::4] > 0) * 4 for labels in self._labels]
        self.facts: DataFacts = self._facts(classes)
        unet = Arrangement(config, self.facts).unet
        self._scale = unet.scale
        self._multiple = math.lcm(unet.stride, config.graph.graph_stride)
        if config.unet.place == "before" and config.graph.graph_stride % unet.scale:
            raise InputError("bad_value", f"graph.graph_stride must be a multiple of the U-Net's scale, {unet.scale}")

    def _read_labels(self, specimens: list[Specimen]) -> tuple[tuple[str, ...], list[np.ndarray]]:
        return shared_classes(specimens)

    def _answers(self, labels: np.ndarray) -> np.ndarray:
        return class_shares(labels, self._scale, len(self.facts.classes))

    def _facts(self, classes: tuple[str, ...]) -> DataFacts:
        config = self._config
        kept = [self._specimens[i] for i in self._kept]
        grey = np.concatenate([unit_image(each.image[::5, ::5]).reshape(-1, each.image[0, 0].size) for each in kept])
        mean = grey.mean(axis=0, dtype=float)
        spread = np.maximum(grey.std(axis=0, dtype=float), 1e-4)
        if config.unet.imagenet and len(mean) == 3:
            mean = np.array(IMAGENET_MEAN)
            spread = np.array(IMAGENET_STD)
        measured = [each for each in kept if each.channels and config.unet.place != "alone"]
        if config.unet.place != "alone" and not measured:
            raise InputError("bad_file", "none of the training data has points for the graph; use place = 'alone'")
        facts = DataFacts(
            channels=(config.channels or shared_channels(measured)) if measured else (),
            classes=classes,
            beam_kv=None,
            image_offset=tuple(mean.round(6)),
            image_scale=tuple((1 / spread).round(6)),
        )
        if not measured or measured[0].kind == "counts":
            return facts
        self.facts = facts
        rng = np.random.default_rng(config.seed)
        graphs = [self._graph(each, each.shape, np.eye(2, 3), 0.1, rng) for each in measured[:8]]
        values = np.abs(np.concatenate([graph.points for graph in graphs if graph]))
        return facts.model_copy(update={"value_scale": max(float(np.median(values)), 1e-9)})

    def start_from(self, start: Checkpoint) -> None:
        """Take its U-Net. One before a graph stays as it is, so that without points the result is the same."""
        if not start.data or start.data.classes != self.facts.classes:
            raise InputError("bad_value", f"the checkpoint to start from must know {', '.join(self.facts.classes)}")
        scaling = {key: getattr(start.data, key) for key in ("image_offset", "image_scale")}
        self._start, self.facts = start, self.facts.model_copy(update=scaling)

    def network(self) -> Arrangement:
        network = Arrangement(self._config, self.facts)
        if isinstance(network.unet, Vgg16UNet) and self._config.unet.imagenet:
            network.unet.load_imagenet(self._folder / self._config.unet.imagenet)
        if self._start:
            weights = {key[5:]: value for key, value in self._start.best_weights.items() if key.startswith("unet.")}
            try:
                network.unet.load_state_dict(weights)
            except RuntimeError:
                raise InputError("bad_value", "the checkpoint to start from has another kind of U-Net") from None
            network.frozen = network.place == "before"
            network.unet.requires_grad_(not network.frozen)
        return network.to(memory_format=torch.channels_last)

    def draw(self, step: int, rng: np.random.Generator) -> Patches:
        side = -(-self._config.training.crop_px // self._multiple) * self._multiple
        index = int(rng.choice(self._kept))
        rare = self._rare[index]
        room = np.array(self._specimens[index].shape)
        # Half of the patches lie around a pixel that is not of the first class.
        centre = rng.choice(rare) + rng.uniform(-0.4, 0.4, 2) * side if len(rare) and rng.random() < 0.5 else None
        inset = np.minimum(0.4 * side, room / 2)
        centre = np.clip(rng.uniform(0, room) if centre is None else centre, inset, room - inset)
        return self._patch(
            index, (side, side), draw_transform(centre, (side, side), self._config.augment, rng), rng, True
        )

    def batch(self, step: int, crops: int, rng: np.random.Generator) -> list[Patches]:
        self._step, drawn = step, [self.draw(step, rng) for _ in range(crops)]
        images, answers = (np.concatenate([getattr(each, key) for each in drawn]) for key in ("images", "answers"))
        return [Patches(images, [each.graphs[0] for each in drawn], answers)]

    def validation(self) -> list[Patches]:
        rng = np.random.default_rng(self._config.seed)
        patches = []
        for index in self._held_out:
            shape = (-(-np.minimum(self._specimens[index].shape, _VALIDATION_SIDE) // self._multiple)) * self._multiple
            patches.append(self._patch(index, (int(shape[0]), int(shape[1])), np.eye(2, 3), rng, False))
        return patches

    def samples(self) -> Tensor:
        if self._start:  # they are of the pictures that the U-Net was made for
            return self._start.samples
        rng = np.random.default_rng(self._config.seed)
        side = _SAMPLE_SIDE
        indices = self._kept[np.linspace(0, len(self._kept) - 1, 32).astype(int)]
        centres = [rng.choice(self._rare[i]) if len(self._rare[i]) else np.zeros(2) for i in indices]
        shifts = [np.c_[np.eye(2), np.maximum(centre - side / 2, 0)] for centre in centres]
        patches = [self._patch(i, (side, side), shift, rng, False) for i, shift in zip(indices, shifts, strict=True)]
        return torch.from_numpy(np.concatenate([patch.images for patch in patches])).half()

    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        """Weighted cross-entropy, plus one minus the mean Dice overlap."""
        logs = outputs.log_softmax(dim=1)
        weights = self._weights.to(outputs.device)[:, None, None]
        entropy = -(logs * answers * weights).sum() / answers.sum().clamp(min=1)
        found = logs.exp() * answers.sum(dim=1, keepdim=True)
        axes = (0, 2, 3)
        dice = (2 * (found * answers).sum(axes) + 1) / ((found + answers).sum(axes) + 1)
        return len(answers) * (entropy + 1 - dice.mean())

    def held_out_error(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
        """One minus the mean IoU of the classes after the first."""
        hits, either = torch.zeros(2, len(self.facts.classes))
        for outputs, answers in pairs:
            found = (outputs == outputs.amax(dim=1, keepdim=True)) * answers.sum(dim=1, keepdim=True)
            hits += (found * answers).sum((0, 2, 3)).cpu()
            either += (found + answers - found * answers).sum((0, 2, 3)).cpu()
        return 1 - float((hits / either)[1:].nanmean().nan_to_num())

    def _patch(
        self, index: int, shape: tuple[int, int], transform: np.ndarray, rng: np.random.Generator, augment: bool
    ) -> Patches:
        specimen = self._specimens[index]
        changes = self._config.augment
        schedule = self._config.training
        image = specimen.image.reshape(*specimen.shape, -1)
        gain = np.array(self.facts.image_scale) * unit_image(np.ones((1, 1), image.dtype)).item()
        bias = -np.multiply(self.facts.image_offset, self.facts.image_scale)
        if augment:
            gain = gain * np.exp(rng.normal(0, changes.tint, len(gain)))
            contrast = np.exp(rng.normal(0, changes.contrast))
            gain = gain * contrast
            bias = bias * contrast + rng.normal(0, changes.brightness)
        pixels, labels = warp(image, self._labels[index], transform, shape, gain, bias)
        graph = None
        if specimen.channels and self.facts.channels:
            fraction = schedule.max_fraction * 10 ** (rng.uniform(-schedule.fraction_decades, 0) if augment else -0.3)
            graph = self._graph(specimen, shape, transform, fraction, rng, changes.faulty_values * augment)
        return Patches(pixels[None], [graph], self._answers(labels)[None])

    def _graph(
        self,
        specimen: Specimen,
        shape: tuple[int, int],
        transform: np.ndarray,
        fraction: float,
        rng: np.random.Generator,
        faulty: float = 0.0,
    ) -> CellGraph | None:
        yx = pattern(rng.choice(PATTERNS), shape, fraction, rng)
        source = np.rint(yx @ transform[:, :2].T + transform[:, 2]).astype(int)
        inside = ((source >= 0) & (source < specimen.shape)).all(axis=1)
        if not inside.any():
            return None
        data = specimen.measure(source[inside], rng)
        if specimen.kind == "values" and rng.random() < faulty:  # a sensor that gives noise, alone or on its signal
            noise = rng.normal(0, (self.facts.value_scale or 1) * 10 ** rng.uniform(0, 2.7), data.shape)
            data = (data * (rng.random() < 0.3) + noise).astype(np.float32)
        inputs = FieldInputs(shape, specimen.kind, len(specimen.channels))
        graph = self._config.graph
        inputs.add_points(yx[inside].astype(np.int32), data)
        channels = match_channels(specimen.channels, self.facts.channels)
        cells = tuple(-(-side // graph.graph_stride) for side in shape)
        return CellGraph.of(
            inputs, Cells(inputs, channels, cells, graph.graph_stride, self._config.model.relief_px), graph
        )
