"""A field on an engine in this process, for work that needs no worker."""

import numpy as np

from semwire.messages import AddPoints, AddTile, CloseField, OpenField, StartRun
from semwire.mirror import Mirror, Result
from semwire_node.arrays import slices
from semwire_node.engine import Engine
from semwire_node.instruments.specimen import Specimen


class LocalField:
    def __init__(self, engine: Engine, specimen: Specimen, run: str = "run") -> None:
        self._engine, self._specimen, self._address = engine, specimen, ("local", 0, run, specimen.name)
        engine.apply(StartRun("local", 0, run, specimen.pixel_um, specimen.channels, beam_kv=specimen.beam_kv))
        engine.apply(OpenField(*self._address, specimen.shape))
        engine.apply(AddTile(*self._address, (0, 0), specimen.image))
        self.field = engine.field(run, specimen.name)

    def measure(self, yx: np.ndarray, rng: np.random.Generator) -> None:
        for part in slices(yx, 2000):
            self._engine.apply(AddPoints(*self._address, part, self._specimen.measure(part, rng)))

    def result(self) -> Result:
        self._engine.finish()
        self.field.raise_failure()
        return Mirror().apply(self.field.change(0))

    def close(self) -> Result:
        self._engine.apply(CloseField(*self._address))
        return self.result()
