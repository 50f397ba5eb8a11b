"""The runs and fields of a worker. `apply` validates and records; `advance` does the waiting work."""

from dataclasses import dataclass, field, replace

import numpy as np

from semwire import checks
from semwire.errors import InputError
from semwire.messages import AddPoints, AddTile, CloseField, FieldWrite, OpenField, StartRun, Write
from semwire_node.engine.field import Field
from semwire_node.inference.bundle import Bundle
from semwire_node.inference.gat import GatModel


@dataclass
class Run:
    start: StartRun
    model: GatModel
    fields: dict[str, Field] = field(default_factory=dict)


class Engine:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.runs: dict[str, Run] = {}
        self._waiting: dict[Field, None] = {}
        self._revised: dict[Field, None] = {}

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def apply(self, write: Write) -> tuple[str, ...]:
        """Record a write and return any notes for its sender, or raise and change nothing."""
        if isinstance(write, StartRun):
            return self._start_run(write)
        if isinstance(write, OpenField):
            self._open_field(write)
        elif isinstance(write, FieldWrite):
            target = self.field(write.run, write.field)
            target.apply(write)
            self._waiting[target] = None
        return ()

    def advance(self, budget: int) -> list[Field]:
        """Spend about `budget` units of work on the fields in turn; returns those with a new revision."""
        while self._waiting and budget > 0:
            target = next(iter(self._waiting))
            revision = target.revision
            budget -= 1 + target.advance(budget)
            del self._waiting[target]
            if target.busy:
                self._waiting[target] = None
            if target.revision != revision:
                self._revised[target] = None
                break
        revised, self._revised = list(self._revised), {}
        return revised

    def finish(self) -> None:
        """Do all the waiting work."""
        while self.busy:
            self.advance(1 << 60)

    def run(self, name: str) -> Run:
        if name not in self.runs:
            raise InputError("unknown_run", f"there is no run {name!r:.60}; start it first")
        return self.runs[name]

    def field(self, run: str, name: str) -> Field:
        fields = self.run(run).fields
        if name not in fields:
            raise InputError("unknown_field", f"run {run} has no field {name!r:.60}; open it first")
        return fields[name]

    def warm_up(self) -> None:
        """Take a small field through a scratch engine, so that no user's first point waits for a compiler."""
        channels, kind, image_channels = GatModel.example_run(self.bundle)
        scratch, address = Engine(self.bundle), ("", 0, "run", "field")
        scratch.apply(StartRun("", 0, "run", 1.0, channels, kind))
        scratch.apply(OpenField(*address, (32, 32)))
        rng = np.random.default_rng(0)
        scratch.apply(AddTile(*address, (0, 0), rng.integers(0, 256, (32, 32, image_channels), np.uint8)))
        for points, largest in ((60, 1 << 7), (1, 1 << 15), (1, 1 << 17)):
            data = rng.integers(0, largest, (points, len(channels)))
            scratch.apply(AddPoints(*address, rng.integers(0, 32, (points, 2)), data))
            scratch.finish()
        scratch.apply(CloseField(*address))
        scratch.finish()
        scratch.field("run", "field").raise_failure()

    def _start_run(self, start: StartRun) -> tuple[str, ...]:
        checks.check_run(start)
        if start.run not in self.runs:
            self.runs[start.run] = Run(start, GatModel(self.bundle, start))
        run = self.runs[start.run]
        held = vars(replace(run.start, client=start.client, seq=start.seq))
        if differing := [key for key, value in vars(start).items() if held[key] != value]:
            key = differing[0]
            raise InputError(
                "run_exists",
                f"run {start.run} exists with {key} {held[key]}, not {getattr(start, key)}; use another name",
            )
        return run.model.notes

    def _open_field(self, opening: OpenField) -> None:
        checks.check_field(opening)
        run = self.run(opening.run)
        if opening.field in run.fields:
            raise InputError("field_exists", f"run {opening.run} already has a field {opening.field}; use another name")
        run.fields[opening.field] = Field(run.start, run.model, opening)
        self._revised[run.fields[opening.field]] = None
