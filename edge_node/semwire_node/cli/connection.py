"""How a command reaches a worker: one that is running, or one of its own."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import semwire
from semwire.client.link import DEFAULT_ENDPOINT
from semwire.errors import InputError
from semwire_node.worker.process import spawn_worker

_TIMEOUT_S = 600.0


@contextmanager
def reach_worker(args: Namespace, *, own_by_default: bool = False) -> Iterator[semwire.Worker]:
    """--endpoint names a running worker. --data-dir and --library are for one that is started here."""
    given = {key: vars(args).get(key) for key in ("data_dir", "model")}
    own = not args.endpoint and (own_by_default or bool(given["data_dir"]))
    chosen = None if own else given.pop("model")
    options = [f"--{key.replace('_', '-')}={value}" for key, value in given.items() if value]
    options += [f"--library={path}" for path in vars(args).get("library") or ()]
    if vars(args).get("library") and vars(args).get("encoding"):
        options.append(f"--encoding={args.encoding}")
    for stage in vars(args).get("stages") or () if not args.endpoint else ():
        options.append(",".join([f"--stage={stage['type']}", *(f"{k}={v}" for k, v in stage.items() if k != "type")]))
    if options and not own:
        raise InputError(
            "bad_value",
            f"{options[0].split('=')[0]} cannot change a running worker; give it to `semwire serve`, "
            "or stop that worker and give --data-dir in place of --endpoint",
        )
    options.append("--log-level=error")  # its warnings reach the user through the client
    with ExitStack() as stack:
        endpoint = stack.enter_context(spawn_worker(*options)).endpoint if own else args.endpoint or DEFAULT_ENDPOINT
        worker = stack.enter_context(semwire.connect(endpoint, key=None if own else args.key, timeout_s=5))
        worker.timeout_s = _TIMEOUT_S  # a missing worker is reported soon, a busy one waited for
        if chosen:
            worker.model = str(chosen)
        yield worker
