"""A field on an engine in this process, for work that needs no worker."""

import numpy as np

from semwire import limits
from semwire.messages import AUDIT_SHARE, AddPoints, AddTile, CloseField, OpenField, SetMask, StartRun, Suggest
from semwire.mirror import Mirror, Result
from semwire_node.arrays import slices
from semwire_node.engine import Engine
from semwire_node.instruments.specimen import Specimen


class LocalField:
    def __init__(self, engine: Engine, specimen: Specimen, run: str = "run") -> None:
        self._engine, self._specimen, self._address = engine, specimen, ("local", 0, run, specimen.name)
        engine.apply(
            StartRun(
                "local", 0, run, specimen.pixel_um, specimen.channels, specimen.kind, specimen.beam_kv, specimen.offset
            )
        )
        engine.apply(OpenField(*self._address, specimen.shape))
        engine.apply(AddTile(*self._address, (0, 0), specimen.image))
        self.field = engine.field(run, specimen.name)
        self.yx = np.zeros((0, 2), np.int32)

    def measure(self, yx: np.ndarray, rng: np.random.Generator) -> None:
        self.yx = np.concatenate([self.yx, yx])
        for part in slices(yx, 2000):
            self._engine.apply(AddPoints(*self._address, part, self._specimen.measure(part, rng)))

    def set_mask(self, mask: np.ndarray) -> None:
        self._engine.apply(SetMask(*self._address, np.packbits(mask)))

    def suggest(self, count: int, audit_share: float = AUDIT_SHARE) -> np.ndarray:
        """Suggestions from a map that reflects every point so far."""
        self._engine.finish()
        while not (answer := self._engine.suggest(Suggest(0, *self._address[2:], count, audit_share), 0.0)):
            self._engine.finish()
        return answer.yx

    def measure_adaptively(self, points: int, rng: np.random.Generator) -> None:
        """Go on until the field has this many points, in batches of a twentieth of what it has."""
        while (have := len(self.yx)) < points:
            yx = self.suggest(min(points - have, max(50, have // 20), limits.SUGGESTIONS))
            if not len(yx):
                break
            self.measure(yx, rng)

    def result(self, refreshed: bool = True) -> Result:
        """Unless `refreshed`, this is the first map that reflects every point, as a client would get it."""
        while self._engine.busy if refreshed else self.field.behind:
            self._engine.advance(1 << 60)
        return Mirror().apply(self.field.result(0, 0))

    def close(self) -> Result:
        self._engine.apply(CloseField(*self._address))
        return self.result()
