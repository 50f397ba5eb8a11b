"""Simulated timber under a line camera and a laser. The look is made up; it is not fitted to any real scanner."""

import numpy as np
from scipy import ndimage

from semwire_node.instruments.specimen import Specimen

CLASSES = ("Clear wood", "Knot")
PIXEL_UM = 500.0
LASER_STEP = 3
"""The laser measures every third pixel of every third line."""
_LASER_NOISE_MM = 0.15


def simulate_timber(seed: int, shape: tuple[int, int] = (1024, 768), *, log: bool = True) -> Specimen:
    """A log's unrolled surface, which wraps around in x, or a planed board on a belt.

    On a log every knot is a swelling, and three in ten are overgrown: they show in height alone.
    """
    rng = np.random.default_rng(seed)
    height, width = shape
    bend, shade, relief = np.zeros((3, *shape), np.float32)
    labels = np.zeros(shape, np.int16)
    margin = 0 if log else int(rng.uniform(0.04, 0.12) * width)
    for _ in range(rng.poisson(height * width / 36_000)):
        radius = rng.uniform(7, 20)
        stretch = rng.uniform(1, 1.6)
        y = int(rng.integers(height))
        x = int(rng.integers(margin, width - margin))
        rows = np.arange(max(0, y - int(4 * radius)), min(height, y + int(4 * radius)))[:, None]
        across = np.arange(-int(4 * radius * stretch), int(4 * radius * stretch))[-width:]
        across = across if log else across[(x + across >= 0) & (x + across < width)]
        window = (rows, (x + across) % width)
        away = np.hypot(rows - y, across / stretch) / radius
        if rng.random() < 0.2:  # a stain: dark, but flat and with straight grain
            shade[window] += rng.uniform(0.1, 0.3) * np.exp(-((away * rng.uniform(1, 2)) ** 2))
            continue
        labels[window] |= away <= 1
        relief[window] += log * rng.uniform(0.8, 3) * np.exp(-0.8 * away**2)
        if not log or rng.random() > 0.3:
            bend[window] -= rng.uniform(0.4, 1) * across * np.exp(-0.35 * away**2)
            rings = 0.12 * np.cos(away * rng.uniform(8, 16)) + 0.4 * np.exp(-12 * away**2)
            rim = rng.uniform(0, 0.5) * np.exp(-60 * (away - 0.9) ** 2)
            shade[window] += (rng.uniform(0.2, 0.7) + rings + rim) * np.clip((1 - away) * radius / 2 + 0.5, 0, 1)
    phase = (np.arange(width) + bend + 9 * _noise(shape, (150, 40), rng)) * round(width / rng.uniform(8, 22)) / width
    grain = rng.uniform(0.08, 0.25) * (phase % 1) ** 3 * (1 - 0.7 * (shade > 0.2))
    shade += grain + 0.06 * _noise(shape, (60, 20), rng) + 0.025 * _noise(shape, (4, 0.7), rng)
    colour = rng.uniform(0.75, 1.05) * np.array([232, rng.uniform(175, 205), rng.uniform(110, 150)], np.float32)
    image = colour * np.exp(-shade[..., None] * np.array([1, 1.35, 1.7], np.float32))
    relief += (1.5 * _noise(shape, (200, 90), rng) + 0.14 * _noise(shape, (14, 5), rng)) * (1 if log else 0.2)
    relief += rng.uniform(20, 150)
    for belt in (np.s_[:, :margin], np.s_[:, width - margin :]):
        image[belt] = 22
        relief[belt] = 0
        labels[belt] = 0
    image += 2.5 * rng.standard_normal(image.shape, np.float32)

    def measure(yx: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (relief[yx[:, 0], yx[:, 1]] + rng.normal(0, _LASER_NOISE_MM, len(yx)))[:, None].astype(np.float32)

    name = f"simulated {'log' if log else 'board'} {seed}"
    image = image.clip(0, 255).astype(np.uint8)
    return Specimen(name, image, ("height",), measure, PIXEL_UM, labels=labels, classes=CLASSES, kind="values")


def _noise(shape: tuple[int, int], size_px: tuple[float, float], rng: np.random.Generator) -> np.ndarray:
    """Smooth noise of unit spread that wraps around."""
    spectrum = np.fft.rfft2(rng.standard_normal(shape, np.float32))
    spectrum[0, 0] = 0
    noise = np.fft.irfft2(ndimage.fourier_gaussian(spectrum, np.minimum(size_px, np.divide(shape, 4)), shape[1]), shape)
    return (noise / noise.std()).astype(np.float32)
