"""Offers a daemon ten times its capacity while clients die in mid-call, and prints what happened.

    python -m tests.e2e.server.overload --seconds 300

The load is `segreduce bench`, which checks every answer. Exits non-zero if a check fails.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.e2e.daemon import BACKEND, BIN, Daemon, wait_until

MIB = 1 << 20
BYTES_IN_FLIGHT = 128 * MIB
# What the doomed clients are doing: inline calls, streams of calls, and calls on their uploads.
VICTIMS = [
    ["--items=500000", "--concurrency=2", "--rate=10"],
    ["--items=20000", "--concurrency=1", "--rate=200", "--batch=50"],
    ["--items=2000000", "--concurrency=4", "--rate=20", "--resident"],
]


def host_memory_bound(bytes_in_flight):
    """What docs/operations.md promises, above the idle daemon and beside CPU devices' budgets."""
    return 3 * bytes_in_flight + 256 * MIB


def bench_command(daemon, *flags):
    return [BIN / "segreduce", "--server", daemon.address, "bench", "--json", *flags]


def bench(daemon, *flags):
    result = subprocess.run(bench_command(daemon, *flags), capture_output=True, text=True)
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def kill_clients(daemon, stop):
    """Kills one client after another, each at a random moment. Returns how many."""
    chance = random.Random(1)
    for killed, flags in enumerate(itertools.cycle(VICTIMS), 1):
        command = bench_command(daemon, "--duration=60", *flags)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as victim:
            stop.wait(chance.uniform(0.2, 1.2))
            victim.kill()
        if stop.wait(0.3):
            return killed


@contextmanager
def daemon_apart(*flags):
    """A CPU device gets half of the cores, or the clients would take their time from its."""
    cores = sorted(os.sched_getaffinity(0))
    half = len(cores) // 2 if BACKEND == "cpu" else 0
    try:
        os.sched_setaffinity(0, cores[:half] or cores)
        with Daemon(*flags) as daemon:
            os.sched_setaffinity(0, cores[half:])
            yield daemon
    finally:
        os.sched_setaffinity(0, cores)


def measure(seconds, items, max_queued_calls):
    device_memory = 4 * items + 512 * MIB
    with daemon_apart(
        f"--memory-limit={device_memory}",
        f"--max-bytes-in-flight={BYTES_IN_FLIGHT}",
        "--max-message-bytes=16MiB",
        f"--max-queued-calls={max_queued_calls}",
        "--default-ttl=10s",  # Reclaims what killed clients leave.
    ) as daemon:
        idle_host = daemon.status("VmRSS")
        idle_device = daemon.metric("segreduce_device_used_bytes")
        load = ["--resident", f"--items={items}"]
        calm = [
            bench(daemon, *load, f"--duration={min(seconds / 4, 15)}", f"--concurrency={callers}")
            for callers in (2, 8)
        ]
        capacity = max(report["ok_per_second"] for report in calm)

        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            killer = pool.submit(kill_clients, daemon, stop)
            try:
                flags = [f"--rate={10 * capacity}", f"--concurrency={2 * max_queued_calls}"]
                storm = bench(daemon, *load, f"--duration={seconds}", *flags)
            finally:
                stop.set()

        start = time.monotonic()
        wait_until(lambda: daemon.metric("segreduce_device_used_bytes") == idle_device, "idle")
        wait_until(lambda: daemon.metric("segreduce_open_calls") == 0, "calls to end")
        wait_until(lambda: daemon.metric("segreduce_in_flight_bytes") == 0, "bytes to return")
        on_host = device_memory if BACKEND == "cpu" else 0
        return {
            "capacity_per_second": capacity,
            "offered_times_capacity": storm["calls"] / seconds / capacity,
            "useful_share_of_capacity": storm["ok_per_second"] / capacity,
            "right_answers": storm["ok"],
            "wrong_answers": sum(report["wrong"] for report in [*calm, storm]),
            "failures": storm["failures"],
            "clients_killed": killer.result(),
            "calls_cut_off": daemon.metric("segreduce_calls_total", code="CANCELLED"),
            "host_growth_mib": (daemon.status("VmHWM") - idle_host) / MIB,
            "host_bound_mib": (host_memory_bound(BYTES_IN_FLIGHT) + on_host) / MIB,
            "seconds_until_idle_device_memory": time.monotonic() - start,
            "exit_status": daemon.stop(),
        }


def check_all_but_speed(figures):
    assert figures["wrong_answers"] == 0
    assert figures["right_answers"] > 0
    assert figures["failures"].keys() <= {"OVERLOADED", "DEADLINE_EXCEEDED"}
    assert figures["host_growth_mib"] < figures["host_bound_mib"]
    assert figures["exit_status"] == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument(
        "--items",
        type=int,
        default=1 << (28 if BACKEND == "cpu" else 30),
        help="f32 values in each call: enough that this host can send ten times the capacity",
    )
    parser.add_argument("--max-queued-calls", type=int, default=256)
    figures = measure(**vars(parser.parse_args()))
    print(json.dumps(figures, indent=2))
    check_all_but_speed(figures)
    if figures["offered_times_capacity"] < 9.5:
        sys.exit("the load fell short of ten times the capacity; raise --items")
    if figures["useful_share_of_capacity"] < 0.8:
        sys.exit("useful throughput fell below 80% of the capacity")


if __name__ == "__main__":
    main()
