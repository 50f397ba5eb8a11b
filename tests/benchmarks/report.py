"""Printing figures beside their targets."""

import operator
import time

from semwire_node.instruments import readers

COMPARE = {">=": operator.ge, "<=": operator.le, "<": operator.lt, ">": operator.gt}


class Report:
    def __init__(self):
        self.met = []

    def target(self, what, value, relation, limit, unit="", detail=""):
        self.met.append(bool(COMPARE[relation](value, limit)))
        verdict = "ok" if self.met[-1] else "MISS"
        line = f"{verdict:<5}{what}: {value:.5g}{unit} (target {relation} {limit:.5g}{unit})"
        print(f"{line}; {detail}" if detail else line, flush=True)

    def figure(self, what, text):
        print(f"     {what}: {text}", flush=True)

    def finish(self, topic):
        print(f"{topic}: {sum(self.met)} of {len(self.met)} targets met")
        return int(not all(self.met))


def timed(work, *args):
    start = time.perf_counter()
    value = work(*args)
    return time.perf_counter() - start, value


def read_map(path):
    """One with labels and no spectra gets simulated ones."""
    return readers.read_map(path, readers.Given(simulate_spectra=True))
