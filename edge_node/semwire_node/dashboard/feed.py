"""One tab's subscription: the worker's changes, passed on as they are whenever the tab has drawn the last.

A tab in the background draws nothing, so nothing is fetched for it; its changes merge in the worker.
"""

import json
import threading
from collections.abc import Callable

import numpy as np
from skimage.segmentation import find_boundaries

from semwire.client.subscription import Changes
from semwire.errors import SemwireError
from semwire.maps.defects import COLUMNS
from semwire.wire.messages import Change, Rows

_ARRAYS = {
    Change: ("blocks", "suggested", "labels", "confidence", "measured"),
    Rows: ("lengths", "labels", "flags"),
}
# A tab this far behind a strip leaves out the rows between.
_MOST_BEHIND_ROWS = 1 << 14
_MOST_DEFECTS = 500


def for_browser(change: Change | Rows) -> bytes:
    """A JSON header after its length, padded to 4 bytes, then the arrays in order; regions go as outlines."""
    header = {key: len(value) if isinstance(value, np.ndarray) else value for key, value in vars(change).items()}
    if change.defects is not None:
        header["defects"] = [dict(zip(COLUMNS, row, strict=True)) for row in change.defects[-_MOST_DEFECTS:].tolist()]
    planes = [getattr(change, key) for key in _ARRAYS[type(change)]]
    if isinstance(change, Change) and change.regions is not None:
        planes.append(np.packbits(find_boundaries(change.regions, mode="inner")))
    text = json.dumps(header, default=vars).encode()
    text += b" " * (-len(text) % 4)
    return b"".join([len(text).to_bytes(4, "little"), text, *(plane.tobytes() for plane in planes)])


class Feed:
    def __init__(self, follow: Callable[[], Changes], send: Callable[[bytes | str], None]) -> None:
        self._credit = threading.Semaphore(1)
        self._closed = threading.Event()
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
                if isinstance(change, Rows) and change.final - change.start - len(change.flags) > _MOST_BEHIND_ROWS:
                    changes.skip_ahead()
                if change:
                    send(for_browser(change))
                else:
                    self._credit.release()
