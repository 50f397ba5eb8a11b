import json
import subprocess
from pathlib import Path

import numpy as np

import semwire
from semwire_node.worker.process import spawn_worker

EXAMPLE = Path(__file__).parents[2] / "protocol" / "examples" / "node"


def node(*arguments):
    done = subprocess.run(["node", *arguments], cwd=EXAMPLE, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_node_client_passes_the_vectors():
    assert "Change" in node("--test", "vectors.test.js")


def test_the_node_client_drives_a_worker():
    with spawn_worker() as spawned, semwire.connect(spawned.endpoint) as worker:
        printed = json.loads(node("example.js", spawned.endpoint))
        ours = worker.run(printed["run"]).field("A1").result()
    assert printed["points"] == 100 and printed["labels"] == ours.labels.ravel().tolist()
    y, x = np.indices((40, 60))
    assert np.mean((ours.labels == ours.labels[20, 40]) == (np.hypot(y - 20, x - 40) < 12)) > 0.99
