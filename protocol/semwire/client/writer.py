"""What the handles of fields and strips share: addressing their requests, and ending their input."""

from collections.abc import Sequence
from typing import Any

from semwire.client.session import Session
from semwire.errors import InputError, SemwireError
from semwire.wire.messages import CloseField, DiscardField, FieldQuery, FieldWrite, StartRun


class Writer:
    def __init__(self, session: Session, start: StartRun, name: str, identity: str) -> None:
        self.name = name
        self.identity = identity
        """A handle reaches this field alone, and never a later one of the same name."""
        self._session = session
        self._start = start
        self._closed_by: int | None = None
        """The number of the write that ended the input."""

    def discard(self) -> None:
        """Delete this field and its input, for good. It leaves the run's tables, and its name is free again."""
        with self._session.unblocked() as session:
            discarding = DiscardField(
                session.client, session.seq + 1, self._start.run, self.name, identity=self.identity
            )
            session.write(discarding)
            session.flush()

    def _write(self, kind: type[FieldWrite], parts: Sequence[dict[str, Any]]) -> int:
        """Send one call's input, given as the keys of each part. Returns the last part's number."""
        session = self._session
        writes = [
            kind(
                session.client,
                session.seq + 1 + index,
                self._start.run,
                self.name,
                identity=self.identity,
                continues=index > 0,
                **keys,
            )
            for index, keys in enumerate(parts)
        ]
        if writes:
            session.write(*writes)
        return session.seq

    def _query[Q: FieldQuery](self, kind: type[Q], *values: Any) -> Q:
        return kind(self._session.new_ref(), self._start.run, self.name, *values, identity=self.identity)

    @property
    def _is_closed(self) -> bool:
        return self._closed_by is not None and self._closed_by > self._session.lost_until

    def end_input(self, timeout_s: float | None = None) -> None:
        """As `close`, without waiting for the result."""
        if self._is_closed:
            return
        self._session.flush(timeout_s)
        self._closed_by = self._write(CloseField, [{}])
        try:
            self._session.flush(timeout_s)
        except InputError:
            self._closed_by = None
            raise

    def _check_writable(self) -> None:
        if self._is_closed:
            raise InputError("field_closed", f"field {self.name} is closed; open a new field for more input")
        try:
            self._session.raise_refusals()
        except SemwireError as error:
            error.add_note("this is about an earlier write; the input of this call was not sent")
            raise
