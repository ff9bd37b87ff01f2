#!/usr/bin/env python3
"""Embedding pooling through a daemon, beside PyTorch on the same host's CPU and GPU.

Every contender starts from ids in host memory and ends with the pooled rows there, except the last,
which shows PyTorch when both stay on the GPU. Prints a Markdown table.
"""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import segreduce

Array = NDArray[Any]
BATCHES = 256  # Different ids for each call, so that the rows do not stay in a cache.


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--server", default="localhost:50051", help="a running daemon")
    parser.add_argument("--table-gib", type=float, default=4, help="size of the f32 table")
    parser.add_argument("--width", type=int, default=128, help="columns of the table")
    parser.add_argument("--bags", type=int, default=512, help="bags in each call")
    parser.add_argument("--bag-size", type=int, default=64, help="ids in each bag")
    parser.add_argument("--clients", type=int, default=8, help="processes that call at once")
    parser.add_argument("--seconds", type=float, default=2, help="for each row of the table")
    return parser.parse_args()


def make_table(rows: int, width: int) -> Array:
    table = np.empty((rows, width), np.float32)
    # A prime number of random rows, repeated: gigabytes of random numbers would take too long.
    block = np.random.default_rng(0).random((65_521, width), np.float32)
    for begin in range(0, rows, len(block)):
        table[begin : begin + len(block)] = block[: rows - begin]
    return table


def make_batches(flags: argparse.Namespace, rows: int, seed: int) -> list[Array]:
    shape = (BATCHES, flags.bags * flags.bag_size)
    return list(np.random.default_rng(seed).integers(rows, size=shape, dtype=np.int32))


def make_offsets(flags: argparse.Namespace) -> Array:
    return np.arange(flags.bags + 1, dtype=np.int32) * int(flags.bag_size)


def latencies(pool: Callable[[Any], object], batches: list[Any], seconds: float) -> list[float]:
    for ids in batches[:8]:
        pool(ids)
    samples = []
    end = time.perf_counter() + seconds
    for ids in itertools.cycle(batches):
        start = time.perf_counter()
        if start > end:
            break
        pool(ids)
        samples.append(time.perf_counter() - start)
    return samples


def through_daemon(client: segreduce.Client, name: str, offsets: Array) -> Callable[[Array], Array]:
    table = client.buffer(name)
    return lambda ids: client.reduce(table, "sum", indices=ids, offsets=offsets)


def one_client(flags: argparse.Namespace, name: str, seed: int, start: Any) -> list[float]:
    with segreduce.Client(flags.server) as client:
        pool = through_daemon(client, name, make_offsets(flags))
        batches = make_batches(flags, len(client.buffer(name)), seed)
        start.wait(60)
        return latencies(pool, batches, flags.seconds)


def many_clients(flags: argparse.Namespace, name: str) -> list[float]:
    context = multiprocessing.get_context("spawn")  # gRPC does not survive a fork.
    with context.Manager() as manager, context.Pool(flags.clients) as processes:
        start = manager.Barrier(flags.clients)
        work = [(flags, name, 2 + client, start) for client in range(flags.clients)]
        return list(itertools.chain(*processes.starmap(one_client, work, chunksize=1)))


def pytorch_peers(
    table: Array, batches: list[Array], offsets: Array
) -> Iterator[tuple[str, Callable[[Any], Any], list[Any]]]:
    try:
        import torch
    except ImportError:
        print("\nPyTorch is not installed, so its rows are missing.")
        return

    def bag(weight: Any, ids: Any, bounds: Any) -> Any:
        return torch.nn.functional.embedding_bag(
            ids, weight, bounds, mode="sum", include_last_offset=True
        )

    weight, bounds = torch.from_numpy(table), torch.from_numpy(offsets)
    on_host = [torch.from_numpy(ids) for ids in batches]
    label = f"PyTorch {torch.__version__}"
    threads = torch.get_num_threads()
    yield f"{label}, CPU, {threads} threads", lambda ids: bag(weight, ids, bounds), on_host
    if not torch.cuda.is_available():
        return
    gpu_weight, gpu_bounds = weight.cuda(), bounds.cuda()

    def with_copies(ids: Any) -> Any:
        return bag(gpu_weight, ids.cuda(), bounds.cuda()).cpu()

    def without_copies(ids: Any) -> Any:
        pooled = bag(gpu_weight, ids, gpu_bounds)
        torch.cuda.synchronize()
        return pooled

    yield f"{label}, GPU", with_copies, on_host
    yield f"{label}, GPU, ids and results left there", without_copies, [i.cuda() for i in on_host]


def main() -> None:
    flags = parse_flags()
    table = make_table(int(flags.table_gib * 2**30) // (4 * flags.width), flags.width)
    batches, offsets = make_batches(flags, len(table), seed=1), make_offsets(flags)
    expected = table[batches[0]].reshape(flags.bags, flags.bag_size, -1).sum(axis=1)

    def report(label: str, samples: list[float], callers: int = 1) -> None:
        median, p99 = np.percentile(samples, [50, 99]) * 1e6
        rate = callers * len(samples) / sum(samples)
        print(f"| {label} | {median:,.0f} | {p99:,.0f} | {rate:,.0f} |", flush=True)

    name = f"embedding-pooling-{time.time_ns()}"
    with segreduce.Client(flags.server) as client:
        start = time.perf_counter()
        with client.upload(table, name):
            print(
                f"A {flags.table_gib:g} GiB f32 table of width {flags.width} on "
                f"{client.devices()[0].name}, uploaded in {time.perf_counter() - start:.1f} s. "
                f"Each call sums {flags.bags} bags of {flags.bag_size}.\n\n"
                "| Caller | Median, µs | 99th percentile, µs | Calls per second |\n"
                "|---|--:|--:|--:|"
            )
            pool = through_daemon(client, name, offsets)
            np.testing.assert_allclose(pool(batches[0]), expected, rtol=1e-4)
            report("segreduce, 1 Python client", latencies(pool, batches, flags.seconds))
            samples = many_clients(flags, name)
            report(f"segreduce, {flags.clients} Python clients", samples, flags.clients)

    for label, peer, inputs in pytorch_peers(table, batches, offsets):
        np.testing.assert_allclose(peer(inputs[0]).cpu().numpy(), expected, rtol=1e-4)
        report(label, latencies(peer, inputs, flags.seconds))


if __name__ == "__main__":
    main()
