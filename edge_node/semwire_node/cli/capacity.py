"""`semwire capacity`"""

import tempfile
import time
from argparse import Namespace
from pathlib import Path

import numpy as np

from semwire_node.arrays import slices
from semwire_node.cli.connection import reach_worker
from semwire_node.cli.device_report import device_report
from semwire_node.inference.bundle import Bundle
from semwire_node.instruments import sem
from semwire_node.instruments.patterns import pattern
from semwire_node.instruments.simulator import simulate
from semwire_node.worker.config import HOME, WorkerConfig

_TIMA_RATE = 500


def run(args: Namespace) -> None:
    print(device_report(Bundle(args.model or WorkerConfig().model[0], "auto")), end="\n\n", flush=True)
    rng = np.random.default_rng(0)
    specimen = simulate(0)
    batches = [(yx, specimen.measure(yx, rng)) for yx in slices(pattern("grid", specimen.shape, 0.12, rng), 50)]
    disk = args.disk or HOME
    disk.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=disk) as folder:
        own = Namespace(endpoint=None, data_dir=Path(folder), model=args.model)
        with reach_worker(own) as worker:
            started = time.perf_counter()
            field = sem.open_field(worker, specimen, "grid")
            sem.scan(field, specimen)
            for batch in batches:
                field.add_points(*batch)
            grid_rate = field.close().points / (time.perf_counter() - started)
            started = time.perf_counter()
            field = sem.open_field(worker, specimen, "adaptive")
            field.acquire(lambda _: specimen.image, lambda yx: specimen.measure(yx, rng), patience_s=60)
            adaptive_rate = field.close().points / (time.perf_counter() - started)
    print(f"model {worker.model} on {worker.provider.upper()}, journal on the disk of {disk}")
    print("simulated 500 x 500 fields and 3000-channel spectra, from opening a field to its closed map:")
    for name, rate in (("a fixed 12% grid", grid_rate), ("adaptive, 3%", adaptive_rate)):
        print(
            f"  {name:<17}{rate:8,.0f} spectra/s, {rate / _TIMA_RATE:.1f} times an instrument that gives {_TIMA_RATE}"
        )
