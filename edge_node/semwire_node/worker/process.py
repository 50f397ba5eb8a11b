"""A worker in a process of its own, for commands that need one only while they run."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from semwire.errors import WorkerError


@dataclass(frozen=True)
class WorkerProcess:
    endpoint: str
    process: subprocess.Popen[str]


@contextmanager
def spawn_worker(*options: str) -> Iterator[WorkerProcess]:
    """Run `semwire serve`. Unless `options` say otherwise, it takes a free port and a journal that goes with it."""
    with tempfile.TemporaryDirectory(prefix="semwire-") as scratch:
        usual = ["--endpoint=tcp://127.0.0.1:*", f"--data-dir={scratch}", "--log-level=warning", "--until-eof"]
        command = [sys.executable, "-m", "semwire_node.cli", "serve", *usual, *options]
        # Ctrl-C is for the command, which may still have input to deliver. The worker ends with its standard input.
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True) as process:
            assert process.stdout is not None
            try:
                if not (ready := re.search(r"tcp://\S+", process.stdout.readline())):
                    raise WorkerError("no_worker", "the worker did not start; its reason is above")
                yield WorkerProcess(ready[0], process)
            finally:
                process.terminate()
