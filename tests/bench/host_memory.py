"""Checks and times lookups in a table that is larger than its GPU. Prints Markdown.

The host must have room for what the GPU cannot hold, and the peers need PyTorch. SEGREDUCE_BIN
names the folder of the programs.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import segreduce
from tests.bench.kernels.table import print_table
from tests.e2e.daemon import Daemon

GIB = 1 << 30
WIDTH, BAGS, LENGTH = 128, 8192, 256  # A lookup reads 1 GiB.
GIB_ROWS = GIB // (4 * WIDTH)
PEER_GIB = 4  # Each timing draws its rows from so much.
CALLS = 9


def _marks(numbers: NDArray[Any]) -> NDArray[Any]:
    """The first two columns, which tell a row from all others. Their sums are exact."""
    return np.stack(np.divmod(numbers, 1 << 16), -1)


def _load(client: segreduce.Client, gib: int, spread: bool) -> segreduce.Buffer:
    # With a sixty-fourth of all memory, a table gets addresses for all of it, so no row moves.
    first = np.ones((PEER_GIB * GIB_ROWS, WIDTH), np.float32)
    first[:, :2] = _marks(np.arange(len(first)))
    table = client.upload(first, spread=spread)
    block = client.empty((GIB_ROWS // 4, WIDTH), np.float32)
    block[:] = 1
    for begin in range(len(first), gib * GIB_ROWS, len(block)):
        block[:, :2] = _marks(np.arange(begin, begin + len(block)))
        table.append(block)
    return table


def _rate(call: Callable[[], object]) -> float:
    """In GB/s, for a call that reads 1 GiB."""
    times = []
    for _ in range(CALLS):
        begin = time.perf_counter()
        call()
        times.append(time.perf_counter() - begin)
    return GIB / statistics.median(times) / 1e9


def _draw(rows: int, last_share: float = 0) -> NDArray[Any]:
    """Ids among the first rows, and a share among the last."""
    rng = np.random.default_rng(0)
    ids = rng.integers(PEER_GIB * GIB_ROWS, size=BAGS * LENGTH)
    return np.where(rng.random(len(ids)) < last_share, rows - 1 - ids, ids)


def _lookup_rate(client: segreduce.Client, table: segreduce.Buffer, ids: NDArray[Any]) -> float:
    pooled, lengths = client.empty((BAGS, WIDTH)), np.full(BAGS, LENGTH)
    with client.upload(ids) as resident:
        call = partial(client.lookup, [table], resident, lengths=lengths, out=pooled)
        call()
        np.testing.assert_array_equal(pooled[:, :2], _marks(ids).reshape(BAGS, LENGTH, 2).sum(1))
        np.testing.assert_array_equal(pooled[:, 2:], LENGTH)
        return _rate(call)


def _pinned_rates() -> tuple[float, float]:
    """Of PyTorch's gather from pinned memory, and of its copy."""
    host = torch.rand(PEER_GIB * GIB_ROWS, WIDTH).pin_memory()
    layout = {"shape": tuple(host.shape), "typestr": "<f4", "data": (host.data_ptr(), False)}
    mapped = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout | {"version": 2}))
    ids, out = torch.from_numpy(_draw(len(host))).cuda(), host[:GIB_ROWS].cuda()

    def gather() -> None:
        torch.index_select(mapped, 0, ids, out=out)
        torch.cuda.synchronize()

    return _rate(gather), _rate(partial(out.copy_, host[:GIB_ROWS]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=int, default=84, help="the table's size")
    parser.add_argument("--device-gib", type=int, default=72, help="the GPU's budget")
    flags = parser.parse_args()
    gather, copy = _pinned_rates()
    torch.cuda.empty_cache()
    host_gib = flags.gib - flags.device_gib * 7 // 8 + 1
    limits = f"--memory-limit={flags.device_gib}GiB", f"--host-memory-limit={host_gib}GiB"
    with (
        Daemon(*limits, backend="cuda", local=True) as daemon,
        segreduce.Client(daemon.local_address) as client,
    ):
        with _load(client, PEER_GIB, spread=False) as table:
            ordinary = _lookup_rate(client, table, _draw(len(table)))
        table = _load(client, flags.gib, spread=True)
        print(f"{client.devices()[0].name}; {table.host_bytes / GIB:.1f} GiB on the host.\n")
        rates = [_lookup_rate(client, table, _draw(len(table), s)) for s in (0, 0.01, 0.1, 1)]
        anywhere = np.random.default_rng(1).integers(len(table), size=BAGS * LENGTH)
        rates.append(_lookup_rate(client, table, anywhere))
        scan = partial(client.reduce, table[-GIB_ROWS:], "sum", fixed_length=1 << 16)
        np.testing.assert_array_equal(scan()[:, 2:], 1 << 16)
        rates.append(_rate(scan))
    peers = {
        "Lookup, GPU rows": ("an ordinary buffer", ordinary),
        "1% host rows": None,
        "10% host rows": None,
        "Host rows": ("PyTorch's gather from pinned memory", gather),
        "Rows from the whole table": None,
        "Sum of 1 GiB of host rows": ("a pinned copy", copy),
    }
    print_table(
        f"A table of {flags.gib} GiB, from Python over the local socket (GB/s of rows)",
        ["Call", "Ours", "Beside", "Ratio"],
        (
            (label, f"{rate:,.1f}", f"{peer[0]}, {peer[1]:,.1f}", f"{rate / peer[1]:.0%}")
            if peer
            else (label, f"{rate:,.1f}", "", "")
            for (label, peer), rate in zip(peers.items(), rates, strict=True)
        ),
    )


if __name__ == "__main__":
    main()
