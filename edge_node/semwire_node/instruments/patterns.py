"""Fixed patterns of beam positions. Each returns (n, 2) distinct pixels, in scan order."""

import numpy as np

from semwire.errors import InputError

PATTERNS = ("grid", "random")


def pattern(name: str, shape: tuple[int, int], fraction: float, rng: np.random.Generator) -> np.ndarray:
    if not 0 <= fraction <= 1:
        raise InputError("bad_value", f"the fraction is {fraction:g}; it must lie from 0 to 1 (3% is 0.03)")
    if name == "grid":
        counts = (max(round(side * fraction**0.5), fraction > 0) for side in shape)
        lines = [((np.arange(n) + 0.5) * side / max(n, 1)).astype(int) for n, side in zip(counts, shape, strict=True)]
        return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, 2)
    pixels = shape[0] * shape[1]
    chosen = np.sort(rng.choice(pixels, round(fraction * pixels), replace=False))
    return np.stack(np.divmod(chosen, shape[1]), axis=1)
