"""Waiting for more input before a pass.

A client cuts a large call into parts, and a pass over each would repaint the field. A field that is not live waits
until it is asked about.
"""

import math

from semwire.wire import limits
from semwire.wire.messages import AddPoints, CloseField, FieldWrite
from semwire_node.engine.host import Clock

_FULL_PART_BYTES = 0.95 * limits.PART_BYTES
_HOLD_S = 0.5
_MOST_HOLD_S = 10.0


class PartHold:
    def __init__(self, clock: Clock, is_live: bool) -> None:
        self._is_live = is_live
        self._clock = clock
        self._since_s = 0.0
        self._until_s = -math.inf

    @property
    def is_on(self) -> bool:
        return self._clock.now_s < self._until_s

    def note(self, write: FieldWrite) -> None:
        if not (self._is_live or isinstance(write, CloseField)):
            self._until_s = math.inf
            return
        now_s = self._clock.now_s
        is_full_part = isinstance(write, AddPoints) and write.data.nbytes + write.yx.nbytes > _FULL_PART_BYTES
        has_more = isinstance(write, AddPoints) and write.more_points > 0
        # An engine that is given no time could never end the hold.
        if not (is_full_part and now_s):
            return self.release()
        if not self.is_on:
            self._since_s = now_s
        self._until_s = min(now_s + (_MOST_HOLD_S if has_more else _HOLD_S), self._since_s + _MOST_HOLD_S)

    def release(self) -> None:
        self._until_s = -math.inf
