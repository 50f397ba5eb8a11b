"""Stopping a long-running command cleanly."""

import os
import signal
import sys
import threading
from collections.abc import Callable


def stop_on_signals(stop: Callable[[], None], until_eof: bool) -> None:
    def watch_input() -> None:
        while os.read(sys.stdin.fileno(), 4096):
            pass
        stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop())
    if until_eof:
        threading.Thread(target=watch_input, daemon=True).start()
