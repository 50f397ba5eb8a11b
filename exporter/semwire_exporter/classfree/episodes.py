"""Training examples for the class-free model: a scene, measured at some points with noisy counts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage, special
from torch import Tensor, nn

from semwire_exporter.classfree.counts import MeasuredShares, detector_over, made_up_shares
from semwire_exporter.classfree.network import FEATURES, Chances, ImageFeatures, Vote, as_tensors
from semwire_exporter.classfree.scenes import Scene, Scenes
from semwire_exporter.config import Config
from semwire_exporter.task import Task
from semwire_node.graph.joint import GraphSettings, JointGraph
from semwire_node.inference.classfree.company import in_company
from semwire_node.inference.classfree.evidence import Beliefs, Evidence, beliefs_of, gather, pooled_beliefs
from semwire_node.inference.classfree.greys import CANDIDATES, GreyTable, grey_table
from semwire_node.inference.greyscale import GreyImage, estimate_scale
from semwire_node.instruments.patterns import pattern

_SIDE = 224
_POOL = 120
# Making an episode costs more than learning from it, so each is drawn from several times.
_STEPS_PER_EPISODE = 3
_AT_POINTS = 0.22
# Small scenes that are measured nearly everywhere, as in a fast element map.
_DENSE = 0.2
_DENSE_SIDE = 96
_DOSES = (8, 1500)
_WITH_MEASURED_SPECTRA = 0.6

DrawShares = Callable[[int, np.random.Generator], np.ndarray]


@dataclass(eq=False)
class Episode:
    planes: GreyImage
    spread: float
    graph: JointGraph
    table: GreyTable
    raw: Beliefs
    truth: np.ndarray
    pooled: Beliefs | None = None


@dataclass(frozen=True)
class Example:
    episode: Episode
    pixels: np.ndarray
    pooled: bool


class ClassFreeNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.image = ImageFeatures()
        self.vote = Vote()

    def forward(self, example: Example) -> tuple[Tensor, Tensor]:
        """Logits, and which candidate is right, for an example's pixels."""
        episode = example.episode
        if example.pooled and episode.pooled is None:
            with torch.no_grad():
                evidence, inputs = self.inputs(episode, own_pixels(episode), False)
                episode.pooled = pooled_beliefs(evidence.phases, Chances(self.vote)(*inputs).cpu().numpy())
        evidence, inputs = self.inputs(episode, example.pixels, example.pooled)
        right = evidence.phases == episode.truth[example.pixels]
        (answers,) = as_tensors(self, np.where(right.any(axis=0), right.argmax(axis=0), CANDIDATES))
        return self.vote(*inputs).T, answers

    def inputs(self, episode: Episode, pixels: np.ndarray, pooled: bool) -> tuple[Evidence, list[Tensor]]:
        graph = episode.graph
        beliefs = episode.pooled if pooled and episode.pooled else episode.raw
        seen = graph.nearest.points, graph.yx, episode.planes, episode.spread, episode.table
        evidence = Evidence(*gather(pixels, *seen, beliefs, pooled, 0))
        needed, places = np.unique(np.vstack([pixels, evidence.ends]), return_inverse=True)
        patches, places_tensor = as_tensors(self, episode.planes.prepare(needed), places.ravel())
        features = self.image(patches).index_select(0, places_tensor).reshape(-1, len(pixels), FEATURES)
        return evidence, [*as_tensors(self, *evidence[:4]), features[0], features[1:]]


def own_pixels(episode: Episode) -> np.ndarray:
    return (episode.graph.yx[:, 0] * episode.graph.shape[1] + episode.graph.yx[:, 1]).astype(np.int32)


def make_episode(
    scene: Scene, settings: GraphSettings, rng: np.random.Generator, draw_shares: DrawShares = made_up_shares
) -> Episode:
    grey, labels = scene
    shape = labels.shape
    whole = (slice(0, labels.shape[0]), slice(0, labels.shape[1]))
    planes = GreyImage.empty(np.ones(shape, bool))
    scale = estimate_scale(grey[..., None], planes.scanned)
    planes.load(grey[..., None], scale, whole)
    planes.prepare(np.arange(labels.size, dtype=np.int32))
    yx = _positions(planes, rng).astype(np.int32)
    graph = JointGraph(shape, settings)
    sum(graph.extend(yx))
    posterior, doses, truth = _measure(labels, yx, draw_shares, rng)
    raw = beliefs_of(posterior)
    around = graph.nearest.points[yx[:, 0] * shape[1] + yx[:, 1]]
    around = np.where(around < 0, np.arange(len(yx))[:, None], around)
    raw = Beliefs(*in_company(raw, doses, around, planes.smooth[yx[:, 0], yx[:, 1]], scale.spread))
    judged = raw.phases[:, 0].copy()
    table = grey_table(planes.bins[yx[:, 0], yx[:, 1]], judged, judged[around[:, 1]], posterior.shape[1])
    return Episode(planes, scale.spread, graph, table, raw, truth.ravel())


def _positions(planes: GreyImage, rng: np.random.Generator) -> np.ndarray:
    """A grid, random points, or points that crowd where the image is busy, as an adaptive sampler's do."""
    shape = planes.grey.shape
    kind = rng.choice(["grid", "random", "busy"], p=[0.4, 0.15, 0.45])
    fraction = np.exp(rng.uniform(*np.log((0.006, 0.13) if rng.random() < 0.85 else (0.0003, 0.4))))
    if max(shape) <= _DENSE_SIDE:
        return pattern("random", shape, min(1.0, rng.uniform(0.2, 1.5)), rng)
    if kind != "busy":
        return pattern(kind, shape, max(fraction, 4 / planes.grey.size), rng)
    edges = np.log1p(ndimage.gaussian_gradient_magnitude(planes.smooth, 1))
    rarity = np.bincount(planes.bins[..., 1].ravel())[planes.bins[..., 1]] ** -rng.uniform(0, 0.6)
    density = (ndimage.gaussian_filter(edges, rng.uniform(1, 4)) + 0.1) ** rng.uniform(0.5, 2) * rarity
    # Thresholding high-passed noise keeps points apart.
    noise = rng.random(shape)
    noise = special.ndtr((noise - ndimage.gaussian_filter(noise, 1.5)) / 0.27)
    chosen = np.argsort((noise / density).ravel())[: max(4, int(fraction * noise.size))]
    return np.stack(np.divmod(chosen, shape[1]), axis=1)


def _measure(
    labels: np.ndarray, yx: np.ndarray, draw_shares: DrawShares, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each point's phase probabilities from its counts, its dose, and the labels in the same numbering."""
    present, truth = np.unique(labels, return_inverse=True)
    count = len(present)
    spectra = draw_shares(count, rng)
    counts = detector_over(truth, spectra, _DOSES, rng)(yx, rng)
    # Discovery misses some of the phases that have only a point or two.
    sizes = np.bincount(truth[yx[:, 0], yx[:, 1]], minlength=count)
    found = (sizes > 0) & ((sizes >= 4) | (sizes == sizes.max()) | (rng.random(count) < 0.7))
    posterior = special.softmax(np.where(found, counts @ np.log(spectra).T + np.log(sizes + 1), -np.inf), axis=1)
    return posterior, counts.sum(axis=1), np.where(labels < 0, -1, truth)


class Episodes(Task):
    """The right-hand `held_out` share of every real map, and some simulated scenes, are kept for validation."""

    def __init__(self, config: Config, folder: Path) -> None:
        self._config = config
        self._scenes = Scenes(config, folder)
        self._measured = MeasuredShares(folder / config.spectra) if config.spectra else None
        self._episode: Callable[[int], Episode] = lru_cache(2 * _POOL)(lambda number: self._make(number, False))

    def network(self) -> ClassFreeNetwork:
        return ClassFreeNetwork()

    def draw(self, step: int, rng: np.random.Generator) -> Example:
        episode = self._episode(step // _STEPS_PER_EPISODE + int(rng.integers(_POOL)))
        if rng.random() < _AT_POINTS:
            pixels = own_pixels(episode)
            return Example(episode, self._labelled(episode, rng.choice(pixels, self._size // 2)), False)
        return Example(
            episode, self._labelled(episode, rng.integers(episode.truth.size, size=self._size)), rng.random() < 0.95
        )

    def validation(self) -> list[Example]:
        rng = np.random.default_rng(0)
        episodes = [self._make(number, True) for number in range(60)]
        return [Example(e, self._labelled(e, rng.integers(e.truth.size, size=3000)), False) for e in episodes]

    @property
    def _size(self) -> int:
        return self._config.training.crop_px**2

    @staticmethod
    def _labelled(episode: Episode, pixels: np.ndarray) -> np.ndarray:
        labelled = pixels[episode.truth[pixels] >= 0]
        return (labelled if len(labelled) else np.array([episode.truth.argmax()])).astype(np.int32)

    def _make(self, number: int, held_out: bool) -> Episode:
        rng = np.random.default_rng([self._config.seed, number, held_out, 1])
        draw_shares = (
            self._measured.draw if self._measured and rng.random() < _WITH_MEASURED_SPECTRA else made_up_shares
        )
        side = _DENSE_SIDE if rng.random() < _DENSE else _SIDE
        return make_episode(self._scenes.draw(side, held_out, rng), self._config.graph, rng, draw_shares)
