"""Teaching the region network the mistakes of another model, and writing it as a bundle."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from semwire.errors import InputError
from semwire.mineralogy.regions import Regions
from semwire_exporter.checkpoint import DataFacts
from semwire_exporter.classfree.network import as_tensors
from semwire_exporter.config import Config
from semwire_exporter.onnx_files import check_difference, export_module, write_bundle
from semwire_exporter.regions.network import MultiView, multi_view_loss
from semwire_exporter.sources import load_specimens, shared_classes, split_specimens
from semwire_exporter.task import Task
from semwire_exporter.unet.warping import draw_transform, warp
from semwire_node.assembly import build_engine
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.inputs import unit_image
from semwire_node.inference.manifest import FUSIONS, Manifest, RegionNetwork
from semwire_node.instruments.local import LocalField
from semwire_node.instruments.patterns import PATTERNS, pattern
from semwire_node.instruments.specimen import Specimen
from semwire_node.instruments.textures import scatter
from semwire_node.stages.region_graph import SIZES, VIEWS, RegionGraph, region_graph
from semwire_node.stages.relabelling import class_indices

Example = tuple[RegionGraph, np.ndarray]
"""With (n, classes) pixels of each true class in each region."""
_CROP_PX = 256


class RegionRefiner(nn.Module):
    def __init__(self, config: Config, classes: int) -> None:
        super().__init__()
        self.views = MultiView(classes + SIZES, classes, config.model.channels)

    def forward(self, example: Example) -> tuple[Tensor, Tensor]:
        *graph, pixels = as_tensors(self, *example[0], example[1])
        return self.views(*graph).transpose(0, 1), pixels


def _weighted(pixels: Tensor) -> Tensor:
    """A region counts by the cube root of its area: specks matter, but less."""
    return pixels / pixels.sum(dim=1, keepdim=True).clamp(min=1) ** (2 / 3)


class RegionTask(Task):
    """The model is too good on what it was trained on to show its mistakes, so it maps changed copies of that."""

    def __init__(self, config: Config, folder: Path) -> None:
        self._config = config
        name = config.regions.refines
        self._bundle = Bundle(folder / name if (folder / name).exists() else name)
        specimens = load_specimens(config, folder)
        rng = np.random.default_rng(config.seed)
        classes, labels = shared_classes(specimens)
        self.facts: DataFacts = DataFacts(channels=(), classes=classes, beam_kv=None, image_offset=(), image_scale=())
        specimens = [replace(each, labels=own) for each, own in zip(specimens, labels, strict=True)]
        kept, held_out = split_specimens(specimens, config.training.held_out)
        count = config.regions.maps
        chosen = tqdm(
            np.r_[np.resize(kept, count), np.resize(held_out, max(1, count // 5))], desc="mapping", disable=None
        )
        examples = [self._example(specimens[index], rng) for index in chosen]
        self._examples = examples[:count]
        self._held_out = examples[count:]

    def network(self) -> RegionRefiner:
        return RegionRefiner(self._config, len(self.facts.classes))

    def draw(self, step: int, rng: np.random.Generator) -> Example:
        return self._examples[rng.integers(len(self._examples))]

    def validation(self) -> list[Example]:
        return self._held_out

    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        return multi_view_loss(outputs.transpose(0, 1), _weighted(answers), len(VIEWS))

    def held_out_error(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
        outputs, pixels = map(torch.cat, zip(*pairs, strict=True))
        chosen = outputs[:, len(VIEWS) + FUSIONS.index(self._config.regions.fusion)].argmax(dim=1, keepdim=True)
        weighted = _weighted(pixels)
        return 1 - float(weighted.gather(1, chosen).sum() / weighted.sum())

    def _example(self, specimen: Specimen, rng: np.random.Generator) -> Example:
        schedule = self._config.training
        classes = self.facts.classes
        if specimen.channels:
            corner = rng.integers(0, np.maximum(np.subtract(specimen.shape, _CROP_PX), 0) + 1)
            specimen = specimen.crop("crop", (corner[0], corner[1]), (_CROP_PX, _CROP_PX))
        else:
            specimen = self._changed(specimen, rng)
        field = LocalField(build_engine(self._bundle), specimen)
        if specimen.channels:
            fraction = schedule.max_fraction * 10 ** rng.uniform(-schedule.fraction_decades, 0)
            field.measure(pattern(rng.choice(PATTERNS), specimen.shape, fraction, rng), rng)
        result = field.close()
        regions, confidence = self._with_specks(result.labels, result.confidence, list(result.classes), rng)
        indices = class_indices(regions.label, result.classes, classes)
        if (indices < 0).all():
            raise InputError(
                "model_mismatch", f"{self._config.regions.refines} gives none of the classes {', '.join(classes)}"
            )
        assert specimen.labels is not None
        pairs = regions.numbers.astype(int) * (len(classes) + 1) + specimen.labels + 1
        pixels = np.bincount(pairs.ravel(), minlength=len(indices) * (len(classes) + 1)).reshape(len(indices), -1)[
            :, 1:
        ]
        return region_graph(regions, indices, len(classes), confidence), pixels.astype(np.float32)

    def _with_specks(
        self, labels: np.ndarray, confidence: np.ndarray, keys: list[int], rng: np.random.Generator
    ) -> tuple[Regions, np.ndarray]:
        """A few images show too few mistakes to learn from, so blots of a wrong class are added."""
        for _ in range(rng.poisson(self._config.regions.specks)):
            blot = np.zeros(labels.shape, bool)
            scatter(blot, 1, 1, np.exp(rng.uniform(0.3, 2.3)), rng.uniform(1, 3), rng)
            labels[blot] = rng.choice(keys)
            confidence[blot] = rng.uniform(0.4, 0.85)
        return Regions.of(labels), confidence

    def _changed(self, specimen: Specimen, rng: np.random.Generator) -> Specimen:
        changes = self._config.augment
        image = unit_image(specimen.image)
        shape = specimen.shape
        transform = draw_transform((np.array(shape) - 1) / 2, shape, changes, rng)
        gain = np.exp(rng.normal(0, changes.contrast) + rng.normal(0, changes.tint, image.shape[2]))
        mean = image.mean(axis=(0, 1), dtype=float)
        moved = image.std(dtype=float) * rng.normal(0, changes.brightness)
        assert specimen.labels is not None
        pixels, labels = warp(image, specimen.labels, transform, shape, gain, moved - mean * gain)
        return replace(specimen, image=(np.moveaxis(pixels, 0, 2) + mean).clip(0, 1).astype(np.float32), labels=labels)


@torch.no_grad()
def convert_regions(
    network: RegionRefiner, out: Path, config: Config, classes: tuple[str, ...], trained_on: str
) -> float:
    def example(side: int) -> list[Tensor]:
        rng = np.random.default_rng(side)
        regions = Regions.of(rng.integers(len(classes), size=(side, side)))
        return list(map(torch.from_numpy, region_graph(regions, regions.label, len(classes), rng.random((side, side)))))

    def verify(bundle: Bundle) -> float:
        graph = example(20)
        smooth = [n for n in range(len(VIEWS) + len(FUSIONS)) if n != len(VIEWS) + FUSIONS.index("majority")]
        exported = bundle["regions"](*(each.numpy() for each in graph))[0]
        return check_difference(exported[smooth], network.views(*graph).numpy()[smooth])

    manifest = Manifest(
        name=config.name, trained_on=trained_on, network=RegionNetwork(classes=classes, fusion=config.regions.fusion)
    )
    return write_bundle(out, manifest, {"regions": export_module(network.views, *example(9), dynamic=[0] * 6)}, verify)
