from pathlib import Path

import pytest
from hypothesis import settings

from semwire_node.inference.bundle import Bundle

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def demo_bundle():
    return Bundle(Path("demo"))


@pytest.fixture(scope="session")
def default_bundle():
    return Bundle("class-free")
