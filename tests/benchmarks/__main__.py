"""`python -m tests.benchmarks NAME --data DIR`: each target of a topic beside the measured figure."""

import os
import subprocess
import sys
from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path

import numpy  # noqa: F401  (reads the thread settings while they are there)

from tests.benchmarks.report import Report

TOPICS = (
    "speed",
    "discovery",
    "names",
    "flaws",
    "sampling",
    "faults",
    "reports",
    "dashboard",
    "timber",
    "refinement",
    "stereo",
    "calls",
)
# One thread for every library; and without the malloc settings torch spends most of its time in page faults.
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(1 << 32),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
}


def main():
    parser = ArgumentParser(prog="python -m tests.benchmarks")
    parser.add_argument("name", choices=TOPICS)
    parser.add_argument("--data", type=Path, metavar="DIR", help="the folder of real maps")
    parser.add_argument("--only", nargs="+", metavar="PART", help="run only these parts")
    args = parser.parse_args()
    if not ENVIRONMENT.items() <= os.environ.items():
        return subprocess.call([sys.executable, "-m", __package__, *sys.argv[1:]], env=os.environ | ENVIRONMENT)
    for name in ENVIRONMENT:
        del os.environ[name]  # workers run as users would start them
    report, parts = Report(), import_module(f"{__package__}.{args.name}").PARTS
    for part in parts:
        if not args.only or part.__name__ in args.only:
            part(report, args.data)
    return report.finish(args.name)


if __name__ == "__main__":
    sys.exit(main())
