"""One specimen under one calibration: its fields and its phases."""

from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from semwire import checks
from semwire.arguments import as_integer, as_pair, as_phase_id
from semwire.errors import InputError
from semwire.field import Field
from semwire.library import PhaseSpectrum, write_library
from semwire.messages import (
    AddPoints,
    FieldInfo,
    GetPhases,
    ListRuns,
    MergePhases,
    OpenField,
    OpenStrip,
    Phase,
    Phases,
    RenamePhase,
    RunInfo,
    SetWeight,
    StartRun,
)
from semwire.mineralogy import Tables
from semwire.session import Session
from semwire.strip import Strip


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

    def open_strip(
        self,
        name: str,
        width: int,
        *,
        first_line: int = OpenStrip.first_line,
        line_um: float | None = None,
        wrap: bool = False,
        laser_offset: tuple[int, int] = OpenStrip.laser_offset,
        patience_lines: int = OpenStrip.patience_lines,
        deadline_s: float = OpenStrip.deadline_s,
        keep_lines: int | None = OpenStrip.keep_lines,
    ) -> Strip:
        """Open a field with no fixed length. docs/strips.md explains the settings."""
        session = self._session
        opening = OpenStrip(
            session.client,
            session.seq + 1,
            self.name,
            name,
            as_integer("width", width),
            as_integer("first_line", first_line),
            None if line_um is None else float(line_um),
            bool(wrap),
            as_pair("laser_offset", laser_offset),
            as_integer("patience_lines", patience_lines),
            float(deadline_s),
            None if keep_lines is None else as_integer("keep_lines", keep_lines),
        )
        checks.check_strip(opening)
        session.write(opening)
        session.flush()
        return Strip(session, self._start, name, opening.width)

    def info(self) -> RunInfo:
        return self._session.ask(ListRuns(next(self._session.link.refs), self.name), f"run {self.name}").runs[0]

    def field(self, name: str | FieldInfo) -> Field:
        """A field that the run has already, by its name or its entry in `info().fields`."""
        entry = self._entry(name, strip=False)
        return Field(self._session, self._start, OpenField("", 0, self.name, entry.name, entry.shape, entry.origin))

    def strip(self, name: str | FieldInfo) -> Strip:
        """A strip that the run has already."""
        entry = self._entry(name, strip=True)
        return Strip(self._session, self._start, entry.name, entry.shape[1])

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

    def tables(
        self,
        densities: Mapping[int | str, float] | None = None,
        *,
        keep: Callable[[np.ndarray, tuple[int, int]], object] | None = None,
    ) -> Tables:
        """Modal mineralogy, grains and the rest, over all fields. `densities` are g/cm³ by phase id or name."""
        entries = [entry for entry in self.info().fields if not entry.strip]
        fields = {entry.name: entry for entry in entries if entry.state != "failed"}

        def points_of(name: str) -> Iterator[AddPoints]:
            return (write for write in self.field(fields[name]).inputs(AddPoints) if isinstance(write, AddPoints))

        tables = Tables((self.field(entry).result() for entry in fields.values()), points_of, densities, keep)
        tables.notes += [f"field {entry.name} failed and is left out" for entry in entries if entry.name not in fields]
        return tables

    def save_library(self, path: str | PathLike[str]) -> None:
        """Keep the run's phases, under their present names, for `semwire serve --library`."""
        write_library(Path(path), self._start, self._phases(None))

    def _entry(self, name: str | FieldInfo, strip: bool) -> FieldInfo:
        entry = name if isinstance(name, FieldInfo) else next((f for f in self.info().fields if f.name == name), None)
        if entry is None:
            raise InputError("unknown_field", f"run {self.name} has no field {name!r}; open it first")
        if entry.strip != strip:
            kind = "strip" if entry.strip else "field"
            raise InputError("bad_value", f"{entry.name} is a {kind}; reach it with run.{kind}()")
        return entry

    def _phases(self, timeout_s: float | None) -> Phases:
        query = GetPhases(next(self._session.link.refs), self.name)
        return self._session.ask(query, f"the phases of run {self.name}", timeout_s)

    def _edit(self, kind: type[RenamePhase | MergePhases | SetWeight], phase: int | Phase, value: Any) -> None:
        self._session.write(kind(self._session.client, self._session.seq + 1, self.name, as_phase_id(phase), value))
        self._session.flush()
