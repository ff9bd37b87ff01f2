#!/usr/bin/env python3
"""A recommender's request from Python, beside bare grpcio and PyTorch on the same host's CPU.

Every contender starts from ids in host memory and ends with the pooled rows there. They take turns,
so that a change in the machine's load affects them alike. Prints a Markdown table of medians.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import grpc
import numpy as np

import segreduce
from segreduce.v1 import lookup_pb2
from tests.bench.bare_grpc import OPTIONS, bare_channel
from tests.bench.embedding_pooling import Array, make_table

LOOKUP = "/segreduce.v1.SegreduceService/Lookup"
REQUESTS = 16  # Different ids for each call, so that the rows do not stay in a cache.


@dataclass
class Request:
    ids: Array
    lengths: Array
    encoded: bytes


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--server", default="localhost:50051", help="a running daemon, over gRPC")
    parser.add_argument("--local", help="the same daemon's local:PATH")
    parser.add_argument("--tables", type=int, default=26)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of each f32 table")
    parser.add_argument("--width", type=int, default=128, help="columns of each table")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 64, 512])
    parser.add_argument("--bag-size", type=float, default=20, help="mean of the Poisson lengths")
    parser.add_argument("--seconds", type=float, default=4, help="for each batch")
    return parser.parse_args()


def make_request(flags: argparse.Namespace, names: list[str], batch: int, seed: int) -> Request:
    rng = np.random.default_rng(seed)
    lengths = rng.poisson(flags.bag_size, flags.tables * batch).astype(np.int32)
    ids = rng.integers(flags.rows, size=lengths.sum(), dtype=np.int32)
    fields: dict[str, Any] = {
        field: {"array": {"type": "ELEMENT_TYPE_I32", "shape": a.shape, "data": a.tobytes()}}
        for field, a in (("indices", ids), ("lengths", lengths))
    }
    fields["features"] = [
        {"table": {"buffer": {"name": name}}, "operation": "OPERATION_KIND_SUM"} for name in names
    ]
    return Request(ids, lengths, lookup_pb2.LookupRequest(**fields).SerializeToString())


def with_pytorch(tables: list[Array]) -> Callable[[Request], Any]:
    import torch

    weights = list(map(torch.from_numpy, tables))

    def pool(request: Request) -> Any:
        ends = request.lengths.reshape(len(weights), -1).cumsum(axis=1, dtype=np.int32)
        offsets = torch.from_numpy(np.pad(ends, ((0, 0), (1, 0))))
        ids = torch.from_numpy(request.ids).split(ends[:, -1].tolist())
        bags = [
            torch.nn.functional.embedding_bag(*each, mode="sum", include_last_offset=True)
            for each in zip(ids, weights, offsets, strict=True)
        ]
        return torch.cat(bags, dim=1).numpy()

    return pool


def with_client(client: segreduce.Client, tables: Any) -> Callable[[Request], Any]:
    return lambda request: client.lookup(tables, request.ids, lengths=request.lengths)


def with_shared_arrays(
    client: segreduce.Client, tables: Any, requests: list[Request], width: int
) -> Callable[[Request], Any]:
    """As a model server would, which puts its ids in that memory to begin with."""
    shared: dict[int, dict[str, Any]] = {}
    for request in requests:
        ids, lengths = (client.empty(a.shape, a.dtype) for a in (request.ids, request.lengths))
        ids[:], lengths[:] = request.ids, request.lengths
        shared[id(request)] = {"indices": ids, "lengths": lengths}
    out = client.empty((len(requests[0].lengths) // len(tables), len(tables) * width))
    return lambda request: client.lookup(tables, out=out, **shared[id(request)])


def exact(table: Array, request: Request, tables: int) -> Array:
    bags = np.split(request.ids, request.lengths.cumsum()[:-1])
    sums = np.stack([table[bag].sum(axis=0, dtype=np.float64) for bag in bags])
    return np.hstack(np.split(sums, tables))


def medians(
    contenders: dict[str, Callable[[Request], Any]], requests: list[Request], seconds: float
) -> dict[str, float]:
    samples: dict[str, list[float]] = {label: [] for label in contenders}
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for label, call in contenders.items():
            for request in requests:
                start = time.perf_counter()
                call(request)
                samples[label].append(time.perf_counter() - start)
    return {label: float(np.median(times)) * 1e6 for label, times in samples.items()}


def measure(
    pools: dict[str, Callable[[Request], Any]],
    channels: tuple[grpc.Channel, grpc.Channel],
    requests: list[Request],
    seconds: float,
) -> dict[str, str]:
    daemon: Any = channels[0].unary_unary(LOOKUP)
    answers = [daemon(request.encoded) for request in requests]
    bare: Any = channels[1].unary_unary(f"/call/{len(answers[0])}")
    timings = [lookup_pb2.LookupResponse.FromString(answer).timings for answer in answers]
    kernel = float(np.median([each.kernel.ToNanoseconds() for each in timings])) / 1e3
    peers = {
        "grpcio to the daemon, with ready bytes and no decoding": lambda r: daemon(r.encoded),
        "Bare grpcio at both ends, same sizes": lambda r: bare(r.encoded),
    }
    times = medians(pools | peers, requests, seconds) | {"The kernel, by the daemon": kernel}
    ours, (ready, empty) = next(iter(times.values())), (times[label] for label in peers)
    return {f"{label}, µs": f"{micros:,.0f}" for label, micros in times.items()} | {
        "The first row over ready bytes": f"{ours / ready:.2f}",
        "The first row over bare grpcio plus the kernel": f"{ours / (empty + kernel):.2f}",
    }


def main() -> None:
    flags = parse_flags()
    table = make_table(flags.rows, flags.width)
    names = [f"lookups-{time.time_ns()}-{number}" for number in range(flags.tables)]
    with ExitStack() as stack:
        client = stack.enter_context(segreduce.Client(flags.server))
        local = stack.enter_context(segreduce.Client(flags.local or flags.server))
        for name in names:
            stack.enter_context(local.upload(table, name))
        pools = {
            "`lookup` over gRPC, prepared": with_client(client, client.prepare(names)),
            "`lookup` over gRPC, by names": with_client(client, names),
        }
        if flags.local:
            prepared = local.prepare(names)
            pools["`lookup`, local"] = with_client(local, prepared)
        if find_spec("torch"):
            pools["PyTorch on the CPU"] = with_pytorch([table.copy() for _ in names])
        direct = stack.enter_context(grpc.insecure_channel(flags.server, OPTIONS))
        channels = direct, stack.enter_context(bare_channel())
        columns = []
        for batch in flags.batches:
            requests = [make_request(flags, names, batch, seed) for seed in range(REQUESTS)]
            if flags.local:
                shared = with_shared_arrays(local, prepared, requests, flags.width)
                pools["`lookup`, local, with `empty`"] = shared
            expected = exact(table, requests[0], flags.tables)
            for pool in pools.values():
                np.testing.assert_allclose(pool(requests[0]), expected, rtol=1e-4)
            columns.append(measure(pools, channels, requests, flags.seconds))
        print(
            f"{flags.tables} f32 tables of {flags.rows:,} rows and {flags.width} columns on "
            f"{client.devices()[0].name}, with Poisson({flags.bag_size:g}) lengths.\n"
        )
    print("| Batch |", " | ".join(map(str, flags.batches)), "|\n|---|" + "--:|" * len(columns))
    for label in columns[0]:
        print(f"| {label} |", " | ".join(column[label] for column in columns), "|")


if __name__ == "__main__":
    main()
