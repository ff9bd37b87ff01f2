import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

from tests.e2e.cli.program import Cli
from tests.e2e.cli.relay import Relay
from tests.e2e.daemon import Authority, check_health, wait_until, write_token_file


def test_health_is_zero_only_while_serving(cli, start_daemon):
    daemon = start_daemon("--drain-delay", "10m")
    health = f"health --server {daemon.address}"
    assert cli.json(health) == [{"server": daemon.address, "status": "SERVING"}]
    daemon.terminate()
    wait_until(lambda: check_health(daemon.address) == "NOT_SERVING")
    assert "NOT_SERVING" in cli.error(health)
    daemon.kill()
    assert "UNAVAILABLE" in cli.error(health)
    assert "UNAVAILABLE" in cli.error("devices --server", daemon.address)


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


@pytest.mark.parametrize("shape", [(6_000_000,), (2, 3_000_000)])
def test_transfers_resume_when_connections_break(cli, daemon, shape):
    values = np.arange(6_000_000, dtype="i4").reshape(shape)
    np.save("in.npy", values)
    for command in ("upload in.npy --name resumed --replace", "download @resumed -o out.npy"):
        with Relay([daemon.port], cuts=3, cut_after_bytes=2_500_000) as relay:
            cli.text(command, "--server", relay.address)
            assert relay.cuts == 0
    np.testing.assert_array_equal(np.load("out.npy"), values)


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


def test_a_call_is_retried_when_its_connection_breaks(cli, daemon):
    np.save("in.npy", np.ones(1_000_000, "i4"))
    with Relay([daemon.port], cuts=2, cut_after_bytes=1_000_000) as relay:
        command = f"--server {relay.address} reduce --values in.npy --lengths 1000000 --op sum"
        assert cli.values(command) == [1_000_000]
        assert relay.cuts == 0


def test_a_transfer_stays_on_one_daemon_behind_a_balancer(cli, daemon, start_daemon):
    np.save("in.npy", np.ones(6_000_000, "i4"))
    with Relay([daemon.port, start_daemon().port]) as relay:
        command = f"--server {relay.address} reduce --values in.npy --lengths 6000000 --op sum"
        assert cli.values(command) == [6_000_000]
        assert relay.connections > 2


def test_separate_commands_meet_on_one_daemon(cli, daemon, start_daemon):
    server = f"--server {daemon.address},{start_daemon().address},{start_daemon().address}"
    cli.text(f"{server} upload 1,2,3 --name three")
    cli.text(f"{server} upload 1,2 --name parts")
    assert cli.values(f"{server} reduce --values @three --lengths @parts --op sum") == [1, 5]


@pytest.mark.parametrize("mode", ["", "--resident --width 3", "--batch 20"])
def test_bench_counts_what_the_daemon_counts(cli, start_daemon, mode):
    daemon = start_daemon()
    report = cli.json(f"bench --server {daemon.address} --duration 0.5 --concurrency 3 {mode}")
    assert report["calls"] == report["ok"] > 0
    served = {"name": "segreduce_calls_total", "method": "Reduce", "code": "OK"}
    wait_until(lambda: daemon.metric(**served) == report["ok"])
    latencies = list(report["latency_seconds"].values())
    assert latencies == sorted(latencies)
    assert cli.json("buffers --server", daemon.address) == []


def test_bench_offers_a_fixed_rate(cli):
    report = cli.json("bench --duration 1 --rate 40")
    assert report["calls"] + report["missed"] == 40
    assert "latency p99:" in cli.text("bench --duration 0.5")


def test_bench_counts_failures_by_reason(cli):
    done = cli.run("bench --duration 0.5 --device 77 --json")
    report = json.loads(done.stdout)
    assert done.returncode == 1
    assert report["failures"] == {"UNKNOWN_DEVICE": report["calls"]}


def test_bench_notices_wrong_answers(cli, start_daemon):
    daemon = start_daemon()
    # Its values are small whole numbers, so this changes each 15 on the way in into a 14.
    swap = (np.float32(15).tobytes(), np.float32(14).tobytes())
    with Relay([daemon.port], edit=lambda data: data.replace(*swap)) as relay:
        done = cli.run(f"bench --server {relay.address} --duration 0.5 --concurrency 1 --json")
    assert done.returncode == 1
    assert json.loads(done.stdout)["wrong"] > 0
