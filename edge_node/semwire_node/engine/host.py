"""What the engine is given by whoever hosts it: a store, a way to run jobs, and the time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from semwire.wire.messages import FieldWrite
from semwire_node.engine.jobs import Job, Runner


class Address(NamedTuple):
    run: str
    field: str
    """Empty for the run itself."""


class Store(Protocol):
    """A store holds each target's accepted input, and the named parts of its results."""

    def inputs(self, address: Address, only: str | None = None) -> Iterator[FieldWrite]:
        """The writes that were accepted at the time of this call, in order; of one type of message if given."""

    def frames(self, address: Address, after: int, most_bytes: int, only: str | None = None) -> list[tuple[int, bytes]]:
        """The next of those writes after this row, as their rows and compressed frames."""

    def spanning[W: FieldWrite](self, address: Address, kind: type[W], positions: range) -> list[W]:
        """Of writes that are kept by position: those that cover any of these, in order."""

    def part(self, address: Address, name: str) -> bytes | None:
        """None also if it can no longer be read."""

    def parts(self, address: Address, after: str, before: str) -> Iterator[tuple[str, bytes]]:
        """The parts whose names lie between these two, in order."""


class NoStore:
    """With this store nothing is saved, so open targets must stay in memory."""

    def inputs(self, address: Address, only: str | None = None) -> Iterator[FieldWrite]:
        return iter(())

    def frames(self, address: Address, after: int, most_bytes: int, only: str | None = None) -> list[tuple[int, bytes]]:
        return []

    def spanning[W: FieldWrite](self, address: Address, kind: type[W], positions: range) -> list[W]:
        return []

    def part(self, address: Address, name: str) -> bytes | None:
        return None

    def parts(self, address: Address, after: str, before: str) -> Iterator[tuple[str, bytes]]:
        return iter(())


class Clock:
    """This clock stands still between looks at the inbox, so that input which is waiting never seems late."""

    def __init__(self) -> None:
        self.now_s = 0.0

    def set(self, now_s: float) -> None:
        self.now_s = now_s


@dataclass(frozen=True)
class Host:
    store: Store = field(default_factory=NoStore)
    run_job: Runner = Job.run
    clock: Clock = field(default_factory=Clock)
