"""The runs and fields of a worker. `apply` validates and records; `advance` does the waiting work."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from semwire import checks
from semwire.errors import InputError
from semwire.messages import (
    AddPoints,
    DeleteRun,
    FieldWrite,
    MergePhases,
    OpenField,
    OpenStrip,
    Refine,
    RenamePhase,
    SetWeight,
    StartRun,
    Suggest,
    Suggestions,
    Write,
)
from semwire_node.engine.archived import ArchivedModel
from semwire_node.engine.context import Context, Store
from semwire_node.engine.field import Field
from semwire_node.engine.run import Run
from semwire_node.engine.strip import Strip
from semwire_node.inference.bundle import Bundle
from semwire_node.phases.library import Library
from semwire_node.sampling.sampler import Gain, shipped_gain
from semwire_node.stages.pipeline import Pipeline


@dataclass(frozen=True)
class Room:
    """What the fields in memory may take together."""

    fields: float = math.inf
    memory_bytes: float = math.inf


class Engine:
    def __init__(
        self,
        bundle: Bundle,
        library: Library | None = None,
        gain: Gain | None = None,
        store: Store | None = None,
        room: Room | None = None,
        pipeline: Pipeline | None = None,
    ) -> None:
        if bundle.manifest.network.type in ("gain", "regions"):
            raise InputError("bad_bundle", f"bundle {bundle.manifest.name} works beside a model, and makes no maps")
        if library and bundle.manifest.network.type != "class-free":
            raise InputError("bad_value", f"model {bundle.manifest.name} has its own classes and takes no library")
        self.bundle, self.library, self.gain = bundle, library, gain or shipped_gain()
        self.runs: dict[str, Run] = {}
        self.context, self.room = Context(store, pipeline or Pipeline()), room or Room()
        self._awake: dict[Field | Strip, None] = {}
        self._waiting: dict[Field | Strip, None] = {}
        self._watched: dict[Field | Strip, None] = {}
        """Those that can become busy with no new input."""
        self._revised: dict[Field | Strip, None] = {}

    @property
    def busy(self) -> bool:
        """Whether `advance` has anything to do now. A job that ends, or the passing of time, can change that."""
        return bool(self._waiting or self._revised) or any(target.busy for target in self._watched)

    @property
    def has_timers(self) -> bool:
        return bool(self._watched)

    @property
    def live_fields(self) -> list[Field | Strip]:
        self._awake = {field: None for field in self._awake if field.live}
        return list(self._awake)

    def apply(self, write: Write) -> tuple[str, ...]:
        """Record a write and return any notes for its sender, or raise and change nothing."""
        if isinstance(write, StartRun):
            return self._start_run(write)
        if isinstance(write, OpenField | OpenStrip):
            checks.check_field(write) if isinstance(write, OpenField) else checks.check_strip(write)
            opened = self.run(write.run).new_field(write)
            self._wake(opened)
            self.runs[write.run].fields[write.field], self._revised[opened] = opened, None
        elif isinstance(write, Refine):
            self.member(write.run, write.field)
            refined = self.run(write.run).refine(write)
            self._revised[refined] = self._watched[refined] = None
        elif isinstance(write, FieldWrite):
            target = self.member(write.run, write.field)
            write = target.check(write)
            if not target.record.closing:
                self._wake(target, len(write.yx) if isinstance(write, AddPoints) else 0)
                return target.apply(write)
        elif isinstance(write, RenamePhase | MergePhases | SetWeight):
            self._revised |= dict.fromkeys(self.run(write.run).edit(write))
            self._waiting |= {target: None for target in self.live_fields if target.busy}
            self._watched |= {target: None for target in self._revised if target.waits}
        elif isinstance(write, DeleteRun):
            for target in self.run(write.run).fields.values():
                target.end("deleted")
                self._revised[target] = None
            del self.runs[write.run]
        return ()

    def advance(self, budget: int) -> list[Field | Strip]:
        """Spend about `budget` units of work on the fields in turn; returns those with a new revision."""
        self._watched = {target: None for target in self._watched if target.waits}
        self._waiting |= {target: None for target in self._watched if target.busy}
        while self._waiting and budget > 0:
            target = next(iter(self._waiting))
            revision = target.revision
            budget -= 1 + target.advance(budget)
            del self._waiting[target]
            if target.busy:
                self._waiting[target] = None
            if target.waits:
                self._watched[target] = None
            if target.revision != revision and target.record.state != "deleted":
                run = self.runs[target.opening.run]
                run.edition += not target.live  # a closing field settles its phases
                self._revised |= dict.fromkeys([target, *run.follow_model()])
                break
        revised, self._revised = list(self._revised), {}
        return revised

    def suggest(self, query: Suggest, now_s: float) -> Suggestions | None:
        """The answer, or None if the engine must `advance` first. `now_s` is on any clock that never goes back."""
        checks.check_suggest(query)
        target = self.field(query.run, query.field)
        target.raise_failure()
        target.check_open()
        self._make_room(target)
        if not target.can_suggest(query, self.gain):
            self._awake[target] = self._waiting[target] = None
            return None
        assert target.live and target.live.sampler
        yx = target.live.sampler.suggest(query.count, query.audit_share, now_s, query.expire_s)
        return Suggestions(query.ref, yx, target.live.sampler.estimate())

    def catch_up(self, target: Field | Strip) -> None:
        """Bring a field back into memory if its snapshot lacks some of its input, and go on with its stages."""
        if target.waits:
            self._watched[target] = None
        if target.behind and not target.live:
            self._wake(target)

    def park(self, targets: Iterable[Field | Strip]) -> None:
        for target in targets:
            target.park()
            self._waiting[target] = None

    def finish(self) -> None:
        """Do all the waiting work."""
        while self.busy:
            self.advance(1 << 60)

    def run(self, name: str) -> Run:
        if name not in self.runs:
            raise InputError("unknown_run", f"there is no run {name!r:.60}; start it first")
        return self.runs[name]

    def member(self, run: str, name: str) -> Field | Strip:
        fields = self.run(run).fields
        if name not in fields:
            raise InputError("unknown_field", f"run {run} has no field {name!r:.60}; open it first")
        return fields[name]

    def field(self, run: str, name: str) -> Field:
        if isinstance(target := self.member(run, name), Strip):
            raise InputError("bad_value", f"{name} is a strip; ask for its rows")
        return target

    def strip(self, run: str, name: str) -> Strip:
        if isinstance(target := self.member(run, name), Field):
            raise InputError("bad_value", f"{name} is a field, not a strip; ask for its result")
        return target

    def _wake(self, target: Field | Strip, points: int = 0) -> None:
        self._make_room(target, points)
        target.wake()
        self._awake[target] = self._waiting[target] = None

    def _start_run(self, start: StartRun) -> tuple[str, ...]:
        checks.check_run(start)
        if start.run not in self.runs:
            self.runs[start.run] = Run.new(start, self.bundle, self.library, self.context)
        run = self.runs[start.run]
        held = vars(replace(run.start, client=start.client, seq=start.seq))
        if key := next((key for key, value in vars(start).items() if held[key] != value), None):
            raise InputError(
                "run_exists",
                f"run {start.run} exists with {key} {held[key]}, not {getattr(start, key)}; use another name",
            )
        if isinstance(run.model, ArchivedModel):
            run.model.refuse()
        return run.model.notes

    def _make_room(self, target: Field | Strip, points: int = 0) -> None:
        """Raise unless the field fits in memory with this many more points."""
        own = target.bytes_needed(points)
        if target.live and own == target.bytes_needed():
            return
        others = [other for other in self.live_fields if other is not target]
        if len(others) >= self.room.fields:
            raise InputError(
                "too_large",
                f"{len(others)} fields are open, which is the limit; close one, or raise limits.open_fields",
            )
        used = sum(other.bytes_needed() for other in others)
        if own + used > self.room.memory_bytes:
            raise InputError(
                "too_large",
                f"field {target.opening.field} needs about {own / 1e6:.0f} MB and other open fields "
                f"{used / 1e6:.0f} MB, but fields may use {self.room.memory_bytes / 1e6:.0f} MB; close one, use "
                "smaller fields, or raise limits.memory_mb",
            )
