"""`semwire dashboard`"""

import threading
from argparse import Namespace

from semwire.client.link import DEFAULT_ENDPOINT
from semwire.errors import InputError
from semwire_node.cli.signals import stop_on_signals
from semwire_node.dashboard.server import dashboard


def run(args: Namespace) -> None:
    if bool(args.certificate) != bool(args.private_key):
        raise InputError("bad_value", "--certificate and --private-key go together")
    tls = (args.certificate, args.private_key) if args.certificate else None
    stopping = threading.Event()
    stop_on_signals(stopping.set, False)
    with dashboard(args.endpoint or DEFAULT_ENDPOINT, args.key, args.host, args.port, tls) as address:
        print(f"the dashboard is at {address}", flush=True)
        while not stopping.wait(0.5):
            pass
