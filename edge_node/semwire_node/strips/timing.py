"""The times of a strip's input: which rows are due or late, and whether the belt stands still."""

import math
from collections import deque
from typing import NamedTuple

from semwire_node.engine.target import Progress

# With no new line for this long, and for this many of the usual waits between blocks, the belt counts as stopped.
_STOP_S = 1.0
_STOP_WAITS = 3
# How fast a sender's clock may fall behind ours. Crystals differ by a tenth of this.
_DRIFT = 1e-3


class _Mark(NamedTuple):
    ready: int
    since_s: float
    progress: Progress


class InputTiming:
    """This remembers when each row of a strip became ready."""

    def __init__(self, deadline_s: float) -> None:
        self.stopped = False
        self._deadline_s = deadline_s
        self._marks: deque[_Mark] = deque()
        self._moved_s = math.inf
        self._least_lag_s = math.inf
        self._delay_s = 0.0
        self._sent_s = -math.inf
        self._waits_s = deque([math.inf], 2)

    def moved(self, now_s: float, sent_s: float | None) -> None:
        """New lines have come. `sent_s` is on the sender's clock: what it lags beyond its least was spent queueing."""
        if self._moved_s < math.inf and sent_s != self._sent_s:  # the parts of one block share their time
            self._waits_s.append(now_s - self._moved_s)
        if sent_s is not None:
            self._sent_s = sent_s
            self._least_lag_s = min(self._least_lag_s + _DRIFT * max(0, now_s - self._moved_s), now_s - sent_s)
            self._delay_s = now_s - sent_s - self._least_lag_s
        self._moved_s = now_s
        self.stopped = False

    def has_just_stopped(self, now_s: float) -> bool:
        return not self.stopped and now_s - self._moved_s >= max(_STOP_S, _STOP_WAITS * min(self._waits_s))

    def note_stop(self) -> None:
        self.stopped = True

    def reached(self, ready: int, now_s: float, progress: Progress) -> None:
        """With this much input, the rows before `ready` can be computed."""
        since_s = now_s - self._delay_s
        if self._marks and self._marks[-1].ready >= ready:
            since_s = self._marks.pop().since_s
        self._marks.append(_Mark(ready, since_s, progress))

    def is_due(self, line: int, now_s: float) -> bool:
        """Whether this ready row has waited too long for others to fill its band."""
        since_s = next((mark.since_s for mark in self._marks if mark.ready > line), -math.inf)
        return now_s - since_s >= self._deadline_s / 4

    def late_until(self, now_s: float, stop: int) -> int:
        """Rows before this line are past their deadline. Those from `stop` on are not looked at."""
        line = 0
        for mark in self._marks:
            if now_s - mark.since_s <= self._deadline_s or line >= stop:
                break
            line = mark.ready
        return line

    def covered(self, final: int) -> Progress | None:
        """Forget the rows before `final`, and give the input that they reflect, if that is more than before."""
        progress = None
        while self._marks and self._marks[0].ready <= final:
            progress = self._marks.popleft().progress
        return progress
