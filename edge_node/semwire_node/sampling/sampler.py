"""One field's expected gain from measuring each place, kept current, and the suggestions drawn from it.

`update_gains` recomputes the gain in the blocks where the map or the points changed. `suggest` only reads it,
so it answers at once, even while newer points are being worked in: until an update has seen a point, it
is treated like one that is outstanding. Positions here are in the image's frame, unless called beam ones.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from semwire.maps.mirror import BlockMap
from semwire.wire.limits import BLOCK
from semwire.wire.messages import Estimate, Registration
from semwire_node.arrays import Work, slices
from semwire_node.graph.joint import JointGraph
from semwire_node.inference.bundle import SHIPPED, Bundle
from semwire_node.inference.footing import Footing
from semwire_node.inference.greyscale import GreyImage, Scale, estimate_scale
from semwire_node.inference.inputs import FieldInputs
from semwire_node.inference.model import Segmenter
from semwire_node.sampling.aim import Aim
from semwire_node.sampling.audit import Audit
from semwire_node.sampling.features import CELL, SamplingPlanes, describe, measure_spacing, pick_candidates
from semwire_node.sampling.selection import choose
from semwire_node.screening.registration import largest_move

Gain = Callable[[np.ndarray], np.ndarray]
"""(n, FEATURES) to how many pixels each measurement is expected to put right."""

_SLICE_BLOCKS = 128
_GLIMPSE_PIXELS = 6000
# In pixels put right: the worth of a small grain far brighter than the rest, and of a pixel² with no point.
_BRIGHT_GRAIN = 12.0
_EXPLORE = 0.0008
_RARITY_POWER = 0.15
# A gap is filled before it is this share of a void, which would be left unlabelled.
_NEARLY_VOID = 0.7
_VOID_GAIN = 10.0
_BARREN_WEIGHT = 1e-7
_AUDITS_SURVIVE_PX = 4.0


@cache
def shipped_gain() -> Gain:
    block = Bundle(SHIPPED / "gain", "cpu")["gain"]
    return lambda features: block(features)[0]


def _doubt(confidence: float) -> float:
    """Never quite 0, since the top step of confidence holds some errors too."""
    return 1.002 - float(confidence) / 255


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


class Sampler:
    def __init__(self, inputs: FieldInputs, published: BlockMap, gain: Gain) -> None:
        self.audit = Audit()
        self.measurements_seen = 0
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
        self._points_seen = 0
        self._points_at_full_update = 0
        self._setting: object = None
        self._seen = (-1, -1)
        self._aim = Aim(inputs.shape, Registration(), 0)
        self._graph: JointGraph | None = None
        self._nodes_seen = 0
        self._gaps = Gaps()
        self.planes = SamplingPlanes(
            published.labels, published.confidence, self._planes.smooth,
            np.zeros(inputs.shape, np.bool_), np.zeros(inputs.shape, np.float32),
        )  # fmt: skip
        self._stale = np.ones(published.grid, np.bool_)
        cells = self._stale.size * (BLOCK // CELL) ** 2
        self.pixels = np.zeros(cells, np.int32)
        self.gains = np.zeros(cells, np.float32)
        self._outstanding: dict[int, float] = {}
        """The time at which each suggested beam pixel may be suggested again."""
        self._audits_owed = 0.0
        self._rng = np.random.default_rng(inputs.shape)

    @property
    def sees_image_and_mask(self) -> bool:
        return self._seen == (len(self._inputs.windows), self._inputs.masks)

    def update_gains(
        self,
        segmenter: Segmenter,
        changed: np.ndarray,
        gaps: Gaps,
        priorities: Priorities,
        shown_as: np.ndarray | None,
        measurements: int,
    ) -> Work:
        """Catch up with a map that reflects this many `measurements`, and whose `changed` blocks are new."""
        graph = segmenter.graph
        footing = segmenter.footing
        windows = len(self._inputs.windows)
        masks = self._inputs.masks
        self._stale |= changed
        if windows > self._windows_seen:
            yield from self._load(self._inputs.windows[self._windows_seen : windows])
        self._stale[tuple(graph.yx[self._nodes_seen :].T // BLOCK)] = True
        aim = Aim(graph.shape, footing.registration, measurements)
        has_moved = aim.registration != self._aim.registration
        if (
            has_moved
            and largest_move(aim.registration, self._aim.registration, aim.shape, aim.time) > _AUDITS_SURVIVE_PX
        ):
            self.audit.start_over()
        setting = priorities.weights, priorities.background, masks, windows
        is_new = has_moved or setting != self._setting or graph is not self._graph
        is_new = is_new or (gaps.barren is not self._gaps.barren)
        self._gaps = gaps
        self._aim = aim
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
        for part in slices(blocks, _SLICE_BLOCKS):
            cells, pixels = pick_candidates(part, self.planes, self._bright)
            gains = np.zeros(len(cells), np.float32)
            if (pixels >= 0).any():
                gains[pixels >= 0] = self._worth(pixels[pixels >= 0])
            self.pixels[cells] = pixels
            self.gains[cells] = gains
            yield 60 * len(part)
        self._follow_points(segmenter, footing, shown_as)
        self._graph = graph
        self._nodes_seen = len(graph.yx)
        self._setting = setting
        self._windows_seen = windows
        self._seen = windows, masks
        self.weights_seen = priorities.weights
        self.measurements_seen = measurements

    @property
    def allowed_pixels(self) -> int:
        return len(self._allowed)

    def outstanding(self) -> np.ndarray:
        """The image pixels of the latest suggestions that have not been measured."""
        beam = np.fromiter(islice(reversed(self._outstanding), 1000), np.int32)
        return np.stack(np.divmod(self._aim.pixels(beam), self._inputs.shape[1]), axis=1).astype(np.int32)

    def estimate(self) -> Estimate | None:
        return self.audit.estimate(self.expected_error)

    def suggest(self, count: int, audit_share: float, now_s: float, expire_s: float) -> np.ndarray:
        """Up to `count` beam positions, fewer only if the field has no more."""
        width = self._inputs.shape[1]
        aim = self._aim
        measured = self._inputs.point_at.ravel()
        for beam in [beam for beam, end_s in self._outstanding.items() if end_s <= now_s and measured[beam] < 0]:
            del self._outstanding[beam]
            self.audit.forget(beam)
        unseen = self._inputs.yx[self._points_seen :]
        busy = np.union1d(np.fromiter(self._outstanding, int), unseen[:, 0] * width + unseen[:, 1])
        self._audits_owed += count * audit_share * (self._nodes_seen > 0)
        audits = self._at_random(min(int(self._audits_owed), count), busy)
        self._audits_owed %= 1
        for pixel, beam in zip(audits.tolist(), aim.beam(audits).tolist(), strict=True):
            at = divmod(pixel, width)
            self.audit.ask(beam, int(self._map.labels[at]), _doubt(self._map.confidence[at]), self._nodes_seen)
        busy = np.concatenate([busy, aim.beam(audits)])
        best = self._free(self._best(count - len(audits), aim.pixels(busy)), busy)
        rest = self._at_random(count - len(audits) - len(best), np.concatenate([busy, aim.beam(best)]))
        # Audits are spread through the batch, so that cutting it short keeps their share.
        places = np.linspace(0, len(best), len(audits) + 2)[1:-1].astype(int)
        chosen = aim.beam(np.concatenate([np.insert(best, places, audits), rest]))
        self._outstanding |= dict.fromkeys(chosen.tolist(), now_s + expire_s)
        return np.stack(np.divmod(chosen, width), axis=1).astype(np.int32)

    def features(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return describe(pixels, self.planes, self._rarity, self._typical_px, self.expected_error, self._scale.spread)

    def _follow_points(self, segmenter: Segmenter, footing: Footing, shown_as: np.ndarray | None) -> None:
        """Settle the suggestions that the model has seen measured. A point that is no evidence is no audit."""
        nodes = footing.nodes
        seen = len(segmenter.graph.yx) if nodes is None else len(nodes)
        fresh = self._inputs.yx[self._points_seen : seen]
        own_labels = {}
        for point, beam in enumerate((fresh[:, 0] * self._aim.shape[1] + fresh[:, 1]).tolist(), self._points_seen):
            self._outstanding.pop(beam, None)
            if self.audit.awaits(beam):
                node = point if nodes is None else int(nodes[point])
                if node < 0:
                    self.audit.forget(beam)
                else:
                    own_labels[beam] = segmenter.own_label(node)
        if own_labels:
            self.audit.judge(own_labels, len(segmenter.graph.yx), shown_as)
        self._points_seen = seen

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
        if not self._aim.registration.is_identity:
            allowed &= self._aim.reaches(wanted)
        self._allowed = np.flatnonzero(allowed).astype(np.int32)
        self._glimpse = np.divmod(
            np.sort(self._rng.choice(self._allowed, _GLIMPSE_PIXELS * bool(allowed.any()))), width
        )

    def _take_stock(self, priorities: Priorities, points: int) -> None:
        """Field-wide figures, from a fixed sample of the allowed pixels."""
        labels = self._map.labels[self._glimpse]
        confidence = self._map.confidence[self._glimpse]
        self.expected_error = _doubt(confidence.mean()) if len(labels) else 1.0
        self._typical_px = min((len(self._allowed) / (points + 1)) ** 0.5 + 1, 60.0)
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

    def _worth(self, pixels: np.ndarray) -> np.ndarray:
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
        gain += _BRIGHT_GRAIN * bright * np.minimum(standout / (0.25 * self._scale.spread + 6), 1) ** 2
        gain += _VOID_GAIN * (spacing > _NEARLY_VOID * self._gaps.void_px) * scatter
        return gain if self._gaps.barren is None else gain * np.where(self._gaps.barren[at], _BARREN_WEIGHT, 1)

    def _best(self, count: int, taken: np.ndarray) -> np.ndarray:
        radius_px = float(np.clip((len(self._allowed) / (self._nodes_seen + len(taken) + count + 1)) ** 0.5, 3, 400))
        # Only so many cells can be pushed down by the points of this batch and those outstanding.
        enough = int(200 + (count + len(taken)) * (2 + 3 * (radius_px / CELL) ** 2))
        floor = np.partition(self.gains, -enough)[-enough] if enough < len(self.gains) else 0
        cells = np.flatnonzero((self.gains >= floor) & (self.gains > 0))
        cells = cells[self.planes.allowed.ravel()[self.pixels[cells]]]  # some may be from before the last `_allow`
        cells = cells[self._inputs.point_at.ravel()[self._aim.beam(self.pixels[cells])] < 0]
        return choose(self.pixels[cells], self.gains[cells], taken.astype(np.int32), count, self.planes.grey, radius_px)

    def _at_random(self, count: int, busy: np.ndarray) -> np.ndarray:
        """Up to `count` free pixels, drawn uniformly."""
        pixels = self._allowed[:0]
        draws = 4 * count
        while len(pixels) < count:
            pixels = self._rng.choice(self._allowed, min(draws, len(self._allowed)), replace=False)
            pixels = self._free(pixels, busy)
            if draws >= len(self._allowed):
                break
            draws *= 8
        return pixels[:count]

    def _free(self, pixels: np.ndarray, busy: np.ndarray) -> np.ndarray:
        """Those whose beam position is in the field, and neither measured, `busy` nor an earlier one's."""
        beam = self._aim.beam(pixels)
        is_first = np.zeros(len(pixels), np.bool_)
        is_first[np.unique(beam, return_index=True)[1]] = True
        return pixels[is_first & (beam >= 0) & (self._inputs.point_at.ravel()[beam] < 0) & ~np.isin(beam, busy)]
