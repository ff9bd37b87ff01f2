"""Clients that send nothing, read nothing or send too much take nothing from the others."""

import itertools
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from tests.e2e.daemon import wait_until
from tests.e2e.server.overload import host_memory_bound
from tests.e2e.server.wire import (
    MIB,
    NARROW_WINDOW,
    Feed,
    Stub,
    inline,
    job,
    on_stream,
    outcome,
    reason_of,
    refused,
    resident,
    write_bytes,
)


def wait_for_open_calls(daemon, count):
    wait_until(lambda: daemon.metric("segreduce_open_calls") == count, f"{count} open calls")


def test_waiting_for_clients_takes_no_threads(start_daemon):
    daemon = start_daemon()
    stub = Stub(daemon)
    assert stub.works()
    threads = daemon.status("Threads")
    feeds = [Feed() for _ in range(150)]
    calls = [stub.ReduceStream(feed) for feed in feeds[:50]]
    calls += [stub.WriteBuffer(feed, future=True) for feed in feeds[50:100]]
    calls += [stub.Reduce(feed, future=True) for feed in feeds[100:]]
    wait_for_open_calls(daemon, 150)
    assert stub.works()
    assert daemon.status("Threads") < threads + 25
    for call, feed in zip(calls, feeds, strict=True):
        call.cancel()
        feed.close()
    wait_for_open_calls(daemon, 0)


def test_idle_streams_block_no_unary_call_and_yield_to_new_streams(start_daemon):
    daemon = start_daemon("--max-open-calls=3")
    stub = Stub(daemon)
    feeds = [Feed() for _ in range(3)]
    idle = [stub.ReduceStream(feed) for feed in feeds]
    wait_for_open_calls(daemon, 3)
    assert stub.works()

    def new_stream():
        return outcome(lambda: list(stub.ReduceStream([on_stream(1, job())])))

    assert new_stream() == "OVERLOADED"
    wait_until(lambda: new_stream() == "OK")
    assert reason_of(wait_until(lambda: [s for s in idle if s.done()])[0]) == "STALLED"


def test_a_request_that_never_comes_times_out_but_an_idle_stream_does_not(start_daemon):
    daemon = start_daemon("--stall-timeout=1s")
    stub = Stub(daemon)
    feed = Feed()
    answers = stub.ReduceStream(feed)
    wait_for_open_calls(daemon, 1)
    with refused("UNAVAILABLE", "STALLED"):
        stub.Reduce(Feed())
    feed.send(on_stream(1, job()))
    assert next(answers).HasField("response")


def test_a_stream_that_is_not_read_stops_taking_calls(start_daemon):
    daemon = start_daemon("--stall-timeout=2s")
    call = job(values=inline(np.ones(4096, np.float32)), fixed_length=1)
    endless = (on_stream(i, call) for i in itertools.count())
    unread = Stub(daemon, options=NARROW_WINDOW).ReduceStream(endless)
    assert Stub(daemon).works()
    wait_until(lambda: daemon.metric("segreduce_calls_total", reason="STALLED") == 1)
    assert daemon.metric("segreduce_calls_total", method="Reduce") < 200
    wait_until(lambda: daemon.metric("segreduce_in_flight_bytes") == 0)
    with pytest.raises(grpc.RpcError):
        list(unread)


def test_unread_responses_yield_their_bytes_to_others(start_daemon):
    daemon = start_daemon(
        "--max-message-bytes=2MiB", "--max-bytes-in-flight=8MiB", "--stall-timeout=1h"
    )
    stub, deaf = Stub(daemon), Stub(daemon, options=NARROW_WINDOW)
    buffer_id = stub.zeros(4 * MIB)
    unread = [deaf.ReadBuffer(slice={"buffer": {"id": buffer_id}}) for _ in range(3)]
    wait_until(lambda: daemon.metric("segreduce_in_flight_bytes") >= 6 * MIB)

    def large_upload():
        return outcome(lambda: stub.WriteBuffer([write_bytes(bytes(3 * MIB // 2), id=buffer_id)]))

    assert stub.works()
    assert large_upload() == "OVERLOADED"
    wait_until(lambda: large_upload() == "OK")
    assert daemon.metric("segreduce_calls_total", reason="STALLED") >= 1
    del unread


def test_a_flood_of_large_requests_stays_within_the_memory_bound(start_daemon):
    in_flight = device_memory = 32 * MIB
    daemon = start_daemon("--max-message-bytes=8MiB", f"--max-bytes-in-flight={in_flight}")
    request = job(values=inline(np.ones(7 * MIB // 4, np.float32)), fixed_length=7 * MIB // 4)
    request = request.SerializeToString()
    assert Stub(daemon).works()
    idle = daemon.status("VmRSS")

    def flood(_):
        stub = Stub(daemon)
        calls = [stub.Reduce(request, future=True) for _ in range(16)]
        return [outcome(call.result) for call in calls]

    with ThreadPoolExecutor(8) as clients:
        outcomes = Counter(itertools.chain(*clients.map(flood, range(8))))
    assert daemon.status("VmHWM") - idle < host_memory_bound(in_flight) + device_memory
    assert outcomes["OK"] > 0
    # The last two are gRPC's own refusals, of messages that it has no room to finish receiving.
    assert outcomes.keys() <= {"OK", "OVERLOADED", "RESOURCE_EXHAUSTED", "UNAVAILABLE"}
    # Current gRPC also refuses new connections, until its measure of the pressure has decayed.
    wait_until(lambda: outcome(Stub(daemon).sums) == "OK", "a new connection")
    assert Stub(daemon).works()


def test_calls_cut_off_at_any_moment_leave_nothing_behind(start_daemon):
    # Freed memory is overwritten, so that a call which outlives its state crashes.
    poison = {"GLIBC_TUNABLES": "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0"}
    daemon = start_daemon(env=poison)
    owner = Stub(daemon)
    buffer_id = owner.zeros(MIB)
    idle = owner.used_bytes()
    slow = job(values=resident(id=buffer_id), fixed_length=64)
    write = write_bytes(bytes(MIB // 2), id=buffer_id)
    starts = [
        lambda stub: stub.Reduce(slow, future=True),
        lambda stub: stub.ReduceStream(on_stream(i, [slow, job()][i % 2]) for i in range(20)),
        lambda stub: stub.WriteBuffer([write] * 6, future=True),
        lambda stub: stub.ReadBuffer(slice={"buffer": {"id": buffer_id}}),
    ]

    def misbehave(seed):
        chance = random.Random(seed)
        for _ in range(25):
            stub = Stub(daemon)
            assert stub.works()
            call = chance.choice(starts)(stub)
            time.sleep(chance.random() ** 3 / 20)
            chance.choice([call.cancel, stub.channel.close])()

    with ThreadPoolExecutor(4) as clients:
        list(clients.map(misbehave, range(4)))
    wait_for_open_calls(daemon, 0)
    wait_until(lambda: daemon.metric("segreduce_in_flight_bytes") == 0)
    wait_until(lambda: owner.used_bytes() == idle)
    assert daemon.metric("segreduce_calls_total", code="CANCELLED") > 0
