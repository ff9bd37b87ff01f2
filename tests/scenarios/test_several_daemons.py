"""With several daemons a name has one version, and handles go where it is."""

import math

import numpy as np
import pytest

from tests.e2e.daemon import wait_until
from tests.python.support import refused
from tests.scenarios.clients import CLIENTS


@pytest.fixture
def pair(start_relay):
    return start_relay(), start_relay()


def addresses(relays):
    return ",".join(relay.address for relay in relays)


def versions(relays):
    return [[buffer.read().item() for buffer in relay.direct.buffers()] for relay in relays]


def test_all_clients_on_a_machine_choose_one_home(start_daemon):
    listed = [start_daemon().address for _ in range(3)]

    def homes():
        for turn, make in enumerate(CLIENTS.values()):
            client = make(",".join(listed[turn:] + listed[:turn]))
            yield client.upload([1]).server
            client.close()

    # On a busy machine, a client passes over a daemon that is slow to answer.
    wait_until(lambda: len(set(homes())) == 1, "the clients to agree")


def test_uploads_join_a_buffer_that_was_looked_up(connect, pair):
    for relay in pair:
        relay.direct.upload([1, 2], relay.address)
        client = connect(addresses(pair))
        assert client.reduce(client.buffer(relay.address), "sum", lengths=client.upload([2])) == 3


def test_the_home_outlasts_a_hiccup(connect, pair):
    client = connect(addresses(pair))
    home = client.upload([1]).server
    next(relay for relay in pair if relay.address == home).lose("request", times=4)
    assert [client.upload([1]).server for _ in range(3)] == [home] * 3


def test_a_replacement_on_another_daemon_removes_the_old_version(connect, pair):
    first, second = pair
    first.direct.upload([1], "t", ttl=math.inf)
    first.lose("reply", "DeleteBuffer")
    connect(addresses(pair)).upload([2], "t", replace=True, server=second.address)
    assert versions(pair) == [[], [2]]
    assert second.direct.buffer("t")._handle.ttl_seconds == math.inf


def test_a_replacement_removes_every_old_version(connect, pair):
    for relay in pair:
        relay.direct.upload([1], "t")
    connect(addresses(pair)).upload([2], "t", replace=True)
    assert sorted(versions(pair)) == [[], [2]]


@pytest.mark.parametrize("holder", [0, 1])
def test_a_lost_look_up_does_not_hide_a_name(connect, pair, holder):
    pair[holder].direct.upload([1], "t")
    client = connect(addresses(pair))
    pair[holder].lose("request", "GetBuffer", times=2)
    with refused("NAME_TAKEN"):
        client.upload([2], "t")
    pair[holder].lose("reply", "GetBuffer", times=2)
    assert client.buffer("t").read() == 1


def test_a_name_is_not_replaced_while_a_daemon_is_cut_off(connect, pair):
    pair[0].direct.upload([1], "t")
    pair[0].cut_off()
    client = connect(addresses(pair), retries=0)
    with refused("UNAVAILABLE", "'t' was not replaced"):
        client.upload([2], "t", replace=True)
    with refused("BUFFER_NOT_FOUND", f"no answer from {pair[0].address}"):
        client.buffer("t")
    assert versions(pair) == [[1], []]
    pair[0].mend()
    client.upload([2], "t", replace=True)
    assert versions(pair) == [[2], []]


def test_a_commit_in_doubt_does_not_start_over_elsewhere(connect, pair):
    client = connect(addresses(pair))
    probe = client.upload([0])
    probe.delete()
    home = next(relay for relay in pair if relay.address == probe.server)
    home.lose("reply", "CommitBuffer", times=9)
    with refused("UNAVAILABLE", "may have taken the name"):
        client.upload([1], "t", replace=True)
    assert sorted(versions(pair)) == [[], [1]]


USES = {
    "reduce": lambda client, t: client.reduce(t[1:], "sum", fixed_length=2) == 7,
    "keep": lambda client, t: client.reduce(t, "sum", fixed_length=3, keep=True).read() == 9,
    "many": lambda client, t: (
        client.reduce_many([{"values": t, "op": "sum", "fixed_length": 3}] * 3) == [9] * 3
    ),
    "read": lambda client, t: t.read().tolist() == [2, 3, 4],
    "write": lambda client, t: t.write([5], at=2) or client.buffer("t")[2:].read() == 5,
}


@pytest.mark.parametrize("use", USES)
def test_a_handle_moves_to_the_daemon_that_has_its_name(connect, pair, use):
    client = connect(addresses(pair))
    old = pair[0].direct.upload([1], "t")
    followed = client.buffer("t")
    old.delete()
    pair[1].direct.upload([2, 3, 4], "t")
    assert USES[use](client, followed)
    asked = pair[0].calls.total()
    assert client.reduce(followed, "count", fixed_length=3) == 3
    assert pair[0].calls.total() == asked
    followed.delete()
    with refused("BUFFER_NOT_FOUND"):
        followed.read()


def test_a_name_and_its_handles_outlive_their_daemon(connect, start_daemon):
    daemons = start_daemon(), start_daemon()
    client = connect(addresses(daemons))
    fixed = client.upload([1], "t", server=daemons[0].address)
    followed = client.buffer("t")
    daemons[0].kill()
    assert client.upload([2, 3, 4], "t", replace=True).server == daemons[1].address
    assert USES["many"](client, followed)
    assert USES["read"](client, followed)
    with refused("UNAVAILABLE", daemons[0].address):
        fixed.read()


def test_a_name_that_left_its_partner_is_apart(connect, pair):
    client = connect(addresses(pair))
    lengths = client.upload([1], server=pair[0].address)
    client.upload([1], "t", server=pair[0].address)
    followed = client.buffer("t")
    client.upload([2], "t", replace=True, server=pair[1].address)
    with refused("BUFFERS_APART"):
        client.reduce(followed, "sum", lengths=lengths)
    client.upload([3], "t", replace=True, server=pair[0].address)
    assert client.reduce(followed, "sum", lengths=lengths) == 3


def test_a_name_that_only_one_daemon_preloads(connect, start_daemon, tmp_path):
    np.save(tmp_path / "t.npy", [2, 3, 4])
    client = connect(addresses([start_daemon("--buffer-dir", tmp_path), start_daemon()]))
    table = client.buffer("t")
    for use in ("reduce", "keep", "many", "read"):
        assert all(USES[use](client, table) for _ in range(4)), use
