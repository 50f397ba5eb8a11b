"""A connection to a worker."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import Self

from semwire.client.arguments import as_channels, as_pair
from semwire.client.library import Paths, pack_files
from semwire.client.link import DEFAULT_ENDPOINT, Link
from semwire.client.listing import describe_run, list_runs
from semwire.client.resending import resend
from semwire.client.run import Run
from semwire.client.session import Session
from semwire.client.spool import DEFAULT_FOLDER
from semwire.client.subscription import Changes, Subscription
from semwire.errors import SemwireError
from semwire.wire import checks
from semwire.wire.keys import Key
from semwire.wire.messages import (
    DeleteRun,
    EnergyAxis,
    GetStatus,
    ListModels,
    RunInfo,
    StartRun,
)


def connect(
    endpoint: str = DEFAULT_ENDPOINT,
    *,
    key: str | PathLike[str] | None = None,
    timeout_s: float = 60.0,
    spool_dir: str | PathLike[str] = DEFAULT_FOLDER,
) -> Worker:
    """Connect to a worker. `timeout_s` bounds every wait. A connection serves one thread at a time."""
    return Worker(Session(Link(endpoint, Key.read(key) if key else None), timeout_s, Path(spool_dir)))


class Worker:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.client = session.client
        """This connection's key in `Result.reflects`."""
        self.model = session.welcome.model
        """The model that new runs get: the worker's default, unless it is set to another of `models()`."""
        self.provider = session.welcome.provider
        self.read_only = session.welcome.read_only

    @property
    def timeout_s(self) -> float:
        return self._session.timeout_s

    @timeout_s.setter
    def timeout_s(self, seconds: float) -> None:
        self._session.timeout_s = seconds

    def start_run(
        self,
        name: str,
        *,
        pixel_um: float | None,
        channels: EnergyAxis | Sequence[str] = (),
        beam_kv: float | None = None,
        kind: str = "counts",
        offset: tuple[int, int] | None = None,
        model: str | None = None,
        library: Paths | None = None,
        encoding: str | None = None,
    ) -> Run:
        """Start a run, or join the one of that name if its settings are the same.

        A run with no `channels` takes images alone. With `pixel_um=None`, its lengths and areas are in pixels.
        `offset`, added to a point's position, gives its pixel in the image. Left out, it is estimated.
        `model` is one of `models()`, and the run keeps it.
        `library` takes the place of the worker's: files or folders on this machine, or `"starter"`.
        `encoding` is that of its tables, if they are not UTF-8.
        """
        session = self._session
        pixel_um = None if pixel_um is None else float(pixel_um)
        beam_kv = None if beam_kv is None else float(beam_kv)
        offset = None if offset is None else as_pair("offset", offset)
        start = StartRun(session.client, session.seq + 1, name, pixel_um, as_channels(channels), kind, beam_kv, offset)
        checks.check_run(start)
        if model is not None or self.model != session.welcome.model:
            start = replace(start, model=str(self.model if model is None else model))
        if library is not None:
            start = replace(start, library=pack_files(library, encoding))
        return Run(session, start, session.open(start))

    def models(self) -> tuple[str, ...]:
        """The names of those that the worker offers now, its default first."""
        return self._session.ask(ListModels(self._session.new_ref()), "its models").names

    def runs(self) -> tuple[RunInfo, ...]:
        """Every live and stored run, without its list of fields."""
        return list_runs(self._session)

    def run(self, name: str) -> Run:
        """A run that the worker has already."""
        info = describe_run(self._session, name)
        start = StartRun("", 0, name, info.pixel_um or None, info.channels, info.kind, info.beam_kv, info.offset)
        return Run(self._session, start, info.identity)

    def delete_run(self, name: str) -> None:
        """Delete a run and all its input, for good."""
        with self._session.unblocked() as session:
            # With its identity, a deletion that is spooled and resent cannot hit a later run.
            identity = describe_run(session, name).identity
            session.write(DeleteRun(session.client, session.seq + 1, name, identity=identity))
            session.flush()

    def status(self) -> dict[str, float]:
        """The worker's metrics, as of the last quarter of a second."""
        return self._session.ask(GetStatus(self._session.new_ref()), "its status").values

    def subscribe(self, *, run: str | None = None, field: str | None = None, archive: bool = True) -> Subscription:
        """`semwire.subscribe` for this worker, on a connection of its own."""
        return Subscription(Changes(self._session.link.twin(), run, field, archive, self._session.timeout_s))

    def flush(self, timeout_s: float | None = None) -> None:
        """Wait until the worker has acknowledged everything sent."""
        self._session.flush(timeout_s)

    def resend(self, spool: str | PathLike[str]) -> int:
        """Deliver a spool, once, and delete it. Returns its number of writes.

        What the worker refused before is judged afresh. If this raises, the file stays and can be resent again.
        """
        return resend(self._session, Path(spool))

    def close(self, timeout_s: float | None = None) -> None:
        """Flush and disconnect. Raises if anything was refused, or is unacknowledged: that is spooled."""
        try:
            if not self._session.link.closed:
                self.flush(timeout_s)
        except BaseException as error:
            for spool in self._session.close():
                error.add_note(f"input that the worker does not have is kept; deliver it with: semwire resend {spool}")
            raise
        self._session.close()

    def abandon(self) -> None:
        """Disconnect at once, and drop whatever is unacknowledged."""
        self._session.link.close()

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
