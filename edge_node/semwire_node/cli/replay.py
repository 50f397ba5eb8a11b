"""`semwire replay`"""

import uuid
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace

import semwire
from semwire.errors import InputError
from semwire_node.cli.arguments import DEFAULT_MODEL
from semwire_node.cli.streaming import stream, summary
from semwire_node.instruments.readers.npz import read_map
from semwire_node.reports.files import write_result
from semwire_node.worker.process import spawn_worker


def run(args: Namespace) -> None:
    if args.endpoint and (args.model or args.library):
        raise InputError(
            "bad_value", "--model and --library cannot change the worker at --endpoint; give them to `semwire serve`"
        )
    specimen = replace(read_map(args.file), offset=args.offset and tuple(args.offset))
    args.out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        options = [f"--model={args.model or DEFAULT_MODEL}", *(f"--library={path}" for path in args.library or ())]
        endpoint = args.endpoint or stack.enter_context(spawn_worker(*options)).endpoint
        worker = stack.enter_context(semwire.connect(endpoint))
        name = args.run or f"replay-{uuid.uuid4().hex[:8]}"
        result = stream(worker, name, specimen, args.sampling, args.fraction, args.seed)
    write_result(args.out, specimen, result)
    print(summary(specimen, result))
    print(f"wrote labels.tif, classes.csv and map.png in {args.out}")
