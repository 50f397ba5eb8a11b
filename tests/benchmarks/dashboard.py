"""The page in headless Chromium, with worker, server, browser and a simulated instrument on one machine."""

import re
import subprocess
import sys
import time

import numpy as np
import psutil

from semwire_node.arrays import slices
from tests.benchmarks.wire import scanned_field
from tests.system.browser import chromium, in_page, wait

SECONDS = 12
RECORD = """window.seen = [];
addEventListener("drawn", ({ detail }) => seen.push([Date.now() / 1000, detail.points, detail.bytes]))"""


def live_page(report, data):
    side, held = 2048, round(0.02 * 2048**2)
    with (
        scanned_field("class-free", side, 0.02 + 2 * SECONDS * 1000 / side**2) as (spawned, field, yx, measure),
        chromium() as browser,
    ):
        for part in slices(yx[:held], 2000):
            field.add_points(part, measure(part))
        batches = [(part, measure(part)) for part in slices(yx[held:], 10)]
        field.result()
        command = [sys.executable, "-m", "semwire_node.cli", "dashboard", "--port=0", f"--endpoint={spawned.endpoint}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                browser.get(re.search(r"http\S+", server.stdout.readline())[0])
                wait(browser, lambda: in_page(browser, "return Boolean([...page.fields.values()][0]?.image)"))
                browser.execute_script(RECORD)
                sent = send_at_1000(field, batches[: SECONDS * 100])
                wait(browser, lambda: browser.execute_script("return seen.at(-1)?.[1]") == held + SECONDS * 1000)
                drawn_s, reflected, sizes = np.array(browser.execute_script("return seen")).T
                browser.switch_to.new_window("tab")
                memory = psutil.Process(server.pid).memory_info
                before = memory().rss
                send_at_1000(field, batches[SECONDS * 100 :])
                growth_mb = (memory().rss - before) / 1e6
            finally:
                server.terminate()
    delays_ms = 1000 * (drawn_s[np.searchsorted(reflected, held + 10 * np.arange(1, len(sent) + 1))] - sent)
    report.target("map updates", len(np.unique(reflected)) / (drawn_s[-1] - sent[0]), ">=", 10, "/s")
    report.target(
        "point to screen, p99", np.percentile(delays_ms, 99), "<", 200, " ms", f"median {np.median(delays_ms):.0f} ms"
    )
    report.target(
        "median update against the whole map",
        100 * np.median(sizes) / (4 * side**2),
        "<",
        10,
        "%",
        f"{np.median(sizes) / 1e3:.0f} kB",
    )
    report.target(f"server's growth over {SECONDS} s with the tab in the background", growth_mb, "<", 5, " MB")


def send_at_1000(field, batches):
    start, sent = time.time(), []
    for index, batch in enumerate(batches):
        time.sleep(max(0, start + index / 100 - time.time()))
        sent.append(time.time())
        field.add_points(*batch)
    return np.array(sent)


PARTS = (live_page,)
