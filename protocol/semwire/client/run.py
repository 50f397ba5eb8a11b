"""One specimen under one calibration: its fields and its phases."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from semwire.client.arguments import as_integer, as_pair, as_phase_id
from semwire.client.block import Block, BlockOptions, BlockProgress
from semwire.client.field import Field
from semwire.client.instrument import Instrument, Site
from semwire.client.library import PhaseSpectrum, write_library
from semwire.client.listing import describe_run, list_fields
from semwire.client.region import measure_region
from semwire.client.session import Session
from semwire.client.strip import Strip
from semwire.client.terms import DEAD_POINTS, Batching
from semwire.errors import InputError
from semwire.mineralogy import Tables
from semwire.wire import checks
from semwire.wire.messages import (
    AUDIT_SHARE,
    AddPoints,
    FieldInfo,
    GetPhases,
    MergePhases,
    OpenField,
    OpenStrip,
    Phase,
    Phases,
    RenamePhase,
    RunInfo,
    SetWeight,
    SplitPhase,
    StartRun,
    TeachPhase,
    UnteachPhase,
    Write,
)


class Run:
    def __init__(self, session: Session, start: StartRun, identity: str) -> None:
        self._session = session
        self._start = start
        self.name = start.run
        self.identity = identity
        """A handle reaches this run alone, and never a later one of the same name."""

    def open_field(
        self, name: str, shape: tuple[int, int], origin: tuple[int, int] = (0, 0), *, live: bool = True
    ) -> Field:
        """Open a new field whose top left lies at `origin`, in the run's pixels.

        One that is not `live` is mapped only when it is asked about or closed, which suits stored data.
        """
        session = self._session
        shape = as_pair("shape", shape)
        origin = as_pair("origin", origin)
        opening = OpenField(
            session.client, session.seq + 1, self.name, name, shape, origin, identity=self.identity, live=bool(live)
        )
        checks.check_field(opening)
        return Field(session, self._start, opening, session.open(opening))

    def acquire(
        self,
        instrument: Instrument,
        fields: Sequence[Site],
        *,
        beam_s: float,
        brighter_than: float | None = None,
        progress: Callable[[BlockProgress], object] | None = None,
        cancel: Callable[[], object] | None = None,
        short_travel: bool = False,
        audit_share: float = AUDIT_SHARE,
        patience_s: float | None = 0.0,
        dead_points: int | None = DEAD_POINTS,
    ) -> BlockProgress:
        """Scan, measure and close these fields in turn, with at most `beam_s` for all of them.

        Called again, it goes on where it was cancelled or crashed. docs/blocks.md explains the options.
        """
        batching = Batching(None, patience_s, short_travel)
        options = BlockOptions(beam_s, brighter_than, audit_share, dead_points, batching, progress, cancel)
        return Block(self._session, self, instrument, options).acquire(list(fields))

    async def acquire_async(
        self,
        instrument: Instrument,
        fields: Sequence[Site],
        *,
        progress: Callable[[BlockProgress], object] | None = None,
        cancel: Callable[[], object] = bool,
        **options: Any,
    ) -> BlockProgress:
        """`acquire` on another thread. `progress` is called on the event loop, and cancelling the task stops it."""
        import asyncio  # most programs never need it

        is_cancelled = threading.Event()
        loop = asyncio.get_running_loop()
        options["progress"] = (lambda state: loop.call_soon_threadsafe(progress, state)) if progress else None
        options["cancel"] = lambda: is_cancelled.is_set() or cancel()
        work = loop.run_in_executor(None, partial(self.acquire, instrument, fields, **options))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            is_cancelled.set()
            await work
            raise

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
            identity=self.identity,
        )
        checks.check_strip(self._start, opening)
        return Strip(session, self._start, name, session.open(opening), opening.width)

    def info(self) -> RunInfo:
        return list_fields(self._session, self.name, self.identity)

    def field_info(self, name: str) -> FieldInfo:
        """The entry of one field or strip, without listing the rest."""
        checks.check_name("field", name)
        return describe_run(self._session, self.name, self.identity, name).fields[0]

    def field(self, name: str | FieldInfo) -> Field:
        """A field that the run has already, by its name or its entry in `info().fields`."""
        entry = self._entry(name, strip=False)
        opening = OpenField("", 0, self.name, entry.name, entry.shape, entry.origin)
        return Field(self._session, self._start, opening, entry.identity)

    def strip(self, name: str | FieldInfo) -> Strip:
        """A strip that the run has already."""
        entry = self._entry(name, strip=True)
        return Strip(self._session, self._start, entry.name, entry.identity, entry.shape[1])

    def phases(self, timeout_s: float | None = None) -> list[PhaseSpectrum]:
        """Every phase of the run with its summed spectrum, reflecting everything sent so far."""
        reply = self._phases(timeout_s)
        return list(map(PhaseSpectrum, reply.classes, reply.points.tolist(), reply.spectra.copy(), strict=True))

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

    def split(self, phase: int | Phase) -> int:
        """Part a phase that holds two materials, in every field. Returns the id of the smaller part."""
        return self._correct(SplitPhase, as_phase_id(phase), False)

    def unsplit(self, phase: int | Phase) -> None:
        """Undo the split that returned this id."""
        self._correct(SplitPhase, as_phase_id(phase), True)

    def teach(
        self, field: str | Field, mask: ArrayLike, name: str, *, wt_pct: Mapping[str, float] | None = None
    ) -> int:
        """Say that a field's pixels under `mask` are this material, there and wherever else it is. Returns its id.

        With an analysis of it, by element or oxide, it is also a standard.
        """
        checks.check_name("phase", name)
        counts, points, grey = measure_region(self.field(field) if isinstance(field, str) else field, mask)
        analysis = {str(key): float(amount) for key, amount in wt_pct.items()} if wt_pct else None
        return self._correct(TeachPhase, name, counts, points, grey, analysis)

    def unteach(self, name: str) -> None:
        """Undo all that was taught under this name."""
        checks.check_name("phase", name)
        self._correct(UnteachPhase, name)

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
        """Keep the run's phases, under their present names, and what it was taught, as a library for later runs."""
        write_library(Path(path), self._start, self._phases(None))

    def _entry(self, name: str | FieldInfo, strip: bool) -> FieldInfo:
        entry = name if isinstance(name, FieldInfo) else self.field_info(name)
        if entry.strip != strip:
            kind = "strip" if entry.strip else "field"
            raise InputError("bad_value", f"{entry.name} is a {kind}; reach it with run.{kind}()")
        return entry

    def _phases(self, timeout_s: float | None) -> Phases:
        query = GetPhases(self._session.new_ref(), self.name, identity=self.identity)
        return self._session.ask(query, f"the phases of run {self.name}", timeout_s)

    def _correct(self, kind: Callable[..., Write], *values: Any) -> int:
        session = self._session
        phase = session.settle(kind(session.client, session.seq + 1, self.name, *values, identity=self.identity)).phase
        assert phase is not None
        return phase

    def _edit(self, kind: type[RenamePhase | MergePhases | SetWeight], phase: int | Phase, value: Any) -> None:
        session = self._session
        session.write(
            kind(session.client, session.seq + 1, self.name, as_phase_id(phase), value, identity=self.identity)
        )
        session.flush()
