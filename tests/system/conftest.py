import pytest

from semwire_node.worker.process import spawn_worker


@pytest.fixture(scope="session")
def endpoint():
    with spawn_worker("--model", "demo") as worker:
        yield worker.endpoint
