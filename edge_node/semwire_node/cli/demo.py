"""`semwire demo`"""

import webbrowser
from argparse import Namespace

import numpy as np

from semwire_node.cli.streaming import stream, summary
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.simulator import Recipe, simulate
from semwire_node.reports.evaluation import OURS, score
from semwire_node.reports.files import write_result
from semwire_node.worker.process import spawn_worker


def run(args: Namespace) -> None:
    args.out.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(args.seed)
    specimen = simulate(args.seed, recipe=Recipe(grain_px=32, particles=True))
    yx = pattern("grid", specimen.shape, 0.03, rng)
    with spawn_worker() as worker:
        result = stream(worker.endpoint, "demo", specimen, yx, rng)
    write_result(args.out, specimen, result)
    error = score(specimen, result, yx, baselines=False).scores[OURS].error
    picture = args.out / "map.png"
    print(f"{summary(specimen, result)}\n{1 - error:.1%} of pixels match the simulated truth; see {picture}")
    if not args.headless:
        webbrowser.open(picture.resolve().as_uri())
