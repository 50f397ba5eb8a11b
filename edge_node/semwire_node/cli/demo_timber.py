"""`semwire demo --timber`"""

import time
from argparse import Namespace
from dataclasses import replace

import numpy as np
from skimage.measure import label

import semwire
from semwire_node.cli.replay_strip import write_strip_files
from semwire_node.instruments import line
from semwire_node.instruments.timber import PIXEL_UM, simulate_timber
from semwire_node.reports.defects import defect_table

_SHAPE = (3072, 768)
_LINES_PER_S = 600
_LASER_OFFSET = 200
_TITLE = "simulated log"


def scan_timber(worker: semwire.Worker, args: Namespace) -> None:
    """A log passes, with its laser dead for a while. In real time, the belt also stops once."""
    run = worker.start_run(_TITLE, pixel_um=PIXEL_UM, channels=["height"], kind="values")
    # At full speed the lines come faster than any belt runs, so there is no deadline to miss.
    deadline_s = 1e9 if args.headless else 1.0
    strip = run.open_strip(
        "line 1", _SHAPE[1], wrap=True, laser_offset=(_LASER_OFFSET, 0), patience_lines=256, deadline_s=deadline_s
    )
    log = simulate_timber(args.seed, (_SHAPE[0] * (1 if args.headless else 4), _SHAPE[1]))
    lines = log.shape[0]
    measure = log.measure
    log = replace(log, measure=lambda yx, rng: np.where(abs(yx[:, :1] - 0.7 * lines) < 200, np.nan, measure(yx, rng)))
    for sent in line.play(strip, [log], np.random.default_rng(args.seed), 32, _LASER_OFFSET):
        time.sleep(0 if args.headless else 32 / _LINES_PER_S + 2 * (sent == lines // 3))
    defects = strip.close()
    assert log.labels is not None
    knots, count = label(log.labels, return_num=True)
    found = np.concatenate([band.labels for band in strip.rows()]) > 0
    print(f"{_TITLE}: {len(defects)} defects in {lines:,} lines")
    print(
        f"the map touches {len(set(knots[found]) - {0})} of {count} simulated knots, some of which show in height alone"
    )
    write_strip_files(args.out, strip, lines, _TITLE, defect_table({strip.name: defects}))
    print(f"wrote strip.png and defects.csv in {args.out}", flush=True)
