"""A connection to a worker."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import Self

from semwire import checks
from semwire.arguments import as_channels, as_pair
from semwire.codec import decode_request
from semwire.errors import SemwireError
from semwire.keys import Key
from semwire.link import DEFAULT_ENDPOINT, Link
from semwire.messages import (
    DeleteRun,
    EnergyAxis,
    GetStatus,
    ListRuns,
    RunInfo,
    StartRun,
    Write,
)
from semwire.run import Run
from semwire.session import Session
from semwire.spool import DEFAULT_FOLDER, read_spool
from semwire.subscription import Changes, Subscription


def connect(
    endpoint: str = DEFAULT_ENDPOINT,
    *,
    key: str | PathLike[str] | None = None,
    timeout_s: float = 60.0,
    spool_dir: str | PathLike[str] = DEFAULT_FOLDER,
) -> "Worker":
    """Connect to a worker. `timeout_s` bounds every wait. A connection serves one thread."""
    return Worker(Session(Link(endpoint, Key.read(key) if key else None), timeout_s, Path(spool_dir)))


class Worker:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.client = session.client
        """This connection's key in `Result.reflects`."""
        self.model = session.welcome.model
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
        pixel_um: float,
        channels: EnergyAxis | Sequence[str] = (),
        beam_kv: float | None = None,
        kind: str = "counts",
        offset: tuple[int, int] | None = None,
    ) -> Run:
        """Start a run, or join the one of that name if its settings are the same.

        A run with no `channels` takes images alone.
        `offset`, added to a point's position, gives its pixel in the image. Left out, it is estimated.
        """
        session = self._session
        beam_kv = None if beam_kv is None else float(beam_kv)
        offset = None if offset is None else as_pair("offset", offset)
        start = StartRun(
            session.client, session.seq + 1, name, float(pixel_um), as_channels(channels), kind, beam_kv, offset
        )
        checks.check_run(start)
        session.write(start)
        session.flush()
        return Run(session, start)

    def runs(self) -> tuple[RunInfo, ...]:
        """Every live and stored run, without its list of fields."""
        return self._session.ask(ListRuns(next(self._session.link.refs)), "the list of runs").runs

    def run(self, name: str) -> Run:
        """A run that the worker has already."""
        (info,) = self._session.ask(ListRuns(next(self._session.link.refs), name), f"run {name}").runs
        return Run(
            self._session, StartRun("", 0, name, info.pixel_um, info.channels, info.kind, info.beam_kv, info.offset)
        )

    def delete_run(self, name: str) -> None:
        """Delete a run and all its input, for good."""
        self._session.write(DeleteRun(self.client, self._session.seq + 1, name))
        self.flush()

    def status(self) -> dict[str, float]:
        """The worker's metrics, as of the last quarter of a second."""
        return self._session.ask(GetStatus(next(self._session.link.refs)), "its status").values

    def subscribe(self, *, run: str | None = None, field: str | None = None, archive: bool = True) -> Subscription:
        """`semwire.subscribe` for this worker, on a connection of its own."""
        return Subscription(Changes(self._session.link.twin(), run, field, archive, self._session.timeout_s))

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
