"""Calls that take long, sized for the backend: they are no hang, and end with their caller."""

import numpy as np
import pytest

import segreduce
from tests.e2e.daemon import BACKEND, wait_until

ITEMS = 1 << 24


def wide_gather(client, width):
    """The arguments of a call that has few bytes but much work."""
    return {
        "values": client.upload(np.full((2, width), 3, np.uint8)),
        "indices": client.upload(np.random.default_rng(5).integers(2, size=ITEMS, dtype=np.uint8)),
        "fixed_length": ITEMS,
    }


def test_a_slow_call_is_not_a_hang(start_daemon):
    daemon = start_daemon("--hang-timeout", "1s", "--max-work", 1 << 44)
    width = 1 << 18 if BACKEND == "cuda" else 1 << 9
    with segreduce.Client(daemon.address, retries=0, timeout=None) as client:
        spreads = client.reduce(op="var", **wide_gather(client, width))
        assert spreads.tolist() == [[0] * width]
        assert all(device.healthy for device in client.devices())


def test_a_call_ends_with_its_caller(start_daemon):
    daemon = start_daemon("--max-work", 1 << 47)
    with (
        segreduce.Client(daemon.address) as client,
        segreduce.Client(daemon.address, retries=0, timeout=2) as hasty,
    ):
        call = wide_gather(client, 1 << 22)  # Minutes, even on a GPU.
        idle_bytes = client.devices()[0].used_bytes
        with pytest.raises(segreduce.Error, match="DEADLINE_EXCEEDED"):
            hasty.reduce(op="var", **call)
        assert daemon.metric("segreduce_device_placements_total") == 1
        wait_until(lambda: client.devices()[0].queue_depth == 0, "the work to stop")
        assert client.devices()[0].used_bytes == idle_bytes
        assert client.reduce([1, 2], "sum", fixed_length=2).tolist() == [3]
