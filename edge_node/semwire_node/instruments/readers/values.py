"""Making counts of values that are none, such as weights, rates, or maps that were scaled for display.

Phases are told apart by counting statistics. So such values become the counts that would be as noisy as they are:
each is divided by its variance over its mean, as neighbouring pixels of one material show it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from semwire_node.instruments.readers.contents import Contents, Unreadable, listed
from semwire_node.instruments.readers.cubes import Cube

# Values with hardly any noise get about this many counts a pixel.
_MOST_COUNTS = 3000.0
# Raw counts have a variance over their mean within these bounds.
_LIKE_COUNTS = (0.5, 2.0)
# Pixels side by side may have been smoothed together.
_LAG_PX = 2
_MOST_PAIRS = 100_000
_OUTLYING = 12.0
_ROUNDS = 5
_WHOLE_WITHIN = 1e-3
_ENERGY_BANDS = 16
_SAMPLE_PIXELS = 4000


class Window(NamedTuple):
    name: str
    values: np.ndarray
    """(h, w); NaN where the file has none."""
    doubt: str = ""
    """Why these may not be counts, if the file gives a reason."""


def contents_of(windows: Sequence[Window]) -> Contents:
    """Element maps as a cube of counts."""
    is_mapped = np.logical_and.reduce([np.isfinite(each.values) for each in windows])
    lacking = [each.name for each in windows if not np.isfinite(each.values).all()]
    if not is_mapped.any():
        raise Unreadable(f"no pixel has a value in all of {listed(lacking)}")
    contents = Contents(channels=tuple(each.name for each in windows))
    planes = np.stack([np.where(is_mapped, each.values, 0) for each in windows], axis=2)
    if lacking:
        contents.is_mapped = is_mapped
        contents.notes.append(f"{np.sum(~is_mapped):,} pixels lack a value of {listed(lacking)}, and are left out")
    are_whole = [_are_whole(plane) for plane in planes.transpose(2, 0, 1)]
    doubts = [
        each.doubt or ("" if is_whole else "not whole counts")
        for each, is_whole in zip(windows, are_whole, strict=True)
    ]
    is_doubted = np.array(list(map(bool, doubts)))
    if is_doubted.any():
        planes = np.maximum(planes, 0, dtype=np.float32)
        # Counts that were multiplied by a whole number come back exactly.
        for channel in np.flatnonzero(np.array(are_whole) & is_doubted):
            planes[..., channel] /= max(np.gcd.reduce(np.unique(planes[..., channel]).astype(np.int64)), 1)
        gains = _dispersions(planes)
        is_like_counts = np.array(are_whole) & (gains > _LIKE_COUNTS[0]) & (gains < _LIKE_COUNTS[1])
        is_scaled = is_doubted & ~is_like_counts
        least = np.median(planes[is_mapped][:, is_scaled].sum(axis=1)) / _MOST_COUNTS
        planes /= np.where(is_scaled, np.maximum(gains, max(least, 1e-30)), 1)
        contents.notes += _notes([each.name for each in windows], doubts, is_scaled)
    counts = np.rint(planes) if planes.dtype.kind == "f" else planes
    contents.cube = Cube.of(counts.astype(np.min_scalar_type(int(counts.max())), copy=False))
    return contents


def _notes(names: Sequence[str], doubts: list[str], is_scaled: np.ndarray) -> list[str]:
    groups: dict[tuple[str, bool], list[str]] = {}
    for name, doubt, scaled in zip(names, doubts, is_scaled.tolist(), strict=True):
        if doubt:
            groups.setdefault((doubt, scaled), []).append(name)
    outcomes = {
        True: "they are not raw counts, and were scaled to the counts that their noise stands for",
        False: "their noise is that of raw counts, and their steps are taken for those",
    }
    return [f"the values of {listed(own)} are {doubt}; {outcomes[scaled]}" for (doubt, scaled), own in groups.items()]


def count_spectra(contents: Contents) -> None:
    """Replace a cube of floats by one of counts."""
    cube = contents.cube
    assert cube is not None
    are_whole = True
    masks = []
    for band in cube.bands():
        masks.append(np.isfinite(band).all(axis=1))
        are_whole = are_whole and _are_whole(band[masks[-1]])
    is_mapped = np.concatenate(masks).reshape(cube.shape)
    if not is_mapped.all():
        contents.is_mapped = is_mapped if contents.is_mapped is None else is_mapped & contents.is_mapped
        contents.notes.append(f"{np.sum(~is_mapped):,} pixels have no values, and are left out")
    gain = 1.0
    if not are_whole:
        gain = _gain_of(cube, is_mapped)
        contents.notes.append(
            "the spectra are not raw counts, and were scaled to the counts that their noise stands for"
        )

    def as_counts(values: np.ndarray) -> np.ndarray:
        # Rounding the running sum keeps a continuum of less than half a count a channel.
        running = np.rint(np.cumsum(_cleaned(values), axis=1, dtype=float) / gain)
        return np.diff(running, axis=1, prepend=0).astype(np.uint32)

    contents.cube = cube.converted(as_counts, np.dtype(np.uint32))


def _gain_of(cube: Cube, is_mapped: np.ndarray) -> float:
    top = int(is_mapped.sum(axis=1).argmax())
    bottom = min(top + 1 + _SAMPLE_PIXELS // cube.shape[1], cube.shape[0])
    edges = np.unique(np.arange(_ENERGY_BANDS) * cube.depth // _ENERGY_BANDS)
    bands = np.add.reduceat(_cleaned(cube.read_rows(top, bottom)), edges, axis=1).reshape(bottom - top, -1, len(edges))
    usual = np.average(_dispersions(bands), weights=bands.sum(axis=(0, 1)) + 1e-30)
    return float(max(usual, bands.sum(axis=2)[is_mapped[top:bottom]].mean() / _MOST_COUNTS, 1e-30))


def _cleaned(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values) & (values > 0), values, 0)


def _are_whole(values: np.ndarray) -> bool:
    if values.dtype.kind != "f":
        return bool(values.min(initial=0) >= 0)
    return bool(values.min(initial=0) >= 0 and np.abs(values - np.rint(values)).max(initial=0) < _WHOLE_WITHIN)


def _dispersions(planes: np.ndarray) -> np.ndarray:
    """Each channel's variance over its mean, at pairs of pixels that the other channels show to be alike."""
    rows = planes[:: 1 + planes[..., 0].size // _MOST_PAIRS].astype(float)
    one, other = (each.reshape(-1, planes.shape[2]) for each in (rows[:, _LAG_PX:], rows[:, :-_LAG_PX]))
    if not len(one):
        return np.zeros(planes.shape[2])
    has_values = one + other > 0
    ratios = (one - other) ** 2 / (one + other + 1e-30)
    is_used = has_values
    for _ in range(_ROUNDS):
        dispersions = (ratios * is_used).sum(axis=0) / np.maximum(is_used.sum(axis=0), 1)
        scores = np.where(has_values, ratios / (dispersions + 1e-30), 1)
        clipped = np.minimum(scores, _OUTLYING)
        elsewhere = clipped.sum(axis=1, keepdims=True) - clipped
        is_used = has_values & (scores < _OUTLYING) & (elsewhere <= np.quantile(elsewhere, 0.7, axis=0))
    return dispersions
