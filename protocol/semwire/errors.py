"""What can go wrong, sorted by whose mistake it is."""


class SemwireError(Exception):
    """An error with a stable `code`; SPEC.md lists those that cross the wire."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class InputError(SemwireError, ValueError):
    """The caller's mistake. The input was refused whole and changed nothing."""


class ProtocolError(SemwireError):
    """The peer sent something that is not the semwire protocol."""


class WorkerError(SemwireError):
    """The worker failed at valid input, or is no longer the one that held the run."""


class WorkerTimeout(SemwireError, TimeoutError):
    """The worker did not answer in time."""


class HealthWarning(UserWarning):
    """The input is well formed, but something about it is not plausible. `code` is the concern's."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def from_wire(code: str, message: str) -> SemwireError:
    if code in ("bad_message", "bad_version"):
        return ProtocolError(code, message)
    if code in ("field_failed", "internal", "restarted", "disk_full", "journal_failed", "writes_lost"):
        return WorkerError(code, message)
    return InputError(code, message)
