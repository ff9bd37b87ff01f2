"""The standard health service, on the main port and on its own."""

import grpc
import pytest

from tests.e2e.daemon import PATIENCE_SECONDS, check_health, open_channel
from tests.e2e.server.wire import watch_health

CHECK = "/grpc.health.v1.Health/Check"
WATCH = "/grpc.health.v1.Health/Watch"


@pytest.fixture
def daemon(start_daemon):
    return start_daemon("--health-listen=127.0.0.1:0", "--drain-delay=1h")


@pytest.fixture(params=["address", "health_address"])
def address(request, daemon):
    return getattr(daemon, request.param)


def test_health_knows_its_names(address):
    for service in ("", "segreduce.v1.SegreduceService", "liveness"):
        assert check_health(address, service) == "SERVING"
        assert check_health(address, service + "x") == "NOT_FOUND"
    with open_channel(address) as channel:
        unknown = channel.unary_stream(WATCH)(b"\x0a\x01x", timeout=PATIENCE_SECONDS)
        assert next(unknown) == b"\x08\x03"  # SERVICE_UNKNOWN


def test_a_bad_request_is_refused(address):
    too_long = b"\x0a\x80\x10" + b"x" * 2048
    with open_channel(address) as channel:
        for method in (CHECK, WATCH):
            for requests in ([], [b"\x0a\x05x"], [too_long]):
                call = channel.stream_stream(method)(iter(requests), timeout=PATIENCE_SECONDS)
                with pytest.raises(grpc.RpcError):
                    next(call)
                assert call.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert check_health(address) == "SERVING"


def test_every_open_watch_hears_of_a_change_after_others_have_left(daemon, address):
    with open_channel(address) as channel:
        watches = [watch_health(channel) for _ in range(10)]
        for count in range(40):
            left = channel.unary_stream(WATCH)(b"")
            if count % 2:
                next(left)
            left.cancel()
        assert [next(watch) for watch in watches] == ["SERVING"] * 10
        daemon.terminate()
        assert [next(watch) for watch in watches] == ["NOT_SERVING"] * 10
