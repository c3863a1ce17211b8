"""Fixtures and options for every end-to-end test."""

import pytest

from support.runner import TESTED_BIN, Gpurig


def pytest_addoption(parser):
    parser.addoption("--large", action="store_true", help="also run the tests marked large")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--large"):
        return
    large = [item for item in items if item.get_closest_marker("large")]
    config.hook.pytest_deselected(items=large)
    items[:] = [item for item in items if item not in large]


@pytest.fixture
def gpurig(tmp_path):
    """The executable under test, with a home and a working folder under tmp_path."""
    assert TESTED_BIN.exists(), f"{TESTED_BIN} is not built: run scripts/test"
    runner = Gpurig(tmp_path)
    yield runner
    runner.close()
