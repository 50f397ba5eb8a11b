"""Simulated rock textures: maps of which phase lies where."""

import numpy as np
from scipy import ndimage

Shape = tuple[int, int]


def smooth_noise(shape: Shape, size_px: float, rng: np.random.Generator) -> np.ndarray:
    """Noise of about unit spread whose features are `size_px` across."""
    coarse = rng.standard_normal([int(side / size_px) + 2 for side in shape], np.float32)
    rows = ndimage.zoom(coarse, (size_px, 1), order=3)[: shape[0]]
    return ndimage.zoom(rows, (1, size_px), order=1)[:, : shape[1]]


def grains(shape: Shape, size_px: float, stretch: float, rng: np.random.Generator) -> np.ndarray:
    """Numbered grains: Voronoi cells, stretched along a random direction, with wavy or ragged edges."""
    angle = rng.uniform(0, np.pi)
    y, x = np.indices(shape, np.float32)
    u = (y * np.cos(angle) + x * np.sin(angle)) / stretch
    v = x * np.cos(angle) - y * np.sin(angle)
    for scale, amount in ((3 * size_px, 0.3), (max(size_px / 3, 2.0), 0.2)):
        u = u + rng.uniform(0, amount) * scale * smooth_noise(shape, scale, rng) / stretch
        v = v + rng.uniform(0, amount) * scale * smooth_noise(shape, scale, rng)
    rows = (u - u.min()).astype(np.int32)
    columns = (v - v.min()).astype(np.int32)
    canvas = int(rows.max()) + 1, int(columns.max()) + 1
    # Seeds cluster, so that fine and coarse grains lie side by side.
    density = np.exp(rng.uniform(0, 1.3) * smooth_noise(canvas, 4 * size_px, rng))
    seeds = rng.random(canvas, np.float32) < density / density.mean() / size_px**2
    seeds.flat[rng.integers(seeds.size)] = True
    nearest = ndimage.distance_transform_edt(~seeds, return_distances=False, return_indices=True)
    return (np.cumsum(seeds).reshape(canvas) - 1)[nearest[0][rows, columns], nearest[1][rows, columns]]


def veins(shape: Shape, spacing_px: float, width_px: float, rng: np.random.Generator) -> np.ndarray:
    """A mask of thin, winding, broken lines."""
    level = ndimage.gaussian_filter(smooth_noise(shape, spacing_px, rng), 2)
    slope = np.hypot(*np.gradient(level))
    return (np.abs(level) < slope * width_px / 2) & (smooth_noise(shape, spacing_px, rng) > 0)


def scatter(
    phases: np.ndarray, phase: int, count: int, radius_px: float, stretch: float, rng: np.random.Generator
) -> None:
    """Paint ellipses of one phase: inclusions, or laths if they are stretched."""
    for _ in range(count):
        centre = rng.uniform((0, 0), phases.shape)
        radius = radius_px * rng.uniform(0.5, 1.5)
        angle = rng.uniform(0, np.pi)
        reach = radius * stretch + 1
        window = tuple(
            slice(max(0, int(c - reach)), min(side, int(c + reach) + 1))
            for c, side in zip(centre, phases.shape, strict=True)
        )
        y, x = (axis - c for axis, c in zip(np.ogrid[window], centre, strict=True))
        along = y * np.cos(angle) + x * np.sin(angle)
        across = x * np.cos(angle) - y * np.sin(angle)
        phases[window][(along / stretch) ** 2 + across**2 <= radius**2] = phase


def rock(shape: Shape, common: int, grain_px: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A map of phases 0 to `common - 1`, the earlier ones more abundant, and a map of grain numbers."""
    abundance = rng.dirichlet(np.full(common, 4.0)) * rng.uniform(0.6, 0.9) ** np.arange(common)
    abundance /= abundance.sum()
    numbers = grains(shape, grain_px, float(rng.choice([1, 1, 1.5, 3])), rng)
    phases = rng.choice(common, numbers.max() + 1, p=abundance)[numbers]
    area = shape[0] * shape[1]
    if rng.random() < 0.5:  # large crystals in the finer ground
        large = grains(shape, 3 * grain_px, 1, rng)
        crystal = (rng.random(large.max() + 1) < 0.3)[large]
        phases[crystal] = rng.choice(common, large.max() + 1, p=abundance)[large][crystal]
        numbers[crystal] = large[crystal] + numbers.max() + 1
    if rng.random() < 0.3:  # one mineral exsolved in another
        host, guest = rng.choice(common, 2, replace=False)
        lamellae = grains(shape, 4, 6, rng)
        phases[(phases == host) & (rng.random(lamellae.max() + 1) < 0.25)[lamellae]] = guest
    if rng.random() < 0.4:
        laths = rng.poisson(0.03 * area / grain_px**2 * 4)
        scatter(phases, int(rng.integers(common)), laths, grain_px / 10, 6, rng)
    if rng.random() < 0.5:
        scatter(phases, int(rng.integers(common)), rng.poisson(area / 2500), 2, 1.3, rng)
    if rng.random() < 0.4:
        phases[veins(shape, 4 * grain_px, rng.uniform(1.5, 5), rng)] = rng.integers(common)
    return phases, numbers


def between_particles(shape: Shape, particle_px: float, rng: np.random.Generator) -> np.ndarray:
    """A mask of the resin around crushed particles."""
    cells = grains(shape, particle_px, 1, rng)
    border = ndimage.morphological_gradient(cells, 2) > 0
    solid = (rng.random(cells.max() + 1) < 0.85)[cells] & ~border
    return ndimage.gaussian_filter(solid.astype(np.float32), particle_px / 20) < 0.97
