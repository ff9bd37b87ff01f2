"""Small calls that arrive faster than they are served."""

import os
import re
import signal

import pytest

from segreduce.v1 import reduce_pb2
from tests.e2e.daemon import wait_until, write_token_file
from tests.e2e.server.wire import Stub, job, outcome, resident

TOKENS = {"flood": "flood-0123456789abcdef", "polite": "polite-0123456789abcdef"}
CALLS = 1000


def send_all_at_once(daemon, *senders):
    """Each sender is a stub and a count. The daemon stands still until all calls are sent."""
    requests = []
    for stub, _ in senders:
        values = resident(id=stub.zeros(100_000))
        variance = {"kind": reduce_pb2.OPERATION_KIND_VAR}
        requests.append(job(values=values, fixed_length=100_000, operations=[variance]))
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        return [
            stub.Reduce(request, future=True)
            for (stub, count), request in zip(senders, requests, strict=True)
            for _ in range(count)
        ]
    finally:
        daemon.process.send_signal(signal.SIGCONT)


@pytest.fixture
def start(start_daemon, tmp_path):
    file = write_token_file(tmp_path / "tokens", TOKENS)
    common = ["--token-file", file, "--max-queued-calls=4096"]

    def on_two_cores(*flags):
        """With many, it would serve the calls as fast as one connection brings them."""
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, sorted(cores)[:2])
        try:
            return start_daemon(*common, *flags, backend="cpu")
        finally:
            os.sched_setaffinity(0, cores)

    return on_two_cores


def test_a_tenant_does_not_wait_behind_anothers_backlog(start):
    daemon = start("--log-level=debug", "--max-queue-wait=1h")
    flood = [(Stub(daemon, TOKENS["flood"]), CALLS // 4) for _ in range(4)]
    calls = send_all_at_once(daemon, *flood, (Stub(daemon, TOKENS["polite"]), 1))
    assert {outcome(call.result) for call in calls} == {"OK"}
    wait_until(lambda: daemon.log.count("method=Reduce ") == CALLS + 1)
    order = re.findall(r"method=Reduce .*tenant=(\w+)", daemon.log)
    assert order.index("polite") < CALLS / 2


def test_the_queue_metric_sees_the_wait_for_a_thread(start):
    daemon = start("--max-queue-wait=1h")
    calls = send_all_at_once(daemon, (Stub(daemon, TOKENS["flood"]), CALLS))
    waits = [call.result().timings.queue.ToNanoseconds() / 1e9 for call in calls]
    queue, kernel = (
        daemon.metric(f"segreduce_reduce_{s}_seconds_sum") for s in ("queue", "kernel")
    )
    assert queue == pytest.approx(sum(waits))
    assert queue > 10 * kernel  # Each call waits for hundreds of others.


def test_calls_that_have_waited_too_long_are_shed(start):
    daemon = start("--max-queue-wait=5ms")
    stub = Stub(daemon, TOKENS["flood"])
    wait_until(lambda: outcome(stub.sums) == "OK")
    calls = send_all_at_once(daemon, (stub, CALLS))
    assert {outcome(call.result) for call in calls} == {"OK", "OVERLOADED"}
    assert any("--max-queue-wait" in (call.details() or "") for call in calls)
    wait_until(lambda: daemon.metric("segreduce_in_flight_bytes") == 0)


def test_calls_cancelled_in_the_backlog_leave_nothing_behind(start):
    daemon = start("--max-queue-wait=1h")
    calls = send_all_at_once(daemon, (Stub(daemon, TOKENS["flood"]), CALLS))
    calls[0].result()
    for call in reversed(calls):
        call.cancel()
    wait_until(lambda: daemon.metric("segreduce_calls_total", method="Reduce") == CALLS)
    wait_until(lambda: daemon.metric("segreduce_open_calls") == 0)
    assert daemon.metric("segreduce_in_flight_bytes") == 0
