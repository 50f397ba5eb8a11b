"""The recipes of docs/architecture.md, carried out on a copy of the source."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
USE = """
import numpy as np, semwire
from semwire.wire.messages import ResetWeights
from semwire_node.worker.process import spawn_worker
from tests.system.processes import RawClient

with spawn_worker("--model=pores") as spawned, semwire.connect(spawned.endpoint) as worker:
    field = worker.start_run("run", pixel_um=1).open_field("A", (2, 3))
    field.add_tile((0, 0), np.array([[0, 99, 255], [255, 9, 255]], np.uint8))
    assert field.close().labels.tolist() == [[1, 0, 0], [0, 1, 0]]
    assert (field.refine([{"type": "doubt", "least_confidence": 2}]).labels == -1).all()
    with RawClient(spawned.endpoint) as raw:
        raw.write(ResetWeights, "run")
        raw.write(ResetWeights, "no run")
        assert [getattr(reply, "code", None) for reply in raw.replies(2)] == [None, "unknown_run"]
"""


def carry_out(root, path, where, name, code):
    file = root / path
    if not where:
        return file.write_text(code, "utf-8")
    text = file.read_text("utf-8")
    start = re.search(rf"^{name}\b", text, re.MULTILINE).start()
    at = start if where == "before" else re.compile(r"[{(]\n(?!\s+\"[\w ]+\",\n)").search(text, start).end()
    file.write_text(text[:at] + code + text[at:], "utf-8")


def test_a_model_a_stage_and_a_message_can_be_added_as_the_manual_says(tmp_path):
    for package in ("protocol/semwire", "edge_node/semwire_node"):
        shutil.copytree(ROOT / package, tmp_path / package)
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    steps = re.findall(r"```python\n# (\S+\.py)(?:, (in|before) (\w+))?\n(.*?)```", page, re.DOTALL)
    assert len(steps) == page.count("```python")
    for step in steps:
        carry_out(tmp_path, *step)
    (tmp_path / "pores").mkdir()
    (tmp_path / "pores/manifest.json").write_text(
        json.dumps(json.loads(re.search(r"`({.format_version.*})`", page)[1]))
    )
    path = os.pathsep.join(map(str, (tmp_path / "protocol", tmp_path / "edge_node", ROOT)))
    subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, check=True)
