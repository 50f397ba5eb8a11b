"""A connection may pass from thread to thread, but two may not use it at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from semwire.errors import InputError


def thread_error() -> InputError:
    return InputError(
        "wrong_thread",
        f"thread {threading.current_thread().name} used a connection while another thread was using it; nothing was "
        "sent. Give each thread its own semwire.connect(), or follow a run with semwire.subscribe()",
    )


class ThreadGuard:
    """Entering it raises if another thread is inside, unless both belong to one loop."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._team: set[int] = set()

    def __enter__(self) -> None:
        is_member = threading.get_ident() in self._team
        if (self._team and not is_member) or not self._lock.acquire(blocking=is_member):
            raise thread_error()

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """For this thread, and those that `join` it, also while none of them is inside."""
        with self:
            before = self._team
            self._team = before | {threading.get_ident()}
        try:
            yield
        finally:
            self._team = before

    def join(self) -> None:
        self._team.add(threading.get_ident())
