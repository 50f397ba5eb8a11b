"""`semwire watch`"""

import sys
import threading
import time
from argparse import Namespace

from semwire.errors import InputError
from semwire_node.cli.connection import reach_worker
from semwire_node.cli.signals import stop_on_signals
from semwire_node.instruments.folder import Folder, feed
from semwire_node.instruments.readers import read_map

_POLL_S = 0.25


def run(args: Namespace) -> None:
    folder = Folder(args.folder, args.settle_s)
    stopping = threading.Event()
    stop_on_signals(stopping.set, False)
    with reach_worker(args) as worker:
        print(f"watching {args.folder}", flush=True)
        while not stopping.wait(_POLL_S):
            for path in folder.finished(time.perf_counter()):
                if stopping.is_set():
                    break
                try:
                    specimen = read_map(path, pixel_um=args.pixel_um)
                    print(
                        feed(worker, args.run or args.folder.resolve().name, path.name, specimen, args.fraction),
                        flush=True,
                    )
                except (InputError, OSError) as error:
                    print(f"skipped until it changes: {error}", file=sys.stderr, flush=True)
            if args.once and not folder.waiting:
                break
