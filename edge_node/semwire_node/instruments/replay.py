"""Files that `semwire replay` can play to a worker."""

from collections.abc import Callable
from typing import NamedTuple

import semwire


class Replay(NamedTuple):
    run_name: str
    model: str
    """Served unless the user names another."""
    play: Callable[[semwire.Worker, str], None]
    """Sends everything to the run of this name, and writes the files that result."""
    sends_stages: bool = False
    """Whether `play` asks for the user's stages itself, so that the worker is not to be given them."""
