"""The sampler's gain: how much one more point will put right, in pixels weighted for the whole scorecard.

It is learned by trying. The shipped class-free model maps a scene; a few probes, far apart, are
measured; and each is credited with the change in correct pixels around it.
"""

from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from skimage.measure import label
from skimage.segmentation import find_boundaries
from torch import Tensor, nn
from tqdm import trange

from semwire_exporter.classfree.counts import made_up_shares
from semwire_exporter.classfree.network import as_tensors
from semwire_exporter.classfree.plays import as_specimen
from semwire_exporter.classfree.scenes import Scene, Scenes
from semwire_exporter.config import Config
from semwire_exporter.onnx_files import check_difference, export_module, write_bundle
from semwire_exporter.task import Task
from semwire_node.assembly import build_engine
from semwire_node.evaluation.scorecard import SMALL_PX
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.manifest import Manifest, PlainNetwork
from semwire_node.instruments.local import LocalField
from semwire_node.sampling.features import FEATURES

_SIDE = 200
_MOST_POINTS = 0.12
_DOSES = (30, 2000)
# Of a scene's whole weight: for every pixel alike, for rare phases, for small grains, and for contacts.
_PARTS = (0.3, 0.35, 0.2, 0.15)

Sample = tuple[np.ndarray, np.ndarray]


class Gain(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(FEATURES, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features).reshape(-1).clamp(-8, 7).exp()


class GainNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gain = Gain()

    def forward(self, sample: Sample) -> tuple[Tensor, Tensor]:
        features, gained = as_tensors(self, *sample)
        return self.gain(features), gained


def _rough_gain(features: np.ndarray) -> np.ndarray:
    """Doubt times area: enough to lead the scenes through states like those the learned gain will meet."""
    return (features[:, 0] + features[:, 19] ** 2 + features[:, 25] ** 2) / features[:, 9]


def _scorecard_weights(truth: np.ndarray) -> np.ndarray:
    """What each pixel is worth, with a mean of at most 1."""
    grains = label(truth, background=-1, connectivity=1)
    areas = np.bincount(grains.ravel())[grains]
    rarity = (np.bincount(truth.ravel())[truth] / truth.size + 0.002) ** -0.6
    is_small = (areas >= SMALL_PX[0]) & (areas <= SMALL_PX[1])
    parts = np.ones(truth.shape), rarity, is_small * 8 / areas, find_boundaries(truth)
    return np.sum([share * part / max(part.mean(), 0.02) for share, part in zip(_PARTS, parts, strict=True)], axis=0)


def _probe(bundle: Bundle, scene: Scene, rng: np.random.Generator) -> list[Sample]:
    _, labels = scene
    truth = np.unique(labels, return_inverse=True)[1]
    specimen = as_specimen(scene, made_up_shares, _DOSES, rng, may_mix_doses=True)
    local = LocalField(build_engine(bundle, gain=_rough_gain), specimen)
    field = local.live
    weights = _scorecard_weights(truth) * (labels >= 0)
    samples = []
    local.measure_adaptively(60, rng)
    while (points := len(field.inputs.yx)) < _MOST_POINTS * labels.size:
        before = local.result().labels + 1  # unlabelled pixels are one more phase
        assert field.sampler is not None
        gain_map = field.sampler.gain_map
        # One probe in each of some squares, drawn more often where gain is likely, and never two side by side.
        reach = int(1.3 * (labels.size / points) ** 0.5) + 2
        pixels, odds, _ = gain_map.first_looks
        order = np.argsort(-np.log(odds + 1e-12) - rng.gumbel(size=len(odds)) * rng.uniform(0.2, 1))
        free = np.ones(labels.shape, bool)
        probes = list[int]()
        for pixel in pixels[order[odds[order] > 0]][:1500].tolist():
            y, x = divmod(pixel, labels.shape[1])
            if free[y, x] and len(probes) < 0.12 * points:
                free[max(0, y - reach) : y + reach, max(0, x - reach) : x + reach] = False
                probes.append(pixel)
        if not probes:
            break
        features = gain_map.features(np.array(probes, np.int32))[0]
        yx = np.stack(np.divmod(probes, labels.shape[1]), axis=1)
        local.measure(yx, rng)
        after = local.result(refreshed=False).labels + 1
        pairs = np.stack([before, after]).astype(int) * (truth.max() + 1) + truth
        votes = np.bincount(pairs.ravel(), minlength=(max(before.max(), after.max()) + 1) * (truth.max() + 1))
        meaning = votes.reshape(-1, truth.max() + 1).argmax(axis=1)
        change = ((meaning[after] == truth).astype(int) - (meaning[before] == truth)) * weights
        owner = np.full(labels.shape, -1)
        owner[yx[:, 0], yx[:, 1]] = np.arange(len(yx))
        away, nearest = ndimage.distance_transform_edt(owner < 0, return_indices=True)
        gained = np.bincount(owner[tuple(nearest)].ravel(), (change * (away < 2 * reach)).ravel(), len(yx))
        samples.append((features, gained.astype(np.float32)))
    return samples


class Probes(Task):
    def __init__(self, config: Config, folder: Path) -> None:
        scenes = Scenes(config, folder)
        bundle = Bundle("class-free")
        count = config.simulated.specimens if config.simulated else 100
        self._size = config.training.crop_px**2
        self._held_out = list[Sample]()
        kept = list[Sample]()
        for number in trange(count, desc="probing scenes", disable=None):
            rng = np.random.default_rng([config.seed, number, 2])
            held_out = number % 8 == 1
            (self._held_out if held_out else kept).extend(_probe(bundle, scenes.draw(_SIDE, held_out, rng), rng))
        self._features, self._gained = map(np.concatenate, zip(*kept, strict=True))

    def network(self) -> GainNetwork:
        return GainNetwork()

    def draw(self, step: int, rng: np.random.Generator) -> Sample:
        rows = rng.integers(len(self._gained), size=self._size)
        return self._features[rows], self._gained[rows]

    def validation(self) -> list[Sample]:
        features, gained = map(np.concatenate, zip(*self._held_out, strict=True))
        return [(features, gained)]

    def loss(self, outputs: Tensor, answers: Tensor) -> Tensor:
        """Least where the output is the mean gain, like a Poisson loss, but bounded though gains can be negative."""
        return (outputs - (answers + 1) * (outputs + 1).log()).sum()

    def errors(self, outputs: Tensor, answers: Tensor) -> Tensor:
        """The share of all gain that lies outside the best-ranked fifth of the probes."""
        best = outputs.argsort(descending=True)[: len(outputs) // 5]
        return 1 - answers[best].sum(dim=0, keepdim=True) / answers.sum()


@torch.no_grad()
def convert_gain(network: GainNetwork, out: Path, name: str, trained_on: str) -> float:
    features = torch.rand(500, FEATURES, generator=torch.Generator().manual_seed(0))

    def verify(bundle: Bundle) -> float:
        return check_difference(bundle["gain"](features.numpy())[0], network.gain(features).numpy())

    manifest = Manifest(name=name, trained_on=trained_on, network=PlainNetwork(type="gain"))
    return write_bundle(out, manifest, {"gain": export_module(network.gain, features)}, verify)
