"""One specimen under one calibration: its fields and its phases."""

from os import PathLike
from pathlib import Path
from typing import Any

from semwire import checks
from semwire.arguments import as_pair, as_phase_id
from semwire.errors import InputError
from semwire.field import Field
from semwire.library import PhaseSpectrum, write_library
from semwire.messages import (
    FieldInfo,
    GetPhases,
    ListRuns,
    MergePhases,
    OpenField,
    Phase,
    Phases,
    RenamePhase,
    RunInfo,
    SetWeight,
    StartRun,
)
from semwire.session import Session


class Run:
    def __init__(self, session: Session, start: StartRun) -> None:
        self._session = session
        self._start = start
        self.name = start.run

    def open_field(self, name: str, shape: tuple[int, int], origin: tuple[int, int] = (0, 0)) -> Field:
        """Open a new field whose top left lies at `origin`, in the run's pixels."""
        session = self._session
        opening = OpenField(
            session.client, session.seq + 1, self.name, name, as_pair("shape", shape), as_pair("origin", origin)
        )
        checks.check_field(opening)
        session.write(opening)
        session.flush()
        return Field(session, self._start, opening)

    def info(self) -> RunInfo:
        return self._session.ask(ListRuns(next(self._session.link.refs), self.name), f"run {self.name}").runs[0]

    def field(self, name: str | FieldInfo) -> Field:
        """A field that the run has already, by its name or its entry in `info().fields`."""
        entry = name if isinstance(name, FieldInfo) else next((f for f in self.info().fields if f.name == name), None)
        if entry is None:
            raise InputError("unknown_field", f"run {self.name} has no field {name!r}; open it first")
        return Field(self._session, self._start, OpenField("", 0, self.name, entry.name, entry.shape, entry.origin))

    def phases(self, timeout_s: float | None = None) -> list[PhaseSpectrum]:
        """Every phase of the run with its summed spectrum, reflecting everything sent so far."""
        reply = self._phases(timeout_s)
        return list(map(PhaseSpectrum, reply.classes, reply.points.tolist(), reply.spectra.copy()))

    def rename(self, phase: int | Phase, name: str | None) -> None:
        """Name a phase in every field; None gives it its automatic name back."""
        if name is not None:
            checks.check_name("phase", name)
        self._edit(RenamePhase, phase, name)

    def merge(self, phase: int | Phase, *, into: int | Phase) -> None:
        """Show one phase as part of another, in every field."""
        self._edit(MergePhases, phase, as_phase_id(into))

    def unmerge(self, phase: int | Phase) -> None:
        """Undo the merge of this phase into another."""
        self._edit(MergePhases, phase, None)

    def set_weight(self, phase: int | Phase, weight: float) -> None:
        """Make suggestions count this phase's pixels `weight` times; 1 is the default."""
        self._edit(SetWeight, phase, float(weight))

    def save_library(self, path: str | PathLike[str]) -> None:
        """Keep the run's phases, under their present names, for `semwire serve --library`."""
        write_library(Path(path), self._start, self._phases(None))

    def _phases(self, timeout_s: float | None) -> Phases:
        query = GetPhases(next(self._session.link.refs), self.name)
        return self._session.ask(query, f"the phases of run {self.name}", timeout_s)

    def _edit(self, kind: type[RenamePhase | MergePhases | SetWeight], phase: int | Phase, value: Any) -> None:
        self._session.write(kind(self._session.client, self._session.seq + 1, self.name, as_phase_id(phase), value))
        self._session.flush()
