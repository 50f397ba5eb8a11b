"""Giving each phase as many pixels as the map's own probabilities expect of it.

The likeliest label is nearly always the commoner of two, so a map of them overstates common phases. Short dwells leave
many pixels in doubt, and there a little favour mends the shares at a small cost in pixels.
"""

import numpy as np

_STEPS = 25
_STEP_SIZE = 0.8
_MOST_STEP = 0.5
# As a logarithm. With more, a phase whose chance is spread thin would turn up where nothing speaks for it.
_MOST_FAVOUR = 1.5
# In pixels of doubt. It keeps a phase that the sample hardly holds from being moved by noise.
_LEAST_DOUBT = 5.0


def favours(phases: np.ndarray, chances: np.ndarray, count: int) -> np.ndarray:
    """A factor on each phase's chance, from the (candidates, n) phases of some pixels, padded with -1."""
    chances = chances[: len(phases)] * (phases >= 0)
    chances = chances / (chances.sum(axis=0) + 1e-9)
    phases = np.maximum(phases, 0)
    expected = np.bincount(phases.ravel(), chances.ravel(), count)
    doubts = np.bincount(phases.ravel(), np.minimum(chances, 1 - chances).ravel(), count) + _LEAST_DOUBT
    logs = np.zeros(count)
    for _ in range(_STEPS):
        seats = (chances * np.exp(logs)[phases]).argmax(axis=0)
        won = np.bincount(phases[seats, np.arange(len(seats))], minlength=count)
        logs += _STEP_SIZE * np.clip((expected - won) / doubts, -_MOST_STEP, _MOST_STEP)
        logs = np.clip(logs, -_MOST_FAVOUR, _MOST_FAVOUR)
    return np.exp(logs).astype(np.float32)
