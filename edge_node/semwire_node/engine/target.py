"""What the engine knows of a field or a strip: six methods, and the values that pass through them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from semwire.wire.messages import Change, Concern, Rows, StartRun
from semwire_node.engine.class_table import ClassTable
from semwire_node.engine.host import Host
from semwire_node.inference.model import Model


@dataclass(frozen=True)
class Progress:
    """This is how much of a target's input something covers."""

    writes: int = 0
    points: int = 0
    tiles: int = 0
    reflects: dict[str, int] = field(default_factory=dict)
    dwell_s: float = 0.0
    unplanned: int = 0
    """The points that an adaptive loop took from a grid."""


class Notice:
    """A notice is an event that the engine gives to `Target.apply`. Unlike a write, it is never refused."""


class Wake(Notice):
    """There is room: come into memory."""


@dataclass(frozen=True)
class Park(Notice):
    """Leave memory, unless there is work to finish; or `at_once`, because the worker is stopping."""

    at_once: bool = False


class Delete(Notice):
    """The target has left its run, and its name may be another's by now."""


class FollowClasses(Notice):
    """The run's classes may have been renamed or merged."""


@dataclass(frozen=True)
class Remap(Notice):
    """The run's model now gives other pixels to these classes."""

    classes: tuple[int, ...]


class Saved(Notice):
    """What `durable_state` last gave is in the store."""


@dataclass(frozen=True)
class SkipRevisions(Notice):
    """Peers may hold this many revisions that the store has lost."""

    count: int


class Describe:
    """This query is answered at once, by the target's `FieldInfo`."""


class SumPhases:
    """This query is answered by `PhaseSums`, once they reflect the input so far."""


Sums = dict[int, tuple[int, np.ndarray]]
"""For each class, before merges: its number of measured pixels, and their summed data."""


class PhaseSums(NamedTuple):
    class_ids: tuple[int, ...]
    sums: Sums


class Admission(NamedTuple):
    request: Any
    """As it is to be applied or answered."""
    memory_bytes: int = 0
    """What the target needs for it; 0 if it can stay on disk."""


class TargetStatus(NamedTuple):
    spent: int
    revision: int
    state: str
    """As peers see it: `open`, `closed`, `failed` or `deleted`."""
    received: Progress
    published: Progress
    busy: bool
    """Whether `advance` has work to do now."""
    waiting: bool
    """Whether a job that ends, or the passing of time, can make it busy."""
    memory_bytes: int
    """0 while it is on disk."""
    wanted_bytes: int
    """If not 0, it is on disk and has work for which it needs this much memory."""
    has_unsaved_parts: bool
    joining_line: int = 0
    """Where a subscriber starts who comes in mid-run."""
    health: tuple[Concern, ...] = ()


class Cursor(NamedTuple):
    """This is what a subscriber holds of a target."""

    revision: int = 0
    line: int = 0


class Update(NamedTuple):
    message: Change | Rows
    cursor: Cursor
    is_last: bool = True
    """False if another update is ready behind it."""


class DurableState(NamedTuple):
    record: dict[str, Any]
    revision: int
    """A restart goes on from here, so peers may see revisions up to this one without another commit."""
    parts: Mapping[str, bytes]
    expired: Mapping[str, int]
    """By type of message: input that ends at or before this position need not be kept."""


Pending = Callable[[], Any]
"""Gives a query's answer, or None while the target must `advance` first. It may raise."""


class Target(Protocol):
    """A target is a named receiver of input within a run."""

    def check(self, request: Any) -> Admission:
        """Raise if a write or a query must be refused. It changes nothing."""

    def apply(self, event: Any) -> tuple[str, ...]:
        """Record a write as `check` admitted it, or heed a `Notice`. Returns any notes for the sender."""

    def advance(self, budget: int) -> TargetStatus:
        """Work until about `budget` is spent or a revision is published. With 0, only look. It never raises."""

    def answer(self, query: Any) -> Pending: ...

    def updates_since(self, cursor: Cursor) -> Update | None:
        """The next update for a subscriber, if there is one."""

    def durable_state(self) -> DurableState: ...


@dataclass(frozen=True)
class RunScope:
    """This is what a target sees of its run."""

    start: StartRun
    model: Model
    bundle_digest: str
    classes: ClassTable
    host: Host
    read_only: str | None
    """Why the run can take no input and compute no map, if so."""
    consult: Callable[[str, str, Any], Pending]
    """Puts a query to the run's target of this name and, unless that is empty, this identity."""


class TargetKind(Protocol):
    def open(self, opening: Any, scope: RunScope) -> Target:
        """Raises if the write that opens it must be refused."""

    def restore(self, record: dict[str, Any], scope: RunScope) -> Target: ...
