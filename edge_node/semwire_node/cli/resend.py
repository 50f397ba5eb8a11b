"""`semwire resend`"""

from argparse import Namespace

import semwire


def run(args: Namespace) -> None:
    with semwire.connect(args.endpoint) as worker:
        for spool in args.spools:
            print(f"delivered {worker.resend(spool)} writes from {spool}")
