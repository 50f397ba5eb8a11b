"""`semwire status`"""

import json
from argparse import Namespace

import semwire
from semwire.wire.messages import CONCERN_CODES
from semwire_node.cli.connection import reach_worker


def run(args: Namespace) -> None:
    with reach_worker(args) as worker:
        s = worker.status()
        models = worker.models()
        codes = [code for code in CONCERN_CODES if s[f"fields_{code}"]]
        examples = {} if args.json else _latest_concerns(worker, codes)
    if args.json:
        print(json.dumps({"model": worker.model, "models": models, "provider": worker.provider, **s}))
        return
    print(
        f"worker   model {worker.model} on {worker.provider.upper()}, up {s['uptime_seconds'] / 3600:.2f} h, "
        f"{s['memory_bytes'] / 1e6:.0f} MB of memory, {s['subscribers']:.0f} subscribers\n"
        f"models   {', '.join(models)}\n"
        f"input    {s['points_per_second']:.0f} points/s; {s['points_total']:.0f} points and "
        f"{s['tiles_total']:.0f} tiles taken, {s['refusals_total']:.0f} requests refused\n"
        f"backlog  {s['backlog_points']:.0f} points; the latest map took {1000 * s['latency_seconds']:.0f} ms\n"
        f"stored   {s['runs']:.0f} runs, {s['fields']:.0f} fields ({s['fields_in_memory']:.0f} in memory, "
        f"{s['fields_failed']:.0f} failed)\n"
        f"journal  {s['journal_bytes'] / 1e6:.0f} MB, {s['disk_free_bytes'] / 1e9:.1f} GB free"
    )
    for code in codes:
        print(f"concern  {code} in {s[f'fields_{code}']:.0f} fields{examples.get(code, '')}")
    if s["disk_full"]:
        print("         IT CANNOT BE WRITTEN, so input is being refused")
    if s["writes_lost"]:
        print(
            f"         IT HAD LOST ITS LAST {s['writes_lost']:.0f} WRITES when the worker started; the log says whose"
        )


def _latest_concerns(worker: semwire.Worker, codes: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for run in reversed(worker.runs() if codes else []):
        for field in reversed(worker.run(run.name).info().fields):
            for concern in field.health:
                found.setdefault(concern.code, f", most lately {run.name}/{field.name}: {concern}")
        if found.keys() >= set(codes):
            break
    return found
