from contextlib import ExitStack

import pytest

from tests.e2e.daemon import Daemon


@pytest.fixture(scope="module")
def daemon():
    """A daemon with default limits, shared by the tests of one file."""
    with Daemon() as running:
        yield running


@pytest.fixture
def start_daemon():
    """Takes the arguments of Daemon. What it starts ends with the test."""
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(Daemon(*flags, **options))
