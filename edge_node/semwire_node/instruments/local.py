"""A field on an engine in this process, for work that needs no worker."""

import math

import numpy as np

from semwire.client.terms import awaited_batch_size
from semwire.maps.mirror import Mirror, Result
from semwire.wire import limits
from semwire.wire.messages import (
    AUDIT_SHARE,
    AddPoints,
    AddTile,
    CloseField,
    ExcludePixels,
    GetResult,
    OpenField,
    SetMask,
    StartRun,
    Suggest,
    Timing,
)
from semwire_node.arrays import slices
from semwire_node.engine.engine import Engine
from semwire_node.fields.live import LiveField
from semwire_node.fields.target import GetLive
from semwire_node.instruments.dwelling import Dwelling
from semwire_node.instruments.specimen import Specimen


class LocalField:
    def __init__(self, engine: Engine, specimen: Specimen, run: str = "run") -> None:
        self.yx = np.zeros((0, 2), np.int32)
        self.beam_s = 0.0
        self._engine = engine
        self._specimen = specimen
        self._names = run, specimen.name
        self._address = "local", 0, *self._names
        engine.apply(
            StartRun(
                "local", 0, run, specimen.pixel_um, specimen.channels, specimen.kind, specimen.beam_kv, specimen.offset
            )
        )
        engine.apply(OpenField(*self._address, specimen.shape))
        engine.apply(AddTile(*self._address, (0, 0), specimen.image))

    @property
    def live(self) -> LiveField:
        """The open field's sampler and segmenter, for those who train or measure them."""
        run, name = self._names
        return self._engine.roster.ask(self._engine.run(run).member(name), GetLive())()

    def measure(self, yx: np.ndarray, rng: np.random.Generator) -> None:
        self.yx = np.concatenate([self.yx, yx])
        for part in slices(yx, 2000):
            self._engine.apply(AddPoints(*self._address, part, self._specimen.measure(part, rng)))

    def set_mask(self, mask: np.ndarray) -> None:
        self._engine.apply(SetMask(*self._address, np.packbits(mask)))

    def exclude(self, mask: np.ndarray, undo: bool = False) -> None:
        self._engine.apply(ExcludePixels(*self._address, np.packbits(mask), undo))

    def suggest(self, count: int, audit_share: float = AUDIT_SHARE) -> np.ndarray:
        """Suggestions from a map that reflects every point so far."""
        self._engine.finish()
        return self._engine.answer_now(Suggest(0, *self._names, count, audit_share)).yx

    def measure_adaptively(self, points: int, rng: np.random.Generator) -> None:
        """Go on until the field has this many points, in batches of a twentieth of what it has."""
        while (have := len(self.yx)) < points:
            yx = self.suggest(min(points - have, max(50, have // 20), limits.SUGGESTIONS))
            if not len(yx):
                break
            self.measure(yx, rng)

    def measure_for(self, beam_s: float, dwelling: Dwelling, timing: Timing) -> None:
        """Go on with planned dwells until the field has had this much beam time."""
        while self.beam_s < beam_s:
            count = awaited_batch_size(len(self.yx), math.prod(self._specimen.shape))
            plan = self._engine.answer_now(Suggest(0, *self._names, count, timing=timing, wait=True))
            if not len(plan.yx):
                break
            count = 1 + int(np.searchsorted(self.beam_s + np.cumsum(plan.dwell_s + timing.settle_s), beam_s))
            self.dwell(plan.yx[:count], plan.dwell_s[:count], dwelling, timing.settle_s)

    def dwell(self, yx: np.ndarray, dwell_s: np.ndarray, dwelling: Dwelling, settle_s: float) -> None:
        self.yx = np.concatenate([self.yx, yx])
        self.beam_s += float(dwell_s.sum(dtype=float)) + settle_s * len(yx)
        self._engine.apply(AddPoints(*self._address, yx, dwelling(yx, dwell_s), dwell_s=dwell_s))

    def result(self, refreshed: bool = True) -> Result:
        """Unless `refreshed`, this is the first map that reflects every point, as a client would get it."""
        if refreshed:
            self._engine.finish()
        return Mirror().apply(self._engine.answer_now(GetResult(0, *self._names)))

    def close(self) -> Result:
        self._engine.apply(CloseField(*self._address))
        return self.result()
