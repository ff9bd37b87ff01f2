"""The local socket, as docs/local-socket.md describes it."""

import fcntl
import mmap
import os
import stat
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from segreduce import Client
from segreduce.v1 import local_pb2
from tests.e2e.daemon import Daemon, wait_until, write_token_file
from tests.e2e.server.frames import MESSAGES, FailureError, Peer, frame, reason_of
from tests.e2e.server.wire import MIB, SUM, Stub, inline, job, refused, to_numpy, write_bytes

PAGE = mmap.PAGESIZE
CANCELLED, DEADLINE_EXCEEDED, UNIMPLEMENTED, UNAVAILABLE = "code 1", "code 4", "code 12", "code 14"
TOKENS = {"ann": "a" * 32, "bob": "b" * 32}
CANNOT_START = 1


@pytest.fixture(scope="module")
def daemon():
    flags = ["--max-message-bytes=4MiB", "--max-local-bytes=16MiB"]
    with Daemon(*flags, local=True) as running:
        yield running


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "socket"


def test_every_rpc_has_a_kind_of_frame_that_the_daemon_takes(daemon):
    peer = Peer(daemon)
    for name in MESSAGES.keys() - {"Hello", "Cancel"}:
        assert reason_of(getattr(peer, name)) != UNIMPLEMENTED, name
    peer.socket.sendall(frame(999, 1, b"from a later client"))
    assert reason_of(peer.receive) == UNIMPLEMENTED
    assert peer.works()
    assert peer.Hello(version=7).version == 1


def test_operands_and_results_lie_in_a_region(daemon):
    peer = Peer(daemon)
    region = peer.region(PAGE)
    assert not region.bytes.any()
    region.used = 1  # Nothing needs alignment.
    request = job(operations=[SUM] * 4)
    assert len(region.share(request)) == 2
    before = daemon.metric("segreduce_calls_total", method="Reduce", code="OK")
    own, rest = region.room(8), region.room(256 + 8)
    arrays = [result.array for result in peer.Reduce(request, rooms=[own, rest]).results]
    assert [array.address for array in arrays] == [own[0], rest[0], rest[0] + 256, 0]
    for array in arrays:
        data = array.data or region.at(array.address, 8).tobytes()
        assert np.frombuffer(data, np.float32).tolist() == [3, 7]
    assert daemon.metric("segreduce_calls_total", method="Reduce", code="OK") == before + 1


def test_a_buffer_is_written_and_read_through_a_region(daemon):
    peer = Peer(daemon)
    region = peer.region(4 * MIB)
    data = np.random.default_rng(0).bytes(3 * MIB)
    key = {"id": Stub(daemon).zeros(len(data) // 4)}
    request = write_bytes(data, **key)
    region.share(request)
    assert peer.WriteBuffer(request).applied_bytes == len(data)

    piece = peer.ReadBuffer(slice={"buffer": key}, call_id=100)
    assert (piece.buffer.id, piece.data) == (key["id"], data[:MIB])
    Stub(daemon).DeleteBuffer(buffer=key)  # The read holds it.
    taken, room = piece.data, region.room(MIB - 3)
    while piece.remaining_bytes:
        piece = peer.ReadMore(call_id=100, rooms=[room])
        taken += region.at(room[0], piece.placed_bytes).tobytes()
    assert taken == data
    assert reason_of(lambda: peer.ReadMore(call_id=100)) == "STALLED"


def test_an_address_must_lie_in_an_attached_region_of_the_connection(daemon):
    peer, other = Peer(daemon), Peer(daemon)
    region = peer.region(PAGE)
    unattached = peer.CreateRegion(size_bytes=PAGE).address

    def values_at(address, **more):
        return job(values={"array": {"type": 3, "shape": [4], "address": address, **more}})

    last = values_at(region.address + PAGE - 16)
    assert reason_of(lambda: peer.Reduce(last)) == "OK"
    assert reason_of(lambda: other.Reduce(last)) == "INDEX_OUT_OF_RANGE"
    with refused("INVALID_ARGUMENT", "UNSUPPORTED", "local socket"):
        Stub(daemon).Reduce(last)
    for address in (region.address + PAGE - 15, region.address - 1, unattached, 1, 2**64 - 8):
        for request, rooms in ((values_at(address), []), (job(), [(address, 16)])):
            peer.send("Reduce", request, rooms=rooms)
            assert reason_of(peer.receive) == "INDEX_OUT_OF_RANGE"
    peer.send("Reduce", job(), rooms=[(region.address + 8, 2**64 - 4)])
    assert reason_of(peer.receive) == "INDEX_OUT_OF_RANGE"
    negative = {"address": region.address + 8, "size_bytes": -4}
    peer.send("WriteBuffer", buffer={"id": Stub(daemon).zeros(4)}, bytes=negative)
    assert reason_of(peer.receive) == "INDEX_OUT_OF_RANGE"
    peer.send("Reduce", values_at(region.address, data=bytes(16)))
    assert reason_of(peer.receive) == "SHAPE_MISMATCH"
    peer.ReleaseRegion(address=region.address)
    assert reason_of(lambda: peer.Reduce(last)) == "INDEX_OUT_OF_RANGE"


def test_the_limit_on_messages_counts_what_they_point_to(daemon):
    peer = Peer(daemon)
    request = job(values=inline(np.zeros(MIB + 1, np.float32)))
    assert reason_of(lambda: peer.Reduce(request)) == "LIMIT_EXCEEDED"
    peer.region(5 * MIB).share(request)
    assert reason_of(lambda: peer.Reduce(request)) == "LIMIT_EXCEEDED"
    assert peer.works()


def test_a_region_keeps_its_size_and_its_pages_are_the_clients(daemon):
    peer = Peer(daemon)
    address = peer.CreateRegion(size_bytes=2 * PAGE - 1).address
    for size in (PAGE, 3 * PAGE):
        with pytest.raises(PermissionError):
            os.ftruncate(peer.descriptors[0], size)
    with pytest.raises(FailureError, match="has not been touched"):
        peer.AttachRegion(address=address)
    assert os.fstat(peer.descriptors[0]).st_blocks == 0
    with pytest.raises(PermissionError):
        mmap.mmap(peer.descriptors[0], PAGE)

    address = peer.CreateRegion(size_bytes=PAGE).address
    fcntl.fcntl(peer.descriptors[1], fcntl.F_ADD_SEALS, fcntl.F_SEAL_SEAL)
    with pytest.raises(FailureError, match="seals"):
        peer.AttachRegion(address=address)

    address = peer.CreateRegion(size_bytes=PAGE).address
    memory = mmap.mmap(peer.descriptors[2], PAGE)
    memory[0] = 7
    peer.AttachRegion(address=address)
    with pytest.raises(PermissionError):
        memory.madvise(mmap.MADV_REMOVE)
    peer.close()
    wait_until(lambda: daemon.metric("segreduce_local_regions") == 0)
    assert memory[0] == 7


def test_no_tenant_takes_all_shared_memory_and_revocation_frees_its_share(start_daemon, tmp_path):
    tokens = write_token_file(tmp_path / "tokens.json", TOKENS)
    daemon = start_daemon("--token-file", tokens, "--max-local-bytes=2MiB", local=True)
    ann, bob = (Peer(daemon, token) for token in TOKENS.values())
    assert ann.hello.max_region_bytes == MIB
    ann.ReleaseRegion(address=ann.region(MIB).address)
    ann.region(MIB)
    again = Peer(daemon, TOKENS["ann"])
    for size in (1, 2**63 - 1):
        assert reason_of(lambda size=size: again.region(size)) == "QUOTA_EXCEEDED"
    assert again.works()
    for _ in range(bob.hello.max_regions):
        bob.region(1)
    assert reason_of(lambda: bob.region(1)) == "QUOTA_EXCEEDED"

    for token in ("", "wrong" * 8):
        stranger = Peer(daemon, hello=False)
        stranger.Health()
        hello = local_pb2.HelloRequest(version=1, token=token)
        create = local_pb2.CreateRegionRequest(size_bytes=1)
        stranger.socket.sendall(frame("Hello", 1, hello) + frame("CreateRegion", 2, create))
        assert [reason_of(stranger.receive) for _ in range(3)] == ["BAD_TOKEN"] * 3
        assert not stranger.descriptors
    assert reason_of(lambda: again.Hello(version=1, token=TOKENS["bob"])) == "BAD_TOKEN"
    assert again.goodbye() == "BAD_TOKEN"

    write_token_file(tokens, {"bob": TOKENS["bob"]})
    assert ann.goodbye() == "BAD_TOKEN"
    wait_until(lambda: daemon.metric("segreduce_local_bytes") == bob.hello.max_regions * PAGE)
    assert bob.works()


def test_a_tenant_has_the_same_buffers_and_quota_on_both_transports(start_daemon, tmp_path):
    tokens = write_token_file(tmp_path / "tokens.json", TOKENS, {"ann": MIB})
    daemon = start_daemon("--token-file", tokens, local=True)
    key = {"id": Stub(daemon, TOKENS["ann"]).zeros(MIB // 4)}
    ann, bob = (Peer(daemon, token) for token in TOKENS.values())
    assert ann.GetBuffer(buffer=key).buffer.shape == [MIB // 4]
    assert reason_of(lambda: bob.GetBuffer(buffer=key)) == "BUFFER_NOT_FOUND"
    assert reason_of(lambda: ann.CreateBuffer(type=3, shape=[1])) == "QUOTA_EXCEEDED"
    assert reason_of(lambda: bob.CreateBuffer(type=3, shape=[1])) == "OK"


def test_many_open_calls_each_get_their_own_answer(daemon):
    peer = Peer(daemon)
    calls = range(1, 301)
    jobs = [job(values=inline([i, 0, 0, 0], "float32")) for i in calls]
    peer.socket.sendall(b"".join(frame("Reduce", i, jobs[i - 1]) for i in calls))
    answered = []
    for _ in calls:
        try:
            call_id, body = peer.receive()
            assert to_numpy(MESSAGES["Reduce"][1].FromString(body).results[0].array)[0] == call_id
        except FailureError as error:  # A busy machine may shed some.
            call_id = error.id
            assert error.reason == "OVERLOADED"
        answered.append(call_id)
    assert sorted(answered) == list(calls)
    for byte in frame("Reduce", 1, job()):
        peer.socket.sendall(bytes([byte]))
    assert peer.receive()[0] == 1


def test_a_waiting_call_is_cancelled_or_times_out_and_holds_up_no_other(start_faulty):
    daemon = start_faulty(local=True)
    daemon.wait_for_log("serving address")
    large = job(values=inline(np.ones(MIB // 2, np.float32)), fixed_length=MIB // 4)
    peer = Peer(daemon)
    region = peer.region(2 * MIB + PAGE)
    region.share(large)
    daemon.command("hold 0 reduce")
    held = {peer.send("Reduce", large) for _ in range(12)}
    wait_until(lambda: daemon.metric("segreduce_device_queue_depth") == len(held))
    waiting = peer.send("Reduce", large)
    peer.send("Cancel", call_id=waiting)
    assert reason_of(peer.receive) == CANCELLED
    assert reason_of(lambda: peer.Reduce(large, timeout_micros=500_000)) == DEADLINE_EXCEEDED

    peer.ReleaseRegion(address=region.address)
    assert daemon.metric("segreduce_local_regions") == 1  # Calls still use it.
    daemon.command("clear")
    assert {peer.receive()[0] for _ in held} == held
    assert daemon.metric("segreduce_local_regions") == 0


def test_a_drain_lets_calls_finish_and_removes_the_socket(start_faulty):
    daemon = start_faulty(local=True)
    daemon.wait_for_log("serving address")
    peer = Peer(daemon)
    peer.Health()
    daemon.command("hold 0 reduce")
    held = peer.send("Reduce", job())
    daemon.wait_for_log("holding")
    daemon.terminate()
    daemon.wait_for_log("draining")
    assert reason_of(peer.Health) == UNAVAILABLE
    assert reason_of(peer.ListDevices) == "DRAINING"
    daemon.command("clear")
    assert peer.receive()[0] == held
    assert peer.goodbye() == "DRAINING"
    assert daemon.wait() == 0
    assert not daemon.socket_path.exists()


def test_a_drain_waits_for_an_answer_to_be_taken(start_daemon):
    daemon = start_daemon("--drain-grace=100ms", local=True)
    peer = Peer(daemon)
    peer.send("ReadBuffer", slice={"buffer": {"id": Stub(daemon).zeros(MIB // 4)}})
    wait_until(lambda: daemon.metric("segreduce_read_bytes_total") == MIB)
    assert daemon.stop() == 0
    assert "abandoning calls open_calls=0" in daemon.log


def test_only_a_stale_socket_is_replaced(start_daemon, path):
    def complaint(at):
        daemon = start_daemon(local=at, wait=False)
        assert daemon.wait() == CANNOT_START
        return daemon.log

    first = start_daemon(local=path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o660
    assert "another process listens" in complaint(path)
    assert Peer(first).works()
    first.kill()
    assert Peer(start_daemon(local=path)).works()

    other = path.with_name("other")
    other.write_text("precious")
    assert "no socket" in complaint(other)
    assert other.read_text() == "precious"
    assert "107 bytes" in complaint(path.with_name("x" * 108))


def test_an_idle_daemon_does_not_poll(daemon):
    def running_threads():
        tasks = Path(f"/proc/{daemon.process.pid}/task").glob("*/stat")
        return sum(task.read_text().rpartition(")")[2].split()[0] == "R" for task in tasks)

    peer = Peer(daemon)
    for _ in range(100):
        peer.Health()
    wait_until(lambda: running_threads() == 0)


def test_a_new_region_waits_for_the_memory_of_one_that_is_released(start_faulty):
    daemon = start_faulty("--max-local-bytes=4MiB", local=True)
    daemon.command("hold 0 unpin")

    def let_go():
        daemon.wait_for_log("holding")
        time.sleep(0.2)  # Enough for a creation that does not wait to be refused.
        daemon.command("clear")

    wait_until(Path(daemon.local_address.removeprefix("local:")).exists, "the socket")
    with Client(daemon.local_address) as client, ThreadPoolExecutor() as threads:
        client.empty(2 * MIB, np.uint8)
        letting_go = threads.submit(let_go)
        larger = client.empty(3 * MIB, np.uint8)
        letting_go.result()
        assert daemon.metric("segreduce_local_bytes") == larger.nbytes
