"""Telling writes that a broken connection swallowed from writes that the journal has lost.

Either way a write comes after a gap. A client resends all that is unanswered, in order, and a connection that has
not broken loses nothing. So if its numbers go back, and still start after the gap, all before were once answered.
"""

from semwire.wire.messages import Write

_MOST_CLIENTS = 1024


class GapWatch:
    def __init__(self) -> None:
        self._latest: dict[str, tuple[bytes, int]] = {}
        """For each client whose latest write came after a gap: its connection and that write."""

    def note_in_order(self, write: Write) -> None:
        self._latest.pop(write.client, None)

    def shows_loss(self, peer: bytes, write: Write) -> bool:
        """For a write that comes after a gap."""
        earlier_peer, earlier_seq = self._latest.pop(write.client, (None, 0))
        if peer == earlier_peer and write.seq <= earlier_seq:
            return True
        self._latest[write.client] = peer, write.seq
        if len(self._latest) > _MOST_CLIENTS:
            del self._latest[next(iter(self._latest))]
        return False
