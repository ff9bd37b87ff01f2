"""Times keys, medians and rolling windows through a daemon, beside their peers. Prints Markdown.

Operands are resident, results are kept, and every result is checked. The peers on a CPU are NumPy,
pandas and Polars. On a GPU they need PyTorch. SEGREDUCE_BIN names the folder of the programs.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import segreduce
from tests.bench.kernels.table import print_table
from tests.e2e.daemon import Daemon

Array = NDArray[Any]
Call = Callable[[], Any]
Peers = Callable[[Array, Array, int], dict[str, float]]

SHAPES = {"16": 16, "4,096": 4096, "2^20": 1 << 20, "2^20, Zipf": 1 << 20}
WINDOWS = (100, 10_000)
_SECONDS = 0.1
_ITEMS = 1 << 24


def _milliseconds(call: Call) -> float:
    """The best of at least two calls. A result is dropped outside its time."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < _SECONDS:
        begin = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - begin)
        if isinstance(result, (segreduce.Buffer, segreduce.Grouping)):
            result.delete()
        del result
    return 1000 * min(times)


def _on_the_cpu(values: Array, keys: Array, groups: int) -> dict[str, float]:
    import polars as pl

    columns = np.ascontiguousarray(values.T)
    frame = pd.DataFrame(values)
    table = pl.DataFrame({"key": keys} | {str(i): column for i, column in enumerate(columns)})
    return {
        "`np.bincount`": _milliseconds(lambda: [np.bincount(keys, c, groups) for c in columns]),
        "pandas": _milliseconds(lambda: frame.groupby(keys).sum()),
        "Polars": _milliseconds(lambda: table.group_by("key").sum()),
    }


def _on_the_gpu(values: Array, keys: Array, groups: int) -> dict[str, float]:
    import torch

    from tests.bench.kernels.harness import median_ms

    rows, ids = torch.from_numpy(values).cuda().squeeze(1), torch.from_numpy(keys).cuda()
    gibibyte = torch.ones(1 << 28, device="cuda")

    def timed(call: Call, deterministic: bool = False) -> float:
        torch.use_deterministic_algorithms(deterministic)
        return _milliseconds(lambda: (call(), torch.cuda.synchronize()))

    def add() -> object:
        return rows.new_zeros(groups, *rows.shape[1:]).index_add_(0, ids, rows)

    moved_bytes = values.nbytes + keys.nbytes + groups * values[0].nbytes
    return {
        "`index_add_`": timed(add),
        "The same, deterministic": timed(add, deterministic=True),
        "Limit": median_ms(gibibyte.sum) * moved_bytes / gibibyte.nbytes,
    }


def _draw_keys(shape: str, count: int) -> Array:
    groups, random = SHAPES[shape], np.random.default_rng(1)
    if "Zipf" not in shape:
        return random.integers(groups, size=count, dtype=np.int32)
    keys: Array = np.exp(np.log(groups) * random.random(count)) - 1
    return keys.astype(np.int32)


def _on_the_device(daemon: Daemon, call: Call) -> float:
    """The mean milliseconds of the call's kernels, as the daemon counts them."""

    def totals() -> list[float]:
        return [daemon.metric(f"segreduce_reduce_kernel_seconds_{p}") for p in ("sum", "count")]

    before = totals()
    _milliseconds(call)
    seconds, calls = np.subtract(totals(), before)
    return float(1000 * seconds / calls)


def _time_keys(
    daemon: Daemon, client: segreduce.Client, values: Array, shape: str, peers: Peers
) -> dict[str, float]:
    groups, keys = SHAPES[shape], _draw_keys(shape, len(values))
    expected = np.bincount(keys, values[:, -1], groups)
    with client.upload(values) as rows, client.upload(keys) as ids, client.group(ids) as by:
        by_ids: Call = partial(
            client.reduce, rows, "sum", keep=True, segment_ids=ids, num_segments=groups
        )
        grouped: Call = partial(client.reduce, rows, "sum", keep=True, by=by)
        for call, places in ((by_ids, slice(None)), (grouped, by.keys)):
            with call() as sums:
                np.testing.assert_allclose(sums.read()[:, -1], expected[places], 1e-5)
        ours = {
            "`segment_ids`": _milliseconds(by_ids),
            "`group`": _milliseconds(partial(client.group, ids)),
            "`by`": _milliseconds(grouped),
            "Its kernels": _on_the_device(daemon, grouped),
        }
    return ours | peers(values, keys, groups)


def _time_medians(client: segreduce.Client, items: int) -> Iterator[Sequence[object]]:
    import polars as pl

    values = np.random.default_rng(3).standard_normal(items, np.float32)
    four = {str(q): segreduce.Op("quantile", q=q) for q in (0.5, 0.9, 0.99, 0.999)}
    for shape, groups in SHAPES.items():
        keys = _draw_keys(shape, items)
        frame = pd.DataFrame({"key": keys, "value": values})
        table = pl.DataFrame({"key": keys, "value": values})
        with client.upload(values) as rows, client.upload(keys) as ids:
            ours = partial(client.reduce, rows, segment_ids=ids, num_segments=groups)
            expected = frame.groupby("key").value.median()
            np.testing.assert_allclose(ours("median")[expected.index], expected, 1e-6, 1e-7)
            calls: list[Call] = [
                partial(ours, "median"),
                partial(ours, four),
                partial(lambda data: data.groupby("key").value.median(), frame),
                partial(lambda data: data.group_by("key").median(), table),
            ]
            yield shape, *(f"{_milliseconds(call):.0f}" for call in calls)


def _time_windows(client: segreduce.Client, items: int) -> Iterator[Sequence[object]]:
    series = pd.Series(np.random.default_rng(2).standard_normal(items) + 10)
    with client.upload(series) as values:
        for op in ("mean", "max", "var"):
            ours, theirs = [], []
            for window in WINDOWS:
                call: Call = partial(client.reduce, values, op, window=window, ddof=1, keep=True)
                peer = getattr(series.rolling(window, min_periods=1), op)
                with call() as result:
                    np.testing.assert_allclose(result.read(), peer(), 1e-6)
                ours.append(_milliseconds(call))
                theirs.append(_milliseconds(peer))
            times = (f"{ms:.2f}" for ms in (*ours, *theirs))
            yield f"`{op}`", *times, f"{ours[1] / ours[0]:.2f}x", f"{theirs[1] / ours[1]:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--only", choices=("keys", "medians", "windows"))
    flags = parser.parse_args()
    keys, medians, windows = (flags.only in (None, p) for p in ("keys", "medians", "windows"))
    on_gpu = flags.backend == "cuda"
    items, peers = (1 << 26, _on_the_gpu) if on_gpu else (_ITEMS, _on_the_cpu)
    with (
        Daemon("--memory-limit=6GiB", backend=flags.backend, local=True) as daemon,
        segreduce.Client(daemon.local_address) as client,
    ):
        peer_names = ("numpy", "pandas", "torch" if on_gpu else "polars")
        versions = ", ".join(f"{name} {version(name)}" for name in peer_names)
        print(f"{client.devices()[0].name}; {versions}.\n")
        rows = []
        for count, width in ((items, 1), (items // 16, 64)) if keys else ():
            values = np.random.default_rng(0).random((count, width), np.float32)
            for shape in SHAPES:
                times = _time_keys(daemon, client, values, shape, peers)
                cells = (f"{ms:.{2 if on_gpu else 0}f}" for ms in times.values())
                rows.append((f"2^{count.bit_length() - 1} x {width}", shape, *cells))
        if rows:
            print_table("f32 sums by unsorted keys (ms)", ["Values", "Keys", *times], rows)
        if medians and not on_gpu:  # kernels/gpu.py times those.
            print_table(
                f"Medians of {items:,} f32 values by unsorted keys, with the results fetched (ms)",
                ["Keys", "`segment_ids`", "Four quantiles", "pandas", "Polars"],
                _time_medians(client, items),
            )
        if windows:
            print_table(
                f"Rolling windows over {_ITEMS:,} f64 values (ms)",
                [
                    "",
                    *(f"{who}, {w:,}" for who in ("Ours", "pandas") for w in WINDOWS),
                    "Long over short",
                    "Against pandas, long",
                ],
                _time_windows(client, _ITEMS),
            )


if __name__ == "__main__":
    main()
