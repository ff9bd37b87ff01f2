import pytest

from tests.e2e.cli.program import Cli


@pytest.fixture
def cli(daemon, tmp_path, monkeypatch):
    """The test and the program share a working folder."""
    monkeypatch.chdir(tmp_path)
    return Cli(daemon.address, tmp_path)
