"""One field's expected gain from measuring each place, kept current where the map or the points change.

With a timing, a gain is that of a second of beam time, and goes with a dwell. Positions are in the image's frame.
"""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from semwire.maps.mirror import BlockMap
from semwire.wire.limits import BLOCK
from semwire.wire.messages import Registration, Timing
from semwire_node.arrays import Work, evenly, slices
from semwire_node.graph.joint import JointGraph
from semwire_node.inference.bundle import SHIPPED, Bundle
from semwire_node.inference.footing import Footing
from semwire_node.inference.greyscale import GreyImage, Scale, estimate_scale
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.model import Segmenter
from semwire_node.sampling.aim import Aim
from semwire_node.sampling.audit import doubt_of
from semwire_node.sampling.dwells import DwellRule, Looks
from semwire_node.sampling.features import CELL, SamplingPlanes, describe, measure_spacing, pick_candidates

Gain = Callable[[np.ndarray], np.ndarray]
"""(n, FEATURES) to how many pixels each measurement is expected to put right."""

_SLICE_BLOCKS = 128
_GLIMPSE_PIXELS = 6000
# In pixels put right: the worth of a small grain far brighter than the rest, and of a pixel² with no point.
_BRIGHT_GRAIN = 12.0
_EXPLORE = 0.003
_PLAINLY_BRIGHT = 0.3
_RARITY_POWER = 0.25
# A gap is filled before it is this share of a void, which would be left unlabelled.
_NEARLY_VOID = 0.7
_VOID_GAIN = 10.0
_BARREN_WEIGHT = 1e-7
_NO_LOOKS = Looks(np.zeros(0, np.int32), np.zeros(0), np.zeros(0))


@cache
def shipped_gain() -> Gain:
    block = Bundle(SHIPPED / "gain", "cpu")["gain"]
    return lambda features: block(features)[0]


@dataclass(frozen=True)
class Priorities:
    classes: int
    weights: Mapping[int, float]
    background: frozenset[int]


class Gaps(NamedTuple):
    void_px: float = np.inf
    """The radius of a gap between points that the map leaves unlabelled."""
    barren: np.ndarray | None = None
    """Where spectra come back empty."""


class GainMap:
    def __init__(self, inputs: FieldInputs, published: BlockMap, gain: Gain) -> None:
        self.timing: Timing | None = None
        """For the next update."""
        self.timing_seen: Timing | None = None
        self.visits_seen = 0
        self.nodes_seen = 0
        self.solid_share = 1.0
        self.usual_dwell_s = 1.0
        self.weights_seen: Mapping[int, float] = {}
        self.expected_error = 1.0
        """The map's own estimate, from its confidence."""
        self._inputs = inputs
        self._map = published
        self._gain = gain
        self._planes = GreyImage.empty(np.zeros(inputs.shape, np.bool_))
        self._scale = Scale(0, 1, 1)
        self._scaled_pixels = 0
        self._new_pixels = 0
        self._bright = 0.0
        self._windows_seen = 0
        self._points_at_full_update = 0
        self._setting: object = None
        self._seen = (-1, -1)
        self.aim = Aim(inputs.shape, Registration(), 0)
        self._graph: JointGraph | None = None
        self._gaps = Gaps()
        self.planes = SamplingPlanes(
            published.labels, published.confidence, self._planes.smooth,
            np.zeros(inputs.shape, np.bool_), np.zeros(inputs.shape, np.float32),
        )  # fmt: skip
        self._stale = np.ones(published.grid, np.bool_)
        cells = self._stale.size * (BLOCK // CELL) ** 2
        self.first_looks = Looks(np.zeros(cells, np.int32), np.zeros(cells, np.float32), np.zeros(cells, np.float32))
        """A free pixel of each cell."""
        self.second_looks = _NO_LOOKS

    @property
    def sees_image_and_mask(self) -> bool:
        return self._seen == (len(self._inputs.windows), self._inputs.masks)

    def update(
        self, segmenter: Segmenter, changed: np.ndarray, gaps: Gaps, priorities: Priorities, visits: int
    ) -> Work:
        """Catch up with a map that reflects this many `visits`, and whose `changed` blocks are new."""
        graph = segmenter.graph
        footing = segmenter.footing
        windows = len(self._inputs.windows)
        masks = self._inputs.masks
        timing = self.timing
        self._stale |= changed
        if windows > self._windows_seen:
            yield from self._load(self._inputs.windows[self._windows_seen : windows])
        self._stale[tuple(graph.yx[self.nodes_seen :].T // BLOCK)] = True
        aim = Aim(graph.shape, footing.registration, visits)
        setting = priorities.weights, priorities.background, masks, windows, timing
        is_new = aim.registration != self.aim.registration or setting != self._setting or graph is not self._graph
        is_new = is_new or (gaps.barren is not self._gaps.barren)
        self._gaps = gaps
        self.aim = aim
        # Gains are relative to the field's typical spacing, so all are renewed as that shrinks.
        if is_new or len(graph.yx) > 1.3 * self._points_at_full_update:
            self._allow()
            self._stale[:] = True
            self._points_at_full_update = len(graph.yx)
        blocks = np.ascontiguousarray(np.argwhere(ndimage.maximum_filter(self._stale, 3)))
        self._stale[:] = False
        for part in slices(blocks, 8 * _SLICE_BLOCKS):
            measure_spacing(part, self.planes.spacing, graph.nearest.points, graph.yx)
            yield 10 * len(part)
        self._take_stock(priorities, len(graph.yx))
        rule = (yield from self._dwell_rule(timing, segmenter, priorities.classes)) if timing else None
        for part in slices(blocks, _SLICE_BLOCKS):
            self._renew(part, rule, graph)
            yield 60 * len(part)
        self.second_looks = self._second_looks(rule, graph, footing) if rule else _NO_LOOKS
        dwells_s = self.first_looks.dwells_s[self.first_looks.gains > 0] if timing else ()
        self.usual_dwell_s = float(np.mean(dwells_s)) if len(dwells_s) else timing.max_dwell_s if timing else 1.0
        self._graph = graph
        self._setting = setting
        self._windows_seen = windows
        self._seen = windows, masks
        self.nodes_seen = len(graph.yx)
        self.weights_seen = priorities.weights
        self.timing_seen = timing
        self.visits_seen = visits

    @property
    def allowed_pixels(self) -> int:
        return len(self.allowed)

    def allows(self, beam: np.ndarray) -> np.ndarray:
        """Whether these beam positions land on pixels that may be suggested, and that give counts."""
        pixels = self.aim.landings(beam)
        is_allowed = (pixels >= 0) & self.planes.allowed.ravel()[pixels]
        return is_allowed if self._gaps.barren is None else is_allowed & ~self._gaps.barren.ravel()[pixels]

    def features(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return describe(pixels, self.planes, self._rarity, self._typical_px, self.expected_error, self._scale.spread)

    def _dwell_rule(self, timing: Timing, segmenter: Segmenter, classes: int) -> Generator[int, None, DwellRule]:
        witness = segmenter.witness
        appraisal = (yield from witness.appraise(classes)) if witness else None
        sources = segmenter.footing.sources_of(np.arange(len(segmenter.graph.yx)))
        return DwellRule(
            timing, appraisal, self._inputs.dwells_s[sources], round(self.allowed_pixels * self.solid_share)
        )

    def _renew(self, blocks: np.ndarray, rule: DwellRule | None, graph: JointGraph) -> None:
        cells, pixels = pick_candidates(blocks, self.planes, self._bright)
        self.first_looks.gains[cells] = 0
        cells = cells[pixels >= 0]
        pixels = pixels[pixels >= 0]
        if not len(pixels):
            return
        gains, stands_out = self._worth(pixels)
        looks = Looks(pixels, gains, np.ones(len(pixels)))
        if rule:
            labels = self._map.labels[np.divmod(pixels, graph.shape[1])]
            looks = rule.first_looks(pixels, gains, stands_out, labels, graph)
        for column, values in zip(self.first_looks, looks, strict=True):
            column[cells] = values

    def _second_looks(self, rule: DwellRule, graph: JointGraph, footing: Footing) -> Looks:
        at = tuple(graph.yx.T)
        labels = self._map.labels[at]
        weights = self._weights[labels] * self._explored[labels]
        if footing.registration.drift:
            # A point stays where it was first measured, but the beam's position for it has moved on.
            beam = self._inputs.yx[footing.sources_of(np.arange(len(graph.yx)))]
            weights *= (footing.registration.aim(graph.yx, self.aim.time) == beam).all(axis=1)
        return rule.second_looks(graph, labels, doubt_of(self._map.confidence[at]), weights)

    def _load(self, windows: list[tuple[slice, slice]]) -> Work:
        planes = self._planes
        image = self._inputs.image
        for window in windows:
            planes.scanned[window] = True
            self._new_pixels += planes.scanned[window].size
        if rescaled := self._new_pixels > self._scaled_pixels / 4:
            excluded = self._inputs.excluded
            self._scale = estimate_scale(image, planes.scanned if excluded is None else planes.scanned & ~excluded)
            self._scaled_pixels = int(planes.scanned.sum())
            self._new_pixels = 0
            windows = [(slice(0, image.shape[0]), slice(0, image.shape[1]))]
        for window in windows:
            planes.load(image, self._scale, window)
            for part in slices(planes.around(window), 8192):
                planes.prepare(part)
                yield len(part)
        if rescaled:
            grey = planes.smooth[planes.scanned]
            self._bright = float(np.percentile(grey[:: 1 + len(grey) // 50_000], 90)) + 6

    def _allow(self) -> None:
        """The beam must be able to reach a pixel, and both it and its beam position must be in the mask.

        Suggestions are made between the slices of an update, so the aim and what it allows change together.
        """
        inputs = self._inputs
        width = inputs.shape[1]
        wanted = np.ones(inputs.shape, np.bool_) if inputs.mask is None else inputs.mask
        if inputs.excluded is not None:
            wanted = wanted & ~inputs.excluded
        allowed = self.planes.allowed
        allowed[:] = self._planes.scanned & wanted
        if not self.aim.registration.is_identity:
            allowed &= self.aim.reaches(wanted)
        self.allowed = np.flatnonzero(allowed).astype(np.int32)
        self._glimpse = np.divmod(evenly(self.allowed, _GLIMPSE_PIXELS), width)

    def _take_stock(self, priorities: Priorities, points: int) -> None:
        """Field-wide figures, from a fixed sample of the allowed pixels."""
        labels = self._map.labels[self._glimpse]
        confidence = self._map.confidence[self._glimpse]
        self.expected_error = float(doubt_of(confidence.mean())) if len(labels) else 1.0
        self._typical_px = min((len(self.allowed) / (points + 1)) ** 0.5 + 1, 60.0)
        # Label -1 indexes the last entry.
        shares = np.bincount(labels[labels >= 0], minlength=priorities.classes + 1) / max(len(labels), 1) + 0.002
        self._rarity = np.zeros(len(shares), np.float32)
        self._weights = np.ones(len(shares), np.float32)
        self._explored = np.ones(len(shares), np.float32)
        known = slice(0, priorities.classes)
        self._rarity[known] = -np.log(shares[known]) / 6
        self._weights[known] = (5 * shares[known]) ** -_RARITY_POWER
        self._weights[list(priorities.weights)] *= np.array(list(priorities.weights.values()), np.float32)
        self._explored[list(priorities.background)] = 0
        self.solid_share = float(self._explored[labels].mean()) if len(labels) else 0.0

    def _worth(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of a look that settles all doubt; and whether each pixel is in a small bright grain with no point."""
        features, standout = self.features(pixels)
        at = np.divmod(pixels, self._inputs.shape[1])
        labels = self._map.labels[at]
        spacing = self.planes.spacing[at]
        # With no map yet there is nothing to put right, and points just spread out.
        gain = np.where(labels >= 0, self._gain(features), 0)
        scatter = 0.75 + pixels * 0.7548776662 % 1 / 2  # or equal cells would be taken from the top down
        # A dark mineral looks like resin, so background is skipped only near points that have confirmed it.
        confirmed = (self._explored[labels] == 0) & (spacing < 2 * self._typical_px) & (features[:, 0] < 0.1)
        gain = np.where(confirmed, 1e-3, 1) * (gain + _EXPLORE * spacing**2 * scatter) * self._weights[labels]
        bright = np.clip((self.planes.grey[at] - self._bright) / (0.3 * self._scale.spread + 6), 0, 2)
        bright *= np.minimum(standout / (0.25 * self._scale.spread + 6), 1) ** 2
        gain += _BRIGHT_GRAIN * bright
        gain += _VOID_GAIN * (spacing > _NEARLY_VOID * self._gaps.void_px) * scatter
        if self._gaps.barren is not None:
            gain *= np.where(self._gaps.barren[at], _BARREN_WEIGHT, 1)
        return gain, bright > _PLAINLY_BRIGHT
