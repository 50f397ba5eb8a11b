from collections import Counter

import pytest

from semwire.wire import messages as m
from semwire_node.inference.bundle import Bundle
from tests.edge_node.mutation import mutation_trial
from tests.edge_node.state_machine import run_machine

WRITES = {kind.__name__ for kind in m.REQUESTS if issubclass(kind, m.Write)}


@pytest.mark.parametrize(
    ("model", "absent"),
    [
        ("timber", ("SplitPhase", "TeachPhase", "UnteachPhase")),
        ("class-free", ("OpenStrip", "AddLines", "AddProfiles")),
    ],
)
def test_the_worker_always_equals_what_it_acknowledged(model, absent, tmp_path):
    bundle = Bundle(model)
    seen = sum((run_machine(bundle, tmp_path / str(seed), seed, 300) for seed in range(4)), Counter())
    troubles = {"killed in a commit", "offered again", "accepted at a second try", "too_large", "fields compared"}
    assert set(seen) >= (WRITES - set(absent)) | troubles


@pytest.mark.parametrize("model", ["timber", "class-free"])
def test_mutated_requests_crash_nothing_and_refusals_change_nothing(model, tmp_path):
    outcomes = mutation_trial(Bundle(model), tmp_path, 0, 3000)
    assert outcomes["taken"] > 300 and len(outcomes) > 10
