"""What fields and strips share: numbering their writes, and ending their input."""

from semwire.errors import InputError
from semwire.messages import CloseField, StartRun
from semwire.session import Session


class Writer:
    def __init__(self, session: Session, start: StartRun, name: str) -> None:
        self._session, self._start, self._closed = session, start, False
        self.name = name

    def _end_input(self, timeout_s: float | None) -> None:
        if not self._closed:
            self._session.flush(timeout_s)
            self._session.write(CloseField(*self._address()))
            self._closed = True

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
