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
    RenamePhase,
    SetWeight,
    StartRun,
    Suggest,
    Suggestions,
    Write,
)
from semwire_node.engine.archived import ArchivedModel
from semwire_node.engine.field import Field, Store
from semwire_node.engine.run import Run
from semwire_node.inference.bundle import Bundle
from semwire_node.phases.library import Library
from semwire_node.sampling.sampler import Gain, shipped_gain

# A new field must have room for this share of its pixels to be measured.
_USUAL_POINTS = 0.12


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
    ) -> None:
        if bundle.manifest.network.type == "gain":
            raise InputError("bad_bundle", f"bundle {bundle.manifest.name} ranks beam positions and makes no maps")
        if library and bundle.manifest.network.type == "gat":
            raise InputError("bad_value", f"model {bundle.manifest.name} has its own classes and takes no library")
        self.bundle, self.library, self.gain = bundle, library, gain or shipped_gain()
        self.runs: dict[str, Run] = {}
        self._store, self.room = store, room or Room()
        self._awake: dict[Field, None] = {}
        self._waiting: dict[Field, None] = {}
        self._revised: dict[Field, None] = {}

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._revised)

    @property
    def live_fields(self) -> list[Field]:
        self._awake = {field: None for field in self._awake if field.live}
        return list(self._awake)

    def apply(self, write: Write) -> tuple[str, ...]:
        """Record a write and return any notes for its sender, or raise and change nothing."""
        if isinstance(write, StartRun):
            return self._start_run(write)
        if isinstance(write, OpenField):
            checks.check_field(write)
            run = self.run(write.run)
            self._check_room(run, write, 0)
            opened = run.open_field(write)
            self._awake[opened] = self._revised[opened] = None
        elif isinstance(write, FieldWrite):
            target = self.field(write.run, write.field)
            write = target.check(write)
            if not target.record.closing:
                self._make_room(target, len(write.yx) if isinstance(write, AddPoints) else 0)
                target.apply(write)
                self._awake[target] = self._waiting[target] = None
        elif isinstance(write, RenamePhase | MergePhases | SetWeight):
            self._revised |= dict.fromkeys(self.run(write.run).edit(write))
            self._waiting |= {target: None for target in self.live_fields if target.busy}
        elif isinstance(write, DeleteRun):
            for target in self.run(write.run).fields.values():
                target.end("deleted")
                self._revised[target] = None
            del self.runs[write.run]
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
                run = self.runs[target.opening.run]
                run.edition += target.live is None  # a closing field settles its phases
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
        self._make_room(target, 0)
        if not target.can_suggest(query, self.gain):
            self._awake[target] = self._waiting[target] = None
            return None
        assert target.live and target.live.sampler
        yx = target.live.sampler.suggest(query.count, query.audit_share, now_s, query.expire_s)
        return Suggestions(query.ref, yx, target.live.sampler.estimate())

    def catch_up(self, target: Field) -> None:
        """Bring a field back into memory if its snapshot lacks some of its input."""
        if target.behind and not target.live:
            self._make_room(target, 0)
            target.wake()
            self._awake[target] = self._waiting[target] = None

    def park(self, targets: Iterable[Field]) -> None:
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

    def field(self, run: str, name: str) -> Field:
        fields = self.run(run).fields
        if name not in fields:
            raise InputError("unknown_field", f"run {run} has no field {name!r:.60}; open it first")
        return fields[name]

    def _start_run(self, start: StartRun) -> tuple[str, ...]:
        checks.check_run(start)
        if start.run not in self.runs:
            self.runs[start.run] = Run.new(start, self.bundle, self.library, self._store)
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

    def _make_room(self, target: Field, points: int) -> None:
        """Raise unless the field fits in memory with this many more points."""
        pixels, total = math.prod(target.opening.shape), target.record.received.points + points
        if not target.live or total > _USUAL_POINTS * pixels:
            self._check_room(self.runs[target.opening.run], target.opening, total, target)

    def _check_room(self, run: Run, opening: OpenField, points: int, itself: Field | None = None) -> None:
        def needed(run: Run, opening: OpenField, points: int) -> int:
            pixels = math.prod(opening.shape)
            return run.model.bytes_needed(pixels, max(points, int(_USUAL_POINTS * pixels)))

        others = [other for other in self.live_fields if other is not itself]
        if len(others) >= self.room.fields:
            raise InputError(
                "too_large",
                f"{len(others)} fields are open, which is the limit; close one, or raise limits.open_fields",
            )
        own = needed(run, opening, points)
        used = sum(needed(self.runs[f.opening.run], f.opening, f.record.received.points) for f in others)
        if own + used > self.room.memory_bytes:
            raise InputError(
                "too_large",
                f"field {opening.field} needs about {own / 1e6:.0f} MB and other open fields {used / 1e6:.0f} MB, but "
                f"fields may use {self.room.memory_bytes / 1e6:.0f} MB; close one, use smaller fields, or raise "
                "limits.memory_mb",
            )
