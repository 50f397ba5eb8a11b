"""What an acquisition loop calls: a worker holds runs, and a run holds fields."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from semwire import checks, limits
from semwire.acquisition import Acquisition, StopRule, acquire, short_path
from semwire.codec import decode_request
from semwire.errors import InputError, SemwireError
from semwire.library import PhaseSpectrum, write_library
from semwire.link import DEFAULT_ENDPOINT, Link
from semwire.messages import (
    AUDIT_SHARE,
    EXPIRE_S,
    AddPoints,
    AddTile,
    Channels,
    CloseField,
    EnergyAxis,
    GetPhases,
    GetResult,
    MergePhases,
    OpenField,
    Phase,
    RenamePhase,
    SetMask,
    SetWeight,
    StartRun,
    Suggest,
    Write,
)
from semwire.mirror import Mirror, Result
from semwire.session import Session
from semwire.spool import DEFAULT_FOLDER, read_spool
from semwire.subscription import Subscription

# Large input is cut to this size, so that the worker can start on it while the rest is in flight.
_PART_BYTES = limits.MESSAGE_BYTES // 4


def connect(
    endpoint: str = DEFAULT_ENDPOINT, *, timeout_s: float = 60.0, spool_dir: str | PathLike[str] = DEFAULT_FOLDER
) -> "Worker":
    """Connect to a worker. `timeout_s` bounds every wait. A connection serves one thread."""
    return Worker(Session(Link(endpoint), timeout_s, Path(spool_dir)))


def _pair(what: str, value: Any) -> tuple[int, int]:
    try:
        y, x = map(operator.index, value)
    except (TypeError, ValueError):
        raise InputError("bad_value", f"{what} is {value!r}; it must be two integers, (y, x)") from None
    return y, x


def _phase_id(phase: int | Phase) -> int:
    if not isinstance(phase, Phase | int | np.integer):
        raise InputError("bad_value", f"{phase!r} is not a phase; give a key or a value of a result's classes")
    return phase.id if isinstance(phase, Phase) else int(phase)


def _array(what: str, value: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError("bad_shape", f"{what} is not a regular array: {error}") from None


def _channels(channels: EnergyAxis | Sequence[str]) -> Channels:
    if isinstance(channels, EnergyAxis):
        return EnergyAxis(float(channels.offset_kev), float(channels.step_kev), int(channels.count))
    if isinstance(channels, str) or not np.iterable(channels) or not all(isinstance(c, str) for c in channels):
        raise InputError("bad_channels", "channels must be an EnergyAxis or a list of names, like ['Na', 'Mg']")
    return tuple(map(str, channels))


class Worker:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.client = session.client
        """This connection's key in `Result.reflects`."""
        self.model = session.welcome.model
        self.provider = session.welcome.provider

    def start_run(
        self,
        name: str,
        *,
        pixel_um: float,
        channels: EnergyAxis | Sequence[str],
        beam_kv: float | None = None,
        kind: str = "counts",
        offset: tuple[int, int] | None = None,
    ) -> "Run":
        """Start a run, or join the one of that name if its settings are the same.

        `offset`, added to a point's position, gives its pixel in the image. Left out, it is estimated.
        """
        session = self._session
        beam_kv = None if beam_kv is None else float(beam_kv)
        offset = None if offset is None else _pair("offset", offset)
        start = StartRun(
            session.client, session.seq + 1, name, float(pixel_um), _channels(channels), kind, beam_kv, offset
        )
        checks.check_run(start)
        session.write(start)
        session.flush()
        return Run(session, start)

    def subscribe(self, *, run: str | None = None, field: str | None = None) -> Subscription:
        """`semwire.subscribe` for this worker, on a connection of its own."""
        return Subscription(self._session.link.twin(), run, field, self._session.timeout_s)

    def flush(self, timeout_s: float | None = None) -> None:
        """Wait until the worker has acknowledged everything sent."""
        self._session.flush(timeout_s)

    def resend(self, spool: str | PathLike[str]) -> int:
        """Deliver a spool that an earlier connection left, and delete it. Returns its number of writes."""
        self.flush()
        count, own_seq = 0, self._session.seq
        try:
            for count, write in enumerate(map(decode_request, read_spool(Path(spool))), 1):  # noqa: B007
                assert isinstance(write, Write)
                self._session.write(write)
            self.flush()
        finally:
            self._session.seq = own_seq
        Path(spool).unlink()
        return count

    def close(self, timeout_s: float | None = None) -> None:
        """Flush and disconnect. Raises if anything was refused, or is unacknowledged: that is spooled."""
        try:
            if not self._session.link.closed:
                self.flush(timeout_s)
        except BaseException as error:
            if spool := self._session.close():
                error.add_note(f"the unacknowledged input is kept; deliver it with: semwire resend {spool}")
            raise
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None:
            return self.close()
        # What was measured before the failure is still worth delivering, but must not hide it.
        try:
            self.close(min(self._session.timeout_s, 5.0))
        except SemwireError as second:
            error.add_note("\n".join([f"while disconnecting: {second}", *getattr(second, "__notes__", ())]))


class Run:
    def __init__(self, session: Session, start: StartRun) -> None:
        self._session = session
        self._start = start
        self.name = start.run

    def open_field(self, name: str, shape: tuple[int, int], origin: tuple[int, int] = (0, 0)) -> "Field":
        """Open a new field whose top left lies at `origin`, in the run's pixels."""
        session = self._session
        opening = OpenField(
            session.client, session.seq + 1, self.name, name, _pair("shape", shape), _pair("origin", origin)
        )
        checks.check_field(opening)
        session.write(opening)
        session.flush()
        return Field(session, self._start, opening)

    def phases(self, timeout_s: float | None = None) -> list[PhaseSpectrum]:
        """Every phase of the run with its summed spectrum, reflecting everything sent so far."""
        query = GetPhases(next(self._session.link.refs), self.name)
        reply = self._session.ask(query, f"the phases of run {self.name}", timeout_s)
        return list(map(PhaseSpectrum, reply.classes, reply.points.tolist(), reply.spectra.copy()))

    def rename(self, phase: int | Phase, name: str | None) -> None:
        """Name a phase in every field; None gives it its automatic name back."""
        if name is not None:
            checks.check_name("phase", name)
        self._edit(RenamePhase, phase, name)

    def merge(self, phase: int | Phase, *, into: int | Phase) -> None:
        """Show one phase as part of another, in every field."""
        self._edit(MergePhases, phase, _phase_id(into))

    def unmerge(self, phase: int | Phase) -> None:
        """Undo the merge of this phase into another."""
        self._edit(MergePhases, phase, None)

    def set_weight(self, phase: int | Phase, weight: float) -> None:
        """Make suggestions count this phase's pixels `weight` times; 1 is the default."""
        self._edit(SetWeight, phase, float(weight))

    def save_library(self, path: str | PathLike[str]) -> None:
        """Keep the run's phases, under their present names, for `semwire serve --library`."""
        write_library(Path(path), self._start, self.phases())

    def _edit(self, kind: type[RenamePhase | MergePhases | SetWeight], phase: int | Phase, value: Any) -> None:
        self._session.write(kind(self._session.client, self._session.seq + 1, self.name, _phase_id(phase), value))
        self._session.flush()


class Field:
    def __init__(self, session: Session, start: StartRun, opening: OpenField) -> None:
        self._session = session
        self._start = start
        self._opening = opening
        self._mirror = Mirror()
        self._closed = False
        self._measured = np.zeros(opening.shape, bool)
        self._mask: np.ndarray | bool = True
        self.name = opening.field
        self.shape = opening.shape

    def add_tile(self, origin: tuple[int, int], image: ArrayLike) -> int:
        """Send (h, w) or (h, w, c) pixels, replacing any sent there before. Returns the write's number."""
        (top, left), image = _pair("origin", origin), _array("tile", image)
        checks.check_tile(self._opening, (top, left), image)
        self._check_writable()
        step = max(1, _PART_BYTES // image[0].nbytes)
        for row in range(0, len(image), step):
            self._session.write(AddTile(*self._address(), (top + row, left), image[row : row + step]))
        return self._session.seq

    def add_points(self, yx: ArrayLike, counts: ArrayLike) -> int:
        """Send (n, 2) positions and their (n, channels) counts or values. Returns the write's number."""
        yx, data = checks.check_points(self._start, self._opening, _array("yx", yx), _array("counts", counts))
        self._check_writable()
        step = _PART_BYTES // (8 + data.shape[1] * data.itemsize)
        for row in range(0, len(yx), step):
            self._session.write(AddPoints(*self._address(), yx[row : row + step], data[row : row + step]))
        self._measured[yx[:, 0], yx[:, 1]] = True
        return self._session.seq

    def set_mask(self, mask: ArrayLike) -> int:
        """Suggest points only where this (h, w) mask of the image is true. Returns the write's number."""
        mask = _array("mask", mask).astype(bool)
        if mask.shape != self.shape:
            raise InputError("bad_shape", f"mask has shape {mask.shape} but field {self.name} has {self.shape}")
        self._check_writable()
        self._session.write(SetMask(*self._address(), np.packbits(mask)))
        self._mask = mask
        return self._session.seq

    def suggest(
        self,
        count: int,
        *,
        short_travel: bool = False,
        audit_share: float = AUDIT_SHARE,
        expire_s: float = EXPIRE_S,
        timeout_s: float | None = None,
    ) -> np.ndarray:
        """(count, 2) beam positions, best first or in an order of short travel; fewer if no more are free.

        None is suggested again unless it has gone unmeasured for `expire_s`.
        """
        answer = self._session.ask(self._query(count, audit_share, expire_s), f"suggestions for {self.name}", timeout_s)
        return short_path(answer.yx.copy()) if short_travel else answer.yx.copy()

    def acquire(
        self,
        scan: Callable[["Field"], ArrayLike | object] | None,
        measure: Callable[[np.ndarray], ArrayLike],
        *,
        budget: float | int | None = 0.03,
        time_s: float | None = None,
        target_error: float | None = None,
        batch: int = 50,
        short_travel: bool = False,
        audit_share: float = AUDIT_SHARE,
        patience_s: float = 0.02,
    ) -> Acquisition:
        """Run the adaptive loop until the first stop rule is met; the field stays open.

        `scan(field)` sends the image with `add_tile`, or returns it. `measure(yx)` returns the counts at
        (n, 2) positions. If the worker keeps the beam waiting for over `patience_s`, the loop goes on with
        a plain grid, and what the worker cannot take yet is spooled to disk.
        """
        stop = StopRule(budget, time_s, target_error)
        self._query(batch, audit_share, EXPIRE_S)
        if batch < 1:
            raise InputError("bad_value", f"batch is {batch}; it must be at least 1")
        self._session.never_wait = True
        try:
            if scan and isinstance(image := scan(self), np.ndarray):
                self.add_tile((0, 0), image)
            free = self._mask & ~self._measured

            def send(yx: np.ndarray, counts: ArrayLike) -> None:
                self.add_points(yx, counts)
                free[yx[:, 0], yx[:, 1]] = False

            query = partial(self._query, audit_share=audit_share, expire_s=EXPIRE_S)
            return acquire(self._session, query, send, measure, free, stop, batch, patience_s, short_travel)
        finally:
            self._session.never_wait = False

    def result(self, timeout_s: float | None = None) -> Result:
        """The map, reflecting everything sent so far."""
        query = GetResult(next(self._session.link.refs), self._start.run, self.name, self._mirror.revision)
        return self._mirror.apply(self._session.ask(query, f"the map of field {self.name}", timeout_s))

    def close(self, timeout_s: float | None = None) -> Result:
        """End this field's input and return its map."""
        if not self._closed:
            self._session.flush(timeout_s)
            self._session.write(CloseField(*self._address()))
            self._closed = True
        return self.result(timeout_s)

    def _query(self, count: int, audit_share: float, expire_s: float) -> Suggest:
        ref = next(self._session.link.refs)
        query = Suggest(ref, self._start.run, self.name, operator.index(count), float(audit_share), float(expire_s))
        checks.check_suggest(query)
        return query

    def _address(self) -> tuple[str, int, str, str]:
        return self._session.client, self._session.seq + 1, self._start.run, self.name

    def _check_writable(self) -> None:
        if self._closed:
            raise InputError("field_closed", f"field {self.name} is closed; open a new field for more input")
        try:
            self._session.raise_refusals()
        except InputError as error:
            error.add_note("an earlier write was refused; the input of this call was not sent")
            raise
