from contextlib import ExitStack

import pytest

from semwire_node.worker.process import spawn_worker


@pytest.fixture(scope="session")
def endpoint():
    with spawn_worker("--model", "demo") as worker:
        yield worker.endpoint


@pytest.fixture
def serve(tmp_path):
    """Starts workers one after another, on one port and one journal."""
    with ExitStack() as stack:
        workers = []

        def start(*options):
            again = [f"--endpoint={workers[0].endpoint}"] if workers else []
            workers.append(stack.enter_context(spawn_worker(f"--data-dir={tmp_path / 'data'}", *again, *options)))
            return workers[-1]

        yield start
