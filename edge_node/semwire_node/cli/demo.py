"""`semwire demo`"""

import webbrowser
from argparse import Namespace

import numpy as np

import semwire
from semwire_node.cli.streaming import stream, summary
from semwire_node.instruments.simulator import Recipe, simulate
from semwire_node.reports.files import write_result
from semwire_node.reports.trials import OURS, score
from semwire_node.worker.process import spawn_worker


def run(args: Namespace) -> None:
    args.out.mkdir(parents=True, exist_ok=True)
    specimen = simulate(args.seed, recipe=Recipe(grain_px=32, particles=True))
    with spawn_worker() as spawned, semwire.connect(spawned.endpoint) as worker:
        result = stream(worker, "demo", specimen, "adaptive", 0.02, args.seed)
    write_result(args.out, specimen, result)
    error = score(specimen, result, np.argwhere(result.measured), baselines=False).scores[OURS].error
    picture = args.out / "map.png"
    print(f"{summary(specimen, result)}\n{1 - error:.1%} of pixels match the simulated truth; see {picture}")
    if not args.headless:
        webbrowser.open(picture.resolve().as_uri())
