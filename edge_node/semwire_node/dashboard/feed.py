"""One tab's subscription: the worker's changes, passed on as they are whenever the tab has drawn the last.

A tab in the background draws nothing, so nothing is fetched for it; its changes merge in the worker.
"""

import json
import threading
from collections.abc import Callable

import numpy as np

from semwire.errors import SemwireError
from semwire.messages import Change
from semwire.subscription import Changes

_ARRAYS = ("blocks", "suggested", "labels", "confidence", "measured")


def for_browser(change: Change) -> bytes:
    """A JSON header after its length, padded to 4 bytes, then the arrays in order."""
    header = {key: len(value) if isinstance(value, np.ndarray) else value for key, value in vars(change).items()}
    text = json.dumps(header, default=vars).encode()
    text += b" " * (-len(text) % 4)
    return b"".join([len(text).to_bytes(4, "little"), text, *(getattr(change, key).tobytes() for key in _ARRAYS)])


class Feed:
    def __init__(self, follow: Callable[[], Changes], send: Callable[[bytes | str], None]) -> None:
        self._credit, self._closed = threading.Semaphore(1), threading.Event()
        threading.Thread(target=self._pump, args=(follow, send), daemon=True).start()

    def drawn(self) -> None:
        self._credit.release()

    def close(self) -> None:
        self._closed.set()
        self._credit.release()

    def _pump(self, follow: Callable[[], Changes], send: Callable[[bytes | str], None]) -> None:
        with follow() as changes:
            while self._credit.acquire() and not self._closed.is_set():
                try:
                    change = changes.poll(0.25)
                except SemwireError as error:
                    return send(error.message)
                if change:
                    send(for_browser(change))
                else:
                    self._credit.release()
