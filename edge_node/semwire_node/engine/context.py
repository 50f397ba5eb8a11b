"""What the engine is given by whoever hosts it: a store, a way to run jobs, and the time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from semwire.messages import AddLines, AddProfiles, FieldWrite, OpenField
from semwire_node.engine.jobs import Job, Runner
from semwire_node.stages.pipeline import Pipeline

StripWrite = TypeVar("StripWrite", AddLines, AddProfiles)


class Store(Protocol):
    def inputs(self, opening: OpenField, kind: str | None = None) -> Iterator[FieldWrite]:
        """The writes that the field had accepted at the time of this call, in order; of one type if given."""

    def snapshot(self, opening: FieldWrite, part: str) -> bytes | None: ...

    def snapshots(self, opening: FieldWrite, after: str, before: str) -> Iterator[tuple[str, bytes]]:
        """The parts whose names lie between these two, in order."""

    def lines(self, opening: FieldWrite, kind: type[StripWrite], lines: range) -> list[StripWrite]:
        """A strip's accepted writes that hold any of these line numbers, in order."""


@dataclass
class Context:
    store: Store | None = None
    pipeline: Pipeline = field(default_factory=Pipeline)
    stage_job: Job[Any] | None = None
    """One field is refined at a time, so that a night's backlog of them neither fills memory nor takes every core."""
    run_job: Runner = Job.run
    now_s: float = 0.0
    """On any clock that never goes back."""
