"""`semwire watch`"""

import sys
import threading
import time
from argparse import Namespace
from collections import Counter
from pathlib import Path

import semwire
from semwire.errors import InputError
from semwire_node.cli.connection import reach_worker
from semwire_node.cli.signals import stop_on_signals
from semwire_node.instruments.feeding import feed
from semwire_node.instruments.folder import Folder
from semwire_node.instruments.readers import Given, as_name, read_map

_POLL_S = 0.25
# With --once, a file that stays locked is given up after this many tries.
_MOST_TRIES = 3


def run(args: Namespace) -> None:
    folder = Folder(args.folder, args.settle_s)
    stopping = threading.Event()
    stop_on_signals(stopping.set, False)
    failures = Counter[Path]()
    with reach_worker(args) as worker:
        print(f"watching {args.folder}", flush=True)
        while not stopping.wait(_POLL_S):
            for path in folder.finished(time.perf_counter()):
                if stopping.is_set():
                    break
                try:
                    print(_send(worker, path, args), flush=True)
                    del failures[path]
                except InputError as error:
                    print(f"skipped until it changes: {error}", file=sys.stderr, flush=True)
                except OSError as error:
                    failures[path] += 1
                    if args.once and failures[path] >= _MOST_TRIES:
                        print(f"given up: {path}: {error}", file=sys.stderr, flush=True)
                        continue
                    if failures[path] == 1:
                        print(f"cannot be read yet, and is tried again: {path}: {error}", file=sys.stderr, flush=True)
                    folder.try_again(path, time.perf_counter())
            if args.once and not folder.waiting:
                break


def _send(worker: semwire.Worker, path: Path, args: Namespace) -> str:
    specimen = read_map(path, Given.among(vars(args)))
    if not specimen.channels:
        raise InputError("bad_file", f"{path} holds a phase map and no spectra; report it with `semwire replay`")
    return feed(worker, args.run or as_name(args.folder.resolve().name), as_name(path.name), specimen, args.fraction)
