"""What has changed since the last commit, and whether peers may see it before the next."""

from dataclasses import dataclass, field

from semwire_node.engine.member import Member
from semwire_node.engine.run import HostedRun
from semwire_node.engine.target import TargetStatus
from semwire_node.packing import pack


@dataclass
class EngineState:
    """These rows go to the store together."""

    runs: list[tuple[str, bytes]] = field(default_factory=list)
    targets: list[tuple[str, str, bytes]] = field(default_factory=list)
    parts: list[tuple[str, str, str, bytes]] = field(default_factory=list)
    expired: list[tuple[str, str, str, int]] = field(default_factory=list)
    """A target and a type of write: those that end at or before this position are deleted."""


class UnsavedChanges:
    def __init__(self) -> None:
        self.are_urgent = False
        """Peers are about to see a revision or a class that a restart must not take back."""
        self._runs: dict[HostedRun, None] = {}
        self._members: dict[Member, None] = {}
        self._saved_revisions: dict[Member, int] = {}
        self._collected_revisions: dict[Member, int] = {}

    def __bool__(self) -> bool:
        return bool(self._runs or self._members)

    def note_run(self, run: HostedRun) -> None:
        self._runs[run] = None
        self.are_urgent = True

    def forget_run(self, run: HostedRun) -> None:
        self._runs.pop(run, None)

    def note_input(self, member: Member) -> None:
        """The input itself is stored already, so there is no hurry."""
        self._members[member] = None

    def note_revision(self, member: Member, status: TargetStatus) -> None:
        if status.state == "deleted":
            self._members.pop(member, None)
            self._saved_revisions.pop(member, None)
            return
        self._members[member] = None
        is_covered = status.memory_bytes and status.revision <= self._saved_revisions.get(member, 0)
        if status.has_unsaved_parts or not is_covered:
            self.are_urgent = True

    def postpone(self) -> None:
        """The store takes nothing at present, and peers must not wait for it."""
        self.are_urgent = False

    def collect(self) -> EngineState:
        state = EngineState()
        for run in self._runs:
            state.runs.append((run.name, run.pack()))
            state.parts += [(run.name, "", *part) for part in run.unsaved_parts.items()]
        self._collected_revisions = {}
        for member in self._members:
            durable = member.target.durable_state()
            saved = {"kind": member.kind, "identity": member.identity, "record": durable.record}
            state.targets.append((*member.address, pack(saved)))
            state.parts += [(*member.address, *part) for part in durable.parts.items()]
            state.expired += [(*member.address, *entry) for entry in durable.expired.items()]
            self._collected_revisions[member] = durable.revision
        return state

    def saved(self) -> list[Member]:
        """What `collect` gave is stored. Returns the targets among it."""
        for run in self._runs:
            run.saved()
        members = list(self._members)
        self._saved_revisions |= self._collected_revisions
        self._runs = {}
        self._members = {}
        self.are_urgent = False
        return members
