"""Devices that fail, hang or stay busy, under the real daemon."""

import itertools

import grpc
import numpy as np
import pytest

from tests.e2e.daemon import BACKEND, check_health, wait_until
from tests.e2e.server.wire import (
    MIB,
    Feed,
    Stub,
    inline,
    job,
    on_stream,
    outcome,
    reason_of,
    refused,
    resident,
    watch_health,
)

DEVICE_FAULT = 3
STREAMS = 4
URGENT_STREAMS = 8
LARGE = job(values=inline(np.ones(2 * MIB, np.float32)), fixed_length=MIB)


def use_everything(stub):
    """Makes each kind of device call, and checks each answer."""
    data = np.float32([1, 2, 3, 4])
    assert stub.works()
    values = resident(id=stub.upload(data))
    offsets = resident(id=stub.upload(np.int32([0, 2, 4])))
    kept = stub.Reduce(job(values=values, offsets=offsets, keep={})).results[0].buffer
    assert stub.download(id=kept.id) == np.float32([3, 7]).tobytes()


def delete_everything(stub):
    for buffer in stub.ListBuffers().buffers:
        stub.DeleteBuffer(buffer={"id": buffer.id})


def test_a_lack_of_memory_at_each_device_call_fails_one_call_and_leaks_nothing(start_faulty):
    daemon = start_faulty()
    stub = Stub(daemon)
    for passes in itertools.count():
        daemon.command(f"fail {passes} full")
        result = outcome(lambda: use_everything(stub))
        daemon.command("clear")
        if daemon.log.count("injected") == passes:
            break
        assert result in ("OK", "DEVICE_MEMORY_FULL")
        use_everything(stub)
    assert passes >= 10
    delete_everything(stub)
    wait_until(lambda: stub.used_bytes() == 0)
    assert daemon.metric("segreduce_calls_total", reason="DEVICE_MEMORY_FULL") > 0
    assert daemon.metric("segreduce_in_flight_bytes") == 0
    assert check_health(daemon.address) == "SERVING"


def test_a_device_lost_at_each_call_leaves_the_other_serving(start_faulty):
    for passes in itertools.count():
        daemon = start_faulty("--devices=2,5")
        stub = Stub(daemon)
        daemon.command(f"fail {passes} lost")
        result = outcome(lambda stub=stub: use_everything(stub))
        daemon.command("clear")
        if "injected" not in daemon.log:
            break
        # The first call is inline, so it can always move.
        assert result in (("OK",) if passes < 3 else ("OK", "DEVICE_LOST", "BUFFER_LOST"))
        use_everything(stub)
        assert sorted(device.healthy for device in stub.ListDevices().devices) == [False, True]
        assert daemon.metric("segreduce_device_healthy") == 1
        assert check_health(daemon.address) == "SERVING"
        daemon.kill()
    assert passes >= 10


def assert_turns_unready_and_exits(daemon, cause):
    stub = Stub(daemon)
    health = watch_health(stub.channel)
    assert next(health) == "SERVING"
    cause(stub)
    assert next(health) == "NOT_SERVING"
    assert daemon.wait() == DEVICE_FAULT
    assert "exiting after a device's fault" in daemon.log


@pytest.mark.parametrize(("devices", "before"), [("2,5", ["fatal"]), ("1", [])])
def test_a_fatal_or_last_loss_ends_the_daemon(start_faulty, devices, before):
    daemon = start_faulty("--devices", devices, before=before)

    def cause(stub):
        daemon.command("fail 0 lost")
        with refused("UNAVAILABLE", "DEVICE_LOST"):
            stub.Reduce(job(device=int(devices[0])))

    assert_turns_unready_and_exits(daemon, cause)


def test_a_hung_device_ends_the_daemon(start_faulty):
    daemon = start_faulty("--hang-timeout=2s")
    calls = []

    def cause(stub):
        daemon.command("hold 0 reduce")
        calls.append(stub.Reduce(job(), future=True))

    assert_turns_unready_and_exits(daemon, cause)
    assert calls[0].code() == grpc.StatusCode.UNAVAILABLE


@pytest.mark.skipif(BACKEND != "cuda", reason="needs a GPU")
def test_an_illegal_access_on_a_gpu_ends_the_daemon(start_faulty):
    daemon = start_faulty(backend="cuda")

    def cause(stub):
        assert stub.works()
        daemon.command("illegal")
        with refused("UNAVAILABLE", "DEVICE_LOST"):
            stub.works()

    assert_turns_unready_and_exits(daemon, cause)


def test_a_device_that_fails_its_test_stops_the_start(start_faulty):
    daemon = start_faulty(before=["fail 0 lost"])
    assert daemon.wait() in (1, DEVICE_FAULT)
    assert "device lost" in daemon.log


def test_a_full_queue_refuses_at_once_and_small_calls_pass_it(start_faulty):
    daemon = start_faulty(f"--max-queued-calls={STREAMS + 2}")
    stub = Stub(daemon)
    daemon.command("hold 0 reduce")
    held = [stub.Reduce(LARGE, future=True) for _ in range(STREAMS + 2)]
    wait_until(lambda: daemon.metric("segreduce_device_queue_depth") == STREAMS + 2)
    wait_until(lambda: daemon.log.count("holding") == STREAMS)
    with refused("UNAVAILABLE", "OVERLOADED"):
        stub.Reduce(LARGE)
    daemon.command("hold 1 reduce")
    assert stub.works()
    assert not any(call.done() for call in held)
    daemon.command("clear")
    assert [outcome(call.result) for call in held] == ["OK"] * (STREAMS + 2)


def test_expired_and_cancelled_calls_never_reach_the_device(start_faulty):
    daemon = start_faulty()
    stub = Stub(daemon)
    daemon.command("hold 0 reduce")
    held = [stub.Reduce(job(), future=True) for _ in range(URGENT_STREAMS)]
    wait_until(lambda: daemon.log.count("holding") == URGENT_STREAMS)
    cancelled = stub.Reduce(job(), future=True)
    wait_until(lambda: daemon.metric("segreduce_device_queue_depth") == URGENT_STREAMS + 1)
    cancelled.cancel()
    with pytest.raises(grpc.RpcError) as expired:
        stub.Reduce(job(), timeout=0.3)
    assert reason_of(expired.value) == "DEADLINE_EXCEEDED"
    wait_until(lambda: daemon.metric("segreduce_open_calls") == URGENT_STREAMS)
    daemon.command("clear")
    assert [outcome(call.result) for call in held] == ["OK"] * URGENT_STREAMS
    assert daemon.metric("segreduce_reduce_kernel_seconds_count") == URGENT_STREAMS


def test_a_slow_call_does_not_hold_up_its_stream(start_faulty):
    daemon = start_faulty()
    feed = Feed()
    answers = Stub(daemon).ReduceStream(feed)
    daemon.command("hold 0 reduce")
    feed.send(on_stream(1, job()))
    daemon.wait_for_log("holding")
    daemon.command("hold 1 reduce")
    feed.send(on_stream(2, job()))
    feed.close()
    assert next(answers).id == 2
    daemon.command("clear")
    assert [answer.id for answer in answers] == [1]
