"""Simulated grains of one mineral that touch in resin, with the faint and broken seams that a BSE image shows."""

import numpy as np
from scipy import ndimage

from semwire_node.instruments import textures
from semwire_node.instruments.specimen import Specimen
from semwire_node.stages.topology import borders


def simulate_grains(seed: int, shape: tuple[int, int] = (192, 192)) -> Specimen:
    """Its labels number the grains, with 0 for resin."""
    rng = np.random.default_rng(seed)
    grains = np.zeros(shape, np.int32)
    depth = np.ones(shape)
    placed = np.zeros((0, 3))
    wavy = [1.2 * textures.smooth_noise(shape, 12, rng) for _ in range(2)]
    for y, x, radius in rng.uniform((0, 0, 9), (*shape, 24), (shape[0] * shape[1] // 60, 3)):
        if (np.hypot(placed[:, 0] - y, placed[:, 1] - x) < 0.66 * (placed[:, 2] + radius)).any():
            continue
        placed = np.vstack([placed, (y, x, radius)])
        window = tuple(slice(max(0, int(c) - 36), int(c) + 36) for c in (y, x))
        rows, columns = (np.arange(side)[span] for side, span in zip(shape, window, strict=True))
        offset = (rows[:, None] - y + wavy[0][window] + 1j * (columns - x + wavy[1][window])) * np.exp(
            6.3j * rng.random()
        )
        stretch = rng.uniform(1, 1.25)
        away = np.hypot(offset.real / stretch, offset.imag * stretch) / radius
        nearer = away < depth[window]
        grains[window][nearer] = len(placed)
        depth[window][nearer] = away[nearer]
    grey = np.where(grains > 0, 0.6 + 0.012 * rng.standard_normal(len(placed) + 1)[grains], 0.15)
    seams = borders(np.where(grains > 0, grains, -1)) * np.clip(0.7 + textures.smooth_noise(shape, 7, rng), 0, 1)
    cracks = textures.veins(shape, 24, 1.8, rng) * np.clip(0.5 + textures.smooth_noise(shape, 9, rng), 0, 1)
    grey = ndimage.gaussian_filter(grey * (1 - 0.2 * np.maximum(seams, cracks)), 0.7) + rng.normal(0, 0.025, shape)
    return Specimen(f"simulated grains {seed}", (255 * grey.clip(0, 1)).astype(np.uint8), labels=grains)
