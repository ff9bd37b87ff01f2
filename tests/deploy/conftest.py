from tests.e2e.conftest import start_daemon

__all__ = ["start_daemon"]
