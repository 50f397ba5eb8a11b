"""Images with true labels for the class-free model: crops of real maps, and simulated rock of any look."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from semwire_exporter.classfree.counts import log_uniform
from semwire_exporter.config import Config
from semwire_exporter.sources import read_labelled_maps
from semwire_node.instruments import textures

Scene = tuple[np.ndarray, np.ndarray]
"""An (h, w) grey image, and labels from 0 on with -1 for unlabelled."""


def real_scene(image: np.ndarray, labels: np.ndarray, side: int, rng: np.random.Generator) -> Scene:
    """A crop, turned, and half of the time enlarged as if it had been scanned with finer pixels."""
    zoom = 1.0 if rng.random() < 0.55 else rng.uniform(1.5, 5)
    size = np.minimum(int(side / zoom), labels.shape)
    for _ in range(50):
        corner = rng.integers(0, labels.shape - size + 1)
        window = tuple(slice(start, start + length) for start, length in zip(corner, size, strict=True))
        if (labels[window] >= 0).mean() > 0.7:
            break
    grey = image[window].astype(np.float32)
    crop = labels[window]
    if zoom > 1:
        present = np.unique(crop)
        shares = [ndimage.zoom((crop == label).astype(np.float32), zoom, order=1) for label in present]
        grey = ndimage.zoom(grey, zoom, order=1)
        crop = present[np.argmax(shares, axis=0)]
    if zoom > 1 or rng.random() < 0.4:
        grain = np.median(np.abs(np.diff(image[window].astype(np.float32))))
        grey += rng.uniform(0.2, 1.5) * grain * rng.standard_normal(grey.shape, np.float32)
    turns = int(rng.integers(4))
    flip = rng.choice([-1, 1])
    return np.rot90(grey, turns)[::flip], np.rot90(crop, turns)[::flip]


def simulated_scene(side: int, rng: np.random.Generator) -> Scene:
    """Rock with random grey levels, seen through the faults of real sections and real reference maps."""
    shape = (side, side)
    count = int(rng.integers(3, 12))
    grain_px = log_uniform(7, 90, rng)
    labels, grains = textures.rock(shape, count, grain_px, rng)
    levels = np.cumsum(rng.exponential(1, count) * rng.choice([0.05, 0.5, 1, 3], count, p=[0.2, 0.3, 0.4, 0.1]))
    levels = rng.permutation(levels / levels.std()).tolist()
    if rng.random() < 0.2:
        labels[textures.between_particles(shape, max(3 * grain_px, 30), rng)] = len(levels)
        levels.append(min(levels) - rng.uniform(1, 6))
    for _ in range(rng.integers(4)):  # rare bright grains, or holes
        textures.scatter(labels, len(levels), int(rng.integers(1, 12)), log_uniform(1.2, 5, rng), 1.5, rng)
        levels.append(max(levels) + rng.exponential(3) if rng.random() < 0.75 else min(levels) - rng.exponential(2))
    for _ in range(rng.integers(3)):  # cracks filled with another mineral
        labels[textures.veins(shape, rng.uniform(20, 80), rng.uniform(1, 4), rng)] = rng.integers(count)
    grey = np.array(levels)[labels] + log_uniform(0.003, 0.12, rng) * rng.standard_normal(grains.max() + 1)[grains]
    for size_px in (2.0, 8.0, 80.0):  # texture, zoning and shading, more in some minerals than in others
        amounts = log_uniform(0.005, 0.15, rng) * rng.exponential(1, len(levels))
        grey += amounts[labels] * textures.smooth_noise(shape, size_px, rng)
    if rng.random() < 0.6:  # pits, scratches and open cracks, which the reference map mostly ignores
        flaws = np.zeros(shape, int)
        textures.scatter(
            flaws, 1, int(log_uniform(5, 400, rng)), rng.uniform(0.7, 2), float(rng.choice([1, 2, 4])), rng
        )
        flaws |= textures.veins(shape, rng.uniform(25, 90), rng.uniform(0.7, 2.5), rng)
        grey -= flaws * rng.uniform(0.3, 3) * np.abs(1 + textures.smooth_noise(shape, 10, rng))
    if rng.random() < 0.3:  # relief at grain edges
        grey += rng.normal(0, 0.5) * np.gradient(ndimage.gaussian_filter(grey, 1), axis=int(rng.integers(2)))
    grey = ndimage.gaussian_filter(grey, rng.uniform(0.3, 1.1))
    noise = ndimage.gaussian_filter(rng.standard_normal(shape), rng.uniform(0, 0.6))
    grey += log_uniform(0.01, 0.5, rng) * noise / noise.std()
    if rng.random() < 0.3:  # a detector that saturates, on 8 bits
        low, high = np.percentile(grey, [rng.uniform(0, 1), rng.uniform(95, 100)])
        grey = np.round(np.clip((grey - low) / (high - low), 0, 1) * 255)
    if rng.random() < 0.55:  # labels from noisy X-ray maps: ragged, a little off the image, and speckled
        wander = rng.uniform(0, 0.8) * rng.standard_normal((2, *shape)) + rng.uniform(-0.7, 0.7, (2, 1, 1))
        wander += [rng.uniform(0, 0.7) * textures.smooth_noise(shape, 6, rng) for _ in range(2)]
        labels = ndimage.map_coordinates(labels, np.indices(shape) + wander, order=0, mode="nearest")
        chance = log_uniform(0.001, 0.03, rng) * rng.exponential(1, len(levels))[labels]
        chance *= 1 + 5 * (ndimage.morphological_gradient(labels, 3) > 0)
        labels = np.where(rng.random(shape) < chance, rng.integers(count, size=len(levels))[labels], labels)
    return grey.astype(np.float32), labels


class Scenes:
    """Real maps are split down their width: the right-hand `held_out` share is kept for validation."""

    def __init__(self, config: Config, folder: Path) -> None:
        self._config = config
        self._maps = [
            (s.image.reshape(*s.shape, -1).mean(axis=2), s.labels) for s in read_labelled_maps(config, folder)
        ]

    def draw(self, side: int, held_out: bool, rng: np.random.Generator) -> Scene:
        if not self._maps or (self._config.simulated and rng.random() >= 0.35):
            return simulated_scene(side, rng)
        image, labels = self._maps[rng.integers(len(self._maps))]
        assert labels is not None
        split = int(labels.shape[1] * (1 - self._config.training.held_out))
        part = np.s_[:, split:] if held_out else np.s_[:, :split]
        return real_scene(image[part], labels[part], side, rng)
