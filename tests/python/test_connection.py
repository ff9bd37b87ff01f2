"""Tokens, TLS, deadlines and retries."""

import asyncio
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from segreduce import AsyncClient, Call, Client
from tests.e2e.daemon import Authority, open_channel, write_token_file
from tests.python.support import refused

TOKENS = {"a": "a" * 20, "b": "b" * 20}
CALL = {"values": [1, 2], "op": "sum", "fixed_length": 2}


def reduce_once(address, **options):
    with Client(address, retries=0, **options) as client:
        return client.reduce(**CALL)


def test_tokens(start_daemon, tmp_path, address_of):
    tokens = write_token_file(tmp_path / "tokens.json", TOKENS, quotas={"a": "1MiB"})
    address = address_of(start_daemon("--token-file", tokens, local=True))
    current = f"\ufeff{TOKENS['a']}\r\n"
    with Client(address, token=lambda: current) as client:
        buffer = client.upload([1, 2], name="mine")
        assert client.reduce_many([Call(buffer, "sum", fixed_length=2)]) == [3]
        with refused("QUOTA_EXCEEDED"):
            client.upload(np.zeros(1 << 20))
        current = TOKENS["b"]
        with refused("BUFFER_NOT_FOUND"):
            buffer.read()
        current = "c" * 20
        assert [error.reason for error in client.reduce_many([CALL] * 3)] == ["BAD_TOKEN"] * 3
    with refused("BAD_TOKEN", "is not known"):
        reduce_once(address, token=current)
    with refused("BAD_TOKEN", "this client has none; pass token=") as caught:
        reduce_once(address)
    assert caught.value.code == grpc.StatusCode.UNAUTHENTICATED
    with refused("INVALID_ARGUMENT", "one word"):
        reduce_once(address, token="two\nlines")


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "trusted")


def test_tls(start_daemon, authority, tmp_path):
    cert, key = authority.issue("daemon")
    daemon = start_daemon("--tls-cert", cert, "--tls-key", key)
    assert reduce_once(daemon.address, tls_ca=authority.cert) == 3
    assert reduce_once(f"localhost:{daemon.port}", tls_ca=authority.cert.read_bytes()) == 3
    for options in (
        {},
        {"tls": True},
        {"tls_ca": Authority(tmp_path / "other").cert},
        {"tls_ca": authority.cert, "tls_server_name": "elsewhere.invalid"},
    ):
        with refused("UNAVAILABLE", daemon.address):
            reduce_once(daemon.address, **options)


def test_mutual_tls(start_daemon, authority):
    cert, key = authority.issue("daemon")
    flags = ("--tls-cert", cert, "--tls-key", key, "--tls-client-ca", authority.cert)
    address = start_daemon(*flags).address
    cert, key = authority.issue("client")
    identity = {"tls_ca": authority.cert, "tls_cert": cert, "tls_key": key}
    assert reduce_once(address, **identity) == 3

    async def with_asyncio():
        async with AsyncClient(address, **identity) as client:
            return await client.reduce(**CALL)

    assert asyncio.run(with_asyncio()) == 3
    with refused("UNAVAILABLE"):
        reduce_once(address, tls_ca=authority.cert)


@pytest.mark.parametrize(
    ("options", "reason", "words"),
    [
        ({"address": []}, "INVALID_ARGUMENT", "empty"),
        ({"address": "http://localhost:1"}, "INVALID_ARGUMENT", "not an address"),
        ({"address": "/run/socket"}, "INVALID_ARGUMENT", "write 'local:/run/socket'"),
        ({"timeout": 0}, "INVALID_ARGUMENT", "timeout"),
        ({"tls_ca": "no-such-file"}, "BAD_FILE", "no-such-file"),
        ({"tls_ca": b"\x30\x82"}, "BAD_FILE", "PEM"),
        ({"tls_cert": "alone"}, "INVALID_ARGUMENT", "tls_key"),
    ],
)
def test_bad_options(options, reason, words):
    with refused(reason, words):
        Client(**options)


def test_a_silent_daemon_meets_the_deadline(start_daemon):
    daemon = start_daemon()
    daemon.process.send_signal(signal.SIGSTOP)
    with refused("DEADLINE_EXCEEDED", daemon.address):
        reduce_once(daemon.address, timeout=0.2)


def test_a_closed_client_says_so(client):
    buffer = client.upload([1], ttl=1)
    client.close()
    with refused("CANCELLED", "closed"):
        buffer.read()


class LossyRelay(grpc.GenericRpcHandler):
    """Passes each unary request to the daemon, but loses every other answer."""

    def __init__(self, channel):
        self.channel = channel
        self.seen = Counter()

    def service(self, details):
        def relay(request, context):
            self.seen[details.method, request] += 1
            try:
                answer = self.channel.unary_unary(details.method)(request)
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata())
                context.abort(error.code(), error.details())
            if self.seen[details.method, request] % 2:
                context.abort(grpc.StatusCode.UNAVAILABLE, "the answer was lost")
            return answer

        return grpc.unary_unary_rpc_method_handler(relay)


def test_a_request_whose_answer_is_lost_applies_once(start_daemon):
    daemon = start_daemon()
    with open_channel(daemon.address) as channel, ThreadPoolExecutor(2) as threads:
        relay = grpc.server(threads, [LossyRelay(channel)])
        port = relay.add_insecure_port("127.0.0.1:0")
        relay.start()
        try:
            with Client(f"127.0.0.1:{port}") as client:
                buffer = client.upload([1, 2], name="once")
                kept = client.reduce(buffer, "sum", fixed_length=2, keep=True)
                assert {listed.id for listed in client.buffers()} == {buffer.id, kept.id}
                buffer.delete()
                assert client.reduce(kept, "max", fixed_length=1) == 3
                assert client.devices()[0].healthy
        finally:
            relay.stop(None).wait()
