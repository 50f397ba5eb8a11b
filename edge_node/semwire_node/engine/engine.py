"""The runs and fields of a worker. `apply` validates and records; `advance` does the waiting work."""

from dataclasses import replace

from semwire import checks
from semwire.errors import InputError
from semwire.messages import (
    FieldWrite,
    MergePhases,
    OpenField,
    RenamePhase,
    SetWeight,
    StartRun,
    Suggest,
    Suggestions,
    Write,
)
from semwire_node.engine.field import Field
from semwire_node.engine.run import Run
from semwire_node.inference.bundle import Bundle
from semwire_node.phases.library import Library
from semwire_node.sampling.sampler import Gain, shipped_gain


class Engine:
    def __init__(self, bundle: Bundle, library: Library | None = None, gain: Gain | None = None) -> None:
        if bundle.manifest.network.type == "gain":
            raise InputError("bad_bundle", f"bundle {bundle.manifest.name} ranks beam positions and makes no maps")
        if library and bundle.manifest.network.type == "gat":
            raise InputError("bad_value", f"model {bundle.manifest.name} has its own classes and takes no library")
        self.library = library
        self.gain = gain or shipped_gain()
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
            checks.check_field(write)
            self._revised[self.run(write.run).open_field(write)] = None
        elif isinstance(write, RenamePhase | MergePhases | SetWeight):
            self._revised |= dict.fromkeys(self.run(write.run).edit(write))
            self._waiting |= {target: None for target in self.run(write.run).fields.values() if target.busy}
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
                self._revised |= dict.fromkeys([target, *self.runs[target.opening.run].follow_model()])
                break
        revised, self._revised = list(self._revised), {}
        return revised

    def suggest(self, query: Suggest, now_s: float) -> Suggestions | None:
        """The answer, or None if the engine must `advance` first. `now_s` is on any clock that never goes back."""
        target = self.field(query.run, query.field)
        if not target.can_suggest(query, self.gain):
            self._waiting[target] = None
            return None
        assert target.sampler is not None
        yx = target.sampler.suggest(query.count, query.audit_share, now_s, query.expire_s)
        return Suggestions(query.ref, yx, target.sampler.estimate())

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

    def _start_run(self, start: StartRun) -> tuple[str, ...]:
        checks.check_run(start)
        if start.run not in self.runs:
            self.runs[start.run] = Run(start, self.bundle, self.library)
        run = self.runs[start.run]
        held = vars(replace(run.start, client=start.client, seq=start.seq))
        if differing := [key for key, value in vars(start).items() if held[key] != value]:
            key = differing[0]
            raise InputError(
                "run_exists",
                f"run {start.run} exists with {key} {held[key]}, not {getattr(start, key)}; use another name",
            )
        return run.model.notes
