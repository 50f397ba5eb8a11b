"""One specimen under one calibration: its model, its classes and its targets."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from semwire.errors import InputError
from semwire.wire.codec import decode_request, encode
from semwire.wire.messages import FieldInfo, Phase, RunInfo, StartRun, Write, identity_of
from semwire_node.engine.class_table import ClassTable
from semwire_node.engine.host import Host
from semwire_node.engine.member import Member
from semwire_node.engine.provenance import Fitted, ModelSource, Provenance
from semwire_node.engine.target import Pending, RunScope, TargetStatus
from semwire_node.packing import pack, unpack
from semwire_node.phases.library import Library

Consult = Callable[[Member, Any], Pending]
_SETTINGS = [each.name for each in fields(StartRun)[len(fields(Write)) :] if each.compare]


class HostedRun:
    def __init__(
        self, start: StartRun, fitted: Fitted, edits: tuple[dict[int, Any], ...] | None, host: Host, consult: Consult
    ) -> None:
        self.name = start.run
        self.identity = identity_of(start)
        self.classes = ClassTable(fitted.model, edits)
        self.scope = RunScope(
            start,
            fitted.model,
            fitted.provenance.bundle_digest,
            self.classes,
            host,
            fitted.read_only,
            lambda name, identity, query: consult(self.member(name, identity), query),
        )
        self.notes = (*fitted.model.notes, *fitted.notes)
        """For whoever starts or joins the run."""
        self._provenance = fitted.provenance
        self.unsaved_parts = fitted.unsaved_parts
        self._members: dict[str, Member] = {}
        self._states: Counter[str] = Counter()
        self._concerns: Counter[str] = Counter()
        self._points = 0

    @classmethod
    def unpack(cls, packed: bytes, models: ModelSource, host: Host, consult: Consult) -> HostedRun:
        saved = unpack(packed)
        start = decode_request(saved["start"])
        assert isinstance(start, StartRun)
        classes = {entry["id"]: Phase(**entry) for entry in saved["classes"]}
        fitted = models.for_stored_run(start, Provenance(**saved["made_with"]), classes, saved["model"])
        return cls(start, fitted, saved["legend"], host, consult)

    def pack(self) -> bytes:
        model = self.scope.model
        return pack(
            {
                "start": encode(self.scope.start),
                "made_with": self._provenance,
                "classes": list(model.classes.values()),
                "legend": self.classes.edits(),
                "model": model.state(),
            }
        )

    def saved(self) -> None:
        self.unsaved_parts = {}

    @property
    def members(self) -> Mapping[str, Member]:
        return self._members

    def member(self, name: str, identity: str = "") -> Member:
        if name not in self._members:
            raise InputError("unknown_field", f"run {self.name} has no field {name!r:.60}; open it first")
        if identity not in ("", self._members[name].identity):
            raise InputError(
                "unknown_field",
                f"this field {name} of run {self.name} was deleted, and another has taken its name; "
                "reach that one with run.field() or run.strip()",
            )
        return self._members[name]

    def add(self, member: Member) -> None:
        self._members[member.address.field] = member

    def remove(self, member: Member) -> None:
        del self._members[member.address.field]

    def recount(self, before: TargetStatus | None, after: TargetStatus) -> None:
        """Keep the totals current, so that no question about the run costs more as it grows."""
        for status, sign in ((before, -1), (after, 1)):
            if status and status.state != "deleted":
                self._states[status.state] += sign
                for concern in status.health:
                    self._concerns[concern.code] += sign
                self._points += sign * status.received.points

    def count(self, state: str) -> int:
        return self._states[state]

    def count_concerns(self, code: str) -> int:
        return self._concerns[code]

    def check_writable(self) -> None:
        if self.scope.read_only:
            raise InputError("model_mismatch", self.scope.read_only)

    def check_joining(self, start: StartRun, library: Library | None) -> None:
        if start.model not in (None, self._provenance.model):
            raise InputError(
                "run_exists",
                f"run {self.name} exists with model {self._provenance.model}, not {start.model}; use another name",
            )
        if library and library.digest != self._provenance.library_digest:
            raise InputError(
                "run_exists",
                f"run {self.name} exists with another library, {self._provenance.library}; use another name",
            )
        for key in _SETTINGS:
            held = getattr(self.scope.start, key)
            if held != getattr(start, key):
                raise InputError(
                    "run_exists",
                    f"run {self.name} exists with {key} {held}, not {getattr(start, key)}; use another name",
                )
        self.check_writable()

    def info(self, entries: tuple[FieldInfo, ...] = ()) -> RunInfo:
        start = self.scope.start
        return RunInfo(
            name=self.name,
            pixel_um=start.pixel_um or 0.0,
            channels=start.channels,
            kind=start.kind,
            beam_kv=start.beam_kv,
            offset=start.offset,
            model=self._provenance.model,
            library=self._provenance.library,
            version=self._provenance.version,
            field_count=len(self._members),
            open_fields=self._states["open"],
            points=self._points,
            fields=entries,
            identity=self.identity,
        )
