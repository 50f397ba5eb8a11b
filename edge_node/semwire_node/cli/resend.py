"""`semwire resend`"""

from argparse import Namespace

from semwire_node.cli.connection import reach_worker


def run(args: Namespace) -> None:
    with reach_worker(args) as worker:
        for spool in args.spools:
            print(f"delivered {worker.resend(spool)} writes from {spool}")
