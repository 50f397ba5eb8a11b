"""What a change to some points means for the pixels around them."""

from typing import NamedTuple

import numpy as np

from semwire_node.arrays import kernel
from semwire_node.graph.dirty import DirtySet, mark
from semwire_node.inference.classfree.evidence import Beliefs
from semwire_node.inference.classfree.greys import CANDIDATES
from semwire_node.inference.greyscale import GreyImage

# On the real training maps, the odds of a wrong label are this many times what the network says.
_MORE_OFTEN_WRONG = 1.3
_SURE = 0.936
_CERTAIN = 0.98
# In units of the image's noise.
_SAME_GREY = 2.0
_NEAR = 3


class Votes(NamedTuple):
    """The outcome of the latest vote at each image pixel."""

    labels: np.ndarray
    confidence: np.ndarray


@kernel
def adopt(held: Beliefs, points: np.ndarray, heard: Beliefs, scanned: np.ndarray) -> np.ndarray:
    changed = np.zeros(len(points), np.bool_)
    for n, point in enumerate(points):
        for rank in range(held.phases.shape[1] * scanned[n]):
            if held.phases[point, rank] != heard.phases[n, rank] or held.chances[point, rank] != heard.chances[n, rank]:
                held.phases[point, rank] = heard.phases[n, rank]
                held.chances[point, rank] = heard.chances[n, rank]
                changed[n] = True
    return points[changed]


@kernel
def winners(
    phases: np.ndarray, chances: np.ndarray, ids: np.ndarray, favours: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's label and its probability. A phase's favour counts in the choice, and not in the probability."""
    labels = np.full(phases.shape[1], -1, np.int16)
    confidence = np.zeros(phases.shape[1], np.float32)
    best = np.zeros(phases.shape[1], np.float32)
    for seat in range(CANDIDATES):
        for n in range(len(labels)):
            phase = phases[seat, n]
            if phase >= 0 and chances[seat, n] * favours[phase] > best[n]:
                labels[n] = ids[phase]
                confidence[n] = chances[seat, n]
                best[n] = chances[seat, n] * favours[phase]
    for n in range(len(labels)):
        confidence[n] /= confidence[n] + np.float32(_MORE_OFTEN_WRONG) * (1 - confidence[n])
    return labels, confidence


@kernel
def mark_swayed(
    pixels: np.ndarray,
    scanned: np.ndarray,
    nearest: np.ndarray,
    changed: np.ndarray,
    beliefs: Beliefs,
    ids: np.ndarray,
    votes: Votes,
    dirty: DirtySet,
) -> None:
    """Mark those of these pixels that the `changed` points may sway.

    Most are spared: those that are sure and only get more support, and those that are all but certain and
    hear dissent only from far down their lists. The next sweep votes there again.
    """
    is_scanned = scanned.ravel()
    flags, order, size = dirty
    labels, confidence = votes
    believed, chances = beliefs
    for pixel in pixels:
        swayed = confidence[pixel] < _SURE
        for slot in range(_NEAR if confidence[pixel] >= _CERTAIN else nearest.shape[1]):
            point = nearest[pixel, min(slot, nearest.shape[1] - 1)]
            if point >= 0 and changed[point]:
                swayed |= ids[believed[point, 0]] != labels[pixel] or chances[point, 0] < 0.7
        if swayed and is_scanned[pixel]:
            mark(flags, order, size, pixel)


@kernel
def fill_between(
    pixels: np.ndarray,
    planes: GreyImage,
    nearest: np.ndarray,
    beliefs: Beliefs,
    ids: np.ndarray,
    votes: Votes,
) -> np.ndarray:
    """Give these pixels the vote of the pixels in even rows and columns around them, where that is beyond doubt.

    It is if those agree and are all but certain, the grey is the same, and the nearest points say so too. Returns
    which pixels were filled.
    """
    height, width = planes.scanned.shape
    labels, confidence = votes
    is_filled = np.zeros(len(pixels), np.bool_)
    for n, pixel in enumerate(pixels):
        y, x = divmod(pixel, width)
        if y + y % 2 >= height or x + x % 2 >= width:
            continue
        label = labels[(y - y % 2) * width + x - x % 2]
        least = np.float32(1)
        for row in (y - y % 2, y + y % 2):
            for column in (x - x % 2, x + x % 2):
                is_alike = (
                    planes.scanned[row, column] and abs(planes.smooth[row, column] - planes.smooth[y, x]) < _SAME_GREY
                )
                least = min(
                    least, confidence[row * width + column] * (is_alike and labels[row * width + column] == label)
                )
        for point in nearest[pixel, :_NEAR]:
            least *= point >= 0 and ids[beliefs.phases[point, 0]] == label
        if least >= _CERTAIN:
            labels[pixel] = label
            confidence[pixel] = least
            is_filled[n] = True
    return is_filled
