"""Prints the GPU kernels' speed, beside their peers', as Markdown. Needs PyTorch with CUDA.

The table `sums` has a page of its own, and is printed only if it is asked for.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import torch
from torch import Tensor

from tests.bench.kernels.harness import (
    GIB,
    Harness,
    Job,
    empty,
    median_ms,
    random_offsets,
    random_values,
)
from tests.bench.kernels.shapes import SHAPES
from tests.bench.kernels.table import print_table

Rows = Iterator[Sequence[object]]
FOUR_SHAPES = ("mean-4", "mean-64", "mean-4k", "power-law")


def _percent(*shares: float) -> str:
    return f"{100 * geometric_mean(shares):.0f}%"


def _times(*ratios: float) -> str:
    return f"{geometric_mean(ratios):.2f}x"


def _peers_ms(harness: Harness, job: Job) -> list[float]:
    """CUB's by-key call and cuSPARSE get their extra inputs ready-made and untimed."""
    values, offsets = job.values, job.offsets
    count, segments = len(values), len(offsets) - 1
    keys = torch.repeat_interleave(offsets.diff(), output_size=count).int()
    sums, found, runs = empty(segments), empty(segments, torch.int32), empty(1, torch.int32)
    zeros, ones = torch.zeros_like(keys), torch.ones_like(values)
    calls = [
        harness.peer("CubSegmented", values, offsets, offsets.element_size(), segments, sums),
        harness.peer("CubByKey", values, keys, count, sums, found, runs),
        harness.peer(
            "Cusparse",
            values,
            count,
            offsets.int() if offsets.element_size() > 4 else offsets,
            segments,
            zeros,
            ones,
            sums,
        ),
    ]
    return [median_ms(call) for call in calls]


def sums(harness: Harness) -> None:
    values = random_values("f32")

    def rows() -> Rows:
        shares, to_cub, to_best = [], [], []
        for shape in SHAPES:
            job = Job(values, random_offsets(shape, len(values)))
            timing = harness.measure(job)
            check_ms = median_ms(harness.ours.CheckSegmentsAgain)
            peers = _peers_ms(harness, job)
            shares.append(timing.share)
            to_cub.append(peers[0] / timing.ms)
            to_best.append(min(peers) / timing.ms)
            ratios = _times(to_cub[-1]), _times(to_best[-1])
            yield (
                shape,
                timing.ms,
                timing.limit_ms,
                _percent(timing.share),
                *peers,
                *ratios,
                check_ms,
            )
        yield (
            "**average**",
            "",
            "",
            _percent(*shares),
            "",
            "",
            "",
            _times(*to_cub),
            _times(*to_best),
            "",
        )

    header = ["Shape", "Ours", "Limit", "Share", "CUB segmented", "CUB by-key", "cuSPARSE"]
    header += ["Against CUB", "Against the best", "Check"]
    print_table("f32 sum, i32 offsets (ms)", header, rows())


def forms(harness: Harness) -> None:
    values = random_values("f32")
    count = len(values)

    def jobs(shape: str) -> Iterator[Job]:
        offsets = random_offsets(shape, count)
        by_size = torch.cat([offsets[:1], offsets.diff().sort().values.cumsum(0).int()])
        yield Job(values, offsets.long())
        yield Job(values, by_size)
        yield Job(values, offsets, form="lengths")
        yield Job(values, offsets, form="ranges")
        yield Job(values, offsets, form="ranges", gaps=True)
        yield Job(
            values, offsets, form="ranges", order=torch.randperm(len(offsets) - 1, device="cuda")
        )

    def others() -> Iterator[tuple[str, Job]]:
        long = random_offsets("mean-4k", count)
        half = len(long) // 2
        run = torch.cat([long[:half], long[half].expand(10_000_000), long[half:]])
        yield "10 million empty segments amid mean-4k", Job(values, run)
        ones_and_twos = empty(count // 2, torch.int32).random_(1, 3)
        ones_and_twos[0] = 0
        offsets = ones_and_twos.cumsum(0).int()
        yield "`lengths` of 1 or 2", Job(values[: int(offsets[-1])], offsets, form="lengths")
        for length in (1, 4, 32, 256, 4096):
            offsets = torch.arange(0, count + 1, length, device="cuda")
            yield f"`fixed_length` {length}", Job(values, offsets, form="fixed_length")

    print_table(
        "Other forms of segments, f32 sum (share of the limit)",
        [
            "Shape",
            "i64 offsets",
            "Sorted by length",
            "`lengths`",
            "`ranges`",
            "With gaps",
            "Shuffled",
        ],
        ((s, *(_percent(harness.measure(job).share) for job in jobs(s))) for s in SHAPES),
    )
    print_table(
        "Special layouts, f32 sum",
        ["Layout", "Share"],
        ((name, _percent(harness.measure(job).share)) for name, job in others()),
    )


def types(harness: Harness) -> None:
    cases = [(dtype, "sum") for dtype in ("f16", "bf16", "f64", "i32", "i64", "i8", "u8")]
    cases += [("f32", op) for op in ("min", "argmin", "var")]
    columns = []
    for dtype, op in cases:
        values = random_values(dtype)
        jobs = (Job(values, random_offsets(shape, len(values)), [op]) for shape in SHAPES)
        shares = [harness.measure(job).share for job in jobs]
        columns.append([*map(_percent, shares), _percent(*shares)])
    print_table(
        "Other types and operations (share of the limit)",
        ["Shape", *(f"{dtype} {op}" for dtype, op in cases)],
        zip([*SHAPES, "**average**"], *columns, strict=True),
    )

    values = random_values("f32")
    offsets = random_offsets("mean-256", len(values))
    alone = harness.measure(Job(values, offsets)).ms
    fused = harness.measure(Job(values, offsets, ["sum", "min", "max", "count"])).ms
    print_table(
        "Several operations in one call, f32, mean-256 (ms)",
        ["sum", "sum, min, max and count", "Ratio"],
        [(alone, fused, _times(fused / alone))],
    )


def second_look(harness: Harness) -> None:
    values = random_values("f32")
    one_nan = values.clone()
    one_nan[0] = torch.nan

    def row(shape: str) -> Sequence[object]:
        offsets = random_offsets(shape, len(values))
        cases = (("mean", 1), ("mean", 2.0**127), ("var", 1), ("var", 2.0**63))
        jobs = [Job(values * scale, offsets, [op], scale=scale) for op, scale in cases]
        jobs.insert(3, Job(torch.zeros_like(values), offsets, ["var"]))
        jobs.insert(1, Job(one_nan, offsets, ["mean"]))
        return shape, *(harness.measure(job).ms for job in jobs)

    print_table(
        "The second look",
        [
            "f32, ms",
            "mean",
            "With one NaN",
            "Values times 2^127",
            "var",
            "Zeros",
            "Values times 2^63",
        ],
        map(row, FOUR_SHAPES),
    )


def _torch_ms(job: Job) -> float:
    if job.indices is None:
        offsets = job.offsets.long()
        return median_ms(
            partial(torch.segment_reduce, job.values, "sum", offsets=offsets, unsafe=True)
        )
    bag = partial(torch.nn.functional.embedding_bag, mode="sum", include_last_offset=True)
    return median_ms(partial(bag, job.indices, job.values, job.offsets))


def _wide(harness: Harness, title: str, peer: str, widths: Sequence[int], gathers: bool) -> None:
    def rows() -> Rows:
        shares, ratios = [], []
        for width in widths:
            values = random_values("f32", width, 4 * GIB if gathers else GIB)
            items = GIB // (4 * width)
            indices: Tensor | None = (
                empty(items, torch.int32).random_(len(values)) if gathers else None
            )
            for shape in FOUR_SHAPES:
                job = Job(values, random_offsets(shape, items), indices=indices)
                timing, peer_ms = harness.measure(job), _torch_ms(job)
                shares.append(timing.share)
                ratios.append(peer_ms / timing.ms)
                yield width, shape, timing.ms, _percent(timing.share), peer_ms, _times(ratios[-1])
        yield "**average**", "", "", _percent(*shares), "", _times(*ratios)

    print_table(title, ["Width", "Shape", "Ours", "Share", peer, "Against it"], rows())


def rows(harness: Harness) -> None:
    _wide(harness, "Rows, f32 sum (ms)", "`torch.segment_reduce`", (3, 16, 100, 128), gathers=False)


def gathers(harness: Harness) -> None:
    title = "Gathers from a 4 GiB table, f32 sum, with the check of the indices (ms)"
    _wide(harness, title, "`embedding_bag`", (32, 128), gathers=True)


def operations(harness: Harness) -> None:
    from torch_geometric.utils import softmax

    values = random_values("f32")
    count, ordered = len(values), torch.empty_like(values)
    figures = []

    def row(shape: str) -> Sequence[object]:
        offsets = random_offsets(shape, count)
        segments, pointers = len(offsets) - 1, offsets.long()
        ids = torch.repeat_interleave(pointers.diff(), output_size=count)
        ops = "logsumexp", "softmax", "median", "first"
        logs, soft, median, first = (harness.measure(Job(values, offsets, [op])) for op in ops)
        pyg = min(
            median_ms(partial(softmax, values, ptr=pointers)),
            median_ms(partial(softmax, values, ids, num_nodes=segments)),
        )
        cub = median_ms(harness.peer("CubSort", values, count, offsets, segments, ordered))
        figures.append((logs.share, soft.share, pyg / soft.ms, cub / median.ms))
        shares = _percent(logs.share), _percent(soft.share)
        return shape, *shares, _times(pyg / soft.ms), median.ms, _times(cub / median.ms), first.ms

    def rows() -> Rows:
        yield from map(row, SHAPES)
        logs, soft, pyg, cub = zip(*figures, strict=True)
        yield "**average**", _percent(*logs), _percent(*soft), _times(*pyg), "", _times(*cub), ""

    header = ["Shape", "`logsumexp`", "`softmax`", "Against PyTorch Geometric", "`median`, ms"]
    header += ["Against CUB's segmented sort", "`first`, ms"]
    print_table("Other operations, f32", header, rows())


def scaling(harness: Harness) -> None:
    values = random_values("f32", size_bytes=10 * GIB)

    def row(shape: str) -> Sequence[object]:
        parts = values[: len(values) // 10], values
        small, large = (
            harness.measure(Job(v, random_offsets(shape, len(v)).long())).ms for v in parts
        )
        return shape, small, large, _times(large / small)

    print_table(
        "Ten times the data, f32 sum, i64 offsets (ms)",
        ["Shape", "1 GiB", "10 GiB", "Ratio"],
        map(row, ("mean-16", "mean-4k", "single", "power-law")),
    )


def main() -> None:
    parts = sums, forms, types, second_look, rows, gathers, operations, scaling
    tables = {table.__name__: table for table in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables)[1:])
    arguments = parser.parse_args()

    harness = Harness(arguments.bin.resolve())
    cub = harness.peers.CubVersion()
    print(
        f"{torch.cuda.get_device_name()}, whose limit is {harness.bytes_per_ms / 1e6:,.0f} GB/s; "
        f"CUB {cub // 100000}.{cub // 100 % 1000}, PyTorch {torch.__version__}.\n"
    )
    for name in arguments.only:
        tables[name](harness)
        torch.cuda.empty_cache()
        time.sleep(1)  # Just after a large free, the memory is about a tenth slower.


if __name__ == "__main__":
    main()
