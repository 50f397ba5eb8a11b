"""Which targets are in memory, have work, wait for a job or a timer, or wait for memory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from semwire.errors import InputError
from semwire_node.engine.member import Member, Statuses
from semwire_node.engine.target import TargetStatus


@dataclass(frozen=True)
class Room:
    """This is what the targets in memory may take together."""

    fields: float = math.inf
    memory_bytes: float = math.inf


class Schedule:
    """The schedule holds each target's latest status, sorted so that no step looks at the idle ones."""

    def __init__(self, room: Room) -> None:
        self._room = room
        self._statuses: Statuses = {}
        self._in_memory: Statuses = {}
        self._busy: Statuses = {}
        self._waiting: Statuses = {}
        self._wanting_memory: Statuses = {}
        self._may_have_room = False
        self._used_at_s: dict[Member, float] = {}

    @property
    def in_memory(self) -> Mapping[Member, TargetStatus]:
        return self._in_memory

    @property
    def waiting(self) -> Mapping[Member, TargetStatus]:
        return self._waiting

    @property
    def has_work(self) -> bool:
        return bool(self._busy or (self._wanting_memory and self._may_have_room))

    def status(self, member: Member) -> TargetStatus:
        return self._statuses[member]

    def note(self, member: Member, status: TargetStatus) -> TargetStatus | None:
        """Returns the status before this one."""
        before = self._statuses.get(member)
        if (member in self._in_memory and not status.memory_bytes) or (
            status.wanted_bytes and member not in self._wanting_memory
        ):
            self._may_have_room = True
        for group, belongs in (
            (self._statuses, status.state != "deleted"),
            (self._in_memory, status.memory_bytes),
            (self._busy, status.busy),
            (self._waiting, status.waiting),
            (self._wanting_memory, status.wanted_bytes),
        ):
            if belongs:
                group[member] = status
            else:
                group.pop(member, None)
        if not status.memory_bytes:
            self._used_at_s.pop(member, None)
        return before

    def watch(self, member: Member) -> None:
        """Have it looked at with the waiting ones."""
        self._waiting[member] = self._statuses[member]

    def next_turn(self) -> Member | None:
        """The busy target that has waited longest. It goes to the back if it is busy afterwards."""
        member = next(iter(self._busy), None)
        if member:
            del self._busy[member]
        return member

    def take_wanting_memory(self) -> list[tuple[Member, int]]:
        """Those that may fit by now, with their sizes."""
        if not self._may_have_room:
            return []
        self._may_have_room = False
        wanting = [member for member, status in self._wanting_memory.items() if status.state == "open"]
        # Closed targets come one at a time, so that they leave the room to those that are being measured.
        if all(status.state == "open" for status in self._in_memory.values()):
            wanting += islice((member for member, status in self._wanting_memory.items() if status.state != "open"), 1)
        return [(member, self._wanting_memory[member].wanted_bytes) for member in wanting]

    def used(self, member: Member, now_s: float) -> None:
        self._used_at_s[member] = now_s

    def idle_since(self, time_s: float) -> list[Member]:
        return [member for member, used_s in self._used_at_s.items() if used_s <= time_s]

    def check_room(self, member: Member, memory_bytes: int) -> None:
        if member in self._in_memory and memory_bytes <= self._in_memory[member].memory_bytes:
            return
        others = [status.memory_bytes for other, status in self._in_memory.items() if other is not member]
        open_count = sum(status.state == "open" for status in self._in_memory.values())
        is_closed = member in self._statuses and self._statuses[member].state != "open"
        if member not in self._in_memory and not is_closed and open_count >= self._room.fields:
            raise InputError(
                "too_large",
                f"{open_count} fields are open, which is the limit; close one, or raise limits.open_fields",
            )
        if memory_bytes + sum(others) > self._room.memory_bytes:
            raise InputError(
                "too_large",
                f"field {member.address.field} needs about {memory_bytes / 1e6:.0f} MB and other open fields "
                f"{sum(others) / 1e6:.0f} MB, but fields may use {self._room.memory_bytes / 1e6:.0f} MB; close one, "
                "use smaller fields, or raise limits.memory_mb",
            )
