"""The runs of a worker, and the handlers of the requests that change or read them.

A handler of a write either records it whole or raises and changes nothing. Computing waits for `advance`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from semwire.errors import InputError
from semwire.wire import checks
from semwire.wire.messages import (
    Ack,
    DeleteRun,
    DiscardField,
    FieldQuery,
    FieldWrite,
    GetPhases,
    ListModels,
    ListRuns,
    MergePhases,
    Models,
    Phases,
    Query,
    RenamePhase,
    SetWeight,
    SplitPhase,
    StartRun,
    Write,
    identity_of,
)
from semwire_node.engine.host import Address, Host
from semwire_node.engine.listing import list_members, list_runs
from semwire_node.engine.member import Member
from semwire_node.engine.phase_totals import PhaseTotals
from semwire_node.engine.provenance import ModelSource
from semwire_node.engine.roster import Roster
from semwire_node.engine.run import HostedRun
from semwire_node.engine.schedule import Room
from semwire_node.engine.target import Pending, Remap, SkipRevisions, SumPhases, TargetKind
from semwire_node.engine.unsaved import EngineState, UnsavedChanges
from semwire_node.inference.model import Correction
from semwire_node.packing import unpack

Handler = Callable[["Engine", Any], Any]


class Engine:
    def __init__(
        self,
        models: ModelSource,
        handlers: Mapping[type, Handler],
        kinds: Mapping[str, TargetKind],
        host: Host,
        room: Room,
    ) -> None:
        self.unsaved = UnsavedChanges()
        self.roster = Roster(room, host.clock, self.unsaved)
        self._models = models
        self._handlers = handlers
        self._kinds = kinds
        self._host = host
        self._runs: dict[str, HostedRun] = {}
        self._is_recovering = False

    @property
    def runs(self) -> Mapping[str, HostedRun]:
        return self._runs

    def model_names(self) -> tuple[str, ...]:
        return self._models.offer.names()

    def apply(self, write: Write) -> Ack:
        return self._handlers[type(write)](self, write)

    def ask(self, query: Query) -> Pending:
        return self._handlers[type(query)](self, query)

    def set_time(self, now_s: float) -> None:
        """On any clock that never goes back. It also notices the jobs that have ended."""
        self._host.clock.set(now_s)
        self.roster.look_at_waiting()

    def finish(self) -> None:
        """Do all the waiting work."""
        while self.roster.busy:
            self.roster.advance(1 << 60)

    def answer_now(self, query: Query) -> Any:
        """Work until the query is answered. For an engine whose jobs run at once."""
        pending = self.ask(query)
        while (answer := pending()) is None:
            assert self.roster.busy, f"{query} waits for nothing"
            self.roster.advance(1 << 60)
        return answer

    def restore(self, state: EngineState, skipped_revisions: int = 0) -> None:
        for name, packed in state.runs:
            run = HostedRun.unpack(packed, self._models, self._host, self.roster.consult)
            self._runs[name] = run
            if run.unsaved_parts:
                self.unsaved.note_run(run)
        for run_name, name, packed in state.targets:
            run = self._runs[run_name]
            saved = unpack(packed)
            target = self._kinds[saved["kind"]].restore(saved["record"], run.scope)
            member = Member(Address(run_name, name), saved["identity"], saved["kind"], target)
            self.roster.enter(run, member, is_new=False, wake=False)
            if skipped_revisions:
                self.roster.notify(member, SkipRevisions(skipped_revisions))

    def recover(self, write: Write) -> Ack:
        """Apply a write that may have been acknowledged before a restart, whatever the limits and the model are now."""
        self._is_recovering = True
        try:
            return self.apply(write)
        finally:
            self._is_recovering = False

    def run(self, name: str, identity: str = "") -> HostedRun:
        if name not in self._runs:
            raise InputError("unknown_run", f"there is no run {name!r:.60}; start it first")
        if identity not in ("", self._runs[name].identity):
            raise InputError(
                "unknown_run",
                f"this run {name} was deleted, and another has taken its name; reach that one with worker.run()",
            )
        return self._runs[name]

    def members(self, run: str | None, field: str | None) -> Iterator[Member]:
        """None matches any name."""
        for each in _matching(self._runs, run):
            yield from _matching(each.members, field)

    # The handlers.

    def start_run(self, start: StartRun) -> Ack:
        checks.check_run(start)
        if start.run in self._runs:
            run = self.run(start.run, start.identity)
            run.check_joining(start, self._models.sent_library(start))
        else:
            fitted = self._models.for_new_run(start)
            run = HostedRun(replace(start, library=None), fitted, None, self._host, self.roster.consult)
            self._runs[start.run] = run
            self.unsaved.note_run(run)
        return Ack(start.seq, run.notes, identity=run.identity)

    def delete_run(self, deletion: DeleteRun) -> Ack:
        run = self.run(deletion.run, deletion.identity)
        for member in list(run.members.values()):
            self.roster.remove(member)
        del self._runs[run.name]
        self.unsaved.forget_run(run)
        return Ack(deletion.seq)

    def edit_classes(self, edit: RenamePhase | MergePhases | SetWeight) -> Ack:
        run = self.run(edit.run, edit.identity)
        match edit:
            case RenamePhase():
                run.classes.rename(edit.phase, edit.name)
            case MergePhases():
                run.classes.merge(edit.phase, edit.into)
            case SetWeight():
                run.classes.weigh(edit.phase, edit.weight)
        self.unsaved.note_run(run)
        for member in run.members.values():
            self.roster.follow_classes(member)
        return Ack(edit.seq)

    def correct_model(self, correction: Correction) -> Ack:
        run = self.run(correction.run, correction.identity)
        run.check_writable()
        if isinstance(correction, SplitPhase) and not correction.undo:
            run.classes.check_splittable(correction.phase)
        phase, moved = run.scope.model.correct(correction)
        run.classes.follow_model()
        self.unsaved.note_run(run)
        for member in run.members.values():
            self.roster.remap(member, Remap(moved))
        return Ack(correction.seq, phase=run.classes.shown_as(phase))

    def open_target(self, opening: FieldWrite, kind: str) -> Ack:
        run = self.run(opening.run, opening.identity)
        if opening.field in run.members:
            raise InputError(
                "field_exists", f"run {run.name} already has a field {opening.field}; use another name, or discard it"
            )
        if not self._is_recovering:
            run.check_writable()
        target = self._kinds[kind].open(opening, run.scope)
        member = Member(Address(run.name, opening.field), identity_of(opening), kind, target)
        self.roster.enter(run, member, is_new=True, wake=not self._is_recovering)
        return Ack(opening.seq, identity=member.identity)

    def discard_target(self, discarding: DiscardField) -> Ack:
        self.roster.remove(self._addressee(discarding))
        return Ack(discarding.seq)

    def write_to_target(self, write: FieldWrite) -> Ack:
        return Ack(write.seq, self.roster.write(self._addressee(write), write, on_disk=self._is_recovering))

    def ask_target(self, query: FieldQuery) -> Pending:
        return self.roster.ask(self._addressee(query), query)

    def list_runs(self, query: ListRuns) -> Pending:
        if query.run is None:
            reply = list_runs(self._runs.values(), query)
        else:
            reply = list_members(self.run(query.run, query.identity), query)
        return lambda: reply

    def list_models(self, query: ListModels) -> Pending:
        reply = Models(query.ref, self.model_names())
        return lambda: reply

    def sum_phases(self, query: GetPhases) -> Pending:
        run = self.run(query.run, query.identity)
        totals = PhaseTotals(run.scope)
        pending = [self.roster.ask(member, SumPhases()) for member in reversed(list(run.members.values()))]

        def poll() -> Phases | None:
            self.run(run.name, run.identity)
            while pending:
                sums = pending[-1]()
                if sums is None:
                    return None
                totals.add(sums)
                pending.pop()
            return totals.reply(query.ref)

        return poll

    def _addressee(self, request: FieldWrite | FieldQuery) -> Member:
        return self.run(request.run).member(request.field, request.identity)


def _matching(named: Mapping[str, Any], name: str | None) -> list[Any]:
    if name is None:
        return list(named.values())
    return [named[name]] if name in named else []
