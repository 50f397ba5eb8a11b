"""Training examples for the class-free model: its inputs at pixels of played scenes, and the right candidate."""

import logging
import os
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from tqdm import tqdm

from semwire_exporter.classfree.counts import MeasuredShares, made_up_shares
from semwire_exporter.classfree.network import ImageFeatures, Vote
from semwire_exporter.classfree.plays import play
from semwire_exporter.classfree.scenes import Scenes
from semwire_exporter.config import Config
from semwire_exporter.task import Task, training_device
from semwire_node.graph.joint import GraphSettings, JointGraph
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.classfree.evidence import Evidence, gather
from semwire_node.inference.classfree.greys import CANDIDATES
from semwire_node.inference.classfree.witness import PointWitness

_SIDE = 192
_WITH_MEASURED_SPECTRA = 0.6
_HELD_OUT_EVERY = 16
# Rows from each moment of a play: where the map's pixels vote, and where points hear their neighbours.
_PIXEL_ROWS = 640
_POINT_ROWS = 160
# Most pixels are easy. Rows are drawn by their doubt plus this, and weigh less in return.
_EASY = 0.04
_VALIDATION_ROWS = 32_768


class Rows(NamedTuple):
    """The first axis of each is the row. `evidence.py` in the node describes the first four."""

    edges: Tensor
    backing: Tensor
    candidates: Tensor
    context: Tensor
    patches: Tensor
    """The image around the pixel, and then around each of its points."""
    answers: Tensor
    """The row's weight, at the right candidate or else in the last column."""

    @classmethod
    def joined(cls, parts: Iterable[Iterable[np.ndarray]]) -> Rows:
        return cls(*(torch.from_numpy(np.concatenate(column)) for column in zip(*parts, strict=True)))

    def take(self, rows: Tensor | slice) -> Rows:
        return Rows(*(column[rows].float() for column in self))


class ClassFreeNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.image = ImageFeatures()
        self.vote = Vote()

    def forward(self, rows: Rows) -> tuple[Tensor, Tensor]:
        return self.vote(*self.vote_inputs(rows)).T, rows.answers

    def vote_inputs(self, rows: Rows) -> list[Tensor]:
        features = self.image(rows.patches.transpose(0, 1))
        evidence = [column.movedim(0, axis) for column, axis in zip(rows[:4], (1, 2, 1, 0), strict=True)]
        return [each.contiguous() for each in (*evidence, features[0], features[1:])]


def rows_of(
    witness: PointWitness, labels: np.ndarray, settings: GraphSettings, rng: np.random.Generator
) -> list[list[np.ndarray]]:
    """Parts of `Rows`, in float16. `labels` are the scene's, of which the field may be a corner."""
    view = witness.view
    image = witness.image
    graph = witness.placed.graph
    height, width = graph.shape
    truth = labels[:height, :width].ravel()
    at_points = (graph.yx[:, 0] * width + graph.yx[:, 1]).astype(np.int32)
    is_right = _right_phases(truth[at_points], view.raw.phases[: len(at_points), 0], truth.max() + 1, len(view.ids))
    if settings != graph.settings:
        graph = JointGraph(graph.shape, settings)
        sum(graph.extend(witness.placed.graph.yx))
    draws = (
        (np.arange(len(truth), dtype=np.int32), 1 - witness.voting.confidence, _PIXEL_ROWS, True),
        (at_points, 1 - view.raw.chances[: len(at_points), 0], _POINT_ROWS, False),
    )
    parts = []
    for choices, doubts, count, pooled in draws:
        odds = (doubts.astype(float) + _EASY) * (truth[choices] >= 0)
        if not odds.any():
            continue
        drawn = rng.choice(len(choices), count, p=odds / odds.sum())
        pixels = choices[drawn]
        seen = graph.nearest.points, graph.yx, image.planes, image.scale.spread, view.table
        evidence = Evidence(*gather(pixels, *seen, view.pooled if pooled else view.raw, pooled, 0))
        patches = image.planes.prepare(np.vstack([pixels, evidence.ends]).T.ravel())
        right = is_right[truth[pixels], evidence.phases]
        seats = np.where(right.any(axis=0), right.argmax(axis=0), CANDIDATES)
        # By the root, an easy scene counts for more than its few errors would, and a hopeless one for less.
        weights = np.sqrt(odds[odds > 0].mean()) / odds[drawn]
        inputs = [np.moveaxis(column, axis, 0) for column, axis in zip(evidence[:4], (1, 2, 1, 0), strict=True)]
        answers = np.eye(CANDIDATES + 1)[seats] * weights[:, None]
        columns = *inputs, patches.reshape(count, settings.k + 1, -1), answers
        parts.append([column.astype(np.float16) for column in columns])
    return parts


def _right_phases(truth: np.ndarray, found: np.ndarray, classes: int, phases: int) -> np.ndarray:
    """(classes, phases + 1), from the points: a class is its commonest phase, and any phase that is mostly of it."""
    met = np.zeros((classes, phases + 1))
    np.add.at(met, (truth[truth >= 0], found[truth >= 0]), 1)
    is_commonest = (met == met.max(axis=1, keepdims=True)) | (met == met.max(axis=0, initial=0))
    return is_commonest & (met > 0)


def _prepare_process() -> None:
    threadpool_limits(1)
    logging.disable(logging.WARNING)  # made-up scenes raise concerns


@cache
def _sources(config_json: str, folder: Path) -> tuple[Config, Scenes, MeasuredShares | None, Bundle]:
    config = Config.model_validate_json(config_json)
    measured = MeasuredShares(folder / config.spectra) if config.spectra else None
    return config, Scenes(config, folder), measured, Bundle("class-free", "cpu")


def _played_rows(config_json: str, folder: Path, number: int) -> list[list[np.ndarray]]:
    config, scenes, measured, bundle = _sources(config_json, folder)
    rng = np.random.default_rng([config.seed, number, 1])
    scene = scenes.draw(_SIDE, number % _HELD_OUT_EVERY == 0, rng)
    draw_shares = measured.draw if measured and rng.random() < _WITH_MEASURED_SPECTRA else made_up_shares
    moments = play(bundle, scene, draw_shares, rng)
    return [part for witness in moments for part in rows_of(witness, scene[1], config.graph, rng)]


class Plays(Task):
    """Scenes are played once, on all cores. Those for validation lie in the `held_out` share of the real maps."""

    def __init__(self, config: Config, folder: Path) -> None:
        count = max(config.simulated.specimens if config.simulated else 100, 2)
        self._size = config.training.crop_px**2
        kept: list[list[np.ndarray]] = []
        held_out: list[list[np.ndarray]] = []
        with ProcessPoolExecutor(min(os.cpu_count() or 1, count), initializer=_prepare_process) as pool:
            played = pool.map(partial(_played_rows, config.model_dump_json(), folder), range(count))
            for number, parts in enumerate(tqdm(played, "playing scenes", count, disable=None)):
                (kept if number % _HELD_OUT_EVERY else held_out).extend(parts)
        self._kept = Rows.joined(kept)
        self._held_out = Rows.joined(held_out)

    def network(self) -> ClassFreeNetwork:
        self._kept = Rows(*(column.to(training_device()) for column in self._kept))
        self._held_out = Rows(*(column.to(training_device()) for column in self._held_out))
        return ClassFreeNetwork()

    def draw(self, step: int, rng: np.random.Generator) -> Rows:
        rows = rng.integers(len(self._kept.answers), size=self._size)
        return self._kept.take(torch.as_tensor(rows, device=training_device()))

    def validation(self) -> list[Rows]:
        starts = range(0, len(self._held_out.answers), _VALIDATION_ROWS)
        return [self._held_out.take(slice(start, start + _VALIDATION_ROWS)) for start in starts]

    def held_out_error(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
        """The mean chance that is given to wrong answers, as a geometric one, so that calibration counts too."""
        logits, answers = map(torch.cat, zip(*pairs, strict=True))
        return float(1 - (-self.loss(logits, answers) / answers.sum()).exp())
