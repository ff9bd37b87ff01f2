import os
import signal
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.e2e.cli.program import GRPC_ONLY, Cli
from tests.e2e.cli.relay import Relay
from tests.e2e.daemon import Authority, check_health, wait_until, write_token_file


def test_health_is_zero_only_while_serving(cli, serve):
    daemon = serve("--drain-delay", "10m")
    assert cli.json("health") == [{"server": cli.env["SEGREDUCE_SERVER"], "status": "SERVING"}]
    daemon.terminate()
    wait_until(lambda: check_health(daemon.address) == "NOT_SERVING")
    assert "NOT_SERVING" in cli.error("health")
    daemon.kill()
    assert "UNAVAILABLE" in cli.error("health")
    assert "UNAVAILABLE" in cli.error("devices")


def test_mutual_tls_and_tokens(start_daemon, tmp_path):
    authority = Authority(tmp_path / "authority")
    cert, key = authority.issue("server")
    token = "the-token-of-team-a"
    daemon = start_daemon(
        *("--tls-cert", cert, "--tls-key", key, "--tls-client-ca", authority.cert),
        *("--token-file", write_token_file(tmp_path / "tokens.json", {"a": token})),
    )
    cert, key = authority.issue("client")
    cli = Cli(daemon.address, tmp_path, SEGREDUCE_TLS_CA=str(authority.cert))
    command = ("reduce --values 1,2 --lengths 2 --op sum", "--tls-cert", cert, "--tls-key", key)
    assert "BAD_TOKEN" in cli.error(*command)
    assert cli.values(*command, "--token", token) == [3]
    (tmp_path / "token").write_bytes(f"\ufeff{token}\r\n".encode())
    cli.env["SEGREDUCE_TOKEN"] = "a-flag-wins-over-this"
    assert cli.values(*command, "--token-file", "token") == [3]


def test_tokens(cli, serve, tmp_path):
    token = "the-token-of-team-a"
    serve("--token-file", write_token_file(tmp_path / "tokens.json", {"a": token}))
    error = cli.error("upload 1")
    assert "BAD_TOKEN" in error
    assert "this daemon needs" in error
    assert "the daemon's JSON" in cli.error("upload 1 --token-file", tmp_path / "tokens.json")
    assert cli.text("upload 1 --name one --token", token) == "@one\n"


@GRPC_ONLY
def test_a_socket_is_named_in_what_is_wrong_with_it(cli):
    assert "needs the path of a socket" in cli.error("devices --server local:")
    error = cli.error("devices --server local:absent.sock")
    assert "UNAVAILABLE" in error
    assert "absent.sock" in error


@GRPC_ONLY
@pytest.mark.parametrize("shape", [(6_000_000,), (2, 3_000_000)])
def test_transfers_resume_when_connections_break(cli, daemon, shape):
    values = np.arange(6_000_000, dtype="i4").reshape(shape)
    np.save("in.npy", values)
    for command in ("upload in.npy --name resumed --replace", "download @resumed -o out.npy"):
        with Relay([daemon.port], cuts=3, cut_after_bytes=2_500_000) as relay:
            cli.text(command, "--server", relay.address)
            assert relay.cuts == 0
    np.testing.assert_array_equal(np.load("out.npy"), values)


@GRPC_ONLY
@pytest.mark.parametrize(
    "command",
    [
        "upload in.npy",
        "reduce --values in.npy --fixed-length 1 --op sum",
        "download @big -o out.npz",
    ],
)
def test_an_interrupted_transfer_leaves_nothing_behind(cli, start_daemon, command):
    daemon = start_daemon()
    np.save("in.npy", np.zeros(40 << 20, "u1"))
    cli.text("upload in.npy --name big --server", daemon.address)
    once = threading.Lock()

    def interrupt_at_the_first_data(data):
        if bytes(1000) in data and once.acquire(blocking=False):
            process.send_signal(signal.SIGTERM)
        return data

    with Relay([daemon.port], edit=interrupt_at_the_first_data) as relay:
        words = (command, "--connections", 2, "--server", relay.address)
        process = subprocess.Popen(cli.command(words), env=cli.env)
        assert process.wait() == -signal.SIGTERM
    assert os.listdir() == ["in.npy"]
    wait_until(lambda: daemon.metric("segreduce_device_used_bytes") < 41 << 20)


@GRPC_ONLY
def test_a_name_with_several_records_reaches_each_daemon(cli, start_daemon):
    first = start_daemon()
    others = [start_daemon("--listen", f"127.0.0.{last}:{first.port}") for last in (2, 3)]
    Path("hosts").write_text("".join(f"127.0.0.{last} pods.test\n" for last in (1, 2, 3)))
    Path("host.conf").write_text("multi on\n")
    Path("nsswitch.conf").write_text("hosts: files\n")
    # These files stand in for the system's in the program's own mount namespace.
    mounts = [f"mount --bind {name} /etc/{name}" for name in os.listdir()]
    script = " && ".join([*mounts, 'exec "$@"'])
    cli.prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if cli.run("--version").returncode != 0:
        pytest.skip("needs a private mount namespace")

    server = f"--server pods.test:{first.port}"
    daemons = [first, *others]
    assert {device["server"] for device in cli.json("devices " + server)} == {
        daemon.address for daemon in daemons
    }
    assert cli.json(f"bench --duration 1 {server}")["failed"] == 0
    for daemon in daemons:
        assert daemon.metric("segreduce_calls_total", method="Reduce", code="OK") > 0
    home = cli.json(f"upload 1,2 --name pair {server}")["server"]
    assert cli.values(f"reduce --values @pair --lengths 2 --op sum {server}") == [3]

    killer = threading.Timer(0.5, next(d for d in daemons if d.address == home).kill)
    killer.start()
    assert cli.json(f"bench --duration 1 --retry {server}")["failed"] == 0
    killer.join()
    assert "BUFFER_NOT_FOUND" in cli.error(f"download @pair {server}")


@GRPC_ONLY
def test_a_call_is_retried_when_its_connection_breaks(cli, daemon):
    np.save("in.npy", np.ones(1_000_000, "i4"))
    with Relay([daemon.port], cuts=2, cut_after_bytes=1_000_000) as relay:
        command = f"--server {relay.address} reduce --values in.npy --lengths 1000000 --op sum"
        assert cli.values(command) == [1_000_000]
        assert relay.cuts == 0


@GRPC_ONLY
def test_a_transfer_stays_on_one_daemon_behind_a_balancer(cli, daemon, start_daemon):
    np.save("in.npy", np.ones(6_000_000, "i4"))
    with Relay([daemon.port, start_daemon().port]) as relay:
        command = f"--server {relay.address} reduce --values in.npy --lengths 6000000 --op sum"
        assert cli.values(command) == [6_000_000]
        assert relay.connections > 2


def test_separate_commands_meet_on_one_daemon(cli, start_daemon):
    others = f"{start_daemon().address},{start_daemon().address}"
    server = f"--server {cli.env['SEGREDUCE_SERVER']},{others}"
    cli.text(f"{server} upload 1,2,3 --name three")
    cli.text(f"{server} upload 1,2 --name parts")
    assert cli.values(f"{server} reduce --values @three --lengths @parts --op sum") == [1, 5]


@GRPC_ONLY
def test_a_bare_path_gets_a_hint(cli, daemon):
    for path in (daemon.socket_path, "./socket"):
        assert f"write 'local:{path}'" in cli.error("devices --server", path)
    assert "local:" not in cli.error("devices --server localhost:0")
