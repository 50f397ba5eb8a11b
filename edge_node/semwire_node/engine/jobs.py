"""Work that shares no state with the engine, so that the worker can run it on another thread."""

from collections.abc import Callable
from typing import Any


class Job[T]:
    def __init__(self, compute: Callable[[], T]) -> None:
        self.done = False
        self._compute: Callable[[], T] | None = compute
        self._error: Exception | None = None

    def run(self) -> None:
        assert self._compute is not None
        try:
            self._value = self._compute()
        except Exception as error:
            self._error = error
        self._compute = None
        self.done = True

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._value


Runner = Callable[[Job[Any]], object]
"""Sees to it that a job is run, now or later."""
