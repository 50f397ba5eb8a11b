"""What an image's channels are to each other."""

from typing import NamedTuple

import numpy as np

# A channel shows something if its neighbouring pixels are correlated by this much.
_LEAST_STRUCTURE = 0.15
# Correlations with the leading channel: of what both show, for a copy with its own noise; and of their pixels.
_COPY = 0.985
_DUPLICATE = 0.9999


class ChannelMix(NamedTuple):
    """The grey is `image @ weights + base`: the first channel that shows anything, averaged with any copies of it."""

    weights: tuple[float, ...] = (1.0,)
    base: float = 0.0
    others: tuple[int, ...] = ()
    """The channels that may show something else."""

    @classmethod
    def only(cls, channel: int, channels: int) -> ChannelMix:
        return cls(tuple(np.eye(channels)[channel].tolist()))

    def grey(self, image: np.ndarray) -> np.ndarray:
        return image[..., 0].astype(float) if len(self.weights) == 1 else image @ np.array(self.weights) + self.base


def mix_channels(pixels: np.ndarray, neighbours: np.ndarray) -> ChannelMix:
    """From (n, channels) values of some pixels, and of the pixel beside each."""
    channels = pixels.shape[1]
    if channels == 1:
        return ChannelMix()
    means = pixels.mean(axis=0, dtype=float)
    pixels = pixels - means
    # Noise is not shared between neighbours, so these covariances are those of what the channels show.
    shown = pixels.T @ (neighbours - means) / len(pixels)
    shown = (shown + shown.T) / 2
    variances = pixels.var(axis=0)
    has_structure = np.diag(shown) > _LEAST_STRUCTURE * variances
    lead = int(has_structure.argmax())
    if not has_structure[lead]:
        return ChannelMix.only(lead, channels)
    is_duplicate = np.abs(pixels[:, lead] @ pixels) >= _DUPLICATE * len(pixels) * np.sqrt(variances[lead] * variances)
    is_other = has_structure & ~is_duplicate
    is_copy = is_other & (shown[lead] ** 2 > _COPY**2 * shown[lead, lead] * np.diag(shown))
    is_copy[lead] = True
    slopes = shown[lead] / shown[lead, lead] * is_copy
    noises = np.median(np.abs(pixels + means - neighbours), axis=0) ** 2
    weights = slopes / (np.maximum(noises, 1e-4 * variances) + 1e-30)
    weights /= weights @ slopes
    return ChannelMix(
        tuple(weights.tolist()), float(means[lead] - weights @ means), tuple(np.flatnonzero(is_other).tolist())
    )
