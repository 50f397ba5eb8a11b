"""`semwire serve`"""

import gc
import os
import signal
import sys
import threading
from argparse import Namespace

from threadpoolctl import threadpool_limits

from semwire_node.cli.arguments import DEFAULT_MODEL
from semwire_node.engine import Engine, warm_up
from semwire_node.inference.bundle import Bundle
from semwire_node.instruments.readers.libraries import read_library
from semwire_node.worker.server import Server


def run(args: Namespace) -> None:
    bundle = Bundle(args.model or DEFAULT_MODEL, args.device, args.threads)
    engine = Engine(bundle, read_library(args.library))
    server = Server(engine, args.endpoint)
    slow = threading.Timer(4, print, ["compiling for this machine, once: about a minute"], {"file": sys.stderr})
    slow.daemon = True
    slow.start()
    warm_up(engine)
    slow.cancel()
    # The engine's matrices are small: more BLAS threads only spin, and make sums depend on their number.
    threadpool_limits(1, "blas")
    # A full collection over Numba's objects would stall both threads for tens of milliseconds.
    gc.freeze()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: server.stop())
    if args.until_eof:
        threading.Thread(target=_stop_at_eof, args=(server,), daemon=True).start()
    print(
        f"ready on {server.endpoint} with model {bundle.manifest.name} on {bundle.provider.upper()}",
        flush=True,
    )
    server.serve()


def _stop_at_eof(server: Server) -> None:
    while os.read(sys.stdin.fileno(), 4096):
        pass
    server.stop()
