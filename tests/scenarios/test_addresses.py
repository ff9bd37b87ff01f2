"""DNS, the environment and proxies."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import segreduce
from tests.e2e.daemon import PATIENCE_SECONDS, wait_until, write_token_file
from tests.python.support import refused

CALL = {"values": [1, 2], "op": "sum", "fixed_length": 2}
TOKEN = "t" * 20


def reduces(daemon):
    return daemon.metric("segreduce_calls_total", method="Reduce")


def test_a_name_gains_a_daemon(connect, start_daemon, dns):
    # The newcomer sorts first, which must not draw the home to it.
    # On 127.0.0.1, some client may have the port already.
    first = start_daemon("--listen", "127.0.0.3:0")
    second = start_daemon("--listen", f"127.0.0.2:{first.port}")
    dns("127.0.0.3")
    client = connect(f"pods.test:{first.port}")
    values = client.upload([1, 2])
    dns("127.0.0.2", "127.0.0.3")
    wait_until(lambda: client.reduce(**CALL) == 3 and reduces(second), "a call to the newcomer")
    lengths = client.upload([2])
    assert values.server == lengths.server == first.address
    assert client.reduce(values, "sum", lengths=lengths) == 3


def test_a_daemon_that_leaves_the_name_keeps_its_buffers_but_not_its_names(
    connect, start_daemon, dns
):
    first = start_daemon()
    second = start_daemon("--listen", f"127.0.0.2:{first.port}")
    dns("127.0.0.1")
    client = connect(f"pods.test:{first.port}")
    plain, named = client.upload([1]), client.upload([2], "t")
    dns("127.0.0.2")
    client.upload([0], server=second.address)  # An unknown server brings the look-up forward.
    assert plain.read() == 1
    client.upload([3], "t", replace=True)
    with refused("BUFFER_NOT_FOUND"):
        named.read()
    with segreduce.Client(second.address) as direct:
        assert direct.buffer("t").read() == 3


def test_one_calls_retries_outlast_a_failed_look_up(connect, start_daemon, dns):
    """They pause for under four seconds in all, so this bounds the time to recover."""
    address = f"pods.test:{start_daemon().port}"
    reducer, uploader = connect(address), connect(address, retries=0)
    with refused("UNAVAILABLE", "does not resolve"):
        uploader.upload([3])
    with refused("UNAVAILABLE", "does not resolve"):
        reducer.reduce(**CALL)
    dns("127.0.0.1")
    assert reducer.reduce(**CALL) == uploader.upload([3]).read() == 3


def test_a_call_finds_the_daemon_that_took_over_the_name(connect, start_daemon, dns):
    first = start_daemon()
    start_daemon("--listen", f"127.0.0.2:{first.port}")
    dns("127.0.0.1")
    client = connect(f"pods.test:{first.port}")
    assert client.reduce(**CALL) == 3
    dns("127.0.0.2")
    first.kill()
    assert client.reduce(**CALL) == 3


def test_a_failed_look_up_keeps_the_last_answer(connect, start_daemon, dns):
    dns("127.0.0.1")
    client = connect(f"pods.test:{start_daemon().port}")
    buffer = client.upload([1])
    dns()
    with refused("INVALID_ARGUMENT"):
        client.upload([1], server="127.0.0.9:1")
    assert client.reduce(buffer, "sum", lengths=client.upload([1])) == 1


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_a_name_in_both_families_is_one_daemon(connect, start_daemon, dns, host):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    dns("::1", "127.0.0.1")
    client = connect(f"pods.test:{start_daemon('--listen', f'{host}:0').port}", retries=0)
    assert all(client.reduce(**CALL) == 3 for _ in range(4))
    client.upload([1], "t", replace=True)
    assert client.buffer("t").read() == 1


def test_only_a_client_without_an_address_reads_the_environment(
    connect, start_daemon, tmp_path, monkeypatch
):
    daemon = start_daemon("--token-file", write_token_file(tmp_path / "tokens", {"a": TOKEN}))
    monkeypatch.setenv("SEGREDUCE_SERVER", daemon.address)
    monkeypatch.setenv("SEGREDUCE_TOKEN", TOKEN + "\n")
    assert connect().reduce(**CALL) == 3
    with refused("BAD_TOKEN"):
        connect(token="x" * 20).reduce(**CALL)
    with refused("BAD_TOKEN"):
        connect(daemon.address).reduce(**CALL)
    other = start_daemon()
    assert connect(other.address).upload([1]).server == other.address


@pytest.fixture
def proxy(monkeypatch):
    """A proxy in the environment, which notes each request's first line and hangs up."""
    requests, stopping = [], threading.Event()

    def serve():
        while not stopping.is_set():
            with suppress(OSError), listener.accept()[0] as connection:
                connection.settimeout(PATIENCE_SECONDS)
                requests.append(connection.recv(4096).partition(b" HTTP")[0].decode())

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        listener.settimeout(0.05)
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{listener.getsockname()[1]}")
        thread.submit(serve)
        yield requests
        stopping.set()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "pods.test"])
def test_a_proxy_is_not_for_loopback(connect, start_daemon, dns, proxy, host):
    dns("127.0.0.1")
    client = connect(f"{host}:{start_daemon().port}")
    assert client.reduce(**CALL) == client.upload([3]).read() == 3
    assert proxy == []


def test_a_proxy_gets_other_names_unless_they_are_exempt(connect, dns, proxy, monkeypatch):
    monkeypatch.setenv("no_proxy", "other.test, .test")
    with refused("UNAVAILABLE", "does not resolve"):
        connect("pods.test:1", retries=0).reduce(**CALL)
    assert proxy == []
    monkeypatch.delenv("no_proxy")
    with refused("UNAVAILABLE"):
        connect("pods.test:1", retries=0).reduce(**CALL)
    assert proxy[0] == "CONNECT pods.test:1"
