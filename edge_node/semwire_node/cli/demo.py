"""`semwire demo`"""

import time
import webbrowser
from argparse import Namespace
from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np

import semwire
from semwire_node.cli.demo_timber import scan_timber
from semwire_node.cli.streaming import summary
from semwire_node.dashboard.server import dashboard
from semwire_node.evaluation.trials import OURS, score
from semwire_node.instruments import sem
from semwire_node.instruments.flaws import Flaws, with_flaws
from semwire_node.instruments.simulator import Recipe, simulate
from semwire_node.instruments.specimen import Specimen
from semwire_node.reports.files import write_result
from semwire_node.worker.process import spawn_worker

_SIDE = 500
_BUDGET = 0.022
_SPECTRA_PER_S = 500
# The shipped table cannot name radhakrishnaite, so the demo shows an unknown phase too.
_RECIPE = Recipe(rare=("Zircon", "Radhakrishnaite", "Gold"), grain_px=34, particles=True)


def run(args: Namespace) -> None:
    flaws = _flaws(args.flaws)
    args.out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        endpoint = stack.enter_context(spawn_worker("--model=timber" if args.timber else "--library=starter")).endpoint
        if not args.headless:
            address = stack.enter_context(dashboard(endpoint, port=args.port))
            print(f"the dashboard is at {address}", flush=True)
            webbrowser.open(address)
        worker = stack.enter_context(semwire.connect(endpoint))
        if args.timber:
            scan_timber(worker, args)
        else:
            _map_rock(worker, args, flaws)
        if not args.headless:
            with suppress(EOFError, KeyboardInterrupt):
                input("the dashboard stays up until you press Enter\n")


def _flaws(given: list[str]) -> Flaws | None:
    settings = (each.partition("=") for each in given)
    values = {name: value.split(",") if "," in value else value for name, _, value in settings}
    return Flaws.parse({"points": round(_BUDGET * _SIDE**2)} | values, "--flaw") if given else None


def _map_rock(worker: semwire.Worker, args: Namespace, flaws: Flaws | None) -> None:
    block = simulate(args.seed, (_SIDE, 2 * _SIDE), _RECIPE)
    started = sem.start_run(worker, block, "simulated block")
    for name, left in (("A1", 0), ("A2", _SIDE))[: 1 if args.headless else 2]:
        specimen = block.crop(name, (0, left), (_SIDE, _SIDE))
        specimen = with_flaws(specimen, flaws, args.seed) if flaws else specimen
        result = _acquire(started.open_field(name, specimen.shape, (0, left)), specimen, not args.headless, args.seed)
        # The simulated truth lies in the image's frame, wherever the beam went.
        in_image = replace(result, registration=semwire.Registration())
        error = score(specimen, in_image, np.argwhere(result.measured), baselines=False).scores[OURS].error
        print(f"{summary(specimen, result)}\n{1 - error:.1%} of pixels match the simulated truth", flush=True)
    write_result(args.out, specimen, result)
    print(f"wrote {args.out / 'map.png'}", flush=True)


def _acquire(field: semwire.Field, specimen: Specimen, in_real_time: bool, seed: int) -> semwire.Result:
    rng = np.random.default_rng(seed)

    def measure(yx: np.ndarray) -> np.ndarray:
        time.sleep(in_real_time * len(yx) / _SPECTRA_PER_S)
        return specimen.measure(yx, rng)

    field.acquire(
        lambda field: sem.scan(field, specimen), measure, budget=_BUDGET, patience_s=0.0 if in_real_time else None
    )
    return field.close()
