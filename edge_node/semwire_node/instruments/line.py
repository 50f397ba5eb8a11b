"""A line camera and a laser, played from specimens laid end to end. They talk to the worker as real ones would."""

from collections.abc import Iterable, Iterator

import numpy as np

import semwire
from semwire_node.instruments.specimen import Specimen
from semwire_node.instruments.timber import LASER_STEP


def play(
    strip: semwire.Strip,
    specimens: Iterable[Specimen],
    rng: np.random.Generator,
    block_lines: int = 128,
    laser_offset: int = 0,
) -> Iterator[int]:
    """Send a block of lines, and the profiles on them, for each item taken; an item is the number of lines so far.

    The laser stands `laser_offset` lines upstream, so it numbers the same wood that much lower.
    """
    first = 0
    x = np.arange(LASER_STEP // 2, strip.width, LASER_STEP)
    for specimen in specimens:
        height, width = specimen.shape
        for top in range(0, height, block_lines):
            image = specimen.image[top : top + block_lines]
            y = np.arange(top + -(first + top) % LASER_STEP, top + len(image), LASER_STEP)
            if specimen.channels and len(y):
                yx = np.stack(np.meshgrid(y, x, indexing="ij"), axis=2).reshape(-1, 2)
                strip.add_profiles(first + y - laser_offset, x, specimen.measure(yx, rng).reshape(len(y), len(x), -1))
            if width < strip.width:
                image = np.pad(image, [(0, 0), (0, strip.width - width), (0, 0)][: image.ndim], "edge")
            strip.add_lines(first + top, image)
            yield first + top + len(image)
        first += height
