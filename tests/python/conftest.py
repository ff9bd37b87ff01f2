import pytest

import segreduce
from tests.e2e.conftest import daemon, start_daemon
from tests.e2e.daemon import Daemon
from tests.python.support import SMALL_MESSAGES

__all__ = ["daemon", "start_daemon"]


@pytest.fixture(scope="module")
def small_daemon():
    with Daemon(*SMALL_MESSAGES) as running:
        yield running


@pytest.fixture
def client(daemon):
    with segreduce.Client(daemon.address) as connected:
        yield connected


@pytest.fixture
def small_client(small_daemon):
    with segreduce.Client(small_daemon.address) as connected:
        yield connected
