"""Every call into a target goes through here, so that what the engine believes of it is never stale."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from semwire.errors import InputError
from semwire.wire.messages import FieldWrite
from semwire_node.engine.host import Clock
from semwire_node.engine.member import Member, Statuses
from semwire_node.engine.run import HostedRun
from semwire_node.engine.schedule import Room, Schedule
from semwire_node.engine.target import (
    Cursor,
    Delete,
    FollowClasses,
    Notice,
    Park,
    Pending,
    Remap,
    Saved,
    TargetStatus,
    Update,
    Wake,
)
from semwire_node.engine.unsaved import UnsavedChanges


class Roster:
    """The roster admits targets to memory, gives them turns, and notes what they publish."""

    def __init__(self, room: Room, clock: Clock, unsaved: UnsavedChanges) -> None:
        self._schedule = Schedule(room)
        self._clock = clock
        self._unsaved = unsaved
        self._run_of: dict[Member, HostedRun] = {}
        self._editions: dict[Member, int] = {}
        """Of its run's classes, as each target last saw them. One on disk catches up only when it is next used."""
        self._revised: Statuses = {}
        self._reclassified: dict[HostedRun, None] = {}

    @property
    def busy(self) -> bool:
        """Whether `advance` has anything to do now."""
        return self._schedule.has_work or bool(self._revised)

    @property
    def has_timers(self) -> bool:
        return bool(self._schedule.waiting)

    @property
    def in_memory(self) -> Mapping[Member, TargetStatus]:
        return self._schedule.in_memory

    def status(self, member: Member) -> TargetStatus:
        return self._schedule.status(member)

    def enter(self, run: HostedRun, member: Member, *, is_new: bool, wake: bool) -> None:
        """Add a target to its run. Raises, and changes nothing, if it is to `wake` and there is no room."""
        if wake:
            self._schedule.check_room(member, member.target.advance(0).wanted_bytes)
            self._wake(member)
        run.add(member)
        self._run_of[member] = run
        status = self._look(member)
        if is_new:
            self._publish(member, status)

    def remove(self, member: Member) -> None:
        self.notify(member, Delete())
        self._run_of.pop(member).remove(member)
        self._editions.pop(member, None)

    def write(self, member: Member, write: FieldWrite, *, on_disk: bool) -> tuple[str, ...]:
        """With `on_disk` the write is only recorded, so no limit or model can refuse it."""
        admission = member.target.check(write)
        self.follow_classes(member)
        if admission.memory_bytes and not on_disk:
            # The first part of a call has asked for the room that all its parts need.
            self._admit(member, admission.memory_bytes, has_room=write.continues and member in self.in_memory)
        notes = member.target.apply(admission.request)
        self._unsaved.note_input(member)
        self._look(member)
        return notes

    def ask(self, member: Member, query: Any) -> Pending:
        admission = member.target.check(query)
        self.follow_classes(member)
        if admission.memory_bytes:
            self._admit(member, admission.memory_bytes)
        pending = member.target.answer(admission.request)
        self._look(member)

        def poll() -> Any:
            self.follow_classes(member)
            try:
                return pending()
            finally:
                self._look(member)

        return poll

    def consult(self, member: Member, query: Any) -> Pending:
        """As `ask`, for another target. Two may wait for each other, so this one is only looked at later."""
        pending = member.target.answer(member.target.check(query).request)

        def poll() -> Any:
            if member in self._run_of:
                self._schedule.watch(member)
            return pending()

        return poll

    def updates_since(self, member: Member, cursor: Cursor) -> Update | None:
        self.follow_classes(member)
        update = member.target.updates_since(cursor)
        self._look(member)
        return update

    def notify(self, member: Member, notice: Notice) -> None:
        member.target.apply(notice)
        self._look(member)

    def remap(self, member: Member, notice: Remap) -> None:
        self.follow_classes(member)
        self.notify(member, notice)
        self._unsaved.note_input(member)

    def follow_classes(self, member: Member) -> None:
        run = self._run_of.get(member)
        if run and self._editions.get(member) != run.classes.edition:
            self._editions[member] = run.classes.edition
            self.notify(member, FollowClasses())

    def look_at_waiting(self) -> None:
        for member in list(self._schedule.waiting):
            self._look(member)

    def advance(self, budget: int) -> Statuses:
        """Spend about `budget` on the targets in turn. Returns those with a new revision."""
        for member, memory_bytes in self._schedule.take_wanting_memory():
            with suppress(InputError):  # it is tried again when another leaves memory
                self._admit(member, memory_bytes)
                self._look(member)
        while budget > 0 and (turn := self._schedule.next_turn()):
            self.follow_classes(turn)
            revision = self.status(turn).revision
            status = self._look(turn, budget)
            budget -= 1 + status.spent
            if status.revision != revision:
                self._follow_model(self._run_of[turn], has_left_memory=not status.memory_bytes)
                break
        self.look_at_waiting()
        revised = self._revised
        self._revised = {}
        return revised

    def take_reclassified(self) -> list[HostedRun]:
        """The runs whose model has renamed a class. Their targets on disk have not heard of it."""
        runs = list(self._reclassified)
        self._reclassified.clear()
        return runs

    def park_idle(self, idle_s: float) -> None:
        for member in self._schedule.idle_since(self._clock.now_s - idle_s):
            self.notify(member, Park())

    def park_all(self) -> None:
        for member in list(self.in_memory):
            self.notify(member, Park(at_once=True))

    def saved(self) -> None:
        for member in self._unsaved.saved():
            if self.status(member).has_unsaved_parts:
                self.notify(member, Saved())

    def _admit(self, member: Member, memory_bytes: int, has_room: bool = False) -> None:
        self._run_of[member].check_writable()
        if not has_room:
            self._schedule.check_room(member, memory_bytes)
        self._wake(member)

    def _wake(self, member: Member) -> None:
        if member not in self.in_memory:
            member.target.apply(Wake())
        self._schedule.used(member, self._clock.now_s)

    def _follow_model(self, run: HostedRun, has_left_memory: bool) -> None:
        if has_left_memory:  # a field that closes leaves the model what it has learned
            self._unsaved.note_run(run)
        if run.classes.follow_model():
            self._unsaved.note_run(run)
            self._reclassified[run] = None
            for member in list(self.in_memory):
                self.follow_classes(member)

    def _look(self, member: Member, budget: int = 0) -> TargetStatus:
        status = member.target.advance(budget)
        if member in self._run_of:
            before = self._schedule.note(member, status)
            self._run_of[member].recount(before, status)
            if before and before.revision != status.revision:
                self._publish(member, status)
        return status

    def _publish(self, member: Member, status: TargetStatus) -> None:
        self._revised[member] = status
        self._unsaved.note_revision(member, status)
